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

# The constants of this file were set on the series and tables that the benchmarks do not set aside.
# These are the time constants of the AR(1) parts, in periods, and of the seasons' drift, in cycles.
_AR1_TIMES, _DRIFT = (2.0, 12.0, 60.0), 100.0
# The year's low and high harmonics are two parts, each with its own variance.
_HARMONICS = np.arange(1, 3), np.arange(3, 27)
# These are the prior means of the log of each part's variance, relative to the noise's.
_TRENDS, _AR1, _SEASONS, _YEAR = (0.8, 0.0, -0.3), -1.5, (0.0, 0.5), (0.0, -1.0)
# This is the standard deviation of the logs about those values.
SPREAD = 1.5


class Bins(NamedTuple):
    """Stretches of time over which a series is averaged. Times are in periods from its start."""

    centre: Floats
    width: Floats
    # This is each bin's place in the cycle of seasons, or −1 if it has none.
    season: Ints


@dataclass(frozen=True)
class Prior:
    # A slope decays by a factor of e over this many periods.
    unit: float
    # This is the number of seasons in a cycle, or 1 if there is no cycle.
    seasons: int
    # This is the number of periods in a year, or 0 if there is no yearly cycle beside the seasons.
    year: float = 0.0

    @property
    def prior_mean(self) -> Floats:
        """The prior mean of the noise's log variance, and then of each part's."""
        cycles = _SEASONS * (self.seasons > 1) + _YEAR * bool(self.year)
        return np.array([0.0, *_TRENDS, *[_AR1] * len(_AR1_TIMES), *cycles])

    @property
    def is_yearly(self) -> Mask:
        """Which of the parts belong to the year's cycle."""
        parts = len(self.prior_mean) - 1
        return np.arange(parts) >= parts - len(_YEAR) * bool(self.year)

    def covariances(self, a: Bins, b: Bins) -> Floats:
        """The covariances of the bins' means, for each part at a variance of 1: (parts × a × b)."""
        distance = np.abs(a.centre[:, None] - b.centre)
        s, t = a.centre[:, None] / self.unit, b.centre / self.unit
        slope = _integral(s) + _integral(t) - _integral(distance / self.unit)
        parts = [np.minimum(s, t), s * t, slope]
        parts += [
            _ar1_covariance(distance, a.width[:, None], b.width, constant)
            for constant in _AR1_TIMES
        ]
        if self.seasons > 1:
            same = (a.season[:, None] == b.season) - 1 / self.seasons
            same *= np.outer(a.season >= 0, b.season >= 0)
            parts += [same, same * np.exp(-distance / (_DRIFT * self.seasons))]
        if self.year:
            parts += [
                self._fourier_basis(a, own) @ self._fourier_basis(b, own).T for own in _HARMONICS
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


def _ar1_covariance(distance: Floats, a: Floats, b: Floats, constant: float) -> Floats:
    """The covariance of an AR(1) process's means over two bins, `a` and `b` whole periods wide."""

    def gain(width: Floats) -> Floats:
        return np.asarray(np.sinh(width / 2 / constant) / (width * np.sinh(0.5 / constant)))

    rho = np.exp(-1 / constant)
    own = ((1 + rho) * a - 2 * rho * (1 - rho**a) / (1 - rho)) / ((1 - rho) * a**2)
    return np.where(distance == 0, own, gain(a) * gain(b) * np.exp(-distance / constant))
