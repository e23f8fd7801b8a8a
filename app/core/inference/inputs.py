"""What a model says of its inputs: what training saw of each, and of them together."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from app.core.data.batches import Batch, Sample
from app.core.data.rows import Rows
from app.core.design.r_factor import is_small
from app.core.design.rank import identities
from app.core.formula.expressions import (
    Name,
    column_names,
)
from app.core.formula.factors import Category
from app.core.formula.terms import Term, categories, simple_factors
from app.core.linalg.matrices import lengths_of
from app.core.model.distributions import BINS, Distributions, binned, numeric_values
from app.core.model.predictor import Identities
from app.core.penalties import Regularizer
from app.core.problem.problem import Problem
from app.core.reports import Input
from app.core.table import Floats, Labels, gaps

_SAMPLE_ROWS, _SAMPLE_VALUES = 4_000, 40_000
_MAX_LEVELS = 20


def describe_inputs(inputs: Sequence[Input], terms: Sequence[Term], rows: Rows) -> list[Input]:
    levels = {c.of.name: c.labels for c in categories(terms) if isinstance(c.of, Name)}
    measured = (f.of for f in simple_factors(terms) if not isinstance(f, Category))
    used = {name for of in measured for name in column_names(of)}
    names = [one.name for one in inputs if one.name in used and one.type != "text"]
    ranges = _ranges(names, rows)
    return [
        one.model_copy(update={"min": low, "max": high, "levels": levels.get(one.name)})
        for one in inputs
        for low, high in [ranges.get(one.name, (None, None))]
    ]


def distributions_of(problem: Problem, inputs: Sequence[Input], imputes: bool) -> Distributions:
    """From the fit's own sample, or a larger one where drawing it costs next to nothing."""
    rows, sample = problem.rows, problem.sample
    if inputs and sample.rows < rows.size and is_small(rows.size, len(inputs)):
        size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // len(inputs)), sample.rows)
        sample = rows.during(rows.progress.still()).sample(size, problem.seed)
    values = numeric_values(inputs, sample)
    values.sort(axis=1)
    last = np.maximum(np.count_nonzero(values == values, axis=1, keepdims=True) - 1, 0)
    quantiles = np.nan_to_num(np.take_along_axis(values, last * np.arange(BINS + 1) // BINS, 1))
    texts = [one.name for one in inputs if one.type == "text" and one.levels is None]

    def gap_share(name: str) -> float:
        """Rows with gaps were left out unless they were imputed, but are usual all the same."""
        if (missing := problem.rows.columns[name].missing) and imputes:
            return float(gaps(sample.frame[name]).mean())
        return missing and missing / problem.rows.table.rows

    return Distributions(
        quantiles,
        binned(values, quantiles),
        tuple(_commonest(name, sample, sample.rows == rows.size) for name in texts),
        np.array([[gap_share(one.name) for one in inputs]]),
        1 / sample.rows - 1 / rows.size,
    )


def _commonest(name: str, sample: Sample, whole: bool) -> Category:
    labels = cast(Labels, sample.frame[name])
    counts = np.bincount(labels.codes + 1)[1:]
    # A level that a sample has only a few times is among its commonest by luck.
    least = 1 if whole else 10
    codes = [code for code in np.argsort(-counts)[:_MAX_LEVELS].tolist() if counts[code] >= least]
    codes.sort(key=labels.levels.__getitem__)
    levels = tuple(labels.levels[code] for code in codes)
    return Category(Name(name), "text", levels, tuple((counts[codes] / counts.sum()).tolist()))


def identities_of(
    problem: Problem, inputs: Sequence[Input], regularizer: Regularizer
) -> Identities | None:
    """A penalty settles the features that it holds, so those make none.

    Nor does an input that was constant, as its range or its one level says as much.
    """
    summary, terms = problem.summary, problem.plain.basis.terms
    if summary.kept.all() or regularizer.shrinks:
        return None
    constant = {
        one.name
        for one in inputs
        if (one.min is not None and one.min == one.max) or len(one.levels or ()) == 1
    }
    varying = [constant.isdisjoint(term.inputs) for term in terms]
    wanted = np.repeat(varying, [term.width for term in terms]) & ~summary.kept
    for held in regularizer.terms:
        wanted[held.features] = False
    if not wanted.any():
        return None
    combinations = identities(summary)[wanted[~summary.kept]]
    # Rows may be rounded, so they may miss by a little of the spread of what they add up,
    # or by the digits that the training rows lacked.
    spreads, sizes = (lengths_of(summary.r[start:], 0) for start in (problem.intercept, 0))
    slack = (np.abs(combinations) * np.maximum(0.02 * spreads, 1e-9 * sizes)).max(axis=1)
    slack = np.maximum(slack, np.abs(combinations) @ np.nan_to_num(summary.noise, posinf=0))
    combinations /= np.where(slack > 0, slack / summary.weight**0.5, 1e-9)[:, None]
    combinations = np.pad(combinations, [(0, 0), (0, problem.basis.width - len(wanted))])
    return Identities(combinations, tuple(np.flatnonzero(wanted).tolist()))


def _ranges(names: list[str], rows: Rows) -> Mapping[str, tuple[float | None, float | None]]:
    if not rows.selectors or not names:
        return {name: (rows.columns[name].min, rows.columns[name].max) for name in names}

    def extremes(batch: Batch) -> Floats:
        """Each column's least value, and the least of its negative."""
        return np.hstack(
            [
                [np.fmin.reduce(one, 1, initial=np.nan), -np.fmax.reduce(one, 1, initial=np.nan)]
                for one in batch.stacked(names)
            ]
        )

    found = np.fmin.reduce(rows.map(extremes)).T.tolist()
    return {
        name: (low, -high) for name, (low, high) in zip(names, found, strict=True) if low == low
    }
