"""How far the inputs of some rows have moved from their distributions in training."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from app.core.data.batches import Sample
from app.core.formula.expressions import Name
from app.core.formula.factors import Category
from app.core.model.distributions import Distributions, decile_edges, numeric_names
from app.core.model.predictor import Predictor
from app.core.model.ranges import MISSING, level_name
from app.core.reports import Drift, DriftBin, Input
from app.core.table import ColumnType, Floats, Frame, gaps

# An empty bin counts as this share, so that the index is finite.
_LEAST_SHARE = 1e-4
# Levels with a smaller share are pooled, in bins of about five times that share.
_RARE = 0.01


class _Bins(NamedTuple):
    """Each bin's name, its share of the training rows, and its share of the rows now."""

    names: list[str]
    training: Floats
    now: Floats

    def plus(self, name: str, training: float, now: float) -> "_Bins":
        """Adds a bin, and shrinks the others to make room for it."""
        return _Bins(
            [*self.names, name],
            np.append(self.training * (1 - training), training),
            np.append(self.now * (1 - now), now),
        )


def drift(predictor: Predictor, sample: Sample) -> list[Drift]:
    """The population stability index of each input, Σ (q − p)·log(q/p) over its bins.

    Here p is a bin's share of the training rows, and q is its share of the `sample`.
    """
    trained, frame = predictor.distributions, sample.frame
    assert trained is not None
    places = {name: place for place, name in enumerate(numeric_names(predictor.inputs))}
    by_input = trained.categories(predictor.terms)
    tables = {table.of: table for table in predictor.level_effects}

    def indices() -> Iterator[Drift]:
        for one, training_gaps in zip(predictor.inputs, trained.gaps[0], strict=True):
            is_gap = gaps(frame[one.name])
            if category := by_input.get(Name(one.name)):
                bins = _level_bins(category, frame, one.name)
            else:
                bins = _number_bins(trained, places[one.name], one, np.asarray(frame[one.name]))
            # Sampling the training rows adds this much to the index on average.
            filled = int(np.count_nonzero(bins.training > 1e-6))
            bias = 0 if one.levels else max(filled - 1, 0) * trained.sampling
            if table := tables.get(Name(one.name)):
                bins = bins.plus(
                    "(new)", 0, ((table.codes(frame) == table.unknown) & ~is_gap).mean()
                )
            bins = bins.plus(MISSING, training_gaps, is_gap.mean())
            p, q = bins.training.clip(_LEAST_SHARE), bins.now.clip(_LEAST_SHARE)
            each = zip(bins.names, bins.training.tolist(), bins.now.tolist(), strict=True)
            yield Drift(
                input=one.name,
                psi=max(float((q - p) @ np.log(q / p) - bias), 0.0),
                bins=[DriftBin(bin=name, training=a, now=b) for name, a, b in each if a + b > 1e-8],
            )

    return sorted(indices(), key=lambda one: -one.psi)


def _number_bins(trained: Distributions, place: int, one: Input, values: Floats) -> _Bins:
    """Bins at the training deciles, and one on each side for values far beyond the training range.

    Where one value fills two deciles, as 0 often does, all the other values may share an outer bin.
    The outer bins are then cut at their own quartiles, so that a change of those values shows.
    """
    deciles, typical = trained.quantiles[place], trained.typical_values(place)
    coarse = decile_edges(deciles[None])[0]
    low, high = (one.min, one.max) if one.min is not None and one.max is not None else deciles[::10]
    far = np.nextafter(low - (high - low), -np.inf), high + (high - low)
    finer = []
    if trained.percentiles is not None and (deciles[2:-1] == deciles[1:-2]).any():
        for outer in (typical[typical <= coarse[0]], typical[typical > coarse[-2]]):
            quartiles = outer[len(outer) * np.arange(1, 4) // 4] if len(outer) >= 8 else outer[:0]
            finer += [edge for edge in quartiles if edge < outer[-1]]
    edges = np.unique([*coarse, *finer, *far])

    # Each decile's stored share goes to its bins in proportion to their typical values.
    parents = coarse.searchsorted(edges)
    is_near = (far[0] < edges) & (edges <= far[1])
    parts = (np.bincount(edges.searchsorted(typical), minlength=len(edges)) + 1e-9) * is_near
    training = np.nan_to_num(
        trained.shares[place, parents] * parts / np.bincount(parents, parts)[parents]
    )
    known = np.sort(values[~np.isnan(values)])
    now = np.diff(known.searchsorted(edges, "right"), prepend=0) / max(len(known), 1)
    # A far bin that is empty needs no name, so its neighbour is named as open-ended.
    shown = [-math.inf, *edges.tolist()]
    if edges[0] == far[0] and not now[0] and far[0] not in coarse:
        shown[1] = -math.inf
    if edges[-2] == far[1] and not now[-1] and far[1] not in coarse:
        shown[-2] = math.inf
    distinct = len({f"{edge:.11e}" for edge in shown})
    digits = next(n for n in range(4, 13) if len({f"{x:.{n}g}" for x in shown}) >= distinct)
    names = [_bin_name(*ends, one.type, digits) for ends in pairwise(shown)]
    return _Bins(names, training, now)


def _bin_name(above: float, up_to: float, kind: ColumnType, digits: int) -> str:
    """A bin holds its upper edge. An edge just under a value stands for "less than" that value."""

    def spelled(edge: float) -> tuple[str, bool]:
        after = math.nextafter(edge, math.inf)
        is_under = len(repr(after)) + 2 < len(repr(edge)) or after == 0
        value = after if is_under else edge
        is_exact = kind == "timestamp" or value % 1 == 0
        rounded = value if is_exact else float(f"{value:.{digits}g}")
        return level_name(rounded, kind), is_under

    if above == up_to:
        return ""
    if above == -math.inf:
        high, is_open = spelled(up_to)
        return f"<{high}" if is_open else f"<={high}"
    low, is_closed = spelled(above)
    if up_to == math.inf:
        return f">={low}" if is_closed else f">{low}"
    high, is_open = spelled(up_to)
    return low if low == high else f"{'(['[is_closed]}{low}, {high}{'])'[is_open]}"


def _level_bins(category: Category, frame: Frame, name: str) -> _Bins:
    """A bin for each common level, one for all unlisted levels, and then pools of rare levels."""
    known = len(category.known)
    training = np.append(category.shares[:known], max(1 - sum(category.shares), 0))
    codes = np.minimum(category.codes(frame), known)[~gaps(frame[name])]
    now = np.bincount(codes, minlength=known + 1)
    rare = np.append(training[:-1] < _RARE, False)
    pools = known + 1 + (np.cumsum(training * rare) / (5 * _RARE)).astype(np.intp)
    _, firsts, bins, sizes = np.unique(
        np.where(rare, pools, np.arange(known + 1)), True, True, True
    )
    unlisted = "(other)" if training[-1] > 1e-9 else "(new)"
    names = [
        f"({size:,} rare levels)"
        if size > 1
        else unlisted
        if first == known
        else category.spell_level(category.known[first])
        for first, size in zip(firsts.tolist(), sizes.tolist(), strict=True)
    ]
    shares = (np.bincount(bins, one) / (one.sum() or 1) for one in (training, now))
    return _Bins(names, *shares)
