"""The base class and the field types of every request's options."""

from typing import Annotated, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

# The schema's `format` tells the command line and the dashboard to ask for a column or a dataset.
ColumnName: TypeAlias = Annotated[str, Field(json_schema_extra={"format": "column"})]
DatasetRef: TypeAlias = Annotated[str, Field(json_schema_extra={"format": "dataset"})]


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
