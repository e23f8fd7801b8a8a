"""A smooth while it is being fitted: all the features that it could have, and their prior."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from app.core.formula.factors import Category
from app.core.formula.smooth import Smooth
from app.core.formula.terms import Term, single
from app.core.smoothing.axes import Axis
from app.core.table import Floats, Ints

_FEW_LEVELS = 10


class SmoothTerm:
    """Its features are independent before the rows are seen, with `variances`·`shapes`."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes
        self.label = f"smooth({', '.join(axis.name for axis in axes)})"
        parts = axes[0].parts if len(axes) == 1 else _joint_parts(axes)
        self.parts = [*parts]
        # (parts × features)
        self.shapes = np.array([*parts.values()])
        self.variances = np.zeros(len(parts))
        # How much more than usual the rows that asked for it vary, as outliers do.
        self.excess = 1.0
        # The same for each feature, under the last fit. It is shrunk that much more.
        self.noise = np.ones(self.shapes.shape[-1])
        # Of the last fit: the features that it used, and how much they explained.
        self.used: Ints = np.empty(0, np.intp)
        self.importance = 0.0

    @property
    def category(self) -> Category | None:
        """Its input, if that is a category alone."""
        margin = self.axes[0].margin
        return margin if isinstance(margin, Category) and len(self.axes) == 1 else None

    def cells(self) -> Ints:
        """The node nearest to each row of the sample."""
        cells = self.axes[0].nearest
        for axis in self.axes[1:]:
            cells = cells * axis.nodes + axis.nearest
        return cells

    def sums(self, cells: Ints, vectors: Floats, power: int = 1) -> Floats:
        """Σ v·feature^`power` over the rows, for each v of `vectors`, as if rows lay at nodes."""
        shape = [axis.nodes for axis in self.axes]
        table: Floats = np.array(
            [np.bincount(cells, one, math.prod(shape)) for one in vectors], float
        )
        for axis in self.axes:
            if axis.basis is None:
                return table[:, :-1]
            by_node = table.reshape(len(vectors), axis.nodes, -1).transpose(0, 2, 1)
            table = by_node @ (axis.basis**power).T
        return table.reshape(len(vectors), -1)

    def smooth(self) -> Smooth:
        """With the features that are used."""
        margins = tuple(axis.margin for axis in self.axes)
        offered = [axis.basis for axis in self.axes if axis.basis is not None]
        if not offered:
            return Smooth(margins)
        bases, functions = [], []
        rows = np.unravel_index(self.used, [*map(len, offered)])
        for basis, own in zip(offered, rows, strict=True):
            needed, renumbered = np.unique(own, return_inverse=True)
            bases.append(basis[needed])
            functions.append(renumbered.tolist())
        return Smooth(margins, tuple(bases), tuple(zip(*functions, strict=True)))

    def term(self) -> Term:
        return single(self.smooth(), self.label)


def _joint_parts(axes: Sequence[Axis]) -> dict[str, Floats]:
    """Products of the inputs' like parts."""
    kinds = {part: [part] * len(axes) for part in ("rough", "bend", "line", "effect")}
    for k, one in enumerate(axes):
        # Where features would be many, an input's own effect may scale any pattern in the others.
        if "effect" in one.parts and (
            len(axes) > 2 or len(one.parts.get("level", ())) > _FEW_LEVELS
        ):
            kinds[f"scaled {k}"] = ["effect" if axis is one else "rough" for axis in axes]
    parts: dict[str, Floats] = {}
    for part, kind in kinds.items() if all(axis.parts for axis in axes) else ():
        shape = reduce(np.multiply.outer, map(_factor, axes, kind)).ravel()
        if not any(np.array_equal(shape, other) for other in parts.values()):
            parts[f"joint {part}"] = shape
    return parts


def _factor(axis: Axis, part: str) -> Floats:
    """Levels, gaps and two-valued inputs go with every part, unless their own effect holds them."""
    if part == "effect" and part in axis.parts:
        return axis.parts[part]
    names = {part if part in axis.parts else "line", "level", "gap"}
    return np.asarray(np.sum([own for name, own in axis.parts.items() if name in names], 0))
