"""The rows that their own levels fit exactly, and that therefore say nothing of the features.

They are a level's only row and, under a log link, the rows of a level that is all zeros. Setting
them aside may leave more such levels, so it goes on until there is none.
"""

from collections.abc import Callable, Sequence

import numpy as np

from app.core.absorb.panel import Grouping
from app.core.table import Floats, Ints, Mask


class Pruning:
    """Each list has an entry for each grouping."""

    def __init__(self, groupings: Sequence[Grouping], positive: Mask | None) -> None:
        """`positive` are the rows above zero, if a level needs one."""
        self._groupings = groupings
        self.kept = np.ones(len(groupings[0].codes), np.bool_)
        # Of the rows that are kept.
        self.counts = [one.counts.copy() for one in groupings]
        self.single_rows, self.zero_levels = [0] * len(groupings), [0] * len(groupings)
        self.zero_rows = 0
        # In the order that they were set aside: a grouping, and rows that its levels fit.
        self._steps: list[tuple[int, Ints]] = []
        if positive is not None:
            self._drop_zeros(positive)
        while self._drop_singles() and positive is not None and self._drop_zeros(positive):
            pass

    def complete(self, effects: Sequence[Floats], residuals: Callable[[Ints], Floats]) -> None:
        """Gives the levels that were set aside their effects, in place of 0.

        `residuals` gives what some rows' η lacks with those zeros. A level that no row determines
        gets the average.
        """
        added = [
            (counts == 0) * (own @ counts / counts.sum())
            for own, counts in zip(effects, self.counts, strict=True)
        ]
        for place, rows in reversed(self._steps):
            pairs = zip(added, self._groupings, strict=True)
            lacking = residuals(rows) - sum(more[one.codes[rows]] for more, one in pairs)
            levels = self._groupings[place].codes[rows]
            wanted, added[place][levels] = added[place][levels] + lacking, np.inf
            np.minimum.at(added[place], levels, wanted)
        for own, more in zip(effects, added, strict=True):
            own += more

    def _drop(self, place: int, rows: Ints) -> None:
        self._steps.append((place, rows))
        self.kept[rows] = False
        for counts, one in zip(self.counts, self._groupings, strict=True):
            np.subtract.at(counts, one.codes[rows], 1)

    def _drop_zeros(self, positive: Mask) -> bool:
        positive, before = positive & self.kept, self.zero_rows
        zeros = [counts > 0 for counts in self.counts]
        for place, (one, own) in enumerate(zip(self._groupings, zeros, strict=True)):
            own[one.codes[positive]] = False
            rows = np.flatnonzero(own[one.codes] & self.kept)
            self._drop(place, rows)
            self.zero_levels[place] += int(np.count_nonzero(own))
            self.zero_rows += len(rows)
        return self.zero_rows > before

    def _drop_singles(self) -> bool:
        """Each round looks only at the levels that the last one touched, as chains can be long."""
        suspects = [np.flatnonzero(counts == 1) for counts in self.counts]
        # A level's sum of its rows' numbers, which names the row once one is left.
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
            for other, one in enumerate(self._groupings):
                touched = one.codes[rows]
                if other in sums:
                    np.subtract.at(sums[other], touched, rows)
                alone = touched[self.counts[other][touched] == 1]
                suspects[other] = np.append(suspects[other], alone)
        return bool(sums)
