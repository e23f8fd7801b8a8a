"""What a user should know of a model before relying on it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import cast

import numpy as np

from app.core.errors import Note, listed, quoted
from app.core.estimate import Estimate
from app.core.formula.expressions import Name, numbers, spell, spell_number
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import input_names, terms_with
from app.core.penalties import Regularizer
from app.core.problem.problem import Problem
from app.core.reports import Metrics, RegressionMetrics
from app.core.solvers.closed_form import least_squares

# Each redundant feature has a warning of its own, until there are too many to read.
_MAX_REDUNDANCY_WARNINGS = 50


def similar_levels(categories: Iterable[Category | LevelEffects | None]) -> list[Note]:
    notes = []
    for category in filter(None, categories):
        levels = category.levels if category.type == "text" else ()
        texts = cast(list[str], [*filter(None, levels)])
        # Ids, of which there may be millions, are mostly all in one case.
        joined = "".join(texts)
        if joined.isascii() and joined in (joined.lower(), joined.upper()):
            continue
        if len({*map(str.casefold, texts)}) == len(texts):
            continue
        spellings = defaultdict(list)
        for level in texts:
            spellings[level.casefold()].append(level)
        alike = [" and ".join(map(quoted, same)) for same in spellings.values() if len(same) > 1]
        detail = (
            f"{spell(category.of)} has levels that differ only by letter case, and each is "
            f"fitted apart: {listed(alike, 10)}. Spell them alike if they are one level."
        )
        notes.append(Note("similar_levels", detail))
    return notes


def two_values(problem: Problem) -> list[Note]:
    """For a regression that nobody asked for by name."""
    target = Name(problem.response.target)
    values = np.unique(numbers(target, problem.sample.frame))
    if len(values) > 2 or problem.summary.rows < 5:
        return []
    found = np.unique(
        np.hstack(problem.rows.map(lambda rows: np.unique(numbers(target, rows))[:3]))
    )
    if len(found) != 2:
        return []
    detail = (
        f"The target {quoted(target.name)} has only the values {spell_number(found[0])} and "
        f"{spell_number(found[1])}, and is fitted as a number. If they are codes of classes, set "
        '"task": "classification".'
    )
    return [Note("two_values", detail)]


def perfect_fit(problem: Problem, estimate: Estimate, metrics: Metrics) -> list[Note]:
    summary, start = problem.summary, problem.intercept
    if not isinstance(metrics, RegressionMetrics) or not _spare(problem):
        return []
    shifted = estimate.shifted[0]
    if estimate.credibility:
        perfect = (metrics.r2 or 0) > 1 - 1e-10 and (metrics.residual_df or 0) > 5
    elif estimate.family.quadratic:
        # Whether the inputs give the target away, even if a penalty holds the fit back.
        fit = (problem.absorbed or problem).summary
        shifted, perfect = least_squares(fit), fit.rest <= 1e-9 * summary.spread(start)
    elif metrics.r2 is None:  # The target is constant.
        size = abs(numbers(problem.response.expression, problem.sample.frame)[0])
        perfect = metrics.rmse is not None and metrics.rmse <= 1e-9 * size
    else:
        perfect = metrics.r2 == 1
    if not perfect:
        return []
    # A smooth's features are of about unit size, and an idle one's coefficient is not quite 0.
    sizes = np.full(problem.basis.width, summary.weight**0.5)
    sizes[: problem.plain.basis.width] = problem.plain.named_lengths
    shares = np.abs(problem.basis.to_named @ shifted) * sizes
    terms, target = problem.basis.terms, quoted(problem.response.target)
    least = 1e-4 if estimate.credibility else 1e-7
    names = input_names(terms_with(terms, shares > least * shares.max()))
    names += [one.name for one in problem.level_effects if one.effects.any()]
    if not names or (estimate.family.quadratic and not summary.spread(start)):
        return [Note("perfect_fit", f"The target {target} is constant, so there are no tests.")]
    detail = (
        f"The target {target} follows exactly from {listed([*map(quoted, names)])}, so there is no "
        "noise, and there are no tests. If those are not known before the target is, leave them "
        "out of `inputs`."
    )
    return [Note("perfect_fit", detail)]


def _spare(problem: Problem) -> bool:
    if problem.absorbed:
        return bool(problem.absorbed.scores.residual_df)
    return bool(problem.summary.rows > problem.summary.kept.sum())


def redundancies(problem: Problem, estimate: Estimate) -> list[Note]:
    left_out = np.flatnonzero(~estimate.used)
    if not len(left_out):
        return []
    summary, names, varies = problem.summary, problem.names, problem.varies
    details = []
    for j in left_out[:_MAX_REDUNDANCY_WARNINGS]:
        if problem.absorbed and summary.kept[j]:
            earlier = "" if problem.absorbed.spanned[j] else " and earlier features"
            why = f"is spanned by the absorbed effects{earlier}"
        elif summary.kept.sum() >= summary.rows and varies[j]:
            why = f"is more than {summary.rows:,} rows can determine"
        else:
            why = "is collinear with earlier features" if varies[j] else "is constant"
        details.append(f"{names[j]} {why}, so it is left out.")
    if others := [names[j] for j in left_out[_MAX_REDUNDANCY_WARNINGS:]]:
        details.append(f"Also left out, as constant or collinear: {', '.join(others)}.")
    return [Note("redundant_feature", detail) for detail in details]


def loose_splines(problem: Problem, regularizer: Regularizer) -> list[Note]:
    if not regularizer.terms:
        return []
    held = np.zeros(problem.basis.width, np.bool_)
    for prior in regularizer.terms:
        held[prior.features] = True
    labels = [
        "*".join(label for label, _ in one.labels) for one in terms_with(problem.basis.terms, held)
    ]
    detail = (
        f"The rows leave parts of {listed(labels)} almost free, so predictions between or beyond "
        "them could be wild. Those terms are held by a light penalty, and there are no tests. Use "
        "fewer splines, or `smooth`, which chooses its own penalty."
    )
    return [Note("loose_spline", detail)]


def separation(problem: Problem, estimate: Estimate, in_folds: list[str]) -> list[Note]:
    names, family = estimate.separated.names(problem.basis.terms), estimate.family
    details = []
    if names:
        details.append(
            f"The {family.separated} of {problem.response.target} are separated by "
            f"{listed(names)}, whose likeliest effects are infinite. They are held to modest "
            "ones, and have no tests. More rows, merged levels or a `penalty` would settle them."
        )
    if others := [name for name in in_folds if name not in names]:
        details.append(
            f"In some validation fits the {family.separated} are separated by {listed(others)}, "
            "so those fits held the effects to modest ones."
        )
    return [Note("separation", detail) for detail in details]
