"""What a model predicts: its target, with the family, weights and offset that go with it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from app.core.design.block import Block, Linear
from app.core.errors import InvalidError, quoted
from app.core.families import AnyFamily
from app.core.families.binomial import Binomial
from app.core.families.family import Predicted
from app.core.families.fitted import Fitted
from app.core.families.gaussian import Gaussian
from app.core.formula.expressions import (
    Call,
    Expression,
    Name,
    column_names,
    evaluate,
    numbers,
    spell,
)
from app.core.formula.factors import Category, Number
from app.core.formula.stored import StoredExpression
from app.core.formula.terms import Term, single
from app.core.reading import Reading
from app.core.reports import Label, Task
from app.core.table import ColumnType, Floats, Frame, Labels


@dataclass(frozen=True)
class Response:
    target: str
    type: ColumnType
    family: AnyFamily = field(default_factory=Gaussian)
    # The log of the target is fitted, and predictions are taken back to its units.
    log: bool = False
    # For classification: its levels are the classes, in sorted order.
    classes: Category | None = None
    weights: str | None = None
    offset: StoredExpression | None = None
    # How training read the target and the weights.
    target_reading: Reading | None = None
    weights_reading: Reading | None = None
    # Of two classes, the positive one sorts first, and has been moved to second place.
    swapped: bool = False

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    @property
    def labels(self) -> list[Label]:
        """The classes in the target's own type; none for a regression."""
        return self.classes.labels[:: -1 if self.swapped else 1] if self.classes else []

    @property
    def positive_class(self) -> Label | None:
        return self.labels[1] if isinstance(self.family, Binomial) else None

    @property
    def threshold(self) -> float | None:
        return self.family.own_threshold if isinstance(self.family, Binomial) else None

    @cached_property
    def label_names(self) -> list[str]:
        return [label_text(one) for one in self.labels]

    @property
    def exponentiates(self) -> bool:
        """Whether a prediction is exp(η)."""
        return self.log or self.family.link == "log"

    @property
    def expression(self) -> Expression:
        """What a regression fits."""
        return Call("log", (Name(self.target),)) if self.log else Name(self.target)

    @property
    def less_offset(self) -> Expression:
        """What least squares fits."""
        return Call("-", (self.expression, self.offset)) if self.offset else self.expression

    @property
    def offset_inputs(self) -> list[str]:
        return [*dict.fromkeys(column_names(self.offset))] if self.offset else []

    @property
    def terms(self) -> list[Term]:
        """What it computes of a row, and so what may be to blame for a cost that is not finite."""
        computed = [self.expression if self.log else None, self.offset]
        return [single(Number(one), spell(one)) for one in computed if one]

    def observed(self, frame: Frame) -> Floats:
        """Each row's y: the target as it is fitted, or the place of its class."""
        if self.classes is None:
            return numbers(self.expression, frame)
        if self.classes.type != "text" and len(self.classes.levels) == 2:
            values = numbers(self.classes.of, frame)
            first, second = (values == one for one in self.classes.levels)
            if (first | second).all():
                return np.asarray(first if self.swapped else second, float)
        codes = self.classes.codes(frame)
        if len(codes) and codes.max() == self.classes.unknown:
            raise _unknown_class(self.classes, frame, int(codes.argmax()))
        return (1 - codes if self.swapped else codes).astype(float)

    def weights_of(self, frame: Frame) -> Floats | None:
        return None if self.weights is None else numbers(Name(self.weights), frame)

    def offset_of(self, frame: Frame, size: int) -> Floats | None:
        return None if self.offset is None else np.broadcast_to(numbers(self.offset, frame), size)

    def fitted_at(self, constant: float, frame: Frame, size: int) -> Fitted:
        """The rows under a model that is this constant, plus the offset."""
        given = self.offset_of(frame, size)
        offset = 0.0 if given is None else given
        eta = np.full((1, size), constant) + offset
        return Fitted(self.observed(frame), eta, self.weights_of(frame), offset)

    def predict(self, eta: Floats, threshold: float | None = None) -> Predicted:
        """As the family predicts, in the target's units."""
        values, probabilities = self.family.predict(eta, threshold)
        return np.exp(values) if self.log else values, probabilities


def label_text(label: Label) -> str:
    """As JSON spells it, for where a label must be text."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def label_number(label: Label) -> float:
    """NaN if it is none."""
    try:
        return float({"true": 1, "false": 0}.get(label_text(label).strip().lower(), label))
    except (ValueError, OverflowError):
        return np.nan


def linear_predictor(features: Block, linear: Linear, offset: Floats | None) -> Floats:
    """η = Hw + offset, and the effects of any levels, with a row for each output."""
    eta = linear(features)
    if features.level_effects is not None:
        eta += features.level_effects
    if offset is not None:
        eta += offset
    return eta


def _unknown_class(classes: Category, frame: Frame, row: int) -> InvalidError:
    values = evaluate(classes.of, frame)
    level = values.levels[values.codes[row]] if isinstance(values, Labels) else values[row]
    return InvalidError(
        "unknown_class",
        f"The target {spell(classes.of)} has the class {quoted(classes.spell_level(level))}, "
        "which training never saw, so the model cannot be judged on these rows.",
    )
