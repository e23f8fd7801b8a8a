"""Numbers the rows 0, 1, 2, … class by class, in a random order within runs of adjacent rows."""

from collections.abc import Callable

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.formula.factors import Category
from app.core.table import Ints

# A class's rows are shuffled in runs of this many, however the table is cut into parts.
_RUN = 4_096


def shuffled_numbers(rows: Rows, classes: Category | None, seed: int) -> Callable[[Batch], Ints]:
    if classes is None:
        sizes = np.array(rows.counts)[:, None]
    else:
        count = len(classes.levels)
        sizes = np.array(rows.map(lambda b: np.bincount(classes.codes(b), minlength=count)))
    # `before[chunk, class]` counts that class's rows in earlier chunks. Its last row has the
    # totals.
    before = np.pad(sizes.cumsum(axis=0), ((1, 0), (0, 0)))
    totals = before[-1]

    def shuffled(own: int, start: int, stop: int) -> Ints:
        """Returns the shuffled ranks, within the class `own`, of its rows `start` to `stop`."""
        first = start - start % _RUN
        runs = [
            at + np.random.default_rng([seed, at, own]).permutation(min(_RUN, totals[own] - at))
            for at in range(first, stop, _RUN)
        ]
        return np.concatenate(runs)[start - first : stop - first]

    def numbers_of(batch: Batch) -> Ints:
        starts, stops = before[batch.chunk : batch.chunk + 2]
        by_class = [
            shuffled(own, starts[own], stops[own]) + totals[:own].sum()
            for own in np.flatnonzero(stops > starts).tolist()
        ]
        numbers = np.concatenate(by_class) if by_class else np.empty(0, np.int64)
        if classes is not None:
            numbers[classes.codes(batch).astype(np.int16).argsort(kind="stable")] = numbers.copy()
        return numbers

    return numbers_of
