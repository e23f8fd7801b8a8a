"""The factor of a smooth term: curves, levels and surfaces, as tables of values at nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field

from app.core.formula.factors import Category, numbered_suffixes
from app.core.formula.knots import Knots, Place
from app.core.formula.stored import StoredMatrix
from app.core.table import Floats, Frame, Ints

MAX_MARGINS = 3
# A category that is smoothed alone may have this many levels, which do not count as features.
MAX_SMOOTH_LEVELS = 200_000

Margin: TypeAlias = Annotated[Knots | Category, Field(discriminator="kind")]


@dataclass(frozen=True, eq=False)
class Smooth:
    """Functions of up to three inputs, given at the margins' nodes and linear between them.

    Feature j is the product over the margins k of row `functions[j][k]` of `bases[k]`. A category
    alone has no bases: its features are its levels' indicators, and all 0 for an unknown level.
    """

    margins: Annotated[tuple[Margin, ...], Field(min_length=1, max_length=MAX_MARGINS)]
    # Each margin has a basis of the shape (functions × nodes).
    bases: tuple[StoredMatrix, ...] = ()
    functions: tuple[tuple[int, ...], ...] = ()
    kind: Literal["smooth"] = "smooth"

    def __post_init__(self) -> None:
        if not (self.bases or self.functions):
            return
        if tuple(basis.shape[1] for basis in self.bases) != self.shape or not self.functions:
            raise ValueError("a smooth's bases must fit its margins")
        sizes = [*map(len, self.bases)]
        if any(len(one) != len(sizes) for one in self.functions) or not all(
            0 <= row < size for one in self.functions for row, size in zip(one, sizes, strict=True)
        ):
            raise ValueError("a smooth's functions must be among its bases")
        if len(set(self.functions)) < len(self.functions):
            raise ValueError("a smooth's functions must differ")

    @cached_property
    def category(self) -> Category | None:
        """The smooth's category, if it has no other margin."""
        first, *others = self.margins
        return first if isinstance(first, Category) and not others else None

    @property
    def width(self) -> int:
        return self.category.width if self.category else len(self.functions)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(margin.nodes for margin in self.margins)

    @property
    def nodes(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _rows(self) -> Ints:
        """The row of each margin's basis that each feature uses: (margins × features)."""
        return np.array(self.functions).T

    def at_nodes(self, coefficients: Floats) -> Floats:
        """The value at each node, for each row of coefficients."""
        if self.category:
            return np.pad(coefficients, [(0, 0), (0, 1)])
        table = np.zeros((len(coefficients), *map(len, self.bases)))
        table[:, *self._rows] = coefficients
        for basis in self.bases:
            table = np.tensordot(table, basis, (1, 0))
        return table.reshape(len(coefficients), self.nodes)

    def by_feature(self, sums: Floats) -> Floats:
        """Takes sums at the nodes to sums by feature. It is the transpose of `at_nodes`."""
        if self.category:
            return sums[:, :-1]
        table = sums.reshape(len(sums), *self.shape)
        for basis in self.bases:
            table = np.tensordot(table, basis, (1, 1))
        return np.asarray(table[:, *self._rows])

    def write(self, frame: Frame, out: Floats) -> None:
        self.write_at([place_of(margin, frame) for margin in self.margins], out)

    def write_at(self, places: Sequence[Place], out: Floats) -> None:
        if self.category:
            np.equal(np.arange(self.width)[:, None], places[0].lower, out)
            return
        for k, (lower, fraction) in enumerate(places):
            basis = self.bases[k].astype(out.dtype)
            values = basis.take(lower, axis=1, mode="clip")
            if isinstance(self.margins[k], Knots):
                rises = np.diff(basis).take(lower, axis=1, mode="clip")
                values += np.multiply(rises, fraction.astype(out.dtype), rises)
            if k:
                out *= values.take(self._rows[k], axis=0)
            else:
                values.take(self._rows[k], axis=0, out=out, mode="clip")

    def suffixes(self) -> list[str]:
        if self.category:
            return self.category.suffixes()
        return numbered_suffixes(self.width)


def place_of(margin: Knots | Category, frame: Frame) -> Place:
    if isinstance(margin, Knots):
        return margin.place(frame)
    codes = margin.codes(frame)
    return Place(codes, np.broadcast_to(0.0, len(codes)))
