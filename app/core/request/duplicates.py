"""Finds rows that are copies of other rows, as a careless join or a repeated upload makes them.

A flexible model takes a copy for proof that its row has no noise, and memorizes it. Rows can also
be equal by chance, as in a table of a few categories, and those are real cases that must count.
"""

from itertools import combinations, compress

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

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
# The most varied inputs are picked from about this many rows.
_RANKED_ROWS = 5_000
# A tag is an input in which copies differ, such as their source or load date. Rows that differ in
# more inputs than this are separate cases, such as the pupils of one class.
_MAX_TAGS = 2
# An input was copied if this share of the candidate pairs agree in it.
_AGREEING_SHARE = 0.9
# A count is ignored below this share of the rows, or of the count that chance would give.
_NEGLIGIBLE_SHARE = 0.02
# Chance gives this many distinct rows all an even count about once in a million tables.
_MIN_COPIED_ROWS = 20
# For each row that repeats naturally, at least this many rows differ from another in one column.
_NEIGHBOURS_PER_REPEAT = 0.25
# Repeats may be trials if this share of them have inputs that also occur with another target.
_SPLIT_SHARE = 0.05
# The mean log counts of those rows and the rest must differ by this many errors, and by this much.
_TRIALS_SCORE, _TRIALS_LOG_RATIO = 3.0, 0.3
# Near copies differ by at most this share of each column's distinct values.
_NEAR_SHARE = 0.01
# The next row must be this many times as far from a row as its near copies are.
_ISOLATION = 10
# Up to this share of the rows of a real table look like near copies without being any.
_MIN_NEAR_COPIES = 0.08
# Near copies are sought in this many columns, among this many neighbours, in this many rows.
_NEAR_COLUMNS, _NEIGHBOURS, _MAX_NEAR_ROWS = 5, 8, 50_000


def without_duplicates(rows: Rows, target: str) -> tuple[Rows, list[Note]]:
    """Keeps one of each set of copies. Copies may differ in a few columns, such as their source."""
    if rows.size * len(rows.columns) > _MAX_VALUES:
        return rows, []
    sample = rows.sample(rows.size, 0)
    names = [name for name in rows.columns if name != target]
    copies, is_copied = _spare_copies([sample.frame[name] for name in (target, *names)])
    if not copies.any():
        return rows, []
    is_kept = np.ones(rows.table.rows, np.bool_)
    is_kept[sample.positions[copies]] = False
    differing = ", ".join(f"`{name}`" for name in compress(names, ~is_copied))
    detail = (
        f"{np.count_nonzero(copies):,} of {rows.size:,} rows are copies of others"
        f"{f', apart from {differing}' if differing else ''}, and too alike for chance. "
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
    extra_copies = np.count_nonzero(copies) - len(np.unique(_hashed([*inputs, y], len(y))[copies]))
    if not 0 < len(y) - sample.rows < 2 * extra_copies:
        return []
    detail = (
        "The cases that the weights count are too alike to be separate observations, and a "
        "flexible model would memorize them. So the weights were read as `sampling` weights."
    )
    return [Note("duplicate_rows", detail)]


def _spare_copies(columns: list[Values]) -> tuple[Mask, Mask]:
    """Marks the rows to leave out, and the inputs in which copies agree. The target comes first."""
    y, *inputs = _without_rounding(columns)
    size, is_copied = len(y), _copied_columns(inputs, y)
    compared = [*compress(inputs, is_copied)]
    keys = _hashed([*compared, y], size)
    if _count_distinct(keys) == size:
        return np.zeros(size, np.bool_), is_copied
    # The copy with the lowest hash comes first, so that no source or load date is favoured or lost.
    order = np.lexsort([_hashed(inputs, size), keys])
    _, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    # Each row's place among its equals counts from 0.
    places = np.empty(size, np.intp)
    places[order] = np.arange(size) - firsts.repeat(counts)
    # A common factor of the counts shows that the whole table was copied, natural repeats and all.
    times = np.gcd.reduce(counts) if len(counts) >= _MIN_COPIED_ROWS else 1
    spare = places % times > 0
    is_text = [isinstance(one, Labels) for one in compress(columns[1:], is_copied)]
    once = ~spare
    spare[once] = _copies([one[once] for one in compared], is_text, y[once]) & (places[once] > 0)
    return spare, is_copied


def _without_rounding(columns: list[Values]) -> list[NDArray[np.uint64]]:
    """The columns' bits, made equal in near copies, such as a row exported with fewer decimals.

    Near copies are close in every column's ranks, and far closer than any other row is to them.
    """
    bits = [*map(_as_bits, columns)]
    size = len(bits[0])
    if not _NEIGHBOURS < size <= _MAX_NEAR_ROWS:
        return bits
    variety = {
        k: _count_distinct(bits[k]) for k, one in enumerate(columns) if not isinstance(one, Labels)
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
    if np.mean(originals(probed) != probed) < _MIN_NEAR_COPIES / 2:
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
    return [one[firsts] for one in bits] if np.mean(firsts != rows) > _MIN_NEAR_COPIES else bits


def _copied_columns(inputs: list[NDArray[np.uint64]], y: NDArray[np.uint64]) -> Mask:
    """Marks the inputs in which copies agree. These are all of them, unless a few only tag a row.

    The method is blocking, as in record linkage. Rows that share the target and two of the three
    most varied inputs are candidate pairs, and an input in which they often differ may be a tag.
    The target must then be a function of the other inputs, which a panel's target is not.
    """
    size, every = len(y), np.ones(len(inputs), np.bool_)
    if len(inputs) < 3 or _count_distinct(y) == size:
        return every
    variety = np.array([_count_distinct(one[:: 1 + size // _RANKED_ROWS]) for one in inputs])
    for k in np.flatnonzero((variety > 1) & (variety <= _FEW_VALUES)):
        if _stacks_copies(inputs[k], [*inputs[:k], *inputs[k + 1 :], y]):
            return np.asarray(np.arange(len(inputs)) != k)
    most_varied = [inputs[k] for k in np.argsort(-variety)[:3] if variety[k] > _FEW_VALUES]
    for blocking in combinations(most_varied, 2):
        keys = _hashed([*blocking, y], size)
        ordered = np.sort(keys)
        pairs = np.flatnonzero(np.diff(ordered) == 0)
        if len(np.unique(ordered[pairs])) < _NEGLIGIBLE_SHARE * size:
            continue
        first, second = keys.argsort()[np.stack([pairs, pairs + 1])]
        agrees = np.array([np.mean(one[first] == one[second]) > _AGREEING_SHARE for one in inputs])
        if not 0 < np.count_nonzero(~agrees) <= min(_MAX_TAGS, len(inputs) // 3):
            continue
        keys = _hashed([*compress(inputs, agrees)], size)
        conflicts, by_chance = _conflicts(keys, y)
        if conflicts < _NEGLIGIBLE_SHARE * by_chance:
            return agrees
    return every


def _stacks_copies(tag: NDArray[np.uint64], others: list[NDArray[np.uint64]]) -> bool:
    """Whether every value of the `tag` has just the same rows, as when one file is loaded twice."""
    values, counts = np.unique(tag, return_counts=True)
    if np.ptp(counts):
        return False
    keys = _hashed(others, len(tag))
    # Sums of hashes are equal only if the rows are, in whatever order.
    return len({keys[tag == one].sum() for one in values}) == 1


def _conflicts(input_keys: NDArray[np.uint64], y: NDArray[np.uint64]) -> tuple[int, int]:
    """Counts the targets that disagree among rows with equal inputs, as seen and by chance.

    A set of equal inputs with k distinct targets has k − 1 conflicts. The count by chance comes
    from one random permutation of the targets.
    """
    distinct, shuffled = _count_distinct(input_keys), np.random.default_rng(0).permutation(y)
    seen, by_chance = (_count_distinct(_hashed([input_keys, one], len(y))) for one in (y, shuffled))
    return seen - distinct, by_chance - distinct


def _copies(inputs: list[NDArray[np.uint64]], is_text: list[bool], y: NDArray[np.uint64]) -> Mask:
    """Marks every row that is equal to another, unless chance explains the repeats.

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
    cells = _count_distinct(_hashed(categories, size))
    if _ROWS_PER_CELL * cells <= size and distinct_inputs <= 1.1 * cells:
        return copies
    if (
        len(categories) == len(inputs)
        and _count_distinct(y) <= _FEW_TARGETS
        and np.ptp(_multiplicities(row_keys)) > 1
        and _have_neighbours([*inputs, y], row_keys)
    ):
        # Every column is discrete, and the repeats are too uneven to come from copying the table.
        return copies
    # With shuffled targets, the rows that share their inputs agree only by chance. Copies agree
    # far more often than that, or disagree far less often.
    conflicts, by_chance = _conflicts(input_keys, y)
    if size - distinct <= 4 * (size - distinct_inputs - by_chance) and 4 * conflicts >= by_chance:
        return copies
    if _are_repeated_trials(input_keys, row_keys):
        return copies
    # A row's own copies say nothing about how common its values are, so they count as one row.
    other_copies = _multiplicities(row_keys) - 1
    expected_counts: Floats = np.full(size, float(distinct))
    for column in (*inputs, y):
        expected_counts *= (_multiplicities(column) - other_copies) / (size - other_copies)
    # A repeat is a copy if independent columns make that likelier than a repeat by chance.
    copies[:] = (other_copies > 0) & (expected_counts < min(size / distinct - 1, 1) / 2)
    return copies


def _are_repeated_trials(input_keys: NDArray[np.uint64], row_keys: NDArray[np.uint64]) -> bool:
    """Whether equal inputs are separate trials that mostly end alike, such as sales at list price.

    Copying is blind to whether a row's inputs also occur with another target. Trials are not: a
    second target splits their count, and is likelier where they are many. A z-test tells which.
    """
    _, firsts = np.unique(row_keys, return_index=True)
    _, rows = np.unique(input_keys, return_counts=True)
    _, targets = np.unique(input_keys[firsts], return_counts=True)
    is_split, repeats = targets > 1, rows - targets
    if is_split.all() or repeats[is_split].sum() < _SPLIT_SHARE * repeats.sum():
        return False
    logs = np.log(rows / targets)
    split, whole = logs[is_split], logs[~is_split]
    error = np.sqrt(logs.var() * (1 / len(split) + 1 / len(whole)))
    return bool(abs(split.mean() - whole.mean()) > max(_TRIALS_SCORE * error, _TRIALS_LOG_RATIO))


def _have_neighbours(columns: list[NDArray[np.uint64]], row_keys: NDArray[np.uint64]) -> bool:
    """Whether rows often differ in just one column, as they do wherever chance makes rows equal."""
    _, firsts, counts = np.unique(row_keys, return_index=True, return_counts=True)
    # The keys are sums over the columns, so a subtraction leaves one column out.
    parts = [
        _hashed([one[firsts], np.full_like(one[firsts], k)], len(firsts))
        for k, one in enumerate(columns)
    ]
    keys = np.sum(parts, axis=0)
    neighbours = len(firsts) - min(_count_distinct(keys - part) for part in parts)
    return bool(neighbours >= _NEIGHBOURS_PER_REPEAT * np.count_nonzero(counts > 1))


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
