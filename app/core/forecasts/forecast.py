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
from app.core.forecasts.switching import SLOW_PARTS, as_later, cancelled, ended_at, read_by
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


def forecast(plan: Plan, problem: Problem, found: Estimate) -> tuple[Estimate, LaterError | None]:
    """Returns the estimate with its forecast, and the error that later rows add.

    This is a step of backfitting. With z a row's working response and η_later what the model would
    give it as a later row, the partial residuals z − η_later are averaged by series and bin. The
    forecast of those averages is added to η_later.
    """
    if not (past := past_of(plan, problem, found, _MAX_ROWS, _has_cycles(plan, found))):
        return found, None
    if not (past.keys or plan.time in input_names(found.smooths) or len(plan.inputs) == 1):
        # The fit found no effect of time, and the rows are not series that could each drift.
        return found, None
    timeline = past.timeline
    time, step = timeline.later_knots(plan.imputes), timeline.step_knots(plan.imputes)
    season, yearday = (
        [replace(one, takes_gaps=plan.imputes)] if one else []
        for one in (timeline.season, timeline.yearday)
    )
    fitted = fitted_terms(found.design_for(problem).terms, found.shifted[0])
    eta, residuals, weights = past.working_residuals(fitted)
    served, later_eta = _for_later_rows(plan, problem, past, fitted, eta + residuals, weights)
    partial_residuals = eta + residuals - later_eta
    levels = past.series_means(later_eta, weights)[:, None]

    is_linear = found.family.link == "identity" and not problem.response.log
    may_scale = is_linear and past.has_own_seasons and not yearday
    values = past.means(partial_residuals, weights) + levels
    table, variances, yearly = past.forecast(values, weights, may_scale)
    table -= levels[..., None]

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
        added_variance += (table - table[past.seen].mean(axis=0)).var(axis=2, keepdims=True)
    if isinstance(found.family, Quantile):
        # A quantile moves away from the centre as the errors spread out.
        spreading = np.sqrt(variance_share * noise + added_variance) - np.sqrt(noise)
        table += special.ndtri(found.family.quantile) * spreading

    if len(past.keys) > 2:
        # The terms hold only pairs of keys, so the rest of each series' forecast counts as error.
        own = (table - table[past.seen].mean(axis=0)).mean(axis=2).T.reshape(-1, *past.shape)
        added_variance += _by_pairs(own, past)[1].reshape(len(own), -1).T[..., None] ** 2
    served += _forecast_terms([time, *season], table, past)
    served += _forecast_terms([step, *yearday], yearly[:, None], past) if yearday else []
    shifted = np.concatenate([one.coefficients for one in served])[None]
    smooths = tuple(one.term for one in served[len(problem.basis.terms) :])
    error = later_error(time, added_variance, past, season * may_scale, variance_share**0.5)
    return Estimate(found.family, shifted, smooths, found.level_effects), error


def _has_cycles(plan: Plan, found: Estimate) -> bool:
    """Whether the forecast may have seasons. Named smooths must include a part of the date."""
    read = (without_imputation(one.of) for one in simple_factors(found.smooths))
    parts = (of for of in read if isinstance(of, Call) and Name(str(plan.time)) in of.arguments)
    return isinstance(plan.spec.featurizer, Automatic) or any(parts)


def _for_later_rows(
    plan: Plan, problem: Problem, past: Past, fitted: list[FittedTerm], z: Floats, weights: Floats
) -> tuple[list[FittedTerm], Floats]:
    """Returns all terms but the forecast, and the η that each past row would get as a later one.

    `z` is the rows' working response.
    """
    timeline, count = past.timeline, len(problem.basis.terms)
    step, is_auto = timeline.step_knots(plan.imputes), isinstance(plan.spec.featurizer, Automatic)
    parametric, smooths = fitted[:count], fitted[count:]
    replaced = np.array([past.is_forecast(read_by(one.smooth)) for one in smooths], bool)
    # If the run has named its smooths, those that the forecast does not replace stay on.
    off = np.array([_can_identify_days(one, step) for one in smooths], bool) & (replaced | is_auto)
    kept, added = [*compress(smooths, ~off)], list[FittedTerm]()
    for one in kept:
        if len(one.smooth.margins) < 3 and not set(past.time_proxies).isdisjoint(one.term.inputs):
            added += cancelled(one, step)

    def later_eta() -> Floats:
        return past.eta([*parametric, *(as_later(one, step) for one in (*kept, *added))])

    later, holidays = later_eta(), None
    if is_auto and timeline.is_daily and timeline.yearday:
        holidays = holidays_in(timeline.name, past.times, z - later, weights)
    if holidays or (off & ~replaced).any():
        added += lasting_effects(plan, problem, past, holidays, z - later, weights)
        later = later_eta()
    ended = (ended_at(one, step, is_off) for one, is_off in zip(smooths, off, strict=True))
    return [*parametric, *ended, *added], later


def _can_identify_days(one: FittedTerm, step: Knots) -> bool:
    """Whether a smooth has a curve in the time, or in a date part that can single out days."""
    days = {step.of, *(Call(part, (step.of,)) for part in SLOW_PARTS)}
    return not days.isdisjoint(read_by(one.smooth, Knots))


def _forecast_terms(margins: list[Knots], table: Floats, past: Past) -> list[FittedTerm]:
    """A term for what all the series share, which a new one gets too, and a term for the rest.

    `table` is (series × later knots × seasons).
    """
    common = table[past.seen].mean(axis=0)
    if not past.keys:
        return tabulated(margins, common)
    own, own_margins = np.moveaxis((table - common) * past.seen[:, None, None], 0, 2), margins
    if not past.has_own_seasons or len(margins) == 1:
        own, own_margins = own.mean(axis=1).reshape(len(own), *past.shape), margins[:1]
    parts = _by_pairs(own, past)[0] if len(past.keys) > 2 else {past.keys: own}
    terms = (one for keys, part in parts.items() for one in tabulated([*own_margins, *keys], part))
    return [*tabulated(margins, common), *terms]


def _by_pairs(own: Floats, past: Past) -> tuple[dict[tuple[Category, ...], Floats], Floats]:
    """Splits a table of (later knots × three keys) into one for each pair of keys, and the rest.

    A smooth has at most three margins, and the time is one of them. So each pair of keys in turn
    takes the mean, over the third key, of what the earlier pairs have left.
    """
    seen, parts = past.seen.reshape(1, *past.shape), {}
    for axis in (3, 2, 1):
        means = (own * seen).sum(axis) / np.maximum(seen.sum(axis), 1)
        parts[past.keys[: axis - 1] + past.keys[axis:]] = means
        own = own - np.expand_dims(means, axis)
    return parts, own * seen
