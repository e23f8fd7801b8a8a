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
# At each of these distances beyond the rows, the line has advanced by the matching amount. Both are
# in units of the input's range. Further out it is flat, so no prediction can explode.
_DISTANCES, _ADVANCES = np.array([0, 0.5, 1]), np.array([0, 0.5, 0.75])
# Under a log link or a log target, the extrapolation changes η by no more than this.
_MAX_LOG_CHANGE = 0.7
# An input's range may be this many times the interquartile range of its knots. A longer one has
# outliers, which often do not follow the line. The second limit applies if the line rises by
# `_CLEAR_RISE` standard deviations of the noise.
_LONG_TAILS, _CLEAR_RISE = (3, 6), 10


def with_lines_continued(found: Fit, time: str | None) -> Estimate:
    """Extends each straight smooth of the fit beyond the range of its input.

    A smooth of the `time` is left as it is, because the forecast continues it.
    """
    problem, noise = found.problem, found.root_dispersion()
    rows = problem.rows.without_progress()
    most = _MAX_LOG_CHANGE if problem.response.exponentiates else np.inf
    smooths = (
        one.term if one.term.inputs == [time] else _continued(one, rows, most, noise)
        for one in fitted_terms(found.smooths, found.shifted[0, problem.basis.width :])
    )
    return Estimate(found.family, found.shifted, tuple(smooths), found.level_effects)


def _continued(one: FittedTerm, rows: Rows, most: float, noise: float) -> Term:
    """Returns the term with more knots at both ends, or unchanged if it is no straight line."""
    term, smooth = one.term, one.smooth
    match smooth.margins:
        case (Knots(Name(name)) as margin,) if rows.columns[name].type == "number":
            knots, basis = margin.origins, smooth.bases[0][:, :-1]
        case _:
            return term
    if len(knots) < 3:
        return term
    along = (knots - knots.mean()) / np.ptp(knots)
    # Each function goes on by its own least-squares slope, so the effect's band goes on too.
    slopes = basis @ along / (along @ along)
    rise = one.coefficients @ slopes
    if np.ptp(one.coefficients @ basis - rise * along) >= 2 * _STRAIGHT * abs(rise):
        return term
    middle = np.ptp(np.quantile(knots, [0.25, 0.75]))
    if np.ptp(knots) > _LONG_TAILS[int(abs(rise) > _CLEAR_RISE * noise)] * middle:
        return term
    # The knots come from a sample, and every training row must keep its fitted value.
    low, high = ranges_of([name], rows)[name]
    assert low is not None
    assert high is not None
    reach = min(1, most / abs(rise) / _ADVANCES[-1])
    distances, advances = reach * np.ptp(knots) * _DISTANCES, np.outer(slopes, reach * _ADVANCES)
    wider, places = np.unique([*(low - distances), *knots, *(high + distances)], return_index=True)
    values = np.hstack([basis[:, :1] - advances, basis, basis[:, -1:] + advances])[:, places]
    if not np.isfinite(np.ptp(wider)):
        return term
    return one.with_smooth(with_knots(smooth, 0, wider, values)).term
