"""Estimates the error that later rows add to a model's own, by their distance in time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.core.design.design import Design
from app.core.fit.problem import Problem
from app.core.fit.result import Estimate
from app.core.forecasts.series import Past, past_of
from app.core.forecasts.tables import fitted_terms
from app.core.formula.extrapolation import LaterError
from app.core.formula.knots import Knots
from app.core.formula.trends import trends
from app.core.request.plan import Plan
from app.core.table import Floats

_MAX_ROWS = 30_000
# Neighbouring bins' residuals must correlate by this many standard errors to show a drift.
_DRIFT_SCORE = 2.0
# An interval that is already wider than the forecast needs must still widen with the horizon, so it
# takes at least this share of the growth in the forecast's variance.
_LEAST_GROWTH = 0.2


def fixed_trend_error(plan: Plan, problem: Problem, estimate: Estimate) -> LaterError | None:
    """The error that later rows add for a model whose trend is fixed, such as a line in time.

    That is a forecast's variance plus its squared distance from the trend. It is None if the
    residuals do not drift, as the usual intervals then hold.
    """
    if not (past := past_of(plan, problem, estimate, _MAX_ROWS, has_cycles=True)):
        return None
    timeline = past.timeline
    fitted = fitted_terms(estimate.design_for(problem).terms, estimate.shifted[0])
    _, residuals, weights = past.working_residuals(fitted)
    scores = past.means(residuals, weights) * past.sums(weights) ** 0.5
    if not any(_is_correlated(scores, lag) for lag in {1, timeline.seasons}):
        return None
    name, time = timeline.name, timeline.later_knots(plan.imputes)
    trend = [one for one in fitted if one.term.inputs == [name] and trends([one.term], [name])]

    def trend_at(times: Floats) -> Floats:
        contributions = (
            coefficients @ Design([term]).matrix({name: times}, len(times))
            for term, coefficients in trend
        )
        return sum(contributions, np.zeros(len(times)))

    values = past.means(residuals + trend_at(past.times), weights)
    table, variances, yearly = past.forecast(values, weights, may_scale=False)
    mse = ((table - trend_at(time.origins[1:])[:, None]) ** 2 + variances).mean(axis=2)
    if timeline.yearday:
        mse += yearly.var(axis=1, keepdims=True)
    known_variance, _ = past.noise(residuals, weights, recent=False)
    if (validation := plan.spec.validation) and validation.time == name and not estimate.smooths:
        # The intervals are calibrated on later rows, which lay about this far ahead.
        share = validation.holdout or 1 / ((validation.folds or 0) + 1)
        ahead = (validation.horizon or share * np.ptp(past.times)) / 2
        knot = time.origins[2:].searchsorted(timeline.end + ahead, "right")
        known_variance = np.maximum(known_variance, mse[:, knot, None, None])
    return later_error(time, added_variances(mse[..., None], known_variance), past, [])


def _is_correlated(values: Floats, lag: int) -> bool:
    """Whether the series' autocorrelation at this lag is significant, by a one-sided z-test.

    Over the n pairs of bins that both have rows, z = Σ xₜ·xₜ₊ₗ / (mean(x²)·√n).
    """
    products, squares = values[:, lag:] * values[:, :-lag], values[values != 0] ** 2
    if not (count := np.count_nonzero(products)):
        return False
    return bool(products.sum() / squares.mean() > _DRIFT_SCORE * count**0.5)


def added_variances(squares: Floats, known: Floats) -> Floats:
    """The part of a forecast's mean squared errors that the model's own intervals lack.

    The intervals already hold the `known` variance of each series. The result never falls from one
    later knot to the next.
    """
    squares = np.maximum.accumulate(squares, axis=1)
    return np.maximum(squares - known, _LEAST_GROWTH * (squares - squares[:, :1]))


def later_error(
    time: Knots, variances: Floats, past: Past, season: Sequence[Knots], narrowing: float = 1.0
) -> LaterError | None:
    """Builds the stored error from `variances` of the shape (series × later knots × seasons).

    A new series gets the mean of the others.
    """
    variances[~past.seen] = variances[past.seen].mean(axis=0)
    overall = variances.mean(axis=2, keepdims=True)
    variances = np.concatenate([variances, overall], axis=2) if season else overall
    sds = np.sqrt(np.pad(np.moveaxis(variances, 1, 2), [(0, 0), (0, 0), (1, 0)]))
    if not (sds.any() and np.isfinite(sds).all()):
        return None
    time = replace(time, takes_gaps=False)
    return LaterError(
        time, sds.reshape(-1, len(time.knots)), (*past.keys, *season), past.time_proxies, narrowing
    )
