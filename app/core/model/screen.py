"""Which rows a stored model can be judged on, and why not the others."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from app.core.data.batches import Batch
from app.core.errors import Note, listed, quoted
from app.core.model.faults import Fault
from app.core.model.predict import Predicting, Predictions
from app.core.table import Labels, Mask, gaps


@dataclass
class Census:
    """Of some rows. A row that is left out counts once, under the first cause that fits it."""

    rows: int = 0
    # Left out for gaps or a weight of 0; and how many rows each column is to blame in.
    dropped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    weightless: int = 0
    # For each other cause, by its code and its column: the count, and the first such row.
    faults: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    firsts: dict[tuple[str, str | None], tuple[int, Fault]] = field(default_factory=dict)
    # How many targets lie within their intervals.
    covered: int = 0

    @property
    def kept(self) -> int:
        return self.rows - self.dropped - self.faults.total()

    def __add__(self, later: "Census") -> "Census":
        return Census(
            self.rows + later.rows,
            self.dropped + later.dropped,
            self.gaps + later.gaps,
            self.weightless + later.weightless,
            self.faults + later.faults,
            later.firsts | self.firsts,
            self.covered + later.covered,
        )

    def blame(self, fault: Fault, row: int, count: int = 1) -> None:
        self.faults[fault.code, fault.column] += count
        self.firsts.setdefault((fault.code, fault.column), (row, fault))

    def notes(self) -> list[Note]:
        left_out = f"of {self.rows:,} rows were left out"
        causes = [f"{quoted(name)} ({count:,})" for name, count in self.gaps.items() if count]
        reasons = [f"gaps in {listed(causes, 100)}"] if causes else []
        reasons += [f"a weight of 0 ({self.weightless:,})"] if self.weightless else []
        dropped = Note("rows_dropped", f"{self.dropped:,} {left_out} for {' and '.join(reasons)}.")
        return [dropped] * bool(self.dropped) + [
            Note(fault.code, f"{count:,} {left_out}. In row {row:,} (from 0), {fault.detail}.")
            for cause, count in self.faults.most_common()
            for row, fault in [self.firsts[cause]]
        ]


@dataclass(frozen=True)
class Screen:
    """A `Selector` of the rows that `/predict` would answer and, if `judges`, that have a target
    and a weight which the model's loss can take."""

    predicting: Predicting
    judges: bool = True
    interval: float | None = None

    def __call__(self, batch: Batch) -> Batch:
        rows = self._with_targets(self._whole(batch, Census()), Census())
        return rows.where(~self._predict(rows).bad) if rows.size else rows

    def census(self, batch: Batch) -> Census:
        census = Census(batch.size)
        rows = self._with_targets(self._whole(batch, census), census)
        if not rows.size:
            return census
        result, positions = self._predict(rows), rows.positions
        if len(bad := np.flatnonzero(result.bad)):
            for row, fault in self.predicting.faults(rows, bad, self.interval is not None).items():
                census.blame(fault, int(positions[row]))
        if self.interval is not None:
            target = rows[self.predicting.predictor.response.target]
            census.covered = int(result.covers(target).sum())
        return census

    def _predict(self, rows: Batch) -> Predictions:
        return self.predicting.predict(rows, rows.size, self.interval)

    def _whole(self, batch: Batch, census: Census) -> Batch:
        predictor, response = self.predicting.predictor, self.predicting.predictor.response
        judged_by = [response.target, *filter(None, [response.weights])] if self.judges else []
        dropped = np.zeros(batch.size, np.bool_)
        for name in dict.fromkeys([*predictor.required, *judged_by]):
            if (holes := gaps(batch[name])).any():
                census.gaps[name] = int(holes.sum())
                dropped |= holes
        if self.judges and (weights := response.weights_of(batch)) is not None:
            census.weightless = int((weights == 0).sum())
            dropped |= weights == 0
        census.dropped = int(dropped.sum())
        for name in dict.fromkeys([*(one.name for one in predictor.inputs), *judged_by]):
            values = batch[name]
            if not isinstance(values, Labels) and (strays := np.isinf(values) & ~dropped).any():
                fault = Fault("wrong_type", f"{quoted(name)} is not of its type in training", name)
                census.blame(fault, int(batch.positions[strays][0]), int(strays.sum()))
                dropped |= strays
        return batch.where(~dropped)

    def _with_targets(self, rows: Batch, census: Census) -> Batch:
        if not self.judges:
            return rows
        response = self.predicting.predictor.response
        target = f"the target {quoted(response.target)}"

        def without(unfit: Mask, code: str, detail: str) -> Batch:
            if unfit.any():
                census.blame(Fault(code, detail), int(rows.positions[unfit][0]), int(unfit.sum()))
            return rows.where(~unfit)

        if (weights := response.weights_of(rows)) is not None:
            rows = without(weights < 0, "invalid_weights", "the weight is negative")
        if classes := response.classes:
            unknown = classes.codes(rows) == classes.unknown
            return without(
                unknown, "unknown_class", f"{target} has a class that training never saw"
            )
        y, support = response.observed(rows), "above 0" if response.log else response.family.support
        unfit = ~(np.isfinite(y) & response.family.takes(y))
        return without(unfit, "invalid_target", f"{target} is not {support}, as the model needs")
