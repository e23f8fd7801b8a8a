"""The rows that a stored model is evaluated on, each of which is predicted only once."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.response import linear_predictor
from app.core.families.fitted import Fitted, FittedValues
from app.core.model.predictor import Predictor
from app.core.model.screen import RowCounts, Screen
from app.core.table import Floats


@dataclass(frozen=True)
class EvaluationSet:
    predictor: Predictor
    rows: Rows
    counts: RowCounts
    has_target: bool
    # `eta` caches the linear predictor of each row of the dataset, with NaN for the rows that are
    # left out. It is None if that would take too much memory, and each pass then predicts again.
    eta: Floats | None

    @staticmethod
    def of(rows: Rows, screen: Screen) -> "EvaluationSet":
        """Takes one pass, and keeps the rows that pass the `screen`."""
        predictor = screen.predicting.predictor
        outputs, size = len(predictor.coefficients), rows.table.rows
        eta = np.full((outputs, size), np.nan) if rows.can_keep(outputs * size) else None
        each = rows.map(partial(screen.count, eta=eta))

        def passing(batch: Batch) -> Batch:
            return screen(batch) if eta is None else batch.where(~np.isnan(eta[0, batch.positions]))

        counts = reduce(add, each)
        if counts.kept < counts.rows:
            rows = rows.where_cached(passing, counts.kept)
        rows = rows.counted([one.kept for one in each])
        return EvaluationSet(predictor, rows, counts, screen.needs_target, eta)

    def fitted_values(self) -> FittedValues:
        predictor, response = self.predictor, self.predictor.response
        values = FittedValues(
            [(self.rows, lambda batch: [self.fitted(batch)] if batch.size else [])],
            self.rows.size,
            predictor.intercept,
            log_target=response.log,
            sorts_all=True,
        )
        # A filter may leave few enough rows to keep, for metrics that take several passes.
        is_costly = self.eta is None and not response.family.quadratic
        return values.kept(len(predictor.coefficients)) if is_costly else values

    def fitted(self, batch: Batch) -> Fitted:
        """Returns a batch's targets, linear predictors and weights. With no target, y is NaN."""
        response, design = self.predictor.response, self.predictor.design
        offset = response.offset_of(batch, batch.size)
        if self.eta is None:
            blocks = (design.block(one, one.size) for one in batch.split(design.block_rows))
            eta = np.hstack([linear_predictor(one, self.predictor.linear, None) for one in blocks])
            eta += 0.0 if offset is None else offset
        else:
            eta = self.eta.take(batch.positions, axis=1)
        return Fitted(
            response.observed(batch) if self.has_target else np.full(batch.size, np.nan),
            response.limited(eta),
            response.weights_of(batch) if self.has_target else None,
            0.0 if offset is None else offset,
            response.weight_kind,
        )
