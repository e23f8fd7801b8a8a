"""Selects the rows that a stored model can be evaluated on, and counts why others are not."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from app.core.data.batches import Batch
from app.core.errors import Note, listed, quoted
from app.core.model.faults import Fault
from app.core.model.predict import Predicting, Predictions
from app.core.table import Floats, Labels, Mask, gaps


@dataclass
class RowCounts:
    """Counts some rows. A row that is left out counts once, under the first cause that fits it."""

    rows: int = 0
    # `dropped` rows had gaps or a weight of 0, and `gaps` counts each column's gaps.
    dropped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    zero_weights: int = 0
    # Every other cause has a count and a first row, under its code and its column.
    faults: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    firsts: dict[tuple[str, str | None], tuple[int, Fault]] = field(default_factory=dict)
    # `covered` counts the targets that lie within their intervals, which gives the coverage.
    covered: int = 0

    @property
    def kept(self) -> int:
        return self.rows - self.dropped - self.faults.total()

    def __add__(self, later: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.rows + later.rows,
            self.dropped + later.dropped,
            self.gaps + later.gaps,
            self.zero_weights + later.zero_weights,
            self.faults + later.faults,
            later.firsts | self.firsts,
            self.covered + later.covered,
        )

    def record(self, fault: Fault, row: int, count: int = 1) -> None:
        self.faults[fault.code, fault.column] += count
        self.firsts.setdefault((fault.code, fault.column), (row, fault))

    def notes(self) -> list[Note]:
        left_out = f"of {self.rows:,} rows were left out"
        causes = [f"{quoted(name)} ({count:,})" for name, count in self.gaps.items() if count]
        reasons = [f"gaps in {listed(causes, 100)}"] if causes else []
        reasons += [f"a weight of 0 ({self.zero_weights:,})"] if self.zero_weights else []
        dropped = Note("rows_dropped", f"{self.dropped:,} {left_out} for {' and '.join(reasons)}.")
        return [dropped] * bool(self.dropped) + [
            Note(fault.code, f"{count:,} {left_out}. In row {row:,} (from 0), {fault.detail}.")
            for cause, count in self.faults.most_common()
            for row, fault in [self.firsts[cause]]
        ]


@dataclass(frozen=True)
class Screen:
    """A `Selector` of the rows that `/predict` would answer.

    With `needs_target`, a row must also have a target and a weight that the model's loss can take.
    """

    predicting: Predicting
    needs_target: bool = True
    interval: float | None = None

    def __call__(self, batch: Batch) -> Batch:
        rows = self._with_targets(self._complete(batch, RowCounts()), RowCounts())
        return rows.where(~self._predict(rows).bad) if rows.size else rows

    def count(self, batch: Batch, eta: Floats | None = None) -> RowCounts:
        """Writes each passing row's linear predictor into `eta`, at its position in the dataset."""
        counts = RowCounts(batch.size)
        rows = self._with_targets(self._complete(batch, counts), counts)
        if not rows.size:
            return counts
        result, positions = self._predict(rows), rows.positions
        if len(bad := np.flatnonzero(result.bad)):
            for row, fault in self.predicting.faults(rows, bad, self.interval is not None).items():
                counts.record(fault, int(positions[row]))
        if self.interval is not None:
            target = rows[self.predicting.predictor.response.target]
            counts.covered = int(result.covers(target).sum())
        if eta is not None:
            eta[:, positions] = result.eta
            eta[:, positions[bad]] = np.nan
        return counts

    def _predict(self, rows: Batch) -> Predictions:
        return self.predicting.predict(rows, rows.size, self.interval, with_eta=True)

    def _complete(self, batch: Batch, counts: RowCounts) -> Batch:
        predictor, response = self.predicting.predictor, self.predicting.predictor.response
        outcome_columns = (
            [response.target, *filter(None, [response.weights])] if self.needs_target else []
        )
        dropped = np.zeros(batch.size, np.bool_)
        for name in dict.fromkeys([*predictor.required, *outcome_columns]):
            if (missing := gaps(batch[name])).any():
                counts.gaps[name] = int(missing.sum())
                dropped |= missing
        if self.needs_target and (weights := response.weights_of(batch)) is not None:
            counts.zero_weights = int((weights == 0).sum())
            dropped |= weights == 0
        counts.dropped = int(dropped.sum())
        for name in dict.fromkeys([*(one.name for one in predictor.inputs), *outcome_columns]):
            values = batch[name]
            if not isinstance(values, Labels) and (mistyped := np.isinf(values) & ~dropped).any():
                fault = Fault(
                    "wrong_type",
                    f"{quoted(name)} has a cell that is not of the type that it had in training",
                    name,
                )
                counts.record(fault, int(batch.positions[mistyped][0]), int(mistyped.sum()))
                dropped |= mistyped
        return batch.where(~dropped)

    def _with_targets(self, rows: Batch, counts: RowCounts) -> Batch:
        if not self.needs_target:
            return rows
        response = self.predicting.predictor.response
        target = f"the target {quoted(response.target)}"

        def without(invalid: Mask, code: str, detail: str) -> Batch:
            if invalid.any():
                counts.record(
                    Fault(code, detail), int(rows.positions[invalid][0]), int(invalid.sum())
                )
            return rows.where(~invalid)

        if (weights := response.weights_of(rows)) is not None:
            rows = without(weights < 0, "invalid_weights", "the weight is negative")
        if response.log_exposure and (offset := response.offset_of(rows, rows.size)) is not None:
            rows = without(offset == -np.inf, "non_finite_feature", "the exposure is 0")
        if classes := response.classes:
            unknown = classes.codes(rows) == classes.unknown
            return without(
                unknown, "unknown_class", f"{target} has a class that training never saw"
            )
        y, support = response.observed(rows), "above 0" if response.log else response.family.support
        invalid = ~(np.isfinite(y) & response.family.takes(y))
        return without(invalid, "invalid_target", f"{target} is not {support}, as the model needs")
