"""A fit with absorbed effects: its estimate, and a table of effects for each column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.core.absorb.findings import findings
from app.core.absorb.panel import Grouping, Panel, read_panel
from app.core.absorb.pruning import Pruning
from app.core.absorb.reweighting import Iterate, Reweighting
from app.core.absorb.slabs import Slabs
from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.design.model_matrix import ModelMatrix
from app.core.design.response import Response
from app.core.errors import InvalidError, Note, listed, quoted
from app.core.estimate import Estimate
from app.core.formula.expressions import Name
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Term, unshifted
from app.core.learning.learn import learn
from app.core.problem.problem import Problem, pose
from app.core.reports import Point
from app.core.request.plan import Plan
from app.core.request.spec import Auto
from app.core.solvers.history import History
from app.core.table import Floats, Ints

# The fit holds a few numbers for each level and feature.
MAX_TABLE_VALUES = 200_000_000
_MAX_STEPS = 200
# A spanned category with more features than this is not listed among the coefficients.
_MOST_LISTED = 50
# What a level of zeros predicts at most, as a share of the mean. Its best effect is −∞.
NEXT_TO_ZERO = 1e-13


def estimate_absorbed(
    plan: Plan,
    response: Response,
    training: Rows,
    history: History,
    judged: Rows | None,
) -> tuple[Problem, Estimate]:
    spec, training = plan.spec, training.during(history.progress.still())
    terms = learn(plan, plan.blank_terms(None, penalized=False), response, training, history)
    columns, wide = [*(spec.absorb or ())], _wide_categories(terms)
    panel = read_panel(training, response, [*columns, *wide, *filter(None, [spec.cluster])])
    columns.sort(key=lambda name: -panel.groupings[name].size)
    groupings = [panel.groupings[name] for name in columns]
    pruning = Pruning(groupings, panel.y > 0 if response.family.separable else None)
    spanned = {
        name: term
        for name, term in wide.items()
        if any(one.lies_in(panel.groupings[name], pruning.kept) for one in groupings)
    }
    terms = [term for term in terms if term not in spanned.values()]
    problem = pose(terms, response, training, spec.seed, shrinks=False)[0]
    _check_sizes(problem, columns, groupings, pruning)
    weights = np.where(pruning.kept, 1.0 if panel.weights is None else panel.weights, 0.0)

    def model(problem: Problem, iterate: Iterate) -> tuple[Problem, Floats]:
        tables, shifted = _level_effects(plan, columns, panel, pruning, iterate)
        return replace(problem, level_effects=tables), shifted

    def record(problem: Problem, iterate: Iterate) -> None:
        point: Point = {"iteration": 0, "cost": iterate.cost, "gradient_norm": iterate.step}
        if judged is not None:
            problem, shifted = model(problem, iterate)
            held = ModelMatrix(problem.design, response, judged)
            point["validation_cost"] = held.cost(problem.family, shifted)
        history.add(lambda: point)
        history.progress(1 - 0.7 ** (history.iteration + 1))

    unfit: set[int] = set()
    while True:
        fitting = Reweighting(problem, panel, groupings, weights, Slabs(problem, groupings))
        iterates = fitting.iterates()
        last = before = next(iterates)
        # As in `pose`: nothing that is kept may be shifted by a feature that is left out.
        if not (leaned_on := problem.basis.leaned_on(last.within.summary.kept)):
            break
        unfit |= leaned_on
        terms = unshifted(problem.basis.terms)
        problem = pose(terms, response, training, spec.seed, shrinks=False, unfit=unfit)[0]

    solver = spec.solver if isinstance(spec.solver, Auto) else Auto()
    record(problem, last)
    for _ in range(min(solver.max_iterations, _MAX_STEPS)):
        if _is_settled(last, panel, solver):
            break
        before, last = last, next(iterates)
        record(problem, last)

    problem, shifted = model(problem, last)
    absorbed = findings(fitting, columns, pruning, spec, last, before)
    problem = replace(problem, absorbed=absorbed, sample=_fitted(problem, columns, pruning))
    named = problem.basis.named(shifted[0], np.zeros(shifted.size))[None]
    found = Estimate(problem.family, shifted, named, last.within.summary.kept, last.cost)
    why = "is spanned by the absorbed effects, so all of its levels are left out."
    notes = [Note("redundant_feature", f"{name} {why}") for name in spanned]
    return problem, replace(found, not_converged=_shortfall(last, panel, solver), warnings=notes)


def _wide_categories(terms: Sequence[Term]) -> dict[str, Term]:
    """By column. A store's name beside its number would cost a fit on a feature for each store."""
    found = {}
    for term in terms:
        match term.factors:
            case (Category(of=Name(name)),) if term.width > _MOST_LISTED:
                found[name] = term
    return found


def _check_sizes(
    problem: Problem, columns: list[str], groupings: list[Grouping], pruning: Pruning
) -> None:
    names = listed([*map(quoted, columns)])
    if not pruning.kept.any():
        zeros = " or in a level that is all zeros" * bool(pruning.zero_rows)
        raise InvalidError(
            "too_few_rows",
            f"Every row is alone in its level of {names}{zeros}, so the effects leave nothing to "
            "fit. Absorb a column whose rows share their levels.",
            "absorb",
        )
    levels, features = sum(one.size for one in groupings), problem.basis.width - 1
    if levels * features > MAX_TABLE_VALUES:
        raise InvalidError(
            "too_many_features",
            f"With the {levels:,} levels of {names}, a model has at most "
            f"{MAX_TABLE_VALUES // levels:,} features, and this one has {features:,}. Use fewer "
            "inputs, or absorb the widest category too.",
            "absorb",
        )


def _is_settled(iterate: Iterate, panel: Panel, solver: Auto) -> bool:
    """The next step would be about the square of this one. Zeros alone may go on falling."""
    moving = iterate.far is not None and (iterate.far & (panel.y > 0)).any()
    return (iterate.step <= 10 * solver.precision or iterate.stalled) and not moving


def _shortfall(last: Iterate, panel: Panel, solver: Auto) -> Note | None:
    if not last.within.converged:
        detail = (
            "The absorbed effects did not settle, as very few rows link their levels. Absorb "
            "fewer columns, or coarser ones."
        )
    elif not _is_settled(last, panel, solver):
        detail = (
            f"The last step still moved the linear predictor by {last.step:.3g}, at a cost of "
            f"{last.cost:.9g}. Raise `max_iterations` or `tolerance`."
        )
    else:
        return None
    return Note("not_converged", detail)


def _level_effects(
    plan: Plan, columns: list[str], panel: Panel, pruning: Pruning, iterate: Iterate
) -> tuple[tuple[LevelEffects, ...], Floats]:
    """Each column's effects about their average, and the coefficients whose intercept has that."""
    groupings, shifted = [panel.groupings[name] for name in columns], iterate.shifted.copy()
    effects = np.split(iterate.effects.copy(), np.cumsum([one.size for one in groupings])[:-1])
    y, is_log = panel.y, plan.response.family.link == "log"
    least = NEXT_TO_ZERO * y.mean() if is_log else 0

    def residuals(rows: Ints) -> Floats:
        own = np.log(np.where(y[rows] > 0, y[rows], least)) if is_log else y[rows]
        return np.asarray(own - iterate.eta[rows])

    pruning.complete(effects, residuals)
    # Poisson's curvature is its mean, and a level's means add up to its targets.
    curved = panel.weights
    if is_log:
        curved = y if curved is None else y * curved
    tables, types = {}, {one.name: one.type for one in plan.inputs}
    for name, one, own, fitted in zip(columns, groupings, effects, pruning.counts, strict=True):
        counts = rows = fitted if pruning.zero_rows else one.counts
        if panel.weights is not None:
            counts = np.bincount(one.codes, panel.weights, one.size) * (counts > 0)
        average = own @ counts / counts.sum()
        own -= average
        shifted[0] += average
        table = LevelEffects.over(name, Name(name), types[name], one.levels, own, counts)
        information = one.counts if curved is None else np.bincount(one.codes, curved, one.size)
        # As for any category, a new level averages the others by their numbers of rows.
        tables[name] = replace(
            table, otherwise=float(own @ rows / rows.sum()), information=information.astype(float)
        )
    return tuple(tables[name] for name in plan.spec.absorb or ()), shifted[None]


def _fitted(problem: Problem, columns: list[str], pruning: Pruning) -> Sample:
    """The sample without the rows that were set aside, whose residuals are no noise."""
    sample, counts = problem.sample, dict(zip(columns, pruning.counts, strict=True))
    each = [counts[one.name][one.codes(sample.frame)] > 0 for one in problem.level_effects]
    rows = sample.batch().where(np.logical_and.reduce(each))
    return Sample.of(rows, sample.names, [*sample.texts]) if rows.size else sample
