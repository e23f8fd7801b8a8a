"""The interface of a family: a loss and its derivatives, and what inference needs to know."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from app.core.families.fitted import Fitted, FittedValues, WeightedRows
from app.core.options import Options
from app.core.reports import Metrics, NoiseTest
from app.core.table import Floats, Ints, Mask

# A curvature takes y and η. It gives a vector over the rows for each pair of outputs k ≤ l.
Curvature: TypeAlias = Callable[[Floats, Floats], Iterable[Floats]]
# A `RowCurvature` takes whole rows, so that it can depend on their weights too, as Huber's does.
RowCurvature: TypeAlias = Callable[[Fitted], Iterable[Floats]]
# A prediction is either numbers, or class indices with their probabilities (classes × rows).
Predicted: TypeAlias = tuple[Floats | Ints, Floats | None]
# A row with this code counts as having every outcome. See `Family.outcomes`.
EVERY_OUTCOME = -1


class Residuals(NamedTuple):
    actual: Floats
    fitted: Floats
    # Standardized residuals have a standard deviation of about 1 in every row if the family is
    # right, so they can be plotted against normal quantiles.
    standardized: Floats


class Family(Options):
    """In every method, `y` has one value for each row, and `eta` has the shape (outputs × rows).

    A slope is the loss's first derivative in η, and a curvature is its second. A family's fields
    are the options that a run gives it.
    """

    # The link is the function g with g(prediction) = η.
    link: ClassVar[Literal["identity", "log", "logit"]] = "identity"
    # A quadratic loss is (η − y)²/2, so the R factor of the rows determines the cost.
    quadratic: ClassVar[bool] = False
    # A smooth loss is differentiable everywhere.
    smooth: ClassVar[bool] = True
    # An upper bound on the curvature, over all rows and all η, gives a learning rate that is sure
    # to be stable.
    max_curvature: ClassVar[float] = math.inf
    # `separated` is the word that messages use for the rows that features can separate. Such a
    # row's loss falls for ever as η moves, so the cost may have no minimum. See `margins`.
    separated: ClassVar[str | None] = None
    # A family that estimates its dispersion tests by Student's t, and not by z.
    estimates_dispersion: ClassVar[bool] = False
    # `parameter` names the field, such as `theta`, that is estimated if the run leaves it out.
    parameter: ClassVar[str | None] = None
    # `support` describes the valid targets in messages, and must agree with `takes`.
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
        """The loss's second derivatives, which are the observed information."""

    def for_rows(self, rows: WeightedRows) -> Self:
        """The family whose loss applies to these rows. Only Huber's depends on their weights."""
        return self

    @abstractmethod
    def metrics(self, fitted: FittedValues) -> Metrics: ...

    # Fitting

    def takes(self, y: Floats) -> Mask:
        """Marks the targets that the family can fit. The valid targets form one interval."""
        return np.ones(len(y), np.bool_)

    def outputs(self, penalized: bool = False) -> int:
        """The number of linear predictors in each row. Only a multinomial has more than one."""
        return 1

    def apply_link(self, mean: Floats) -> Floats:
        """The linear predictor g(μ) that predicts this mean."""
        if self.link == "identity":
            return mean
        return np.asarray(np.log(mean) if self.link == "log" else np.log(mean / (1 - mean)))

    def start(self, rows: Fitted) -> float:
        """The constant that a solver starts from."""
        return 0.0

    def typical_curvature(self, rows: Fitted) -> float:
        """The curvature that sets the scale of steps and penalties, for `rows` at the `start`."""
        return self.max_curvature

    def rough_dispersion(self, null_cost: float, fitted: FittedValues) -> float:
        """A guess at the dispersion φ from the targets alone, to weigh a prior against the rows.

        Where η has the target's units, φ is divided by the target's variance. The prior is then
        free of units.
        """
        if self.link == "identity":
            return 1.0
        return 2 * null_cost if self.estimates_dispersion else 1.0

    def least_dispersion(self, rows: Fitted, total: float) -> float:
        """A lower bound on any fit's φ. `total` is the φ of the model that is only a constant."""
        return 0.0

    def step_curvature(self, y: Floats, eta: Floats) -> Iterable[Floats]:
        """The curvature that the steps of IRLS use."""
        return self.curvature(y, eta)

    def smoothed(self, rows: int) -> "Family":
        """A `smooth` family whose minimum on this many rows is nearly the same as this one's."""
        return self

    def margins(self, y: Floats, direction: Floats) -> tuple[float, float]:
        """How fast the fit worsens and improves as η moves far along a `direction`.

        Returns the largest rate at which any row's loss rises, and the largest at which any row's
        fit improves. The direction separates the rows if only the second is positive.
        """
        raise NotImplementedError

    def outcomes(self, y: Floats) -> tuple[Ints, int]:
        """A code for each row's outcome, and the number of codes.

        A group of rows is separated if it lacks any code other than 0.
        """
        raise NotImplementedError

    @property
    def separable(self) -> bool:
        return self.separated is not None

    @property
    def estimates(self) -> bool:
        """Whether the family's `parameter` has yet to be estimated."""
        return self.parameter is not None and getattr(self, self.parameter) is None

    def estimate(self, fitted: FittedValues, last: float | None) -> float:
        """The best `parameter` for these fitted values. `last` is the previous estimate."""
        raise NotImplementedError

    def with_parameter(self, value: float) -> Self:
        return self.model_copy(update={str(self.parameter): value})

    # Inference

    def root_dispersion(self, fitted: FittedValues) -> float:
        """√φ, or NaN if the rows cannot estimate it. The covariance is φ·(Σ information·x·xᵀ)⁻¹."""
        return 1.0

    def information(self) -> Curvature | None:
        """The expected curvature, or Fisher information. None stands for 1 in every row."""
        return self.curvature

    def row_curvature(self, rows: Fitted) -> Iterable[Floats]:
        return self.for_rows(rows).curvature(rows.y, rows.eta)

    def row_information(self) -> RowCurvature | None:
        """The `information` as a function of whole rows. It gives the model-based covariance."""
        if (information := self.information()) is None:
            return None
        if information == self.curvature:
            return self.row_curvature
        return lambda rows: information(rows.y, rows.eta)

    def sensitivity(self, fitted: FittedValues) -> RowCurvature | None:
        """The curvature for the bread of a sandwich covariance, which assumes less of the noise."""
        return self.row_information()

    def overdispersion(self, fitted: FittedValues) -> float | None:
        """Pearson's dispersion, if the family fixes it at 1 and the rows clearly disagree."""
        return None

    @abstractmethod
    def residuals(self, rows: Fitted) -> Residuals: ...

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        """Tests the family's assumptions on a sample. The noise may depend on the `regressors`."""
        return []

    # Predicting

    def at_threshold(self, threshold: float) -> Self:
        """The two-class family that picks the positive class at this threshold."""
        return self.model_copy(update={"threshold": threshold})

    def spread(self, eta: Floats) -> Floats | float:
        """The square root of the variance function V(μ), to which a row's noise is proportional."""
        return 1.0

    def predict(self, eta: Floats, threshold: float | None = None) -> Predicted:
        return eta[0], None
