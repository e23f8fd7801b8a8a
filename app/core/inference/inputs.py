"""Computes what a model keeps about its inputs: ranges, distributions and linear dependencies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from app.core.data.batches import Sample, stacked
from app.core.data.rows import Rows
from app.core.design.design import Design
from app.core.design.r_factor import is_small
from app.core.design.rank import linear_dependencies
from app.core.fit.problem import Problem
from app.core.fit.result import Fit
from app.core.formula.codes import is_named_as_code
from app.core.formula.expressions import Name, column_names
from app.core.formula.factors import Category
from app.core.formula.terms import Term, categories, simple_factors
from app.core.inference.grids import Grids, shares_at
from app.core.learning.terms import ranges_of
from app.core.linalg.matrices import lengths_of
from app.core.model.distributions import (
    BINS,
    Distributions,
    PairShares,
    decile_edges,
    numeric_names,
)
from app.core.model.effects import Group
from app.core.model.predictor import Identities
from app.core.reports import Input
from app.core.table import Column, Floats, Ints, Labels, gaps

_SAMPLE_ROWS, _SAMPLE_VALUES = 4_000, 40_000
# The cells of a pair's grid, and the values of a code, are too many for that sample to fill.
_DENSE_SAMPLE_ROWS, _DENSE_SAMPLE_VALUES = 25_000, 500_000
_MAX_LEVELS, _MAX_CODES = 20, 1_000
# The stored model is kept small by limits on the percentiles of each input, on those of all inputs
# together, and on the cells of all pairs.
_PERCENTILES, _ALL_PERCENTILES, _ALL_CELLS = 400, 10_000, 100_000


def describe_inputs(inputs: Sequence[Column], terms: Sequence[Term], rows: Rows) -> list[Input]:
    levels = {c.of.name: c.labels for c in categories(terms) if isinstance(c.of, Name)}
    measured = (f.of for f in simple_factors(terms) if not isinstance(f, Category))
    used = {name for of in measured for name in column_names(of)}
    names = [one.name for one in inputs if one.name in used and one.type != "text"]
    ranges = ranges_of(names, rows)
    return [
        Input(
            name=one.name,
            type=one.type,
            min=low,
            max=high,
            levels=levels.get(one.name),
            reading=one.reading,
        )
        for one in inputs
        for low, high in [ranges.get(one.name, (None, None))]
    ]


def distributions_of(fit: Fit, inputs: Sequence[Input], imputes: bool) -> Distributions:
    problem, rows, names = fit.problem, fit.problem.rows, numeric_names(inputs)
    coded = [name for name in names if rows.columns[name].whole and is_named_as_code(name)]
    has_pairs = any(len(term.inputs) == 2 for term in fit.design.terms)
    sample = _sample(problem, len(inputs), has_pairs or bool(coded))
    values = np.vstack([np.empty((0, sample.rows)), *stacked(sample.frame, names)])
    values.sort(axis=1)
    known = np.count_nonzero(values == values, axis=1, keepdims=True)

    def values_at(ranks: Ints) -> Floats:
        return np.asarray(np.nan_to_num(np.take_along_axis(values, ranks, 1)))

    def gap_share(name: str) -> float:
        """Rows with gaps were left out unless they were imputed, but drift must expect them."""
        if (missing := rows.columns[name].missing) and imputes and rows.size < rows.table.rows:
            return float(gaps(sample.frame[name]).mean())
        return missing and missing / rows.table.rows

    quantiles = values_at(np.maximum(known - 1, 0) * np.arange(BINS + 1) // BINS)
    within = [np.count_nonzero(values <= one[:, None], axis=1) for one in decile_edges(quantiles).T]
    count = min(_PERCENTILES, max(_ALL_PERCENTILES // max(len(names), 1), BINS), sample.rows)
    texts = [one.name for one in inputs if one.type == "text" and one.levels is None]
    trained = Distributions(
        quantiles,
        np.diff(np.array(within).T, prepend=0) / np.maximum(known, 1),
        tuple(_commonest(name, sample, sample.rows == rows.size) for name in texts),
        np.array([[gap_share(one.name) for one in inputs]]),
        1 / sample.rows - 1 / rows.size,
        values_at(known * (2 * np.arange(count) + 1) // (2 * count)),
        tuple(filter(None, (_codes(name, sample) for name in coded))),
    )
    if not has_pairs:
        return trained
    grids = Grids(inputs, fit.design, trained)
    return replace(trained, pairs=tuple(_pair_shares(grids, fit.design, sample)))


def _sample(problem: Problem, inputs: int, dense: bool) -> Sample:
    """The fit's own sample, or a larger one if that is needed or costs next to nothing."""
    rows, size = problem.rows, 0
    if dense:
        size = min(_DENSE_SAMPLE_ROWS, _DENSE_SAMPLE_VALUES // inputs)
    elif inputs and is_small(rows.size, inputs):
        size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // inputs)
    if min(size, rows.size) <= problem.sample.rows:
        return problem.sample
    return rows.without_progress().sample(size, problem.seed)


def _codes(name: str, sample: Sample) -> Category | None:
    """The values of a code with their shares, or None if they are too many to be levels."""
    values = np.asarray(sample.frame[name])
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not 0 < len(levels) <= min(_MAX_CODES, sample.rows / 2):
        return None
    shares = tuple((counts / sample.rows).tolist())
    return Category(Name(name), "number", tuple(levels.tolist()), shares)


def _pair_shares(grids: Grids, design: Design, sample: Sample) -> Iterator[PairShares]:
    """Counts the rows on the grid of each pair that has an effect, until the room runs out."""
    pairs: dict[frozenset[str], list[Term]] = {}
    for term in design.terms:
        if len(term.inputs) == 2:
            pairs.setdefault(frozenset(term.inputs), []).append(term)
    places, room = cache(lambda axis: axis.places(sample.frame)), _ALL_CELLS
    for terms in pairs.values():
        first, second = axes = grids.axes(Group(terms[0].inputs, [], []), terms, _ALL_CELLS)
        if (room := room - len(first.values.levels) * len(second.values.levels)) < 0:
            return
        shares = shares_at([places(first), places(second)], axes)
        yield PairShares(
            (first.values, second.values), shares.reshape(len(first.values.levels), -1)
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


def identities_of(fit: Fit, inputs: Sequence[Input]) -> Identities | None:
    """The linear dependencies among the features that a new row must also satisfy.

    A penalized feature makes none, as the penalty determines its coefficient. A constant input
    makes none either, as its range or its one level already says that it was constant.
    """
    problem, penalty = fit.problem, fit.penalty
    r_factor, terms = problem.r_factor, problem.basis.terms
    if r_factor.kept.all() or penalty.shrinks:
        return None
    constant = {
        one.name
        for one in inputs
        if (one.min is not None and one.min == one.max) or len(one.levels or ()) == 1
    }
    varying = [constant.isdisjoint(term.inputs) for term in terms]
    wanted = np.repeat(varying, [term.width for term in terms]) & ~r_factor.kept
    for held in penalty.splines:
        wanted[held.features] = False
    if not wanted.any():
        return None
    combinations = linear_dependencies(r_factor)[wanted[~r_factor.kept]]
    # New rows may be rounded. So they may miss a dependency by a small part of its features'
    # spread, or by the digits that the training rows lacked.
    spreads, sizes = (lengths_of(r_factor.r[start:], 0) for start in (problem.intercept, 0))
    tolerance = (np.abs(combinations) * np.maximum(0.02 * spreads, 1e-9 * sizes)).max(axis=1)
    tolerance = np.maximum(
        tolerance, np.abs(combinations) @ np.nan_to_num(r_factor.noise, posinf=0)
    )
    combinations /= np.where(tolerance > 0, tolerance / r_factor.weight**0.5, 1e-9)[:, None]
    combinations = np.pad(combinations, [(0, 0), (0, fit.design.width - len(wanted))])
    return Identities(combinations, tuple(np.flatnonzero(wanted).tolist()))
