"""The response of a model: its target, with the family, weights and offset that go with it."""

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
from app.core.families.proportion import Proportion
from app.core.formula.expressions import (
    Call,
    Constant,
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
from app.core.reports import Label, Task, WeightKind
from app.core.table import ColumnType, Floats, Frame, Labels

# A finite stand-in for log 0 lets JSON and SQL hold it, and its exponential is still exactly 0.
_LOG_OF_ZERO = -1000.0


@dataclass(frozen=True)
class Response:
    target: str
    type: ColumnType
    family: AnyFamily = field(default_factory=Gaussian)
    # With `log`, the log of the target is fitted, and predictions are taken back to its units.
    log: bool = False
    # In a classification, this category's levels are the classes, in sorted order.
    classes: Category | None = None
    weights: str | None = None
    offset: StoredExpression | None = None
    # The readings record how training parsed the cells of the target and of the weights.
    target_reading: Reading | None = None
    weights_reading: Reading | None = None
    # The positive class must be the second of two, so they are `swapped` if it sorts first.
    swapped: bool = False
    weight_kind: WeightKind = "precision"
    # A prediction's η is held within these limits.
    minimum: float | None = None
    maximum: float | None = None

    def __post_init__(self) -> None:
        # The stored kind `binomial` is read as a regression, unless the target has classes.
        if self.classes and isinstance(self.family, Proportion):
            object.__setattr__(self, "family", Binomial())

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    @property
    def labels(self) -> list[Label]:
        """The classes in the target's own type. The list is empty for a regression."""
        return self.classes.labels[:: -1 if self.swapped else 1] if self.classes else []

    @property
    def positive_class(self) -> Label | None:
        return self.labels[1] if isinstance(self.family, Binomial) else None

    @property
    def threshold(self) -> float | None:
        return self.family.effective_threshold if isinstance(self.family, Binomial) else None

    @cached_property
    def label_names(self) -> list[str]:
        return [label_text(one) for one in self.labels]

    @property
    def exponentiates(self) -> bool:
        """Whether a prediction is exp(η)."""
        return self.log or self.family.link == "log"

    @property
    def expression(self) -> Expression:
        """The expression that a regression fits, which is the target or its log."""
        return Call("log", (Name(self.target),)) if self.log else Name(self.target)

    @property
    def less_offset(self) -> Expression:
        """The expression that least squares fits, which has any offset subtracted."""
        return Call("-", (self.expression, self.offset)) if self.offset else self.expression

    @property
    def offset_inputs(self) -> list[str]:
        return [*dict.fromkeys(column_names(self.offset))] if self.offset else []

    @property
    def terms(self) -> list[Term]:
        """The log target and the offset as terms, to be checked when a cost is not finite."""
        computed = [self.expression if self.log else None, self.offset]
        return [single(Number(one), spell(one)) for one in computed if one]

    def observed(self, frame: Frame) -> Floats:
        """Returns each row's y: the target on the fitted scale, or the index of its class."""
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

    @property
    def precision_column(self) -> str | None:
        """The weights that a prediction interval needs. Only precisions change a row's noise."""
        return self.weights if self.weight_kind == "precision" else None

    def precisions_of(self, frame: Frame) -> Floats | None:
        return None if self.precision_column is None else self.weights_of(frame)

    def offset_of(self, frame: Frame, size: int) -> Floats | None:
        return None if self.offset is None else np.broadcast_to(numbers(self.offset, frame), size)

    @property
    def log_exposure(self) -> Expression | None:
        """The offset, if predictions are exp(η), which makes it the log of an exposure."""
        return self.offset if self.exponentiates else None

    @cached_property
    def predicted_offset(self) -> Expression | None:
        """The offset for predictions, under which an exposure of 0 predicts 0."""
        return _allowing_zero(self.log_exposure) if self.log_exposure else self.offset

    def predicted_offset_of(self, frame: Frame, size: int) -> Floats | None:
        offset = self.predicted_offset
        return None if offset is None else np.broadcast_to(numbers(offset, frame), size)

    def fitted_at(self, constant: float, frame: Frame, size: int) -> Fitted:
        """Returns the rows' fitted values under the model η = `constant` + offset."""
        given = self.offset_of(frame, size)
        offset = 0.0 if given is None else given
        eta = np.full((1, size), constant) + offset
        return Fitted(self.observed(frame), eta, self.weights_of(frame), offset, self.weight_kind)

    @property
    def has_limits(self) -> bool:
        return self.minimum is not None or self.maximum is not None

    def limited(self, eta: Floats) -> Floats:
        return np.clip(eta, self.minimum, self.maximum) if self.has_limits else eta

    def predict(self, eta: Floats, threshold: float | None = None) -> Predicted:
        """Returns the family's predictions, converted to the target's units."""
        values, probabilities = self.family.predict(eta, threshold)
        return np.exp(values) if self.log else values, probabilities


def _allowing_zero(offset: Expression) -> Expression:
    """The offset with `_LOG_OF_ZERO` in place of the −∞ of each log that it adds."""
    match offset:
        case Call("log", (exposure,)):
            is_zero = Call("==", (exposure, Constant(0.0)))
            log = Call("log", (Call("+", (exposure, is_zero)),))
            return Call("+", (log, Call("*", (is_zero, Constant(_LOG_OF_ZERO)))))
        case Call("+", parts):
            return Call("+", tuple(map(_allowing_zero, parts)))
        case Call("-", (first, second)):
            return Call("-", (_allowing_zero(first), second))
    return offset


def label_text(label: Label) -> str:
    """Returns a class label as text, with booleans spelled as in JSON."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def label_number(label: Label) -> float:
    """Returns a class label as a number, or NaN if it is not one."""
    try:
        return float({"true": 1, "false": 0}.get(label_text(label).strip().lower(), label))
    except (ValueError, OverflowError):
        return np.nan


def linear_predictor(features: Block, linear: Linear, offset: Floats | None) -> Floats:
    """Returns η = H·w + offset + any absorbed effects, with a row for each output."""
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
        "which training never saw, so the model cannot be evaluated on these rows.",
    )
