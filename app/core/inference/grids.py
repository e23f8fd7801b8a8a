"""Chooses the grid on which an effect is drawn, and finds the rows' share at each point."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.core.design.design import Design
from app.core.formula.expressions import (
    FUNCTIONS,
    Call,
    Name,
    Text,
    band_names,
    column_names,
    count_at_or_below,
    edge_value,
    numbers,
    walk,
)
from app.core.formula.factors import Category, Fourier, Level, Number
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Term, categories, simple_factors
from app.core.model.distributions import BINS, Distributions, numeric_names
from app.core.model.effects import Group
from app.core.reports import Input
from app.core.table import Floats, Frame, Ints, Labels, Values

# A curve has this many points, a curve that repeats has more, and a side of a surface has fewer.
_CURVE, _PERIODIC_CURVE, _SURFACE = 100, 1_000, 24
_SECONDS = 86_400


class Axis(NamedTuple):
    """The levels of `values` lie along the axis. They are labels if it `has_levels`."""

    values: Category
    has_levels: bool

    @property
    def name(self) -> str:
        return column_names(self.values.of)[0]

    def places(self, frame: Frame) -> Ints:
        """Each row's nearest point, or one past the last for a row that has no place here."""
        if self.has_levels:
            return self.values.codes(frame)
        points, values = np.array(self.values.levels, float), numbers(self.values.of, frame)
        nearest = count_at_or_below(points[:-1] / 2 + points[1:] / 2, values)
        return np.where(np.isnan(values), len(points), nearest)


class Grids:
    """Chooses each effect's axes from what the model kept of its inputs."""

    def __init__(self, inputs: Sequence[Input], design: Design, trained: Distributions) -> None:
        self._trained, self._inputs = trained, {one.name: one for one in inputs}
        self._categories = trained.categories(design.terms)
        self._codes = {one.of: one for one in trained.codes}
        self._places = {name: place for place, name in enumerate(numeric_names(inputs))}
        self._gaps = dict(zip(self._inputs, trained.gaps[0].tolist(), strict=True))
        self._pairs = {frozenset(axis.of for axis in one.axes): one for one in trained.pairs}
        # Many pairs share an input's axis, so each axis is made once.
        self._measured: dict[tuple[str, int, tuple[float, ...]], Axis] = {}

    def axes(self, group: Group, terms: Sequence[Term], most: int) -> list[Axis]:
        """The axes for the effect of these terms, with at most about `most` points in all."""
        tables = {table.of: table for table in group.tables}
        # A number may be a category in one effect, and still a measure in another.
        as_levels = {one.of for one in categories(terms)} | self._codes.keys()
        side = max(int(most ** (1 / len(group.inputs))), 5)

        def axis(one: Input) -> Axis:
            of = Name(one.name)
            category = self._categories.get(of) or self._codes.get(of)
            if table := tables.get(of):
                return _axis(one, _table_levels(table, max(side, _CURVE)))
            if category and (of in as_levels or one.type == "text"):
                return _axis(one, _levels(category, terms, max(side, _CURVE)))
            key = one.name, min(side, _points(terms, len(group.inputs))), tuple(_edges(terms, of))
            if key not in self._measured:
                points = self._numbers(*key[:2], np.array(key[2]))
                self._measured[key] = Axis(
                    Category(of, one.type, points, (0,) * len(points)), False
                )
            return self._measured[key]

        return [axis(self._inputs[name]) for name in group.inputs]

    def gap_share(self, name: str) -> float:
        return float(self._gaps[name])

    def stored_shares(self, axes: Sequence[Axis], imputes: bool) -> Floats | None:
        """The training rows' share at each point, or None if the model does not keep it."""
        if len(axes) == 2:
            if (pair := self._pairs.get(frozenset(axis.values.of for axis in axes))) is None:
                return None
            frame, _ = frame_of(pair.axes)
            return shares_at([axis.places(frame) for axis in axes], axes, pair.shares.ravel())
        [axis] = axes
        if axis.has_levels:
            return np.array(axis.values.shares) if any(axis.values.shares) else None
        typical = self._trained.typical_values(self._places[axis.name])
        known = 1 - imputes * self.gap_share(axis.name)
        return known * shares_at([axis.places({axis.name: typical})], axes)

    def _numbers(self, name: str, count: int, edges: Floats) -> tuple[Level, ...]:
        """Half of the points are evenly spaced, and half lie where the rows do.

        A band's edge adds a point on each of its sides, so that the step is drawn upright.
        """
        one, quantiles = self._inputs[name], self._trained.quantiles[self._places[name]].copy()
        if one.min is not None and one.max is not None:
            quantiles[[0, -1]] = one.min, one.max
        along = np.linspace(0, 1, count // 2 + 1)
        even = quantiles[0] * (1 - along) + quantiles[-1] * along
        points = np.append(even, np.interp(along * BINS, np.arange(BINS + 1), quantiles))
        below = edges - 1e-6 * np.ptp(quantiles)
        if (quantiles == np.rint(quantiles)).all():
            points, edges, below = np.rint(points), np.ceil(edges), np.ceil(edges) - 1
        elif one.type == "timestamp":
            points, below = np.rint(points * _SECONDS) / _SECONDS, edges - 1 / _SECONDS
        points = np.concatenate([points, below, edges])
        return tuple(np.unique(points.clip(quantiles[0], quantiles[-1]) + 0.0).tolist())


def _edges(terms: Sequence[Term], of: Name) -> Floats:
    cuts = (one.of for one in simple_factors(terms) if band_names(one.of))
    arguments = (one.arguments for one in cuts if isinstance(one, Call) and one.arguments[0] == of)
    return np.array([edge_value(edge) for _, *edges in arguments for edge in edges])


def _axis(one: Input, shares: dict[Level, float]) -> Axis:
    """An axis through these levels. A measure with fractions or dates stays on its scale."""
    known = sorted(level for level in shares if level is not None)
    is_whole = one.type != "timestamp" and all(isinstance(x, str) or x % 1 == 0 for x in known)
    has_levels = one.min is None or is_whole
    levels = (*known, *[None] * (has_levels and None in shares))
    values = Category(Name(one.name), one.type, levels, tuple(shares[level] for level in levels))
    return Axis(values, has_levels)


def _points(terms: Sequence[Term], inputs: int) -> int:
    if inputs > 1:
        return _SURFACE
    factors = [*simple_factors(terms)]
    match [term.factors for term in terms]:
        case [(Number(Name()),)]:
            return 2 * BINS
    repeats = any(isinstance(factor, Fourier) for factor in factors) or any(
        node.function in ("sin", "cos") or FUNCTIONS[node.function].takes == "timestamp"
        for factor in factors
        for node in walk(factor.of)
        if isinstance(node, Call)
    )
    return _PERIODIC_CURVE if repeats else _CURVE


def _levels(category: Category, terms: Sequence[Term], most: int) -> dict[Level, float]:
    """The shares of the commonest levels, and of any text that the terms compare with."""
    nodes = (node for factor in simple_factors(terms) for node in walk(factor.of))
    compared = (node for node in nodes if isinstance(node, Call) and node.function != "cut")
    calls = (node for node in compared if category.of in node.arguments)
    shares: dict[Level, float] = {
        one.value: 0.0 for call in calls for one in call.arguments if isinstance(one, Text)
    }
    commonest = np.argsort(np.negative(category.shares), kind="stable")[:most]
    return shares | {category.levels[place]: category.shares[place] for place in commonest.tolist()}


def _table_levels(table: LevelEffects, most: int) -> dict[Level, float]:
    shares = table.commonest_shares or (0.0,) * len(table.commonest)
    return {
        table.level(code) if code < len(table.levels) else None: share
        for code, share in zip(table.commonest[:most], shares, strict=False)
    }


def frame_of(axes: Sequence[Category]) -> tuple[Frame, int]:
    """Every combination of the axes' values, with the last axis changing fastest."""
    places = np.indices([len(axis.levels) for axis in axes]).reshape(len(axes), -1)
    frame: dict[str, Values] = {}
    for axis, indices in zip(axes, places, strict=True):
        assert isinstance(axis.of, Name)
        if axis.type == "text":
            codes = np.where(indices < len(axis.known), indices, -1)
            frame[axis.of.name] = Labels(codes, [*map(str, axis.known)])
        else:
            frame[axis.of.name] = np.array(axis.levels, float)[indices]
    return frame, places.shape[1]


def shares_at(
    places: Sequence[Ints], axes: Sequence[Axis], weights: Floats | None = None
) -> Floats:
    """The share of some rows at each point of the grid, from their `places` along each axis."""
    shape = [len(axis.values.levels) + 1 for axis in axes]
    cells = places[0] if len(axes) == 1 else places[0] * shape[1] + places[1]
    totals = np.bincount(cells, weights, math.prod(shape)).reshape(shape)
    on_grid = totals[(slice(-1),) * len(axes)].ravel()
    return on_grid / (len(cells) if weights is None else 1)
