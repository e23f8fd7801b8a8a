"""The marginal basis of one input of a smooth: its knots, its functions, and their priors.

A curve is a sum of parts, each with a variance of its own:

    line         a straight line
    inner line   a line that is flat over the most extreme rows, in case they are outliers
    rw1          a first-order random walk over the knots, which penalizes differences
    rw2          a second-order random walk, which penalizes changes of slope
    gap          the effect of a missing value

The functions are the eigenvectors of the first-order penalty (the Demmler–Reinsch basis). Every
prior is then diagonal, and a curve that needs little detail can do without the later functions.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.core.formula.expressions import numbers
from app.core.formula.factors import Category
from app.core.formula.knots import Knots, Place
from app.core.formula.smooth import place_of
from app.core.smooths import tuning
from app.core.table import Floats, Frame, Ints

# A difference of two decimals, such as 10000.3 − 10000.2, can be wrong by this share of its size.
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class MarginalBasis:
    # The name is the input as a feature spells it.
    name: str
    margin: Knots | Category
    # The sample's rows are placed among the nodes once, as every fit and screen needs their places.
    place: Place
    # The basis is (functions × nodes), and each function has a mean of 0. It is None for a
    # category's main effect, whose features are its indicators.
    functions: Floats | None
    # Each part of the prior gives each function this relative variance.
    parts: dict[str, Floats]

    @cached_property
    def nearest(self) -> Ints:
        """The node that is nearest to each of the sample's rows."""
        return self.place.nearest

    @cached_property
    def nodes(self) -> int:
        return self.margin.nodes


def level_basis(name: str, category: Category, frame: Frame, alone: bool) -> MarginalBasis:
    """A category's basis: indicators if it is `alone`, and centred ones in an interaction."""
    basis, width = None, category.width
    if not alone:
        basis = np.pad(np.eye(width) - np.array(category.shares)[:, None], [(0, 0), (0, 1)])
    parts = {"level": np.ones(width)} if width > 1 else {}
    return MarginalBasis(name, category, place_of(category, frame), basis, parts)


def curve_basis(
    name: str, blank: Knots, frame: Frame, most: int, alone: bool, is_time: bool
) -> MarginalBasis:
    """A number's basis with at most `most` knots, for its curve `alone` or for an interaction.

    The basis of a constant has no parts. A time gets one more knot after its last row, at which the
    curve has settled at its recent level.
    """
    values = numbers(blank.of, frame)
    ordered = np.sort(values[~np.isnan(values)])
    knots = _knots(ordered, most) if len(ordered) else np.zeros(1)
    count = len(knots)
    settles = is_time and count > 2
    later = [knots[-1] + tuning.SETTLING * np.ptp(knots)] if settles else []
    margin = replace(blank, knots=tuple(np.append(knots, later).tolist()))
    place = margin.place(frame)
    mass = np.bincount(place.lower, 1 - place.fraction, margin.width)
    mass += np.bincount(place.lower + 1, place.fraction, margin.width)
    shares = mass[:count] / (mass[:count].sum() or 1)

    # Each group has some functions at the knots, and the variance that each part gives them.
    groups: list[tuple[Floats, dict[str, Floats]]] = []
    if count > 1:
        line = _standardized(knots, shares)
        groups.append((line[None], {"line": np.ones(1)}))
    if count > 2:
        tail = int(tuning.TAIL * len(ordered))
        inner = _standardized(knots.clip(ordered[tail], ordered[-1 - tail]), shares)
        if inner.any() and shares @ (inner * line) < 0.98:
            if alone:
                groups.append((inner[None], {"inner line": np.ones(1)}))
            else:
                groups[0] = inner[None], {"line": np.ones(1)}
        functions, eigenvalues = _eigenbasis(shares)
        groups.append((functions, {"rw1": 1 / eigenvalues, "rw2": 1 / eigenvalues**2}))
    at_knots = np.vstack([np.empty((0, count)), *(functions for functions, _ in groups)])
    basis = np.pad(at_knots, [(0, 0), (0, margin.width - count)])
    if settles:
        recent = shares * np.exp((knots - knots[-1]) / np.ptp(knots) / tuning.RECENT)
        basis[:, count] = at_knots @ recent / recent.sum()
        if alone:
            basis[0, count] = line[-1]
    if 0 < (gaps := mass[-1] / mass.sum()) < 1:
        basis = np.vstack([basis, (np.arange(margin.width) == margin.width - 1) - gaps])
        groups.append((basis[-1:], {"gap": np.ones(1)}))

    parts, start = {}, 0
    for functions, variances in groups:
        for part, variance in variances.items():
            parts[part] = np.pad(variance, (start, len(basis) - start - len(variance)))
        start += len(functions)
    return MarginalBasis(name, margin, place, basis, parts)


def with_effect(marginal: MarginalBasis, alone: MarginalBasis, effect: Floats) -> MarginalBasis:
    """Adds the input's main `effect`, given at the nodes of `alone`, as one more function.

    Where effects multiply, as a city's size multiplies its seasons, their interaction then needs
    only a single feature.
    """
    if marginal.functions is None or len(marginal.functions) < 3:
        return marginal
    if isinstance(marginal.margin, Knots) and isinstance(alone.margin, Knots):
        at_knots = np.interp(marginal.margin.knots, alone.margin.knots, effect[:-1])
        effect = np.append(at_knots, effect[-1])
        effect = effect.clip(*np.quantile(effect[marginal.nearest], [tuning.TAIL, 1 - tuning.TAIL]))
    effect = _standardized(
        effect, np.bincount(marginal.nearest, None, marginal.nodes) / len(marginal.nearest)
    )
    if not effect.any():
        return marginal
    parts = {part: np.append(variances, 0) for part, variances in marginal.parts.items()}
    parts["effect"] = np.append(np.zeros(len(marginal.functions)), 1)
    return replace(marginal, functions=np.vstack([marginal.functions, effect]), parts=parts)


def _knots(ordered: Floats, most: int) -> Floats:
    """Places knots at quantiles, a little closer together at the ends.

    A value that k rows share counts as √k rows, so that ties do not use up the knots. Values that
    differ only by rounding, as 0.3 and 0.1 + 0.2 do, are ties, or a curve would jump between them.
    """
    # The spread keeps apart large values that truly are close, such as times in milliseconds.
    spread = ordered[3 * len(ordered) // 4] - ordered[len(ordered) // 4]
    rounding = _ROUNDING * np.minimum(np.abs(ordered[1:]), spread)
    firsts = np.flatnonzero(np.append(True, np.diff(ordered) > rounding))
    distinct = ordered[firsts]
    if len(distinct) <= most:
        return distinct
    reached = np.sqrt(np.diff(firsts, append=len(ordered))).cumsum()
    even = np.linspace(0, 1, most)
    wanted = even / 2 + (1 - np.cos(np.pi * even)) / 4
    chosen = ((reached - reached[0]) / np.ptp(reached)).searchsorted(wanted)
    return np.unique(distinct.take(chosen, mode="clip"))


def _standardized(values: Floats, shares: Floats) -> Floats:
    centred = values - shares @ values
    centred /= np.abs(centred).max() or 1
    return np.asarray(centred / ((shares @ centred**2) ** 0.5 or 1))


def _eigenbasis(shares: Floats) -> tuple[Floats, Floats]:
    """The Demmler–Reinsch basis, smoothest first, and its eigenvalues relative to the first.

    With D the first differences over the knots and M the diagonal of their `shares` of the rows,
    the functions solve DᵀD·f = λ·M·f.
    """
    differences = np.diff(np.eye(len(shares)), axis=0) / np.sqrt(shares)
    eigenvalues, vectors = np.linalg.eigh(differences.T @ differences)
    # The first eigenvector is the constant, which the intercept covers.
    return vectors[:, 1:].T / np.sqrt(shares), eigenvalues[1:] / eigenvalues[1]
