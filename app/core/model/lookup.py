"""A model as look-up tables, which a person can apply by hand.

Every term that is constant or linear between a finite set of points can be written as its values
at those points. Each effect becomes one table, or several if its terms read an input in different
ways, as `smooth(day)` and `smooth(month(day))` do.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from app.core.design.design import Design
from app.core.errors import InvalidError
from app.core.formula.expressions import (
    FUNCTIONS,
    Call,
    Expression,
    Name,
    band_names,
    column_names,
    evaluate,
    numbers,
    spell,
    without_imputation,
)
from app.core.formula.factors import Category, Number, Simple
from app.core.formula.knots import Knots
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Term, networks_in, simple_factors, with_factors
from app.core.model.distributions import numeric_names
from app.core.model.effects import Group, groups_of
from app.core.model.predictor import Predictor
from app.core.table import ColumnType, Floats, Frame, Labels, Values

MAX_AXES = 3

# A value must match a level or lie in a band. It is interpolated between knots, and beyond the
# last knot it stays constant. A line has two points, and continues beyond them.
Kind: TypeAlias = Literal["level", "band", "knot", "line"]
Source: TypeAlias = Simple | LevelEffects


class Key(NamedTuple):
    """What an axis looks up, and how."""

    of: Expression
    kind: Kind


@dataclass(frozen=True, eq=False)
class Axis:
    """One side of a table. Its rows are the `points`, then any for gaps and for new levels."""

    key: Key
    type: ColumnType
    points: Floats | tuple[str, ...]
    # `gaps_of` names the input whose gaps have a row, if the model imputes them.
    gaps_of: str | None
    takes_new: bool
    # `source` is one of the factors that the axis was made from.
    source: Source

    @property
    def size(self) -> int:
        return len(self.points) + (self.gaps_of is not None) + self.takes_new

    @property
    def name(self) -> str:
        """An expression of several inputs has no row for gaps, so it shows how they are filled."""
        of = without_imputation(self.key.of) if self.gaps_of else self.key.of
        if isinstance(of, Call) and self.key.kind == "band":
            of = of.arguments[0]
        return of.name if isinstance(of, Name) else spell(of)

    def values(self, gap_frame: Frame) -> Values:
        """The value of the axis's expression in each of its rows."""
        has_gaps = self.gaps_of is not None
        if isinstance(self.points, tuple):
            count = len(self.points)
            # Blank text is read as a gap, so it is never a level, and can stand for a new one.
            codes = [*range(count), *[-1] * has_gaps, *[count] * self.takes_new]
            return Labels(np.array(codes, np.intp), [*self.points, ""])
        gap = numbers(self.key.of, gap_frame) if has_gaps else np.empty(0)
        return np.concatenate([self.points, gap, [np.inf] * self.takes_new])


@dataclass(eq=False)
class Table:
    """Some terms of one effect, added up over all combinations of the axes' rows."""

    effect: int
    keys: list[Key]
    # `terms` holds the places of its terms among the model's.
    terms: list[int] = field(default_factory=list)
    level_effects: list[LevelEffects] = field(default_factory=list)
    axes: list[Axis] = field(default_factory=list)

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)


def not_a_table(reason: str) -> InvalidError:
    detail = (
        f"This model cannot be written as a table: {reason}. A table holds plain inputs, levels, "
        "`cut` and `smooth`. Use `format=sql` or `format=json` for any other model."
    )
    return InvalidError("not_expressible", detail, "format")


class Layout:
    """A model's tables and their axes. Raises `not_expressible` if it has no finite ones."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._inputs = {one.name: one for one in predictor.inputs}
        self._ends = np.cumsum([0, *(term.width for term in predictor.terms)])
        self._keys = [self._keys_of(term) for term in predictor.terms]
        self._places: dict[frozenset[str], list[int]] = {}
        for place, term in enumerate(predictor.terms):
            self._places.setdefault(frozenset(term.inputs), []).append(place)
        groups = enumerate(groups_of(predictor.design))
        self.tables = [table for place, group in groups for table in self._tables(place, group)]

    def key(self, source: Source) -> Key:
        if band_names(source.of):
            return Key(source.of, "band")
        if isinstance(source, Category | LevelEffects) or self._type(source.of) == "boolean":
            return Key(source.of, "level")
        return Key(source.of, "knot" if isinstance(source, Knots) else "line")

    @np.errstate(all="ignore")
    def contributions(self, table: Table, weights: Floats, means: Floats) -> Floats:
        """The table's values, with its last axis changing fastest.

        `weights` give its effect as weights·(features − `means`). A centred product also has
        weights on its factors' own terms, which the table takes in if it has their axes.
        """
        frame, names = self._grid(table)

        def on_grid(factor: Simple) -> Simple:
            return replace(factor, of=names.get(self.key(factor), factor.of))

        total = np.zeros(table.size)
        if places := self._terms_with(table, weights):
            features = np.concatenate([np.arange(*self._ends[at : at + 2]) for at in places])
            design = Design(with_factors([self._predictor.terms[at] for at in places], on_grid))
            total += design.linear(weights[None, features])(design.block(frame, table.size))[0]
            total -= weights[features] @ means[features]
            # Another table of the same effect must not take these terms in again.
            weights[features] = 0
        for one in table.level_effects:
            total += replace(one, of=names[self.key(one)]).values(frame)
        # An effect of 0 comes out of the centring as rounding, which would puzzle a reader.
        return np.where(np.abs(total) <= 1e-15 * np.abs(total).max(initial=0), 0, total)

    def _terms_with(self, table: Table, weights: Floats) -> list[int]:
        weighted = np.unique(self._ends.searchsorted(np.flatnonzero(weights), "right") - 1)
        return [at for at in weighted.tolist() if {*self._keys[at]} <= {*table.keys}]

    def _grid(self, table: Table) -> tuple[Frame, dict[Key, Name]]:
        """Every combination of the axes' rows, with a column for each axis."""
        rows = np.indices([axis.size for axis in table.axes]).reshape(len(table.axes), -1)
        frame, names = {}, {}
        for place, (axis, axis_rows) in enumerate(zip(table.axes, rows, strict=True)):
            gap_frame = {name: self._gap(name) for name in column_names(axis.key.of)}
            frame[str(place)], names[axis.key] = axis.values(gap_frame)[axis_rows], Name(str(place))
        return frame, names

    def _gap(self, name: str) -> Values:
        is_text = self._inputs[name].type == "text"
        return Labels(np.array([-1]), []) if is_text else np.array([np.nan])

    def _keys_of(self, term: Term) -> list[Key]:
        factors = [one for one in simple_factors([term]) if column_names(one.of)]
        keys = [*map(self.key, factors)]
        label = "*".join(label for label, _ in term.labels)
        if networks_in([term]):
            raise not_a_table("its features are learned by a network")
        if len({*keys}) < len(keys) or not all(
            isinstance(one, Number | Category | Knots) for one in factors
        ):
            raise not_a_table(f"the feature {label} is not straight between any points")
        if len(keys) > MAX_AXES:
            raise not_a_table(f"the feature {label} has more than {MAX_AXES} factors")
        return keys

    def _tables(self, effect: int, group: Group) -> Iterator[Table]:
        tables: list[Table] = []

        def table_for(keys: list[Key]) -> Table:
            for table in tables:
                if {*keys} <= {*table.keys}:
                    return table
            ordered = sorted(keys, key=lambda key: group.inputs.index(column_names(key.of)[0]))
            tables.append(Table(effect, ordered))
            return tables[-1]

        places = self._places.get(frozenset(group.inputs), [])
        for place in sorted(places, key=lambda place: -len(self._keys[place])):
            table_for(self._keys[place]).terms.append(place)
        for one in group.tables:
            table_for([self.key(one)]).level_effects.append(one)
        for table in tables:
            terms = (self._predictor.terms[place] for place in table.terms)
            sources: list[Source] = [*simple_factors(terms), *table.level_effects]
            for key in table.keys:
                table.axes.append(self._axis(key, [one for one in sources if self.key(one) == key]))
            yield table

    def _axis(self, key: Key, sources: Sequence[Source]) -> Axis:
        predictor, names = self._predictor, {*column_names(key.of)}
        leveled = [one for one in sources if isinstance(one, Category | LevelEffects)]
        source, kind = (leveled or sources)[0], self._type(key.of)
        takes_new = bool(leveled) and all(
            predictor.unknown_category == "average" or getattr(one, "takes_any", False)
            for one in leveled
        )
        points: Floats | tuple[str, ...]
        if key.kind == "band" and (takes_new or not leveled):
            points, takes_new = np.arange(len(band_names(key.of)), dtype=float), False
        elif leveled:
            levels = leveled[0].known if isinstance(leveled[0], Category) else leveled[0].levels
            points = tuple(map(str, levels)) if kind == "text" else np.array(levels, float)
            takes_new &= kind != "boolean" or len(points) < 2
        elif kind == "boolean":
            points = np.array([0.0, 1.0])
        elif isinstance(source, Number):
            points = self._ends_of_line(source)
        else:
            points = np.unique(np.hstack([one.knots for one in sources if isinstance(one, Knots)]))
        has_gaps = predictor.imputes and len(names) == 1 and names.isdisjoint(predictor.required)
        return Axis(key, kind, points, names.pop() if has_gaps else None, takes_new, source)

    @np.errstate(all="ignore")
    def _ends_of_line(self, line: Number) -> Floats:
        """The line's range in training, where that is known, and otherwise one unit."""
        name, *others = dict.fromkeys(column_names(line.of))
        one, trained = self._inputs[name], self._predictor.distributions
        if not others and one.min is not None:
            seen = np.array([one.min, one.max])
            if trained and without_imputation(line.of) != Name(name):
                place = numeric_names(self._predictor.inputs).index(name)
                seen = np.append(seen, trained.quantiles[place])
            values = np.asarray(evaluate(line.of, {name: seen}))
            if len(values := np.unique(values[np.isfinite(values)])) > 1:
                return values[[0, -1]]
        start = math.floor(line.centre)
        return np.array([start, start + max(1, abs(start) / 2**20)], float)

    def _type(self, of: Expression) -> ColumnType:
        match without_imputation(of):
            case Name(name):
                return self._inputs[name].type
            case Call(function):
                return FUNCTIONS[function].gives
        return "number"
