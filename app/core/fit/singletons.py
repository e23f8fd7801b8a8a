"""Finds the rows that their absorbed levels fit exactly, and that say nothing about the features.

A singleton is the only row of its level. Under a log link a level of zeros is fitted exactly too,
and under a logit link so is a level with only one class. Setting such rows aside can leave more
such levels, so the search repeats until it finds none (Correia, 2015).
"""

from collections.abc import Callable, Sequence

import numpy as np

from app.core.design.panel import Grouping
from app.core.table import Floats, Ints, Mask


class Singletons:
    """The rows that are set aside. Each list has an entry for each grouping."""

    def __init__(self, groupings: Sequence[Grouping], needed: Sequence[Mask]) -> None:
        """A level is separated unless it has a row in each of the `needed` masks."""
        self._groupings = groupings
        self.kept = np.ones(len(groupings[0].codes), np.bool_)
        # `counts` holds the number of kept rows in each level.
        self.counts = [one.counts.copy() for one in groupings]
        self.single_rows, self.separated_levels = [0] * len(groupings), [0] * len(groupings)
        self.separated_rows = 0
        # `_removals` lists each removal in turn, as a grouping and the rows that its levels fit
        # exactly.
        self._removals: list[tuple[int, Ints]] = []
        self._drop_separated(needed)
        while self._drop_singletons() and self._drop_separated(needed):
            pass

    def complete(
        self, effects: Sequence[Floats], fit: Callable[[Ints, Ints, Floats], Floats]
    ) -> None:
        """Fills in the `effects` of the levels that were set aside, in reverse order of removal.

        Each starts at its grouping's average. `fit` takes some rows, their levels, and the sum of
        their effects so far. It gives the change that fits each row's level.
        """
        for level_effects, counts in zip(effects, self.counts, strict=True):
            level_effects[counts == 0] = level_effects @ counts / counts.sum()
        for place, rows in reversed(self._removals):
            pairs = zip(effects, self._groupings, strict=True)
            so_far = np.sum(
                [level_effects[grouping.codes[rows]] for level_effects, grouping in pairs], axis=0
            )
            levels = self._groupings[place].codes[rows]
            effects[place][levels] += fit(rows, levels, so_far)

    def _drop(self, place: int, rows: Ints) -> None:
        if len(rows):
            self._removals.append((place, rows))
            self.kept[rows] = False
            for counts, one in zip(self.counts, self._groupings, strict=True):
                np.subtract.at(counts, one.codes[rows], 1)

    def _drop_separated(self, needed: Sequence[Mask]) -> bool:
        """Whether it found any. With two classes, one removal can separate another level."""
        first = before = self.separated_rows
        while needed:
            for place, grouping in enumerate(self._groupings):
                complete = np.ones(grouping.size, np.bool_)
                for mask in needed:
                    has_outcome = np.zeros(grouping.size, np.bool_)
                    has_outcome[grouping.indices[mask & self.kept]] = True
                    complete &= has_outcome
                if (lacking := ~complete & (self.counts[place] > 0)).any():
                    rows = np.flatnonzero(lacking[grouping.indices] & self.kept)
                    self._drop(place, rows)
                    self.separated_levels[place] += int(np.count_nonzero(lacking))
                    self.separated_rows += len(rows)
            if self.separated_rows == before or len(needed) == 1:
                break
            before = self.separated_rows
        return self.separated_rows > first

    def _drop_singletons(self) -> bool:
        """Whether it found any. Each round looks only at the levels that the last one touched."""
        suspects = [np.flatnonzero(counts == 1) for counts in self.counts]
        # Each level's sum of its rows' numbers identifies the row once only one is left.
        sums: dict[int, Ints] = {}
        while any(map(len, suspects)):
            place = next(place for place, levels in enumerate(suspects) if len(levels))
            levels = np.unique(suspects[place][self.counts[place][suspects[place]] == 1])
            suspects[place] = levels[:0]
            if place not in sums:
                sums[place] = np.zeros(self._groupings[place].size, np.int64)
                numbers = np.arange(len(self.kept))
                numbers *= self.kept
                np.add.at(sums[place], self._groupings[place].codes, numbers)
            rows = sums[place][levels]
            self._drop(place, rows)
            self.single_rows[place] += len(rows)
            for other, grouping in enumerate(self._groupings):
                touched = grouping.codes[rows]
                if other in sums:
                    np.subtract.at(sums[other], touched, rows)
                alone = touched[self.counts[other][touched] == 1]
                suspects[other] = np.append(suspects[other], alone)
        return bool(sums)
