"""Switches smooths off for later rows, or holds them level there. Earlier rows are unchanged."""

from dataclasses import replace
from typing import cast

import numpy as np

from app.core.forecasts.tables import FittedTerm, tabulated, with_knots, with_margin
from app.core.formula.expressions import Call, Constant, Expression, without_imputation
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth

# A smooth of these parts of a date can describe single days, as one of the time itself can.
DAY_IDENTIFYING_PARTS = ("yearday", "month", "day")


def margin_expressions(smooth: Smooth, kind: type = object) -> set[Expression]:
    """The expressions of a smooth's margins, or of those of one `kind`."""
    return {without_imputation(one.of) for one in smooth.margins if isinstance(one, kind)}


def ended_at(fitted: FittedTerm, step: Knots, is_off: bool) -> FittedTerm:
    """Returns the term unchanged up to the first knot of `step`, and constant in time after it.

    From the second knot on, it is 0 if it `is_off`. Otherwise its functions of time keep the values
    at which they settle.
    """
    smooth = fitted.smooth
    curves = {
        without_imputation(margin.of): place
        for place, margin in enumerate(smooth.margins)
        if isinstance(margin, Knots)
    }
    if (place := curves.get(step.of)) is not None:
        old, basis = cast(Knots, smooth.margins[place]).origins, smooth.bases[place][:, :-1]
        knots = np.append(old[old < step.knots[0]], step.knots)
        values = np.array([np.interp(knots, old, function) for function in basis])
        values[:, -1] = 0 if is_off else basis[:, -1]
        return fitted.with_smooth(with_knots(smooth, place, knots, values))
    if not is_off:
        return fitted
    # A date's month, day and day of the year count from 1, so the value 0 is free to mark a later
    # row. The part is multiplied by 0 for later rows, and the smooth gets a knot at 0 where its
    # value is 0.
    place = next(
        curves[of] for part in DAY_IDENTIFYING_PARTS if (of := Call(part, (step.of,))) in curves
    )
    margin, basis = cast(Knots, smooth.margins[place]), smooth.bases[place][:, :-1]
    is_past = Call("<", (cast(Call, margin.of).arguments[0], Constant(step.knots[1])))
    gated = replace(margin, of=Call("*", (margin.of, is_past)), knots=(0.0, *margin.knots))
    return fitted.with_smooth(with_margin(smooth, place, gated, np.pad(basis, [(0, 0), (1, 0)])))


def cancelling_terms(fitted: FittedTerm, step: Knots) -> list[FittedTerm]:
    """Builds a term that is 0 for past rows and the negative of this smooth for later rows.

    This switches off a smooth that does not read the time, which `ended_at` cannot do.
    """
    table = fitted.smooth.at_nodes(-fitted.coefficients[None]).reshape(1, *fitted.smooth.shape)
    return tabulated([step, *fitted.smooth.margins], table)


def as_later(fitted: FittedTerm, step: Knots) -> FittedTerm:
    """The term that gives a row of any time what a later row with its other inputs would get."""
    smooth = fitted.smooth
    if smooth.category and smooth.category.of == step.of:
        # A later time is a new level, which scores 0.
        return fitted._replace(coefficients=0 * fitted.coefficients)
    for place, margin in enumerate(smooth.margins):
        if isinstance(margin, Knots) and margin.of == step.of:
            smooth = with_knots(smooth, place, step.knots, smooth.bases[place][:, [-2, -2]])
    return fitted.with_smooth(smooth)
