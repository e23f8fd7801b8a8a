"""Finds rows that are copies of other rows, as a careless join or a repeated upload makes them.

A flexible model takes a copy for proof that its row has no noise, and memorizes it. Rows can also
be equal by chance, as in a table of a few categories, and those are real cases that must count.
"""

import numpy as np
from numpy.typing import NDArray

from app.core.data.rows import Rows
from app.core.errors import Note
from app.core.table import Floats, Ints, Labels, Mask, Values

# A larger table is not searched. Its model is chosen on a sample, in which few rows meet a copy.
_MAX_VALUES = 30_000_000
# A number with up to this many values is read as a category.
_FEW_VALUES = 20
# A target with up to this many values is discrete.
_FEW_TARGETS = 50
# A table with this many rows for each combination of its categories repeats them naturally.
_ROWS_PER_CELL = 5


def without_duplicates(rows: Rows, target: str) -> tuple[Rows, list[Note]]:
    """Keeps the first of each set of equal rows, unless chance explains them."""
    if rows.size * len(rows.columns) > _MAX_VALUES:
        return rows, []
    sample = rows.sample(rows.size, 0)
    columns = {name: _as_bits(sample.frame[name]) for name in rows.columns}
    y = columns.pop(target)
    copies = _copies([*columns.values()], [name in sample.texts for name in columns], y)
    if not (count := np.count_nonzero(copies)):
        return rows, []
    is_kept = np.ones(rows.table.rows, np.bool_)
    is_kept[sample.positions[copies]] = False
    detail = (
        f"{count:,} of {rows.size:,} rows are exact copies of others, and too alike for chance. "
        "Each set of copies was fitted as one row. If they are separate cases, add a column of "
        'ones as `weights`, with "weight_kind": "frequency".'
    )
    distinct = rows.subset(lambda batch: batch.where(is_kept[batch.positions]))
    return distinct, [Note("duplicate_rows", detail)]


def notes_of_counted_copies(rows: Rows, target: str, weights: str) -> list[Note]:
    """Warns if the cases that frequency weights count would, as rows, be taken for copies."""
    sample = rows.sample(_MAX_VALUES // 10 // len(rows.columns), 0)
    # Three cases of each row are enough to tell.
    counts = np.minimum(np.asarray(sample.frame[weights]), 3).astype(np.intp)
    names = [name for name in rows.columns if name not in (target, weights)]
    y, *inputs = (_as_bits(sample.frame[name]).repeat(counts) for name in (target, *names))
    copies = _copies(inputs, [name in sample.texts for name in names], y)
    if not 0 < len(y) - sample.rows < 2 * np.count_nonzero(copies):
        return []
    detail = (
        "The cases that the weights count are too alike to be separate observations, and a "
        "flexible model would memorize them. So the weights were read as `sampling` weights."
    )
    return [Note("duplicate_rows", detail)]


def _copies(inputs: list[NDArray[np.uint64]], is_text: list[bool], y: NDArray[np.uint64]) -> Mask:
    """Marks the rows that repeat an earlier row, unless chance explains the repeats.

    A permutation test of the targets first judges the table as a whole. Each repeat is then judged
    by its expected count if the columns were independent.
    """
    size, input_keys = len(y), _hashed(inputs, len(y))
    copies, row_keys = np.zeros(size, np.bool_), _hashed([input_keys, y], size)
    if (distinct := _count_distinct(row_keys)) == size:
        return copies
    categories = [
        one
        for one, text in zip(inputs, is_text, strict=True)
        if text or _count_distinct(one) <= _FEW_VALUES
    ]
    distinct_inputs = _count_distinct(input_keys)
    combinations = _count_distinct(_hashed(categories, size))
    if _ROWS_PER_CELL * combinations <= size and distinct_inputs <= 1.1 * combinations:
        return copies
    if (
        len(categories) == len(inputs)
        and _count_distinct(y) <= _FEW_TARGETS
        and np.ptp(_multiplicities(row_keys)) > 1
    ):
        # Every column is discrete, and the repeats are too uneven to come from copying the table.
        return copies
    # With shuffled targets, the rows that share their inputs agree only by chance. Copies agree
    # far more often than that, or disagree far less often.
    shuffled = _count_distinct(_hashed([input_keys, np.random.default_rng(0).permutation(y)], size))
    if (
        size - distinct <= 4 * (size - shuffled)
        and 4 * (distinct - distinct_inputs) >= shuffled - distinct_inputs
    ):
        return copies
    # A row's own copies say nothing about how common its values are, so they count as one row.
    others = _multiplicities(row_keys) - 1
    chances: Floats = np.full(size, float(distinct))
    for column in (*inputs, y):
        chances *= (_multiplicities(column) - others) / (size - others)
    # A repeat is a copy if independent columns make that likelier than a repeat by chance.
    copies[:] = chances < min(size / distinct - 1, 1) / 2
    copies[np.unique(row_keys, return_index=True)[1]] = False
    return copies


def _as_bits(values: Values) -> NDArray[np.uint64]:
    """Equal values get equal bits, and so do all gaps."""
    if isinstance(values, Labels):
        return values.codes.astype(np.int64).view(np.uint64)
    return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)


def _hashed(columns: list[NDArray[np.uint64]], size: int) -> NDArray[np.uint64]:
    """One 64-bit key for each row, by a multiply and xor-shift hash of its columns in turn."""
    keys = np.zeros(size, np.uint64)
    for column in columns:
        keys ^= column
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys


def _count_distinct(keys: NDArray[np.uint64]) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def _multiplicities(keys: NDArray[np.uint64]) -> Ints:
    """For each row, the number of rows that have its key."""
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[places]
