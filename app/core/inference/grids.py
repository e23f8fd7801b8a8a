"""The values of its inputs at which an effect is drawn."""

from collections.abc import Sequence

import numpy as np

from app.core.formula.expressions import FUNCTIONS, Call, Name, Text, walk
from app.core.formula.factors import Category, Fourier, Level, Number
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Term, categories, simple_factors
from app.core.model.distributions import BINS, numeric_names
from app.core.model.effects import Group
from app.core.model.predictor import Predictor
from app.core.table import Frame, Labels, Values

# The points along a curve, along one that repeats, and along each side of a surface.
_CURVE, _WAVE, _SURFACE = 100, 1_000, 24
_SECONDS = 86_400


class Grids:
    """An axis is a category, whose levels are the values along it."""

    def __init__(self, predictor: Predictor) -> None:
        trained = predictor.distributions
        assert trained is not None
        self._inputs = {one.name: one for one in predictor.inputs}
        self._categories = trained.categories(predictor.terms)
        self._quantiles = dict(zip(numeric_names(predictor.inputs), trained.quantiles, strict=True))

    def axes(self, group: Group, terms: Sequence[Term], most: int) -> list[Category]:
        """For the effect of these terms, with about `most` points in all at most."""
        axes, names, tables = [], group.inputs, {table.of: table for table in group.tables}
        # A number may be a category in one effect, and still a measure in another.
        own = {one.of for one in categories(terms)}
        for name in names:
            has_levels = Name(name) in own or self._inputs[name].type == "text"
            side = max(int(most ** (1 / len(names))), 5)
            if table := tables.get(Name(name)):
                levels = _table_levels(table, max(side, _CURVE))
            elif has_levels and (category := self._categories.get(Name(name))):
                levels = _levels(category, terms, max(side, _CURVE))
            else:
                levels = self._numbers(name, min(side, _points(terms, len(names))))
            axes.append(Category(Name(name), self._inputs[name].type, levels, (0,) * len(levels)))
        return axes

    def _numbers(self, name: str, count: int) -> tuple[Level, ...]:
        """Half evenly spaced, and half where the rows lie."""
        one, quantiles = self._inputs[name], self._quantiles[name].copy()
        if one.min is not None and one.max is not None:
            quantiles[[0, -1]] = one.min, one.max
        along = np.linspace(0, 1, count // 2 + 1)
        even = quantiles[0] * (1 - along) + quantiles[-1] * along
        points = np.append(even, np.interp(along * BINS, np.arange(BINS + 1), quantiles))
        if (quantiles == np.rint(quantiles)).all():
            points = np.rint(points)
        elif one.type == "timestamp":
            points = np.rint(points * _SECONDS) / _SECONDS
        return tuple(np.unique(points.clip(quantiles[0], quantiles[-1]) + 0.0).tolist())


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
    return _WAVE if repeats else _CURVE


def _levels(category: Category, terms: Sequence[Term], most: int) -> tuple[Level, ...]:
    """The commonest, with any text that the terms compare with."""
    commonest = np.argsort(np.negative(category.shares), kind="stable")[:most]
    levels = {category.levels[place] for place in commonest.tolist()}
    nodes = (node for factor in simple_factors(terms) for node in walk(factor.of))
    for node in nodes:
        if isinstance(node, Call) and category.of in node.arguments:
            levels |= {one.value for one in node.arguments if isinstance(one, Text)}
    return (*sorted(one for one in levels if one is not None), *[None] * (None in levels))


def _table_levels(table: LevelEffects, most: int) -> tuple[Level, ...]:
    codes = table.commonest[:most]
    known = sorted(table.level(code) for code in codes if code < len(table.levels))
    return (*known, *[None] * (len(known) < len(codes)))


def frame_of(axes: Sequence[Category]) -> tuple[Frame, int]:
    """Every combination of the axes' values, the last axis changing fastest."""
    places = np.indices([len(axis.levels) for axis in axes]).reshape(len(axes), -1)
    frame: dict[str, Values] = {}
    for axis, own in zip(axes, places, strict=True):
        assert isinstance(axis.of, Name)
        if axis.type == "text":
            codes = np.where(own < len(axis.known), own, -1)
            frame[axis.of.name] = Labels(codes, [*map(str, axis.known)])
        else:
            frame[axis.of.name] = np.array(axis.levels, float)[own]
    return frame, places.shape[1]
