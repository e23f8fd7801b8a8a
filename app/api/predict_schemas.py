"""The OpenAPI schemas of the request and the answer of `/predict`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from app.api.routing import Body
from app.core.errors import Note
from app.core.reports import Label
from app.serving.explanations import MAX_REASONS


class PredictionRequest(Body):
    """Give the inputs as `rows` or as `columns`."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    model: str
    """Give `name:version`, or `name` alone for the live version."""
    rows: list[dict[str, Any]] | None = None
    """Each row has its raw inputs by name. Other fields are ignored, and null is a gap."""
    columns: dict[str, list[Any]] | None = None
    """Each input has a list, with one value for each row."""
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Adds `lower` and `upper`, which hold a new observation with this probability."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """With two classes, the positive one is picked from this probability. Default: the model's."""
    explain: bool | Literal["inputs"] = False
    """Adds `contributions`, by feature if it is `true` and by effect if it is `"inputs"`."""
    reasons: Annotated[int, Field(ge=1, le=MAX_REASONS)] | None = None
    """Adds `reasons`: up to this many effects that raise each row's prediction, largest first."""

    @field_validator("explain", mode="before")
    @classmethod
    def _names_every_choice(cls, value: object) -> object:
        if not isinstance(value, bool) and value != "inputs":
            raise ValueError("it should be true, false or 'inputs'")
        return value


class PredictionAnswer(BaseModel):
    """Each list has one entry for each row, except `classes` and `warnings`."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    model: str
    """`model` is the version that answered, as `name:version`."""
    predictions: list[Label]
    """The predictions are numbers, or the labels of classes."""
    lower: list[float] = []
    upper: list[float] = []
    classes: list[Label] = []
    probabilities: list[list[float]] = []
    """Each row's probabilities are in the order of `classes`."""
    contributions: list[dict[str, float] | dict[str, dict[str, float]]] = []
    """A row's contributions add up to its linear predictor, class by class past two classes."""
    reasons: list[list[str]] = []
    """The reasons are the effects that raise a prediction above the baseline, the largest first."""
    warnings: list[Note] = []
    """A warning says that an input is `out_of_range`, `imputed`, or a new level (`averaged`)."""
