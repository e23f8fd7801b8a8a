"""Finds rows that are copies of other rows, as a careless join or a repeated upload makes them.

A flexible model takes a copy for proof that its row has no noise, and memorizes it. Rows can also
be equal by chance, as in a table of a few categories, and those are real cases that must count.
"""

from itertools import combinations, compress

import numpy as np

from app.core.data.rows import Rows
from app.core.errors import Note
from app.core.request.near_copies import without_rounding
from app.core.request.row_keys import Bits, as_bits, count_distinct, hashed, multiplicities
from app.core.table import Floats, Labels, Mask, Values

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
# The chance that this many distinct rows all have even counts is about one in a million.
_MIN_COPIED_ROWS = 20
# For each row that repeats naturally, at least this many rows differ from another in one column.
_NEIGHBOURS_PER_REPEAT = 0.25
# Repeats may be trials if this share of them have inputs that also occur with another target.
_SPLIT_SHARE = 0.05
# The mean log counts of those rows and the rest must differ by this many errors, and by this much.
_TRIALS_SCORE, _TRIALS_LOG_RATIO = 3.0, 0.3


def without_duplicates(rows: Rows, target: str) -> tuple[Rows, list[Note]]:
    """Keeps one of each set of copies. Copies may differ in a few columns, such as their source."""
    if rows.size * len(rows.columns) > _MAX_VALUES:
        return rows, []
    sample = rows.sample(rows.size, 0)
    names = [name for name in rows.columns if name != target]
    copies, is_shared = _surplus_rows([sample.frame[name] for name in (target, *names)])
    if not copies.any():
        return rows, []
    is_kept = np.ones(rows.table.rows, np.bool_)
    is_kept[sample.positions[copies]] = False
    differing = ", ".join(f"`{name}`" for name in compress(names, ~is_shared))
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
    y, *inputs = (as_bits(sample.frame[name]).repeat(counts) for name in (target, *names))
    copies = _copies(inputs, [name in sample.texts for name in names], y)
    extra_copies = np.count_nonzero(copies) - len(np.unique(hashed([*inputs, y], len(y))[copies]))
    if not 0 < len(y) - sample.rows < 2 * extra_copies:
        return []
    detail = (
        "The cases that the weights count are too alike to be separate observations, and a "
        "flexible model would memorize them. So the weights were read as `sampling` weights."
    )
    return [Note("duplicate_rows", detail)]


def _surplus_rows(columns: list[Values]) -> tuple[Mask, Mask]:
    """Marks the rows to leave out, and the inputs in which copies agree. The target comes first."""
    y, *inputs = without_rounding(columns)
    size, is_shared = len(y), _shared_columns(inputs, y)
    compared = [*compress(inputs, is_shared)]
    keys = hashed([*compared, y], size)
    if count_distinct(keys) == size:
        return np.zeros(size, np.bool_), is_shared
    # The copy with the lowest hash comes first, so that no source or load date is favoured or lost.
    order = np.lexsort([hashed(inputs, size), keys])
    _, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    # Each row's place among its equals counts from 0.
    places = np.empty(size, np.intp)
    places[order] = np.arange(size) - firsts.repeat(counts)
    # A common factor of the counts shows that the whole table was copied, natural repeats and all.
    times = np.gcd.reduce(counts) if len(counts) >= _MIN_COPIED_ROWS else 1
    surplus = places % times > 0
    is_text = [isinstance(one, Labels) for one in compress(columns[1:], is_shared)]
    once = ~surplus
    surplus[once] = _copies([one[once] for one in compared], is_text, y[once]) & (places[once] > 0)
    return surplus, is_shared


def _shared_columns(inputs: list[Bits], y: Bits) -> Mask:
    """Marks the inputs in which copies agree. These are all of them, unless a few only tag a row.

    The method is blocking, as in record linkage. Rows that share the target and two of the three
    most varied inputs are candidate pairs, and an input in which they often differ may be a tag.
    The target must then be a function of the other inputs, which a panel's target is not.
    """
    size, every = len(y), np.ones(len(inputs), np.bool_)
    if len(inputs) < 3 or count_distinct(y) == size:
        return every
    variety = np.array([count_distinct(one[:: 1 + size // _RANKED_ROWS]) for one in inputs])
    for k in np.flatnonzero((variety > 1) & (variety <= _FEW_VALUES)):
        if _stacks_copies(inputs[k], [*inputs[:k], *inputs[k + 1 :], y]):
            return np.asarray(np.arange(len(inputs)) != k)
    most_varied = [inputs[k] for k in np.argsort(-variety)[:3] if variety[k] > _FEW_VALUES]
    for blocking in combinations(most_varied, 2):
        keys = hashed([*blocking, y], size)
        ordered = np.sort(keys)
        pairs = np.flatnonzero(np.diff(ordered) == 0)
        if len(np.unique(ordered[pairs])) < _NEGLIGIBLE_SHARE * size:
            continue
        first, second = keys.argsort()[np.stack([pairs, pairs + 1])]
        agrees = np.array([np.mean(one[first] == one[second]) > _AGREEING_SHARE for one in inputs])
        if not 0 < np.count_nonzero(~agrees) <= min(_MAX_TAGS, len(inputs) // 3):
            continue
        keys = hashed([*compress(inputs, agrees)], size)
        conflicts, by_chance = _conflicts(keys, y)
        if conflicts < _NEGLIGIBLE_SHARE * by_chance:
            return agrees
    return every


def _stacks_copies(tag: Bits, others: list[Bits]) -> bool:
    """Whether every value of the `tag` has just the same rows, as when one file is loaded twice."""
    values, counts = np.unique(tag, return_counts=True)
    if np.ptp(counts):
        return False
    keys = hashed(others, len(tag))
    # Sums of hashes are equal only if the rows are, in whatever order.
    return len({keys[tag == one].sum() for one in values}) == 1


def _conflicts(input_keys: Bits, y: Bits) -> tuple[int, int]:
    """Counts the targets that disagree among rows with equal inputs, as seen and by chance.

    A set of equal inputs with k distinct targets has k − 1 conflicts. The count by chance comes
    from one random permutation of the targets.
    """
    distinct, shuffled = count_distinct(input_keys), np.random.default_rng(0).permutation(y)
    seen, by_chance = (count_distinct(hashed([input_keys, one], len(y))) for one in (y, shuffled))
    return seen - distinct, by_chance - distinct


def _copies(inputs: list[Bits], is_text: list[bool], y: Bits) -> Mask:
    """Marks every row that is equal to another, unless chance explains the repeats.

    A permutation test of the targets first judges the table as a whole. Each repeat is then judged
    by its expected count if the columns were independent.
    """
    size, input_keys = len(y), hashed(inputs, len(y))
    copies, row_keys = np.zeros(size, np.bool_), hashed([input_keys, y], size)
    if (distinct := count_distinct(row_keys)) == size:
        return copies
    categories = [
        one
        for one, text in zip(inputs, is_text, strict=True)
        if text or count_distinct(one) <= _FEW_VALUES
    ]
    distinct_inputs = count_distinct(input_keys)
    cells = count_distinct(hashed(categories, size))
    if _ROWS_PER_CELL * cells <= size and distinct_inputs <= 1.1 * cells:
        return copies
    if (
        len(categories) == len(inputs)
        and count_distinct(y) <= _FEW_TARGETS
        and np.ptp(multiplicities(row_keys)) > 1
        and _have_neighbours([*inputs, y], row_keys)
    ):
        # Every column is discrete, and the repeats are too uneven to come from copying the table.
        return copies
    # With shuffled targets, the rows that share their inputs agree only by chance. Copies agree
    # far more often than that, or disagree far less often.
    conflicts, by_chance = _conflicts(input_keys, y)
    repeats, repeats_by_chance = size - distinct, size - distinct_inputs - by_chance
    if repeats <= 4 * repeats_by_chance and 4 * conflicts >= by_chance:
        return copies
    if _are_repeated_trials(input_keys, row_keys):
        return copies
    # A row's own copies say nothing about how common its values are, so they count as one row.
    other_copies = multiplicities(row_keys) - 1
    expected_counts: Floats = np.full(size, float(distinct))
    for column in (*inputs, y):
        expected_counts *= (multiplicities(column) - other_copies) / (size - other_copies)
    # A repeat is a copy if independent columns make that likelier than a repeat by chance.
    copies[:] = (other_copies > 0) & (expected_counts < min(size / distinct - 1, 1) / 2)
    return copies


def _are_repeated_trials(input_keys: Bits, row_keys: Bits) -> bool:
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


def _have_neighbours(columns: list[Bits], row_keys: Bits) -> bool:
    """Whether rows often differ in just one column, as they do wherever chance makes rows equal."""
    _, firsts, counts = np.unique(row_keys, return_index=True, return_counts=True)
    # The keys are sums over the columns, so a subtraction leaves one column out.
    parts = [
        hashed([one[firsts], np.full_like(one[firsts], k)], len(firsts))
        for k, one in enumerate(columns)
    ]
    keys = np.sum(parts, axis=0)
    neighbours = len(firsts) - min(count_distinct(keys - part) for part in parts)
    return bool(neighbours >= _NEIGHBOURS_PER_REPEAT * np.count_nonzero(counts > 1))
