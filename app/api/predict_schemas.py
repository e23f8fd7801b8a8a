"""What `/predict` takes and answers, as OpenAPI describes it."""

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
    """`name:version`, or `name` alone for the live version."""
    rows: list[dict[str, Any]] | None = None
    """Raw inputs by name. Other fields are ignored, and null is a gap."""
    columns: dict[str, list[Any]] | None = None
    """For each input, a list with one value a row."""
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Adds `lower` and `upper`, which hold a new observation with this probability."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """With two classes, the least probability that picks the positive one. Default: the model's."""
    explain: bool | Literal["inputs"] = False
    """Adds `contributions`: by feature or, with `"inputs"`, by effect."""
    reasons: Annotated[int, Field(ge=1, le=MAX_REASONS)] | None = None
    """Adds `reasons`: up to this many effects that raise each row's prediction, largest first."""

    @field_validator("explain", mode="before")
    @classmethod
    def _names_every_choice(cls, value: object) -> object:
        if not isinstance(value, bool) and value != "inputs":
            raise ValueError("it should be true, false or 'inputs'")
        return value


class PredictionAnswer(BaseModel):
    """Each list but `classes` and `warnings` has one entry a row."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    model: str
    """The version that answered, as `name:version`."""
    predictions: list[Label]
    """Numbers, or for classification the labels."""
    lower: list[float] = []
    upper: list[float] = []
    classes: list[Label] = []
    probabilities: list[list[float]] = []
    """In the order of `classes`."""
    contributions: list[dict[str, float] | dict[str, dict[str, float]]] = []
    """Each feature's or effect's share of the linear predictor; past two classes, by class."""
    reasons: list[list[str]] = []
    """The names of the effects that raise the prediction above the baseline, largest first."""
    warnings: list[Note] = []
    """Only when an input is `out_of_range`, was `imputed`, or has a new level (`averaged`)."""
