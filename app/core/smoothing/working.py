"""A sample's rows under the present model: each one's slope and curvature, and their noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from app.core.families.family import Family
from app.core.families.fitted import Fitted
from app.core.table import Floats

# As a share of the mean. The rows that an input settles beyond doubt have no curvature left, and
# without this it would seem to rest on none of them, and be dropped.
_LEAST_CURVATURE = 0.02
# In dispersions: the most that one row's loss counts for. A normal error of 7 spreads has as much.
_OUTLYING = 25


@dataclass(frozen=True)
class WorkingRows:
    """Losses, slopes and curvatures are all weighted; the last two are (outputs × rows)."""

    family: Family
    rows: Fitted
    # The same rows, each as if it were left out, if the noise is to be measured on those.
    unseen: Fitted | None = None

    def weighted(self, values: Floats) -> Floats:
        return values if self.rows.weights is None else values * self.rows.weights

    @cached_property
    def _loss(self) -> tuple[Floats, Floats]:
        return self.family.loss(self.rows.y, self.rows.eta)

    @property
    def loss(self) -> float:
        return self.rows.total(self._loss[0])

    def usual_loss(self, dispersion: float) -> float:
        """Without the part that outliers add under a robust loss, which no term could lower."""
        if self.family.quadratic or self.family.link != "identity":
            return self.loss
        return float(np.minimum(self.weighted(self._loss[0]), _OUTLYING * dispersion).sum())

    def left_out(self, fitted: float, curvature: float) -> Fitted:
        """The rows after one Newton step without each, if all have the mean leverage.

        `fitted` and `curvature` are those of the fit. No step is far beyond the errors' size.
        """
        rows, leverage = self.rows, min(fitted / len(self.rows.y), 0.9)
        most = 2 * np.abs(rows.y - rows.eta).mean()
        moves = self.slopes / curvature * leverage / (1 - leverage)
        return replace(rows, eta=rows.eta + moves.clip(-most, most))

    @cached_property
    def slopes(self) -> Floats:
        return self.weighted(self._loss[1])

    @property
    def curvatures(self) -> Floats:
        return self._curvatures[0]

    @property
    def coupling(self) -> float:
        """Each output is given a Hessian of its own, which leaves out that classes compete.

        This is how much more the rows then say of a difference between classes than those
        Hessians do: 2 when each row is in doubt between two classes, and 1 for one output.
        """
        return self._curvatures[1]

    @cached_property
    def _curvatures(self) -> tuple[Floats, float]:
        y, eta = self.rows.y, (self.unseen or self.rows).eta
        information = self.family.information()
        if information is None:
            [curvature] = self.family.curvature(y, eta)
            return self.weighted(np.full(eta.shape, self.rows.mean(curvature))), 1.0
        own, between = [], 0.0
        pairs = combinations_with_replacement(range(len(eta)), 2)
        for (k, other), curvature in zip(pairs, information(y, eta), strict=True):
            if k == other:
                own.append(curvature)
            else:
                between += 2 * float(curvature @ curvature)
        curvatures = np.array(own)
        if self.family.link == "logit":
            curvatures = np.maximum(curvatures, _LEAST_CURVATURE * curvatures.mean(axis=1)[:, None])
        return self.weighted(curvatures), 1 + between / (np.vdot(curvatures, curvatures) or 1)

    def dispersion(self, fitted: float) -> float:
        """φ, such that the loss over φ is a log likelihood: the slopes' variance by the curvature.

        So overdispersed counts are smoothed as their noise deserves, and weights have no scale.
        """
        if self.unseen:
            return WorkingRows(self.family, self.unseen).dispersion(0)
        if self.family.link == "logit":
            squares = self.weighted(self.curvatures).sum()
        else:
            squares = np.vdot(self.slopes, self.slopes) / _unspent(self.curvatures[0], fitted)
        return float(squares / self.curvatures.sum())


def _unspent(curvatures: Floats, fitted: float) -> float:
    """The mean of 1 − leverage, weighted by the curvatures: the share of the noise that is left.

    A fit follows its heavy rows first. So a row's leverage is taken to have odds in proportion to
    its curvature, such that the leverages add up to `fitted`.
    """
    shares, odds = curvatures / curvatures.sum(), 0.0
    spare = max(len(shares) - fitted, float((shares < 1e-12).sum()) + 1)
    if shares.min() == shares.max():
        return spare / len(shares)
    for _ in range(100):
        left = 1 / (1 + odds * shares)
        if not (excess := left.sum() - spare) > 0.01:
            break
        odds += excess / (shares @ left**2)
    return float(shares @ left)
