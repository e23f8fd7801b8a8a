"""Finds rows that differ only by rounding, with a nearest-neighbour search in a k-d tree."""

import numpy as np
from scipy.spatial import KDTree

from app.core.request.row_keys import Bits, as_bits, count_distinct
from app.core.table import Floats, Ints, Labels, Values

# Near copies differ by at most this share of each column's distinct values.
_NEAR_SHARE = 0.01
# The next row must be this many times as far from a row as its near copies are.
_ISOLATION = 10
# Up to this share of the rows of a real table look like near copies without being any.
_MIN_COPIED_SHARE = 0.08
# The search uses this many columns, and this many neighbours of each row.
_NEAR_COLUMNS, _NEIGHBOURS = 5, 8
# A table with more rows is not searched.
_MAX_NEAR_ROWS = 50_000


def without_rounding(columns: list[Values]) -> list[Bits]:
    """The columns' bits, made equal in near copies, such as a row exported with fewer decimals.

    Near copies are close in every column's ranks, and far closer than any other row is to them.
    """
    bits = [*map(as_bits, columns)]
    size = len(bits[0])
    if not _NEIGHBOURS < size <= _MAX_NEAR_ROWS:
        return bits
    variety = {
        k: count_distinct(bits[k]) for k, one in enumerate(columns) if not isinstance(one, Labels)
    }
    varied = [k for k in sorted(variety, key=lambda k: -variety[k]) if variety[k] * _NEAR_SHARE > 1]
    if len(varied) < 3:
        # In fewer dimensions, rows are often close by chance.
        return bits

    def ranks(k: int) -> Floats:
        return np.unique(np.asarray(columns[k]), return_inverse=True)[1] / variety[k]

    points = np.column_stack([*map(ranks, varied[:_NEAR_COLUMNS])])
    tree = KDTree(points, balanced_tree=False)

    def originals(rows: Ints) -> Ints:
        """The first of each row's near copies, which may be the row itself."""
        distances, others = map(np.asarray, tree.query(points[rows], _NEIGHBOURS, p=np.inf))
        inner, outer = distances[:, :-1], distances[:, 1:]
        ends = (inner > 0) & (inner < _NEAR_SHARE) & (outer > _ISOLATION * inner)
        reach = (inner * ends).max(axis=1, keepdims=True)
        is_copy = (distances <= reach) & (reach > 0)
        return np.asarray(np.where(is_copy, others, rows[:, None]).min(axis=1))

    # Most tables have no near copies, and a few hundred rows are enough to show that.
    probed = np.arange(0, size, 1 + size // 300)
    if np.mean(originals(probed) != probed) < _MIN_COPIED_SHARE / 2:
        return bits
    rows = np.arange(size)
    firsts = originals(rows)
    for k, one in enumerate(bits):
        is_near = (
            abs((own := ranks(k)) - own[firsts]) < _NEAR_SHARE
            if k in varied
            else one == one[firsts]
        )
        firsts = np.where(is_near, firsts, rows)
    return [one[firsts] for one in bits] if np.mean(firsts != rows) > _MIN_COPIED_SHARE else bits
