"""The posterior of some series at later times, with the variances of their parts set by REML.

The parts are penalized terms like any smooth's, but each series has hundreds of coefficients of its
own, and no two series share one. So the fit is solved in its dual form, as Gaussian process
regression (kriging), a series at a time. With C the covariance of a series' bins y, and c that of a
later value with them, the later value has the mean cᵀC⁻¹y, and its variance falls by cᵀC⁻¹c. Series
that have the same bins share one Cholesky factor of C.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular

from app.core.forecasts import priors
from app.core.forecasts.priors import Bins, Prior
from app.core.table import Floats, Ints, Mask

# A series' mean and its breaks get a diffuse prior, which makes the likelihood the restricted one.
# A diffuse prior needs no larger variance, as each series is scaled to have differences of about 1.
_DIFFUSE = 1e3
# Each group costs a Cholesky factorization in each step of REML, so only the largest are used.
_MOST_GROUPS = 12
# REML stops once the squared Newton decrement, −gradient·step, is below the tolerance.
_MAX_REML_STEPS, _DECREMENT_TOLERANCE = 25, 0.02
# Where the likelihood is flat, a Newton step in a log variance can be huge, so it is bounded.
_MAX_LOG_STEP, _MIN_LOG_VARIANCE = 2.0, -12.0
# A bin's standardized leave-one-out residual is winsorized at this size.
_OUTLIER_SCORE = 2.5
# The latest bin is ignored if its score is the series' largest, and above this.
_STRAY_SCORE = 4.0
# A break in the level needs this score, which is high because every bin is tried.
_BREAK_SCORE, _MAX_BREAKS = 5.0, 4
# Positive series are forecast as one of these powers of their values (Box and Cox, 1964). The first
# is taken unless another's log likelihood is higher by the margin.
_POWERS, _POWER_MARGIN = (0.4, 1.0), 3.0
# A forecast's variance is multiplied by this, as the estimated variances are uncertain and a series
# may change.
_INFLATION = 1.1


class Forecast(NamedTuple):
    """The mean and the variance both have the shape (series × later bins)."""

    mean: Floats
    # The variance is that of a later bin's observed mean, so it includes the noise.
    variance: Floats


@dataclass(frozen=True)
class _Group:
    """The series that have the same bins, with the same relative weights."""

    series: Ints
    bins: Ints
    # Each bin's noise has this relative variance, which is 1 over its weight.
    noise: Floats
    # The values have the shape (bins × series).
    values: Floats
    # `fixed` is the covariance of the mean and of any breaks, whose variances REML leaves alone.
    fixed: Floats | float = _DIFFUSE

    def parts(self, covariances: Floats) -> Floats:
        """The covariance of the noise, and then of each part, among this group's bins."""
        if len(self.bins) < covariances.shape[1]:
            covariances = covariances[:, self.bins[:, None], self.bins]
        return np.vstack([np.diag(self.noise)[None], covariances])


class _Fit(NamedTuple):
    # The groups hold each series less its mean, over its scale. Constant series have no groups.
    means: Floats
    scales: Floats
    groups: list[_Group]
    # The noise's log variance comes first, and then each part's, as in `Prior.prior_mean`.
    log_variances: Floats


class Forecaster:
    """Forecasts series that were observed in the `past` bins, of which the latest comes first.

    The forecast comes in two pieces, which the caller adds. A `later` bin whose season is −1 gets
    the year's cycle alone. Every other `later` bin gets the sum of the remaining parts.
    """

    def __init__(self, prior: Prior, past: Bins, later: Bins) -> None:
        self._prior_mean, self._widths = prior.prior_mean, past.width
        self._past_cov = prior.covariances(past, past)
        self._cross_cov = prior.covariances(past, later)
        self._later_var = prior.covariances(later, later).diagonal(0, 1, 2)
        self._has_level = later.season >= 0
        self._forecast_cov = self._cross_cov * (prior.is_yearly[:, None, None] != self._has_level)

    def forecast(self, values: Floats, weights: Floats, may_scale: bool) -> Forecast:
        """Forecasts each row of `values`. A bin that a series lacks has the weight 0.

        With `may_scale`, the variation of positive series may grow with their level.
        """
        seen = weights > 0
        if not (may_scale and (values[seen] > 0).all()):
            return self._forecast(self._fit(values, weights))
        values = np.where(seen, values, 1)
        fit = self._fit(values ** _POWERS[0], weights)
        if (power := self._likeliest_power(fit, values)) != _POWERS[0]:
            fit = self._fit(values**power, weights, fit.log_variances)
        mean, variance = self._forecast(fit)
        mean = np.maximum(mean, 0) ** (1 / power)
        # The delta method takes the variance back to the scale of the values.
        slopes = np.maximum(mean, values[seen].min()) ** (1 - power) / power
        return Forecast(mean, variance * slopes**2)

    def _fit(self, values: Floats, weights: Floats, start: Floats | None = None) -> _Fit:
        """Estimates the variances. Series share their ratios, and each has its mean and scale."""
        seen = weights > 0
        means = ((values * seen).sum(axis=1) / np.maximum(seen.sum(axis=1), 1))[:, None]
        scales = _scales(values, seen)[:, None]
        if not scales.all():
            return _Fit(means, scales, [], self._prior_mean)
        groups = _groups((values - means) / scales, weights / self._widths, self._widths)
        start = self._prior_mean if start is None else start
        return _Fit(
            means,
            scales,
            groups,
            _reml(groups[:_MOST_GROUPS], self._past_cov, self._prior_mean, start),
        )

    def _likeliest_power(self, fit: _Fit, values: Floats) -> float:
        """Chooses the Box–Cox power p by its profile likelihood.

        With the fit's C, the log likelihood of z = yᵖ/p is (p − 1)·Σ log y − n/2·log(zᵀC⁻¹z).
        """
        likelihoods = _POWER_MARGIN * (np.array(_POWERS) == _POWERS[0])
        for group in fit.groups[:_MOST_GROUPS]:
            root, _ = _factor(group, group.parts(self._past_cov), np.exp(fit.log_variances))
            y = values[group.series[:, None], group.bins].T
            # Dividing by the geometric mean makes the first term 0.
            y = y / np.exp(np.log(y).mean(axis=0))
            for place, power in enumerate(_POWERS):
                z = y**power / power
                squares = (solve_triangular(root, z - z.mean(axis=0), lower=True) ** 2).sum(axis=0)
                likelihoods[place] -= len(y) / 2 * np.log(squares + 1e-20).sum()
        return _POWERS[int(likelihoods.argmax())]

    def _forecast(self, fit: _Fit) -> Forecast:
        means, scales, groups, log_variances = fit
        mean, variance = np.zeros((2, len(means), len(self._has_level)))
        # Outliers and breaks may come again, so the variance is computed with them. The mean is
        # computed without them, as they would distort it.
        robust = [_robustified(group, self._past_cov, np.exp(log_variances)) for group in groups]
        robust_logs = _reml(robust[:_MOST_GROUPS], self._past_cov, self._prior_mean, log_variances)
        for group, robustified in zip(groups, robust, strict=True):
            parts = group.parts(self._past_cov)
            dual = cho_solve(_factor(robustified, parts, np.exp(robust_logs)), robustified.values)
            cross = np.tensordot(np.exp(robust_logs[1:]), self._forecast_cov[:, group.bins], 1)
            mean[group.series] = dual.T @ (cross + _DIFFUSE * self._has_level)
            factor = _factor(group, parts, variances := np.exp(log_variances))
            cross = np.tensordot(variances[1:], self._cross_cov[:, group.bins], 1) + _DIFFUSE
            explained = (solve_triangular(factor[0], cross, lower=True) ** 2).sum(axis=0)
            posterior_variance = (
                _DIFFUSE + variances[0] + variances[1:] @ self._later_var - explained
            )
            variance[group.series] = np.maximum(posterior_variance, 0) * _INFLATION
        return Forecast(means * self._has_level + scales * mean, scales**2 * variance)


def _scales(values: Floats, seen: Mask) -> Floats:
    """The root mean square of each series' differences, shrunk towards the median series.

    The median counts as two more differences.
    """
    squares = np.array(
        [
            (np.diff(series[observed]) ** 2).sum()
            for series, observed in zip(values, seen, strict=True)
        ]
    )
    counts = seen.sum(axis=1) - 1
    varies = squares > 0
    typical = np.median(squares[varies] / counts[varies]) if varies.any() else 0.0
    return np.asarray(np.sqrt((squares + 2 * typical) / (counts + 2)))


def _groups(values: Floats, rates: Floats, widths: Floats) -> list[_Group]:
    """Groups the series that can share a factor of C, with the largest group first.

    `rates` are the bins' weights for each period in them.
    """
    typical = np.nanmedian(np.where(rates > 0, rates, np.nan), axis=1, keepdims=True)
    # Rounding to powers of 2 lets series with nearly the same weights share a factor.
    with np.errstate(divide="ignore"):
        rounded = np.exp2(np.rint(np.log2(rates / typical))) * widths
    members: dict[bytes, list[int]] = {}
    for series, of_series in enumerate(rounded):
        members.setdefault(of_series.tobytes(), []).append(series)
    groups = []
    for series_of_group in map(np.array, members.values()):
        bins = np.flatnonzero(weights := rounded[series_of_group[0]])
        of_series = values[series_of_group[:, None], bins].T
        groups.append(_Group(series_of_group, bins, 1 / weights[bins], of_series))
    return sorted(groups, key=lambda group: -group.values.size)


def _factor(group: _Group, parts: Floats, variances: Floats) -> tuple[Floats, bool]:
    covariance = np.tensordot(variances, parts, 1) + group.fixed
    # A series with no noise would otherwise leave its covariance singular to rounding.
    covariance.flat[:: len(covariance) + 1] *= 1 + 1e-11
    return cho_factor(covariance, lower=True, check_finite=False)


def _inverse(factor: tuple[Floats, bool]) -> Floats:
    lower = np.tril(lapack.dpotri(factor[0], lower=True)[0])
    return np.asarray(lower + np.tril(lower, -1).T)


def _robustified(
    group: _Group, past_cov: Floats, variances: Floats, breaks: int = _MAX_BREAKS
) -> _Group:
    """Winsorizes the outliers, and gives each clear break in the level a parameter of its own.

    A shock with the pattern a has the score aᵀC⁻¹y / √(aᵀC⁻¹a) (de Jong and Penzer, 1998).

    An outlier's pattern is 1 in a single bin, and its score is then the standardized leave-one-out
    residual. A break's pattern is 1 in all the bins before it.
    """
    inverse = _inverse(_factor(group, group.parts(past_cov), variances))
    dual, sds = inverse @ group.values, inverse.diagonal()[:, None] ** -0.5
    scores = dual * sds
    # A stray latest bin, such as a month that is not over, would set the level of the forecast. It
    # is replaced first, because it also makes the bin before it look like an outlier.
    is_stray = (np.abs(scores).argmax(axis=0) == 0) & (np.abs(scores[0]) > _STRAY_SCORE)
    if is_stray.any():
        values = group.values.copy()
        values[0] -= is_stray * scores[0] * sds[0]
        group, dual = replace(group, values=values), inverse @ values
        scores = dual * sds
    if len(group.series) == 1 and len(dual) > 8 and breaks:
        # A break is written as a shock to all the earlier bins, so it is 0 at later times.
        break_variances = inverse[::-1, ::-1].cumsum(0).cumsum(1).diagonal()[::-1]
        break_scores = np.abs(
            dual[::-1, 0].cumsum()[::-1] / np.sqrt(np.maximum(break_variances, 1 / _DIFFUSE))
        )
        place = 2 + int(break_scores[2:-1].argmax())
        if break_scores[place] > max(_BREAK_SCORE, *np.abs(scores[place - 1 : place + 1, 0])):
            earlier = np.arange(len(dual)) >= place
            broken = replace(group, fixed=group.fixed + _DIFFUSE * np.outer(earlier, earlier))
            return _robustified(broken, past_cov, variances, breaks - 1)
    excess = (scores - scores.clip(-_OUTLIER_SCORE, _OUTLIER_SCORE)) * sds
    # The excess is spread over all the bins, or a series of rare large values would lose its mean.
    return replace(group, values=group.values - excess + excess.mean(axis=0))


def _reml(
    groups: Sequence[_Group], past_cov: Floats, prior_mean: Floats, log_variances: Floats
) -> Floats:
    """The log variances that maximize the restricted likelihood, from the given start.

    The cost is Σ (yᵀC⁻¹y + log|C|)/2 over the series. A short series says little about the
    variances, so the differences of their logs have a normal prior about those of `prior_mean`. The
    steps are Newton's, with the average information in place of the Hessian (AI-REML, Gilmour et
    al., 1995).

    With α = C⁻¹y, and Cₖ the share of C that part k makes up, the derivatives in the log variances
    are

        gradient[k] = (tr(C⁻¹Cₖ) − αᵀCₖα)/2,   information[j, k] = (Cⱼα)ᵀC⁻¹(Cₖα)/2.

    A step is halved until it lowers the cost.
    """
    parts_by_group = [group.parts(past_cov) for group in groups]
    precision = (np.eye(len(prior_mean)) - 1 / len(prior_mean)) / priors.LOG_VARIANCE_SD**2

    def evaluate(log_variances: Floats) -> tuple[float, list[tuple[tuple[Floats, bool], Floats]]]:
        """The negative log posterior, and each group's factor of C with its C⁻¹y."""
        cost = (log_variances - prior_mean) @ precision @ (log_variances - prior_mean) / 2
        solved = []
        for group, parts in zip(groups, parts_by_group, strict=True):
            factor = _factor(group, parts, np.exp(log_variances))
            solved.append((factor, dual := cho_solve(factor, group.values, check_finite=False)))
            cost += np.vdot(group.values, dual) / 2
            cost += len(group.series) * np.log(factor[0].diagonal()).sum()
        return float(cost), solved

    cost, solved = evaluate(log_variances)
    for _ in range(_MAX_REML_STEPS):
        gradient = precision @ (log_variances - prior_mean)
        information = precision + 1e-3 * np.eye(len(log_variances))
        for parts, (factor, dual) in zip(parts_by_group, solved, strict=True):
            inverse, images = _inverse(factor), parts @ dual * np.exp(log_variances)[:, None, None]
            traces = np.exp(log_variances) * np.tensordot(parts, inverse) * dual.shape[1]
            gradient = gradient + (traces - np.tensordot(images, dual)) / 2
            information = information + np.tensordot(images, inverse @ images, ((1, 2), (1, 2))) / 2
        step = -np.linalg.solve(information, gradient)
        if -gradient @ step < _DECREMENT_TOLERANCE:
            break
        step /= max(np.abs(step).max() / _MAX_LOG_STEP, 1)
        tried = (
            np.maximum(log_variances + step / 2**halvings, _MIN_LOG_VARIANCE)
            for halvings in range(6)
        )
        better = (
            (candidate, *evaluated)
            for candidate in tried
            if (evaluated := evaluate(candidate))[0] < cost
        )
        if (moved := next(better, None)) is None:
            break
        log_variances, cost, solved = moved
    return log_variances
