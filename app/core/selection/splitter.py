"""Cuts the rows into parts for training and validation: at random, by time or by group."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.core.data.batches import Batch, Selector
from app.core.data.rows import Rows, cached_by_chunk
from app.core.formula.factors import Category
from app.core.request.plan import Plan
from app.core.selection.keyed import group_keys, horizon_parts, keyed_parts, time_keys
from app.core.table import Ints

# A class's rows are shuffled in runs of this many, however the table is cut into parts.
_RUN = 4_096


@dataclass(frozen=True)
class Split:
    """A partition of the rows. A row's part is computed when needed, so no labels are stored."""

    part_of: Callable[[Batch], Ints]
    parts: int
    # In an `ordered` split, a part validates a fit on the earlier parts only, so that no fit sees
    # the future. A holdout is the second of two ordered parts.
    ordered: bool

    @property
    def validation_parts(self) -> range:
        """The parts that validate a fit. If they are ordered, the largest fit comes first."""
        return range(self.parts - 1, 0, -1) if self.ordered else range(self.parts)

    def training_for(self, part: int) -> Selector:
        fits = np.less if self.ordered else np.not_equal
        return lambda batch: batch.where(fits(self.part_of(batch), part))

    def only(self, part: int) -> Selector:
        return lambda batch: batch.where(self.part_of(batch) == part)

    def sort(self, batch: Batch) -> Batch:
        """Orders a batch's rows by part, and labels each with its part."""
        parts = self.part_of(batch).astype(np.int16)
        order = parts.argsort(kind="stable")
        by_part = batch.take(order)
        by_part.folds = parts[order]
        return by_part


def split_of(plan: Plan, rows: Rows, classes: Category | None) -> Split:
    """Splits the rows into the run's folds, or into its training rows and its holdout."""
    validation, seed = plan.spec.validation, plan.spec.seed
    assert validation is not None
    if validation.time is None and validation.group is None:
        return random_split(rows, classes, seed, validation.folds, validation.holdout)
    if validation.horizon:
        return Split(*horizon_parts(rows, validation), ordered=True)
    keys = time_keys(validation.time) if validation.time else group_keys(validation.by, seed)
    flexible = plan.request.validation is None
    part_of, parts = keyed_parts(keys, rows, validation, seed, flexible)
    if parts < 2:  # A time that never changes has no trend.
        return random_split(rows, classes, seed, validation.folds, validation.holdout)
    return Split(part_of, parts, validation.time is not None or validation.holdout is not None)


def random_split(
    rows: Rows,
    classes: Category | None,
    seed: int,
    folds: int | None,
    holdout: float | None = None,
) -> Split:
    """Splits the rows by stratified systematic sampling of their shuffled numbers.

    Every part gets its even share of each class, and of each stretch of a sorted file.
    """
    numbers_of = _shuffled_numbers(rows, classes, seed)

    def part_of(batch: Batch) -> Ints:
        numbers = numbers_of(batch)
        if folds is not None:
            return (numbers % folds).astype(np.int16)
        assert holdout is not None
        # Row k is held out if round(k·holdout) rises at k + 1, which spaces such rows evenly.
        crosses = np.floor((numbers + 1) * holdout + 0.5) > np.floor(numbers * holdout + 0.5)
        return crosses.view(np.int8)

    keeps = rows.can_keep(rows.size // 4)
    return Split(cached_by_chunk(part_of) if keeps else part_of, folds or 2, ordered=folds is None)


def _shuffled_numbers(rows: Rows, classes: Category | None, seed: int) -> Callable[[Batch], Ints]:
    """Numbers the rows 0, 1, 2, … class by class, at random within runs of adjacent rows."""
    if classes is None:
        sizes = np.array(rows.counts)[:, None]
    else:
        count = len(classes.levels)
        sizes = np.array(rows.map(lambda b: np.bincount(classes.codes(b), minlength=count)))
    # `before[chunk, class]` counts the class's rows in earlier chunks. The last row has the totals.
    before = np.pad(sizes.cumsum(axis=0), ((1, 0), (0, 0)))
    totals = before[-1]

    def shuffled(code: int, start: int, stop: int) -> Ints:
        """Returns the shuffled ranks, within the class `code`, of its rows `start` to `stop`."""
        first = start - start % _RUN
        runs = [
            at + np.random.default_rng([seed, at, code]).permutation(min(_RUN, totals[code] - at))
            for at in range(first, stop, _RUN)
        ]
        return np.concatenate(runs)[start - first : stop - first]

    def numbers_of(batch: Batch) -> Ints:
        starts, stops = before[batch.chunk : batch.chunk + 2]
        by_class = [
            shuffled(code, starts[code], stops[code]) + totals[:code].sum()
            for code in np.flatnonzero(stops > starts).tolist()
        ]
        numbers = np.concatenate(by_class) if by_class else np.empty(0, np.int64)
        if classes is not None:
            numbers[classes.codes(batch).astype(np.int16).argsort(kind="stable")] = numbers.copy()
        return numbers

    return numbers_of
