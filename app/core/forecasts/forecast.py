"""Continues a fitted model past its last row, and measures how its error grows there.

The fitted curves in time describe the past, and say little of what comes next. So for later rows
they are switched off, and what the model then lacks is forecast from its history, series by series.
The forecast becomes a few more terms, which are 0 up to the last row.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import special

from app.core.families.quantile import Quantile
from app.core.fit.problem import Problem
from app.core.fit.result import Estimate
from app.core.forecasts.holidays import holidays_in
from app.core.forecasts.lasting import lasting_effects
from app.core.forecasts.later_error import added_variances, later_error
from app.core.forecasts.series import Past, past_of
from app.core.forecasts.switching import (
    DAY_IDENTIFYING_PARTS,
    as_later,
    cancelling_terms,
    ended_at,
    margin_expressions,
)
from app.core.forecasts.tables import FittedTerm, fitted_terms, tabulated
from app.core.formula.expressions import Call, Name, without_imputation
from app.core.formula.extrapolation import LaterError
from app.core.formula.factors import Category
from app.core.formula.knots import Knots
from app.core.formula.terms import input_names, simple_factors
from app.core.request.plan import Plan
from app.core.request.spec import Automatic
from app.core.table import Floats

_MAX_ROWS = 1_000_000


def forecast(
    plan: Plan, problem: Problem, estimate: Estimate
) -> tuple[Estimate, LaterError | None]:
    """Returns the estimate with its forecast, and the error that later rows add.

    This is a step of backfitting. With z a row's working response and η_later what the model would
    give it as a later row, the partial residuals z − η_later are averaged by series and bin. The
    forecast of those averages is added to η_later.
    """
    if not (past := past_of(plan, problem, estimate, _MAX_ROWS, _has_cycles(plan, estimate))):
        return estimate, None
    if not (past.keys or plan.time in input_names(estimate.smooths) or len(plan.inputs) == 1):
        # The fit found no effect of time, and the rows are not series that could each drift.
        return estimate, None
    timeline = past.timeline
    time, step = timeline.later_knots(plan.imputes), timeline.step_knots(plan.imputes)
    season, yearday = (
        [replace(one, takes_gaps=plan.imputes)] if one else []
        for one in (timeline.season, timeline.yearday)
    )
    fitted = fitted_terms(estimate.design_for(problem).terms, estimate.shifted[0])
    eta, residuals, weights = past.working_residuals(fitted)
    terms, later_eta = _for_later_rows(plan, problem, past, fitted, eta + residuals, weights)
    partial_residuals = eta + residuals - later_eta
    levels = past.series_means(later_eta, weights)[:, None]

    # A Box–Cox transform needs a series on its own scale, so its level is added back first.
    is_linear = estimate.family.link == "identity" and not problem.response.log
    may_scale = is_linear and past.has_own_seasons and not yearday
    values = past.means(partial_residuals, weights) + levels
    forecasts, variances, yearly = past.forecast(values, weights, may_scale)
    forecasts -= levels[..., None]

    # The intervals already hold the fit's noise, so only the variance beyond that is added.
    between, within = past.noise(residuals, weights, recent=True)
    # The one-step forecast may have a smaller variance than the residuals of the fitted curves. The
    # intervals of later rows then start out narrower.
    first_step, noise = variances[:, :1] + within, between + within
    variance_share = float(np.fmin(first_step[past.seen].mean() / noise[past.seen].mean(), 1))
    added_variance = added_variances(
        variances + (1 - variance_share) * within, variance_share * between
    )
    added_variance += np.maximum(past.noise(partial_residuals, weights, recent=True)[1] - within, 0)
    if not past.has_own_seasons:
        # The terms leave out how each series' seasons differ from the others'.
        added_variance += (forecasts - forecasts[past.seen].mean(axis=0)).var(axis=2, keepdims=True)
    if isinstance(estimate.family, Quantile):
        # A quantile moves away from the centre as the errors spread out.
        spreading = np.sqrt(variance_share * noise + added_variance) - np.sqrt(noise)
        forecasts += special.ndtri(estimate.family.quantile) * spreading

    if len(past.keys) > 2:
        # The terms hold only pairs of keys, so the rest of each series' forecast counts as error.
        departures = (forecasts - forecasts[past.seen].mean(axis=0)).mean(axis=2)
        _, remainder = _by_pairs(departures.T.reshape(-1, *past.shape), past)
        added_variance += remainder.reshape(len(remainder), -1).T[..., None] ** 2
    terms += _forecast_terms([time, *season], forecasts, past)
    terms += _forecast_terms([step, *yearday], yearly[:, None], past) if yearday else []
    shifted = np.concatenate([one.coefficients for one in terms])[None]
    smooths = tuple(one.term for one in terms[len(problem.basis.terms) :])
    error = later_error(time, added_variance, past, season * may_scale, variance_share**0.5)
    return Estimate(estimate.family, shifted, smooths, estimate.level_effects), error


def _has_cycles(plan: Plan, estimate: Estimate) -> bool:
    """Whether the forecast may have seasons. Named smooths must include a part of the date."""
    expressions = (without_imputation(one.of) for one in simple_factors(estimate.smooths))
    date_parts = (
        of for of in expressions if isinstance(of, Call) and Name(str(plan.time)) in of.arguments
    )
    return isinstance(plan.spec.featurizer, Automatic) or any(date_parts)


def _for_later_rows(
    plan: Plan, problem: Problem, past: Past, fitted: list[FittedTerm], z: Floats, weights: Floats
) -> tuple[list[FittedTerm], Floats]:
    """Returns all terms but the forecast, and the η that each past row would get as a later one.

    `z` is the rows' working response.
    """
    timeline, count = past.timeline, len(problem.basis.terms)
    step, is_auto = timeline.step_knots(plan.imputes), isinstance(plan.spec.featurizer, Automatic)
    parametric, smooths = fitted[:count], fitted[count:]
    replaced = np.array(
        [past.forecast_replaces(margin_expressions(one.smooth)) for one in smooths], bool
    )
    # If the run has named its smooths, those that the forecast does not replace stay on.
    identifies_days = np.array([_can_identify_days(one, step) for one in smooths], bool)
    switched_off = identifies_days & (replaced | is_auto)
    kept, added = [*compress(smooths, ~switched_off)], list[FittedTerm]()
    for one in kept:
        if len(one.smooth.margins) < 3 and not set(past.time_proxies).isdisjoint(one.term.inputs):
            added += cancelling_terms(one, step)

    def later_eta() -> Floats:
        return past.eta([*parametric, *(as_later(one, step) for one in (*kept, *added))])

    later, holidays = later_eta(), None
    if is_auto and timeline.is_daily and timeline.yearday:
        holidays = holidays_in(timeline.name, past.times, z - later, weights)
    if holidays or (switched_off & ~replaced).any():
        added += lasting_effects(plan, problem, past, holidays, z - later, weights)
        later = later_eta()
    ended = (ended_at(one, step, is_off) for one, is_off in zip(smooths, switched_off, strict=True))
    return [*parametric, *ended, *added], later


def _can_identify_days(one: FittedTerm, step: Knots) -> bool:
    """Whether a smooth has a curve in the time, or in a date part that can single out days."""
    days = {step.of, *(Call(part, (step.of,)) for part in DAY_IDENTIFYING_PARTS)}
    return not days.isdisjoint(margin_expressions(one.smooth, Knots))


def _forecast_terms(margins: list[Knots], table: Floats, past: Past) -> list[FittedTerm]:
    """Terms for the mean forecast of all series, and for each series' departure from it.

    A new series gets only the mean. `table` is (series × later knots × seasons).
    """
    common = table[past.seen].mean(axis=0)
    if not past.keys:
        return tabulated(margins, common)
    departures = np.moveaxis((table - common) * past.seen[:, None, None], 0, 2)
    departure_margins = margins
    if not past.has_own_seasons or len(margins) == 1:
        departures = departures.mean(axis=1).reshape(len(departures), *past.shape)
        departure_margins = margins[:1]
    parts = _by_pairs(departures, past)[0] if len(past.keys) > 2 else {past.keys: departures}
    terms = (
        one for keys, part in parts.items() for one in tabulated([*departure_margins, *keys], part)
    )
    return [*tabulated(margins, common), *terms]


def _by_pairs(remainder: Floats, past: Past) -> tuple[dict[tuple[Category, ...], Floats], Floats]:
    """Splits a table of (later knots × three keys) into one for each pair of keys, and the rest.

    A smooth has at most three margins, and the time is one of them. So each pair of keys in turn
    takes the mean, over the third key, of what the earlier pairs have left.
    """
    seen, parts = past.seen.reshape(1, *past.shape), {}
    for axis in (3, 2, 1):
        means = (remainder * seen).sum(axis) / np.maximum(seen.sum(axis), 1)
        parts[past.keys[: axis - 1] + past.keys[axis:]] = means
        remainder = remainder - np.expand_dims(means, axis)
    return parts, remainder * seen
