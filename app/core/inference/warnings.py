"""Warnings that a user should read before relying on a model."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from typing import cast

import numpy as np

from app.core.errors import Note, listed, quoted
from app.core.fit.problem import Problem
from app.core.fit.result import Fit
from app.core.formula.expressions import Name, numbers, spell, spell_number
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import input_names, terms_with
from app.core.inference.covariance import Covariance
from app.core.reports import Metrics, RegressionMetrics

# Only the first redundant features get a warning each, and the rest share one.
_MAX_REDUNDANCY_WARNINGS = 50


def similar_levels(categories: Iterable[Category | LevelEffects | None]) -> list[Note]:
    notes = []
    for category in filter(None, categories):
        levels = category.levels if category.type == "text" else ()
        texts = cast(list[str], [*filter(None, levels)])
        # A column may have millions of ids, which are usually all in one letter case.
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
            f"fitted separately: {listed(alike, 10)}. Spell them alike if they are one level."
        )
        notes.append(Note("similar_levels", detail))
    return notes


def two_values(problem: Problem) -> list[Note]:
    """Notes a target with only two values, in a run that is a regression by default."""
    target = Name(problem.response.target)
    values = np.unique(numbers(target, problem.sample.frame))
    if len(values) > 2 or problem.r_factor.rows < 5:
        return []
    codes = np.unique(
        np.hstack(problem.rows.map(lambda rows: np.unique(numbers(target, rows))[:3]))
    )
    if len(codes) != 2:
        return []
    detail = (
        f"The target {quoted(target.name)} has only the values {spell_number(codes[0])} and "
        f"{spell_number(codes[1])}, and is fitted as a number. If they are codes of classes, set "
        '"task": "classification".'
    )
    return [Note("two_values", detail)]


def perfect_fit(fit: Fit, metrics: Metrics) -> list[Note]:
    problem = fit.problem
    r_factor, start = problem.r_factor, problem.intercept
    if not isinstance(metrics, RegressionMetrics) or not _has_residual_df(fit):
        return []
    named = fit.named[0]
    if problem.smooths:
        perfect = (metrics.r2 or 0) > 1 - 1e-10 and (metrics.residual_df or 0) > 5
    elif fit.family.quadratic:
        # The unpenalized fit shows whether the inputs determine the target, even under a penalty.
        named = problem.basis.to_named @ problem.reduced.solution
        perfect = problem.reduced.residual_norm <= 1e-9 * r_factor.spread(start)
    elif metrics.r2 is None:  # The target is constant.
        size = abs(numbers(problem.response.expression, problem.sample.frame)[0])
        perfect = metrics.rmse is not None and metrics.rmse <= 1e-9 * size
    else:
        perfect = metrics.r2 == 1
    if not perfect:
        return []
    # A smooth's features have about unit size. An unused one's coefficient is small, but not 0.
    sizes = np.full(len(named), r_factor.weight**0.5)
    sizes[: problem.basis.width] = problem.named_lengths
    shares = np.abs(named) * sizes
    terms, target = fit.design.terms, quoted(problem.response.target)
    least = 1e-4 if problem.smooths else 1e-7
    names = input_names(terms_with(terms, shares > least * shares.max()))
    names += [one.name for one in fit.level_effects if one.effects.any()]
    if not names or (fit.family.quadratic and not r_factor.spread(start)):
        return [Note("perfect_fit", f"The target {target} is constant, so there are no tests.")]
    detail = (
        f"The target {target} follows exactly from {listed([*map(quoted, names)])}, so there is no "
        "noise, and there are no tests. If those are not known before the target is, leave them "
        "out of `inputs`."
    )
    return [Note("perfect_fit", detail)]


def _has_residual_df(fit: Fit) -> bool:
    """Whether there are more rows than unpenalized coefficients, so that residuals can exist."""
    reduced, absorption = fit.problem.reduced, fit.problem.absorption
    effects = absorption.source.parameters() if absorption else 0
    return bool(fit.fitted.cases > reduced.kept.sum() + effects)


def redundancies(fit: Fit) -> list[Note]:
    left_out = np.flatnonzero(~fit.used)
    if not len(left_out):
        return []
    problem = fit.problem
    r_factor, names, varies = problem.r_factor, problem.names, problem.varies
    details = []
    for j in left_out[:_MAX_REDUNDANCY_WARNINGS]:
        if problem.absorption and r_factor.kept[j]:
            earlier = "" if problem.absorption.spanned[j] else " and earlier features"
            why = f"is spanned by the absorbed effects{earlier}"
        elif r_factor.kept.sum() >= r_factor.rows and varies[j]:
            why = f"cannot be estimated from only {r_factor.rows:,} rows"
        else:
            why = "is collinear with earlier features" if varies[j] else "is constant"
        details.append(f"{names[j]} {why}, so it is left out.")
    if others := [names[j] for j in left_out[_MAX_REDUNDANCY_WARNINGS:]]:
        details.append(f"Also left out, as constant or collinear: {', '.join(others)}.")
    return [Note("redundant_feature", detail) for detail in details]


def few_clusters(fit: Fit, covariance: Covariance | None) -> list[Note]:
    if covariance is None or covariance.own_degrees is None:
        return []
    withheld = np.asarray((np.isnan(covariance.errors) & fit.used & ~fit.untested).any(axis=0))
    corrected = np.asarray(np.isfinite(covariance.own_degrees).any(axis=0) & ~withheld)
    sentences = []
    if withheld.any():
        sentences.append(
            f"There is no standard error or test for {listed([*compress(fit.names, withheld)])}. "
            "Each rests on a single cluster, as when only one is treated, and its effect cannot "
            "be told from that cluster's own noise."
        )
    if corrected.any():
        fewest = np.nanmin(covariance.own_degrees[:, corrected])
        sentences.append(
            f"Too few of the {covariance.clusters:,} clusters inform "
            f"{listed([*compress(fit.names, corrected)])} for the usual tests to hold. The tests "
            f"are corrected: they have as few as {fewest:.3g} degrees of freedom, and CR2 standard "
            "errors where the usual ones are biased."
        )
    return [Note("few_clusters", " ".join(sentences))] if sentences else []


def loose_splines(fit: Fit) -> list[Note]:
    problem = fit.problem
    if not fit.penalty.splines:
        return []
    held = np.zeros(problem.basis.width, np.bool_)
    for prior in fit.penalty.splines:
        held[prior.features] = True
    labels = [
        "*".join(label for label, _ in one.labels) for one in terms_with(problem.basis.terms, held)
    ]
    detail = (
        f"The rows leave parts of {listed(labels)} almost undetermined, so predictions there "
        "could be wild. Those terms are held by a light penalty, and there are no tests. Use "
        "fewer splines, or `smooth`, which chooses its own penalty."
    )
    return [Note("loose_spline", detail)]


def separation(fit: Fit, in_folds: list[str]) -> list[Note]:
    problem, family = fit.problem, fit.family
    names = problem.separated.names(problem.basis.terms)
    details = []
    if names:
        details.append(
            f"The {family.separated} of {problem.response.target} are separated by "
            f"{listed(names)}, whose maximum-likelihood effects are infinite. A weak prior keeps "
            "them finite, and they have no tests. Add rows, merge levels or use a `penalty`."
        )
    if others := [name for name in in_folds if name not in names]:
        details.append(
            f"In some validation fits the {family.separated} are separated by {listed(others)}, "
            "so a weak prior kept those effects finite."
        )
    return [Note("separation", detail) for detail in details]
