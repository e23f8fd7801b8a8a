"""A smooth while it is being fitted: all the features that it could have, and their prior."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from app.core.formula.factors import Category
from app.core.formula.smooth import Smooth
from app.core.formula.terms import Term, single
from app.core.smooths.bases import MarginalBasis
from app.core.table import Floats, Ints

# In an interaction, a category with more levels than this may enter through its main effect.
_FEW_LEVELS = 10


class SmoothTerm:
    """A tensor product of marginal bases, with a normal prior on its coefficients.

    The coefficients are independent under the prior, with the variances `variances`·`shapes`.
    """

    def __init__(self, bases: Sequence[MarginalBasis]) -> None:
        self.bases = bases
        self.label = f"smooth({', '.join(marginal.name for marginal in bases)})"
        parts = bases[0].parts if len(bases) == 1 else _joint_parts(bases)
        self.parts = [*parts]
        # A shape is the relative variance that one part gives each feature: (parts × features).
        self.shapes = np.array([*parts.values()])
        self.variances = np.zeros(len(parts))
        # A feature's variance inflation is the variance of its score over what the family supposes.
        # Dividing its prior variance by that factor shrinks a noisier feature more.
        self.inflation = np.ones(self.shapes.shape[-1])
        # The last fit `used` some of the features, and the standard deviation of their effect is
        # the `importance` by which the search ranks terms.
        self.used: Ints = np.empty(0, np.intp)
        self.importance = 0.0

    @property
    def category(self) -> Category | None:
        """The term's input, if that is a category alone."""
        margin = self.bases[0].margin
        return margin if isinstance(margin, Category) and len(self.bases) == 1 else None

    def cells(self) -> Ints:
        """The node nearest to each row of the sample."""
        cells = self.bases[0].nearest
        for marginal in self.bases[1:]:
            cells = cells * marginal.nodes + marginal.nearest
        return cells

    @cached_property
    def nodes(self) -> int:
        return math.prod(marginal.nodes for marginal in self.bases)

    def sums(
        self, cells: Ints, vectors: Floats, power: int = 1, batches: tuple[Ints, int] | None = None
    ) -> Floats:
        """Σ v·feature^`power` over the rows, for each feature and each v of `vectors`.

        Each row is moved to its nearest node, so the sums are taken by node and then multiplied by
        one basis at a time. `batches` gives each row's batch and their number, for sums by batch.
        """
        size = self.nodes
        if batches:
            cells, size = batches[0] * size + cells, batches[1] * size
        table: Floats = np.array([np.bincount(cells, one, size) for one in vectors], float)
        count = len(table := table.reshape(-1, self.nodes))
        for marginal in self.bases:
            if marginal.functions is None:
                return table[:, :-1]
            by_node = table.reshape(count, marginal.nodes, -1).transpose(0, 2, 1)
            table = by_node @ (marginal.functions**power).T
        return table.reshape(count, -1)

    def smooth(self) -> Smooth:
        """The stored form of the term, with only the features that are used."""
        margins = tuple(marginal.margin for marginal in self.bases)
        offered = [marginal.functions for marginal in self.bases if marginal.functions is not None]
        if not offered:
            return Smooth(margins)
        used, functions = [], []
        rows = np.unravel_index(self.used, [*map(len, offered)])
        for basis, indices in zip(offered, rows, strict=True):
            needed, renumbered = np.unique(indices, return_inverse=True)
            used.append(basis[needed])
            functions.append(renumbered.tolist())
        return Smooth(margins, tuple(used), tuple(zip(*functions, strict=True)))

    def term(self) -> Term:
        return single(self.smooth(), self.label)


def _joint_parts(bases: Sequence[MarginalBasis]) -> dict[str, Floats]:
    """The parts of a pair or triple, which are tensor products of its inputs' matching parts."""
    kinds = {part: [part] * len(bases) for part in ("rw1", "rw2", "line", "effect")}
    for k, one in enumerate(bases):
        # Where features would be many, an input's own effect may scale any pattern in the others.
        if "effect" in one.parts and (
            len(bases) > 2 or len(one.parts.get("level", ())) > _FEW_LEVELS
        ):
            kinds[f"scaled {k}"] = ["effect" if marginal is one else "rw1" for marginal in bases]
    parts: dict[str, Floats] = {}
    for part, kind in kinds.items() if all(marginal.parts for marginal in bases) else ():
        shape = reduce(np.multiply.outer, map(_factor, bases, kind)).ravel()
        if not any(np.array_equal(shape, other) for other in parts.values()):
            parts[f"joint {part}"] = shape
    return parts


def _factor(marginal: MarginalBasis, part: str) -> Floats:
    """One input's factor in a joint part. Levels, gaps and two-valued inputs join every part."""
    if part == "effect" and part in marginal.parts:
        return marginal.parts[part]
    names = {part if part in marginal.parts else "line", "level", "gap"}
    return np.asarray(
        np.sum([variances for name, variances in marginal.parts.items() if name in names], 0)
    )
