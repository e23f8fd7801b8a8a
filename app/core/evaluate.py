"""Evaluates a stored model on a table: which rows count, their metrics, and their inputs' drift."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.data.batches import Batch, Sample
from app.core.data.rows import Rows, Workers
from app.core.design.design import block_rows_for
from app.core.design.finite import non_finite
from app.core.errors import InvalidError, Note, quoted
from app.core.families.family import Family
from app.core.formula.expressions import numbers, spell
from app.core.model.drift import drift
from app.core.model.evaluation_set import EvaluationSet
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from app.core.model.screen import Screen
from app.core.progress import Progress
from app.core.reports import Drift, Metrics
from app.core.request.plan import filter_of
from app.core.request.usable_rows import Filter, match_columns, usable_rows
from app.core.table import Table, match_name

# Drift is measured on a sample of about `_DRIFT_VALUES` cells, but never on fewer rows than
# `_LEAST_DRIFT_ROWS`.
_DRIFT_VALUES, _LEAST_DRIFT_ROWS = 1_000_000, 5_000
# `training_sample` draws `_SAMPLE_ROWS` rows. To bound its reading, it draws them from evenly
# spaced parts that hold about `_READ_ROWS` rows in all.
_SAMPLE_ROWS, _READ_ROWS = 50_000, 2_000_000


@dataclass(frozen=True)
class Evaluated:
    # The metrics are None without the target, or if no row can be evaluated.
    metrics: Metrics | None
    # The warnings count the rows that were left out, and `evaluation_set` holds the others.
    warnings: list[Note]
    evaluation_set: EvaluationSet
    # `family` has the request's threshold, so that segments are measured as the metrics were.
    family: Family | None = None


def rows_for(
    predictor: Predictor,
    table: Table,
    workers: Workers,
    row_filter: Filter | None = None,
    more: Sequence[str] = (),
) -> Rows:
    """Returns rows with the model's inputs, the `more` columns, and any target and weights."""
    has_target = match_name(predictor.response.target, [column.name for column in table.columns])
    response = predictor.response if has_target else None
    # A chunk is predicted whole, with a probability for each class.
    table = replace(table, chunk_rows=block_rows_for(predictor.response.family.outputs()))
    columns = match_columns(response, predictor.inputs, row_filter, table)
    rows = Rows(table, {c.name: c for c in table.columns if c.name in more} | columns, workers)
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
) -> Evaluated:
    """Computes the metrics on every row that the model can predict."""
    predictor = predicting.predictor
    response, target = predictor.response, rows.columns.get(predictor.response.target)
    has_target = target is not None and target.missing < rows.table.rows
    screen = Screen(predicting, has_target, interval if has_target else None)
    evaluation_set = EvaluationSet.of(rows, screen)
    counts, warnings = evaluation_set.counts, evaluation_set.counts.notes()
    if has_target and not counts.kept:
        warnings.append(Note("no_rows", "No row can be evaluated, so there are no metrics."))
    if not has_target or not counts.kept:
        return Evaluated(None, warnings, evaluation_set)
    family = response.family if threshold is None else response.family.at_threshold(threshold)
    metrics = family.metrics(evaluation_set.fitted_values())
    if metrics.cost is None or not math.isfinite(metrics.cost):
        raise non_finite([*predictor.terms, *response.terms], evaluation_set.rows)
    if interval is not None:
        metrics = metrics.model_copy(update={"coverage": counts.covered / counts.kept})
    return Evaluated(metrics, warnings, evaluation_set, family)


@np.errstate(all="ignore")
def drift_of(predictor: Predictor, rows: Rows) -> list[Drift]:
    """Measures the inputs' drift on all rows, whether or not the model can predict them."""
    assert predictor.distributions is not None
    if not predictor.inputs:
        return []
    names = [one.name for one in predictor.inputs]
    most = max(_DRIFT_VALUES // len(names), _LEAST_DRIFT_ROWS)
    return drift(predictor, rows.sample(most, 0, names))


def training_sample(
    predictor: Predictor, table: Table, workers: Workers, condition: str | None, names: list[str]
) -> Sample:
    """Samples these inputs, and any weights, from the rows that the model's run could use."""
    table = replace(table, parts=table.parts[:: 1 + table.rows // _READ_ROWS])
    response = predictor.response
    rows, _ = usable_rows(
        response,
        predictor.inputs,
        table,
        workers,
        Progress(),
        row_filter=filter_of(condition, {column.name: column for column in table.columns}),
        imputes=predictor.imputes,
    )
    return rows.sample(_SAMPLE_ROWS, 0, {*names, *filter(None, [response.weights])})
