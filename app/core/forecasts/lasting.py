"""Fits the effects that carry over to later rows, once the terms in time are switched off.

With the date among its inputs, a model can describe each training day by itself. That serves rows
between those days, but it hides holidays, and the part of another input's effect that shows from
day to day. So `auto` runs again on what the model lacks without those terms. This time the trend
is coarse, and whole stretches of time count as the evidence, and not single rows.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from app.core.design.response import Response
from app.core.fit.problem import Problem, build_problem
from app.core.forecasts.series import Past
from app.core.forecasts.tables import FittedTerm, fitted_terms, tabulated
from app.core.formula.expressions import Call, Constant, Name, column_names, without_imputation
from app.core.formula.factors import Category
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth
from app.core.formula.terms import INTERCEPT, simple_factors, single
from app.core.history import History
from app.core.learning.terms import learn_terms
from app.core.request.plan import Plan
from app.core.request.spec import Automatic, RunSpec
from app.core.smooths.fit_smooths import fit_smooths
from app.core.table import Column, Floats

# The second fit's trend is a step function, with too few steps to describe single days.
_TREND_STEPS = 12
_MAX_PAIRS = 16
# Neighbouring days are not independent evidence, so daily rows are clustered by week.
_BLOCK_DAYS = 7
_MAX_ROWS = 50_000
# The second fit's extra columns begin with a space, so that no column of the user's can clash.
_TARGET, _WEIGHT, _BLOCK = " target", " weight", " block"


def lasting_effects(
    plan: Plan,
    problem: Problem,
    past: Past,
    holidays: Call | None,
    partial_residuals: Floats,
    weights: Floats,
) -> list[FittedTerm]:
    """Fits the effects left in the residuals, as terms that are 0 up to the last row."""
    timeline, sample = past.timeline, past.sample
    time, step = Name(timeline.name), timeline.step_knots(plan.imputes)
    blocks = (past.times - timeline.first) // (timeline.period * _BLOCK_DAYS**timeline.is_daily)
    names = (_TARGET, _WEIGHT, _BLOCK)
    extra_columns = [partial_residuals, weights / weights.mean(), blocks]
    sample = replace(
        sample, names=[*sample.names, *names], numbers=np.vstack([sample.numbers, extra_columns])
    )
    columns = {**problem.rows.columns, **{name: Column(name, "number") for name in names}}
    rows = replace(problem.rows, columns=columns).over(sample)
    rows = rows.over(rows.sample(_MAX_ROWS, problem.seed)).without_progress()

    age = Call("-", (Constant(timeline.end), time))
    trend = Knots(
        Call("floor", (Call("/", (age, Constant(np.ptp(past.times) / (_TREND_STEPS - 0.01)))),))
    )
    terms = [single(Smooth((one,)), "") for one in (trend, *_margins(plan, problem, past))]
    if holidays:
        imputed = [one for one in plan.inputs if one.name == time.name and plan.imputes]
        blank = single(Smooth((Category(holidays, "number"),)), "")
        terms += learn_terms([blank], imputed, rows, plan.max_features, problem.seed)
    spec = RunSpec(dataset="", target=_TARGET, seed=problem.seed).model_copy(
        update={"featurizer": Automatic(pairs=_MAX_PAIRS), "cluster": _BLOCK}
    )
    response = Response(_TARGET, "number", weights=_WEIGHT)
    second_problem, _ = build_problem(
        [INTERCEPT, *terms], response, rows, problem.seed, shrinks=False
    )
    fit = fit_smooths(
        replace(plan, spec=spec), second_problem, History(progress=rows.progress), None
    )

    tables: dict[tuple[Knots | Category, ...], Floats] = {}
    for one in fitted_terms(fit.smooths, fit.shifted[0, 1:]):
        margins = one.smooth.margins
        table = one.smooth.at_nodes(one.coefficients[None]).reshape(one.smooth.shape)
        if margins[0].of == trend.of:
            # An effect that changed over time goes on as it was in the latest step.
            margins, table = margins[1:], table[0]
        if not past.forecast_replaces({without_imputation(margin.of) for margin in margins}):
            tables[margins] = tables.get(margins, 0) + table
    return [
        one
        for table_margins, table in tables.items()
        for one in tabulated([step, *table_margins], table[None])
    ]


def _margins(plan: Plan, problem: Problem, past: Past) -> Iterator[Knots | Category]:
    """The inputs of the second fit. A monotone one is left out, as it might lose its order."""
    yield from past.keys
    time = Name(past.timeline.name)
    taken = {*(key.of for key in past.keys), *map(Name, past.time_proxies)}
    parts = ["month"] * (past.timeline.years > 1.5)
    if past.timeline.period <= 1:
        # Over only a few months, the day of the month mostly stands in for the trend.
        parts += ["minute", "hour", "weekday", *["day"] * (past.timeline.years > 0.5)]
    for margin in simple_factors(problem.smooths):
        of = without_imputation(margin.of)
        if of in taken or not plan.spec.signs.keys().isdisjoint(column_names(of)):
            continue
        if time.name not in column_names(of) or any(of == Call(part, (time,)) for part in parts):
            assert isinstance(margin, Knots | Category)
            yield margin
