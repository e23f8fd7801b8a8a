"""A fitted model: all that predicting, judging and exporting need, as plain JSON."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from scipy import special

from app.core.features.design import Design
from app.core.features.expressions import Call, Expression, Name, numbers
from app.core.features.factors import Category
from app.core.features.terms import (
    INTERCEPT,
    Term,
    feature_names,
    unshifted,
)
from app.core.reading import Reading
from app.core.reports import Diagnostics, Input, Label, ModelReport
from app.core.stored import StoredExpression, StoredMatrix
from app.core.table import ColumnType, Floats, Frame, Ints


@dataclass(frozen=True)
class Goal:
    """What is predicted, and which rows count for how much."""

    target: str
    type: ColumnType
    log: bool = False
    # For classification: its levels are the classes.
    classes: Category | None = None
    weights: str | None = None
    filter: StoredExpression | None = None
    # The filter's columns; a dataset that judges the model needs them too.
    filter_inputs: tuple[Input, ...] = ()
    imputes: bool = False
    # How training read the target and the weights.
    target_reading: Reading | None = None
    weights_reading: Reading | None = None

    @cached_property
    def labels(self) -> list[Label]:
        """The classes in the target's own type."""
        return [] if self.classes is None else labels_of(self.classes)

    @cached_property
    def label_names(self) -> list[str]:
        """As JSON spells them, for where a label must be text."""
        return [str(one).lower() if isinstance(one, bool) else str(one) for one in self.labels]

    @property
    def response(self) -> Expression:
        """What a regression fits."""
        return Call("log", (Name(self.target),)) if self.log else Name(self.target)

    def actual(self, frame: Frame) -> Floats | Ints:
        """Each row's response, or its place among the classes."""
        return numbers(self.response, frame) if self.classes is None else self.classes.codes(frame)

    def row_weights(self, frame: Frame) -> Floats | None:
        return None if self.weights is None else numbers(Name(self.weights), frame)


def labels_of(category: Category) -> list[Label]:
    def label(level: str | float) -> Label:
        if isinstance(level, str) or category.type == "timestamp":
            return category.spell_level(level)
        if category.type == "boolean":
            return bool(level)
        return int(level) if level == int(level) and abs(level) <= 2**53 else level

    return [label(level) for level in category.known]


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A new row h of weight v strays from its prediction with variance sd²·(1/v + ‖root·h‖²)."""

    root: StoredMatrix
    sd: Annotated[float, Field(ge=0)]
    degrees_of_freedom: Annotated[int, Field(ge=1)]

    def multiplier(self, level: float) -> float:
        """How many standard deviations each side hold `level` of the probability."""
        return float(-special.stdtrit(self.degrees_of_freedom, (1 - level) / 2))


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, eq=False)
class Predictor:
    """Scores are `weights`·h, with h the features of `terms`, which are in the shifted basis.

    `weights` has a row for each output: one for a regression; for classes, one a class, less the
    first when that is the reference. `coefficients` are the same model on the named features.
    """

    goal: Goal
    inputs: tuple[Input, ...]
    terms: tuple[Term, ...]
    weights: StoredMatrix
    coefficients: StoredMatrix
    uncertainty: Uncertainty | None
    unknown_category: Literal["error", "average"]
    format: Literal[1] = 1

    def to_json(self) -> bytes:
        return _AS_JSON.dump_json(self)

    @staticmethod
    def from_json(document: bytes) -> "Predictor":
        return _AS_JSON.validate_json(document)

    @property
    def intercept(self) -> bool:
        return self.terms[0] == INTERCEPT

    @cached_property
    def names(self) -> list[str]:
        return feature_names(self.terms)

    @cached_property
    def design(self) -> Design:
        return Design(self.terms)

    @cached_property
    def named_design(self) -> Design:
        return Design(unshifted(self.terms))

    @cached_property
    def slot_weights(self) -> Floats:
        return self.design.to_slots(self.weights)

    @cached_property
    def slot_root(self) -> Floats:
        assert self.uncertainty is not None
        return self.design.to_slots(self.uncertainty.root)


_AS_JSON = TypeAdapter(Predictor)


@dataclass(frozen=True)
class FittedModel:
    report: ModelReport
    predictor: Predictor
    diagnostics: Diagnostics | None
