"""What every family provides."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from app.core.errors import Note
from app.core.families.fitted import Fitted, FittedValues
from app.core.options import Options
from app.core.reports import Metrics, NoiseTest
from app.core.table import Floats, Ints, Mask

# From y and η: a value a row for each pair of outputs (k, l) with k ≤ l.
Curvature: TypeAlias = Callable[[Floats, Floats], Iterable[Floats]]
# Numbers; or places among the classes, with their probabilities: (classes × rows).
Predicted: TypeAlias = tuple[Floats | Ints, Floats | None]


class Residuals(NamedTuple):
    actual: Floats
    fitted: Floats
    # With a spread of about 1 in every row, if the family is right.
    standardized: Floats


class Family(Options):
    """`y` has a value a row, and `eta` is (outputs × rows). The fields are a run's options."""

    # g, with g(prediction) = η.
    link: ClassVar[Literal["identity", "log", "logit"]] = "identity"
    # The loss is (η − y)²/2, so a summary of the rows holds all of J.
    quadratic: ClassVar[bool] = False
    # The loss has no corner.
    smooth: ClassVar[bool] = True
    # The most that the loss curves in η, in any row and for any model.
    most_curvature: ClassVar[float] = math.inf
    # The rows whose loss falls for ever as η moves, so that J may have no minimum. See `margins`.
    separated: ClassVar[str | None] = None
    # The dispersion is estimated, so tests use Student's t.
    student: ClassVar[bool] = False
    # The field that is estimated from the rows, if it is left out. See `estimate`.
    parameter: ClassVar[str | None] = None
    # The targets that it takes, as in "a target of 0 or more". See `takes`.
    support: ClassVar[str] = "any number"

    kind: str

    @abstractmethod
    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Each row's loss, and its slope in each output of η."""

    def summed_loss(self, y: Floats, eta: Floats, weights: Floats | None) -> tuple[float, Floats]:
        """The weighted sum of the losses, and each row's slopes."""
        losses, slopes = self.loss(y, eta)
        return (losses if weights is None else losses * weights).sum(), slopes

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        return self.loss(y, eta)[1]

    @abstractmethod
    def curvature(self, y: Floats, eta: Floats) -> Iterable[Floats]:
        """The loss's second derivatives, as a `Curvature`."""

    @abstractmethod
    def metrics(self, scores: FittedValues) -> Metrics: ...

    # Fitting

    def takes(self, y: Floats) -> Mask:
        """Which targets it can fit. They make an interval that is open above."""
        return np.ones(len(y), np.bool_)

    def outputs(self, penalized: bool = False) -> int:
        return 1

    def linked(self, mean: Floats) -> Floats:
        """g(μ): the linear predictor that predicts this mean."""
        if self.link == "identity":
            return mean
        return np.asarray(np.log(mean) if self.link == "log" else np.log(mean / (1 - mean)))

    def start(self, rows: Fitted) -> float:
        """A constant to start a solver from."""
        return 0.0

    def typical_curvature(self, rows: Fitted) -> float:
        """What sets the scale of steps and of penalties. `rows` are scored at the `start`."""
        return self.most_curvature

    def rough_dispersion(self, null_cost: float, scores: FittedValues) -> float:
        """φ before any fit, to weigh a prior against the rows. Only the targets are scored.

        Where η has the target's units, it is over the target's variance, so the prior has none.
        """
        if self.link == "identity":
            return 1.0
        return 2 * null_cost if self.student else 1.0

    def least_dispersion(self, rows: Fitted, total: float) -> float:
        """The least φ that these targets allow any fit to have. A constant's is `total`."""
        return 0.0

    def step_curvature(self, y: Floats, eta: Floats) -> Iterable[Floats]:
        """The curvature that Newton's method steps by."""
        return self.curvature(y, eta)

    def rounded(self, rows: int) -> "Family":
        """A family that is `smooth`, and has nearly the same minimum on so many rows."""
        return self

    def margins(self, y: Floats, direction: Floats) -> tuple[float, float]:
        """Far along this change in η: the most that any row loses, and the most that any gains."""
        raise NotImplementedError

    def outcomes(self, y: Floats) -> tuple[Ints, int]:
        """Codes, and how many there are. A group of rows is separated if it lacks any but 0."""
        raise NotImplementedError

    @property
    def separable(self) -> bool:
        return self.separated is not None

    @property
    def estimates(self) -> bool:
        return self.parameter is not None and getattr(self, self.parameter) is None

    def estimate(self, scores: FittedValues, last: float | None) -> float:
        """The best `parameter` for these scores. `last` was the best for earlier ones."""
        raise NotImplementedError

    def with_parameter(self, value: float) -> Self:
        return self.model_copy(update={str(self.parameter): value})

    # Inference

    def root_dispersion(self, scores: FittedValues) -> float:
        """√φ, or NaN if the rows cannot tell it. The covariance is φ·(Σ information·h·hᵀ)⁻¹."""
        return 1.0

    def information(self) -> Curvature | None:
        """The curvature that a row is expected to have; None if that is 1 in every row."""
        return self.curvature

    def sensitivity(self, scores: FittedValues) -> Curvature | None:
        """The like, for the bread of a sandwich covariance, which trusts the family less."""
        return self.information()

    @abstractmethod
    def residuals(self, rows: Fitted) -> Residuals: ...

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        """Of the family's assumptions, on a sample of rows, against some features of theirs."""
        return []

    def doubts(self, scores: FittedValues) -> list[Note]:
        """Warnings that the classical standard errors do not hold."""
        return []

    # Predicting

    def at_threshold(self, threshold: float) -> Self:
        """For two classes: the family that makes its choices at this threshold."""
        return self.model_copy(update={"threshold": threshold})

    def spread(self, eta: Floats) -> Floats | float:
        """How the size of a row's noise follows its prediction: √V(μ)."""
        return 1.0

    def predict(self, eta: Floats, threshold: float | None = None) -> Predicted:
        return eta[0], None
