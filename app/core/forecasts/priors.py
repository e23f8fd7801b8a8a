"""The prior of a series in time: a sum of independent parts, each with a variance of its own.

These are the parts of a structural time series (Harvey, 1989), written as covariances so that one
formula serves the past and the future. With s and t in units of `Prior.unit`, and d = |s − t|:

    level    a random walk                      min(s, t)
    line     a slope that never changes         s·t
    slope    a slope that decays at rate 1      g(s) + g(t) − g(d), where g(x) = x − 1 + exp(−x)
    AR(1)    departures that die out            exp(−d/τ), for each of several τ
    season   a fixed pattern                    1 for the same season, less its mean
    drift    a pattern that changes slowly      the same, times exp(−d/τ)
    year     the year's cycle, in days or weeks Σ cos(2πkd/year)/k², for low and for high k
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.core.table import Floats, Ints, Mask

# The constants below were tuned on the benchmarks' data, apart from those set aside for testing.

# Each AR(1) part has its own time constant τ, in periods, so that REML can mix short and long
# memory.
_AR1_TIMES = (2.0, 12.0, 60.0)
# The seasonal pattern drifts with a time constant τ of this many cycles.
_DRIFT_CYCLES = 100.0
# The year's low and high harmonics are two parts, each with its own variance.
_HARMONICS = np.arange(1, 3), np.arange(3, 27)
# Each part's log variance, relative to the noise's, has a normal prior. Its means are in the order
# of the table above.
_TREND_LOGS, _AR1_LOG, _SEASON_LOGS, _YEAR_LOGS = (0.8, 0.0, -0.3), -1.5, (0.0, 0.5), (0.0, -1.0)
# The prior's standard deviation is wide enough for a long series to overrule those means.
LOG_VARIANCE_SD = 1.5


class Bins(NamedTuple):
    """Stretches of time over which a series is averaged. Times are in periods from its start."""

    centre: Floats
    width: Floats
    # `season` is each bin's place in the cycle, such as its weekday. A bin that has none gets −1.
    season: Ints


@dataclass(frozen=True)
class Prior:
    # A slope decays by a factor of e over this many periods.
    unit: float
    # A cycle has this many seasons, such as 7 for days. A series with no cycle has 1.
    seasons: int
    # `year` counts the periods in a year, or is 0 if there is no yearly cycle beside the seasons.
    year: float = 0.0

    @property
    def prior_mean(self) -> Floats:
        """The prior mean of the noise's log variance, and then of each part's."""
        cycles = _SEASON_LOGS * (self.seasons > 1) + _YEAR_LOGS * bool(self.year)
        return np.array([0.0, *_TREND_LOGS, *[_AR1_LOG] * len(_AR1_TIMES), *cycles])

    @property
    def is_yearly(self) -> Mask:
        """Which of the parts belong to the year's cycle."""
        parts = len(self.prior_mean) - 1
        return np.arange(parts) >= parts - len(_YEAR_LOGS) * bool(self.year)

    def covariances(self, a: Bins, b: Bins) -> Floats:
        """The covariances of the bins' means, for each part at a variance of 1: (parts × a × b)."""
        distance = np.abs(a.centre[:, None] - b.centre)
        s, t = a.centre[:, None] / self.unit, b.centre / self.unit
        slope = _integral(s) + _integral(t) - _integral(distance / self.unit)
        parts = [np.minimum(s, t), s * t, slope]
        parts += [_ar1_covariance(distance, a.width[:, None], b.width, tau) for tau in _AR1_TIMES]
        if self.seasons > 1:
            same = (a.season[:, None] == b.season) - 1 / self.seasons
            same *= np.outer(a.season >= 0, b.season >= 0)
            parts += [same, same * np.exp(-distance / (_DRIFT_CYCLES * self.seasons))]
        if self.year:
            parts += [
                self._fourier_basis(a, harmonics) @ self._fourier_basis(b, harmonics).T
                for harmonics in _HARMONICS
            ]
        return np.array(parts)

    def _fourier_basis(self, bins: Bins, harmonics: Ints) -> Floats:
        """The mean of each of the year's sines and cosines over each bin."""
        angles = np.outer(bins.centre, 2 * np.pi * harmonics / self.year)
        sizes = np.sinc(np.outer(bins.width, harmonics / self.year)) / harmonics
        sizes /= np.linalg.norm(1 / harmonics)
        return np.hstack([sizes * np.sin(angles), sizes * np.cos(angles)])


def _integral(x: Floats) -> Floats:
    """g(x) = x − 1 + exp(−x), for the covariance of an integrated Ornstein–Uhlenbeck slope."""
    return np.asarray(x + np.expm1(-x))


def _ar1_covariance(distance: Floats, a: Floats, b: Floats, tau: float) -> Floats:
    """The covariance of an AR(1) process's means over two bins, `a` and `b` whole periods wide.

    With ρ = exp(−1/τ), two separate bins have the covariance G(a)·G(b)·ρ^distance, where G(w) is
    the mean of ρᵗ over a bin's w periods, with t measured from its centre. A bin's own variance is
    the mean of ρ^|s − t| over all pairs of its periods.
    """

    def gain(width: Floats) -> Floats:
        return np.asarray(np.sinh(width / 2 / tau) / (width * np.sinh(0.5 / tau)))

    rho = np.exp(-1 / tau)
    variance = ((1 + rho) * a - 2 * rho * (1 - rho**a) / (1 - rho)) / ((1 - rho) * a**2)
    return np.where(distance == 0, variance, gain(a) * gain(b) * np.exp(-distance / tau))
