"""The base class and the field types of every request's options."""

from typing import Annotated, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

# These formats tell the command line and the dashboard what to ask for.
ColumnName: TypeAlias = Annotated[str, Field(json_schema_extra={"format": "column"})]
DatasetRef: TypeAlias = Annotated[str, Field(json_schema_extra={"format": "dataset"})]


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
