"""A stored model on another table: its metrics, and how far its inputs have drifted."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows, Workers
from app.core.design.design import block_rows_for
from app.core.design.model_matrix import ModelMatrix
from app.core.errors import InvalidError, Note, quoted
from app.core.formula.expressions import numbers, spell
from app.core.model.distributions import drift
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from app.core.model.screen import Screen
from app.core.reports import Drift, Metrics
from app.core.request.usable_rows import Filter, match_columns
from app.core.table import Table, match_name

# Drift is measured on a sample of a table that has more values than this.
_DRIFT_VALUES, _LEAST_DRIFT_ROWS = 1_000_000, 5_000


@dataclass(frozen=True)
class Judgement:
    # None without the target.
    metrics: Metrics | None
    # They count the rows that were left out.
    warnings: list[Note]
    # The others.
    judged: Rows


def rows_for(
    predictor: Predictor, table: Table, workers: Workers, row_filter: Filter | None = None
) -> Rows:
    """With the model's inputs; and its target and weights, if the table has the target."""
    has_target = match_name(predictor.response.target, [column.name for column in table.columns])
    response = predictor.response if has_target else None
    # A chunk is predicted whole, with a probability for each class.
    table = replace(table, chunk_rows=block_rows_for(predictor.response.family.outputs()))
    rows = Rows(table, match_columns(response, predictor.inputs, row_filter, table), workers)
    if not table.rows:
        raise InvalidError("no_rows", "The dataset has no rows.")
    if row_filter is None:
        return rows

    def passing(batch: Batch) -> Batch:
        return batch.where(np.broadcast_to(numbers(row_filter.condition, batch) == 1, batch.size))

    rows = rows.where(passing)
    if not any(rows.counts):
        detail = f"No row passes the `filter` {quoted(spell(row_filter.condition))}."
        raise InvalidError("no_rows", detail, "filter")
    return rows


@np.errstate(all="ignore")
def evaluate(
    predicting: Predicting,
    rows: Rows,
    interval: float | None = None,
    threshold: float | None = None,
) -> Judgement:
    """Judges every row that the model can predict."""
    predictor = predicting.predictor
    response, target = predictor.response, rows.columns.get(predictor.response.target)
    judges = target is not None and target.missing < rows.table.rows
    screen = Screen(predicting, judges, interval if judges else None)
    each = rows.map(screen.census)
    census = reduce(add, each)
    kept = rows.keeping(screen, census.kept) if census.kept < census.rows else rows
    judged, warnings = kept.counted([one.kept for one in each]), census.notes()
    if not judges:
        return Judgement(None, warnings, judged)
    if not census.kept:
        causes = " ".join(note.detail for note in warnings[:3])
        raise InvalidError("no_rows", f"No row can be judged. {causes}")
    family = response.family if threshold is None else response.family.at_threshold(threshold)
    matrix = ModelMatrix(predictor.design, response, judged)
    metrics, _ = matrix.judge(family, predictor.shifted_coefficients)
    if interval is not None:
        metrics = metrics.model_copy(update={"coverage": census.covered / census.kept})
    return Judgement(metrics, warnings, judged)


@np.errstate(all="ignore")
def drift_of(predictor: Predictor, rows: Rows) -> list[Drift]:
    """Over all of the rows, whether or not the model can predict them."""
    assert predictor.distributions is not None
    if not predictor.inputs:
        return []
    names = [one.name for one in predictor.inputs]
    most = max(_DRIFT_VALUES // len(names), _LEAST_DRIFT_ROWS)
    sample = rows.sample(most, 0, names)
    return drift(predictor.distributions, predictor.inputs, predictor.design, sample)
