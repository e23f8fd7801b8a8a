"""Extrapolates a curve that is straight, for a limited distance beyond its training rows."""

import numpy as np

from app.core.data.rows import Rows
from app.core.fit.result import Estimate, Fit
from app.core.forecasts.tables import FittedTerm, fitted_terms, with_knots
from app.core.formula.expressions import Name
from app.core.formula.knots import Knots
from app.core.formula.terms import Term
from app.core.learning.terms import ranges_of

# A curve is straight if it departs from its line by at most this share of the line's rise.
_STRAIGHT = 0.04
# The extrapolation is a damped trend. At each of the `_DISTANCES` beyond the rows, the line has
# advanced by the matching one of the `_ADVANCES`. Both are in units of the input's range. Further
# out it is flat, so no prediction can explode.
_DISTANCES, _ADVANCES = np.array([0, 0.5, 1]), np.array([0, 0.5, 0.75])
# Under a log link or a log target, the extrapolation changes η by no more than this.
_MAX_LOG_CHANGE = 0.7
# An input's range may be this many times the interquartile range of its knots. A longer one has
# outliers, which often do not follow the line. The second limit applies if the line rises by
# `_CLEAR_RISE` standard deviations of the noise.
_LONG_TAILS, _CLEAR_RISE = (3, 6), 10


def with_lines_continued(fit: Fit, time: str | None) -> Estimate:
    """Extends each straight smooth of the fit beyond the range of its input.

    A smooth of the `time` is left as it is, because the forecast continues it.
    """
    problem, noise = fit.problem, fit.root_dispersion()
    rows = problem.rows.without_progress()
    max_change = _MAX_LOG_CHANGE if problem.response.exponentiates else np.inf
    smooths = (
        one.term if one.term.inputs == [time] else _continued(one, rows, max_change, noise)
        for one in fitted_terms(fit.smooths, fit.shifted[0, problem.basis.width :])
    )
    return Estimate(fit.family, fit.shifted, tuple(smooths), fit.level_effects)


def _continued(fitted: FittedTerm, rows: Rows, max_change: float, noise: float) -> Term:
    """Returns the term with more knots at both ends, or unchanged if it is no straight line."""
    term, smooth = fitted.term, fitted.smooth
    match smooth.margins:
        case (Knots(Name(name)) as margin,) if rows.columns[name].type == "number":
            knots, basis = margin.origins, smooth.bases[0][:, :-1]
        case _:
            return term
    if len(knots) < 3:
        return term
    centred_knots = (knots - knots.mean()) / np.ptp(knots)
    # Each function goes on by its own least-squares slope, so the effect's band goes on too.
    slopes = basis @ centred_knots / (centred_knots @ centred_knots)
    rise = fitted.coefficients @ slopes
    if np.ptp(fitted.coefficients @ basis - rise * centred_knots) >= 2 * _STRAIGHT * abs(rise):
        return term
    interquartile_range = np.ptp(np.quantile(knots, [0.25, 0.75]))
    if np.ptp(knots) > _LONG_TAILS[int(abs(rise) > _CLEAR_RISE * noise)] * interquartile_range:
        return term
    # The knots come from a sample, and every training row must keep its fitted value.
    low, high = ranges_of([name], rows)[name]
    assert low is not None
    assert high is not None
    reach = min(1, max_change / abs(rise) / _ADVANCES[-1])
    distances, advances = reach * np.ptp(knots) * _DISTANCES, np.outer(slopes, reach * _ADVANCES)
    wider, places = np.unique([*(low - distances), *knots, *(high + distances)], return_index=True)
    values = np.hstack([basis[:, :1] - advances, basis, basis[:, -1:] + advances])[:, places]
    if not np.isfinite(np.ptp(wider)):
        return term
    return fitted.with_smooth(with_knots(smooth, 0, wider, values)).term
