"""Finds the sets of levels that no training row links to each other."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from app.core.absorb.panel import Grouping
from app.core.formula.level_effects import Components
from app.core.table import Ints


def components_of(groupings: Sequence[Grouping]) -> Iterator[Components]:
    """For each pair of groupings whose levels fall apart."""
    for (i, first), (j, second) in combinations(enumerate(groupings), 2):
        fine, coarse = (first, second) if first.size >= second.size else (second, first)
        if (found := _labelled(fine, coarse)) is not None:
            labels = found if fine is first else found[::-1]
            yield Components((i, j), (labels[0].astype(float), labels[1].astype(float)))


def _labelled(fine: Grouping, coarse: Grouping) -> tuple[Ints, Ints] | None:
    """Each level's component; None if there is only one. Some of the rows mostly show that."""
    anchors = np.empty(fine.size, coarse.codes.dtype)
    for rows in (slice(20 * coarse.size + 1_000), slice(None)):
        # Each fine level ties every coarse one that it meets to one of them.
        own, theirs = fine.codes[rows], coarse.codes[rows]
        anchors[own] = theirs
        tied = anchors.take(own)
        links = np.flatnonzero(tied != theirs)
        edges = np.ones(len(links), np.bool_), (tied[links], theirs[links])
        count, labels = connected_components(sparse.coo_array(edges, (coarse.size,) * 2), False)
        if count == 1:
            return None
    return labels[anchors], labels
