"""A sample's rows under the current model: their slopes, IRLS weights and dispersion."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from app.core.families.classification import Classifier
from app.core.families.family import Family
from app.core.families.fitted import Fitted
from app.core.smooths import tuning
from app.core.smooths.terms import SmoothTerm
from app.core.table import Floats


@dataclass(frozen=True)
class WorkingRows:
    """A row's slope is ∂loss/∂η, and its curvature is the expectation of ∂²loss/∂η².

    Both include the row's weight, and have the shape (outputs × rows).
    """

    family: Family
    rows: Fitted
    # A quantile's own residuals are too small, so its noise is measured at the leave-one-out η.
    loo_rows: Fitted | None = None

    @cached_property
    def _loss(self) -> tuple[Floats, Floats]:
        return self.family.for_rows(self.rows).loss(self.rows.y, self.rows.eta)

    def reducible_loss(self, dispersion: float) -> float:
        """The summed loss, less what outliers add to a robust loss, which no term can lower."""
        losses = self.rows.weighted(self._loss[0])
        if self.family.link == "identity" and not self.family.quadratic:
            losses = np.minimum(losses, tuning.OUTLYING_LOSS * dispersion)
        return float(losses.sum())

    def leave_one_out(self, edf: float, curvature: float) -> Fitted:
        """The rows with approximate leave-one-out η, from one Newton step without each row.

            η₋ᵢ = ηᵢ + slopeᵢ/`curvature` · h/(1 − h)

        Every row gets the mean leverage h = `edf`/n, as in generalized cross-validation. A step is
        at most twice the mean absolute residual.
        """
        rows, leverage = self.rows, min(edf / len(self.rows.y), 0.9)
        most = 2 * np.abs(rows.y - rows.eta).mean()
        moves = self.slopes / rows.counts / curvature * leverage / (1 - leverage)
        return replace(rows, eta=rows.eta + moves.clip(-most, most))

    @cached_property
    def slopes(self) -> Floats:
        return self.rows.weighted(self._loss[1])

    @property
    def squared_slopes(self) -> Floats:
        """Each row's sum of its cases' squared slopes, which estimates its slope's variance."""
        return self.slopes**2 / self.rows.counts

    @property
    def curvatures(self) -> Floats:
        """The IRLS weights, from the expected information."""
        return self._curvatures[0]

    @property
    def coupling(self) -> float:
        """A factor on each class's own Hessian, which makes up for the omitted cross-class blocks.

        With W a row's matrix of curvatures and sums over the rows, the factor is

            1 + Σ Wₖₗ² / Σ Wₖₖ²,   for k ≠ l

        That is 2 when each row is torn between two classes, and 1 for a single output.
        """
        return self._curvatures[1]

    @cached_property
    def _curvatures(self) -> tuple[Floats, float]:
        y, eta = self.rows.y, (self.loo_rows or self.rows).eta
        information = self.family.information()
        if information is None:
            [curvature] = self.family.for_rows(self.rows).curvature(y, eta)
            return self.rows.weighted(np.full(eta.shape, self.rows.mean(curvature))), 1.0
        diagonal, off_diagonal = [], 0.0
        pairs = combinations_with_replacement(range(len(eta)), 2)
        for (k, other), curvature in zip(pairs, information(y, eta), strict=True):
            if k == other:
                diagonal.append(curvature)
            else:
                off_diagonal += 2 * float(curvature @ curvature)
        curvatures = np.array(diagonal)
        if self.family.link == "logit":
            least = tuning.MIN_CURVATURE * curvatures.mean(axis=1, keepdims=True)
            curvatures = np.maximum(curvatures, least)
        return self.rows.weighted(curvatures), 1 + off_diagonal / (
            np.vdot(curvatures, curvatures) or 1
        )

    def variance_inflation(self, term: SmoothTerm) -> Floats:
        """For each feature, the ratio of its score's robust variance to the model's, if above 1."""
        typical, squares = self.curvatures.mean(axis=0), self.squared_slopes[0]
        both = np.array([typical, squares * (typical.sum() / squares.sum())])
        expected, observed = term.sums(term.cells(), both, 2)
        return np.asarray(np.fmax(observed / expected, 1))

    def dispersion(self, edf: float) -> float:
        """φ = Σ slope² / Σ curvature, corrected for the fit's `edf`. Loss/φ is a log likelihood.

        Overdispersed counts are then smoothed as their noise deserves, and the weights' scale does
        not matter. For classes, each squared slope is replaced by its expectation.
        """
        if self.loo_rows:
            return WorkingRows(self.family, self.loo_rows).dispersion(0)
        if isinstance(self.family, Classifier):
            squares = self.rows.case_weighted(self.curvatures).sum()
        elif self.rows.weight_kind == "frequency":
            cases = self.rows.weight
            squares = self.squared_slopes.sum() * cases / max(cases - edf, 1)
        else:
            squares = np.vdot(self.slopes, self.slopes) / _residual_share(self.curvatures[0], edf)
        return float(squares / self.curvatures.sum())


def _residual_share(curvatures: Floats, edf: float) -> float:
    """The share of the noise that a fit leaves: the mean of 1 − leverage, weighted by curvature.

    A fit follows its heavy rows first. So a row of curvature c is given the leverage h with

        h/(1 − h) = k·c

    and Newton's method finds the k at which the leverages add up to `edf`. With equal leverages
    instead, a few heavy rows hide the noise and the curves interpolate.
    """
    shares, k = curvatures / curvatures.sum(), 0.0
    residual_df = max(len(shares) - edf, float((shares < 1e-12).sum()) + 1)
    if shares.min() == shares.max():
        return residual_df / len(shares)
    for _ in range(100):
        one_minus_leverage = 1 / (1 + k * shares)
        if not (excess := one_minus_leverage.sum() - residual_df) > 0.01:
            break
        k += excess / (shares @ one_minus_leverage**2)
    return float(shares @ one_minus_leverage)
