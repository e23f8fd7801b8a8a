"""Random splits of the rows into folds or a holdout, even by class, that need no stored labels."""

from dataclasses import dataclass

import numpy as np

from app.core.batches import Batch, Selector
from app.core.features.factors import Category
from app.core.rows.population import Population
from app.core.table import Ints


@dataclass(frozen=True)
class Dealer:
    """Numbers the rows 0, 1, 2, … class by class, at random within each chunk.

    Dealing by those numbers, as one deals cards, gives every fold its even share of each class
    and of each stretch of a sorted file.
    """

    classes: Category | None
    # [chunk, class]: the first number of that class's rows in that chunk.
    starts: Ints
    seed: int

    def numbers(self, batch: Batch) -> Ints:
        order = np.random.default_rng([self.seed, batch.chunk]).permutation(batch.size)
        starts = self.starts[batch.chunk]
        if self.classes is None:
            return order + int(starts[0])
        codes = self.classes.codes(batch)
        order = order[codes[order].astype(np.int16).argsort(kind="stable")]
        sizes = np.bincount(codes, minlength=len(starts))
        numbers = np.empty(batch.size, np.int64)
        numbers[order] = np.arange(batch.size) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
        return numbers

    def holdout(self, share: float, held: bool) -> Selector:
        def select(batch: Batch) -> Batch:
            numbers = self.numbers(batch)
            crosses = np.floor((numbers + 1) * share + 0.5) > np.floor(numbers * share + 0.5)
            return batch.where(crosses == held)

        return select

    def fold(self, folds: int, fold: int, held: bool) -> Selector:
        return lambda batch: batch.where((self.numbers(batch) % folds == fold) == held)

    def sorted_by_fold(self, folds: int) -> Selector:
        def select(batch: Batch) -> Batch:
            own = (self.numbers(batch) % folds).astype(np.int16)
            order = own.argsort(kind="stable")
            by_fold = batch.take(order)
            by_fold.folds = own[order]
            return by_fold

        return select


def dealer(population: Population, classes: Category | None, seed: int) -> Dealer:
    if classes is None:
        sizes = np.array(population.counts)[:, None]
    else:
        count = len(classes.levels)
        sizes = np.array(
            population.rows.map(lambda b: np.bincount(classes.codes(b), minlength=count))
        )
    return Dealer(classes, sizes.T.cumsum().reshape(sizes.T.shape).T - sizes, seed)


def subset(population: Population, selector: Selector) -> Population:
    rows = population.rows.keeping(selector, population.size)
    return Population(rows, rows.counts())
