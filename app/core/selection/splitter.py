"""Random splits of the rows into folds or a holdout, even by class, that need no stored labels."""

from dataclasses import dataclass

import numpy as np

from app.core.data.batches import Batch, Selector
from app.core.data.passes import Population
from app.core.formula.factors import Category
from app.core.table import Ints

# A class's rows are shuffled in runs of this many, however the table is cut into parts.
_RUN = 4_096


@dataclass(frozen=True)
class Splitter:
    """Numbers the rows 0, 1, 2, … class by class, at random within runs of neighbours.

    Dealing by those numbers, as one deals cards, gives every fold its even share of each class
    and of each stretch of a sorted file.
    """

    classes: Category | None
    # [chunk, class]: how many rows of that class come before that chunk. The last row has all.
    before: Ints
    seed: int

    def holdout(self, share: float, held: bool) -> Selector:
        def select(batch: Batch) -> Batch:
            numbers = self._numbers(batch)
            crosses = np.floor((numbers + 1) * share + 0.5) > np.floor(numbers * share + 0.5)
            return batch.where(crosses == held)

        return select

    def fold(self, folds: int, fold: int, held: bool) -> Selector:
        return lambda batch: batch.where((self._numbers(batch) % folds == fold) == held)

    def sorted_by_fold(self, folds: int) -> Selector:
        def select(batch: Batch) -> Batch:
            own = (self._numbers(batch) % folds).astype(np.int16)
            order = own.argsort(kind="stable")
            by_fold = batch.take(order)
            by_fold.folds = own[order]
            return by_fold

        return select

    def _numbers(self, batch: Batch) -> Ints:
        (starts, stops), totals = self.before[batch.chunk : batch.chunk + 2], self.before[-1]
        by_class = [
            self._shuffled(own, starts[own], stops[own]) + totals[:own].sum()
            for own in np.flatnonzero(stops > starts).tolist()
        ]
        numbers = np.concatenate(by_class) if by_class else np.empty(0, np.int64)
        if self.classes is not None:
            numbers[self.classes.codes(batch).astype(np.int16).argsort(kind="stable")] = (
                numbers.copy()
            )
        return numbers

    def _shuffled(self, own: int, start: int, stop: int) -> Ints:
        """Where these of one class's rows go, among that class's."""
        total, first = self.before[-1, own], start - start % _RUN
        runs = [
            at + np.random.default_rng([self.seed, at, own]).permutation(min(_RUN, total - at))
            for at in range(first, stop, _RUN)
        ]
        return np.concatenate(runs)[start - first : stop - first]


def splitter(population: Population, classes: Category | None, seed: int) -> Splitter:
    if classes is None:
        sizes = np.array(population.counts)[:, None]
    else:
        count = len(classes.levels)
        sizes = np.array(
            population.rows.map(lambda b: np.bincount(classes.codes(b), minlength=count))
        )
    return Splitter(classes, np.pad(sizes.cumsum(axis=0), ((1, 0), (0, 0))), seed)
