"""Compares two models on the same rows, by one measure.

The measure is the new model's loss, as that is what its run asks for, with its parameters and its
weights. Only predictions enter it, so the models may differ in everything but their target. A row
that one cannot predict counts as if it had predicted the rows' mean, so that neither gains by
passing over hard rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.data.batches import Batch
from app.core.data.chunks import Loader, chunks_of
from app.core.data.rows import Rows
from app.core.design.design import block_rows_for
from app.core.design.response import Response
from app.core.errors import InvalidError, quoted
from app.core.families.fitted import Fitted
from app.core.families.gaussian import Gaussian
from app.core.formula.expressions import Name, numbers
from app.core.model.predict import Predicting, Predictions
from app.core.model.predictor import Predictor
from app.core.request.usable_rows import match_columns
from app.core.table import Floats, Table, match_name

# A row is far worse at this many times the loss, which is ten times a least-squares error.
_FAR_WORSE = 100
_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Comparison:
    measure: str
    new: float
    live: float
    # Rounding alone may separate two perfect fits by this much.
    rounding: float
    rows: int
    # The new model and the live one each have a count of the rows that they cannot predict.
    unanswered: tuple[int, int]
    # For a regression, this is the share of the rows where the new model is far worse.
    far_worse: float
    # For a regression, this is the live model's RMSE on its own scale, as in its metrics.
    live_rmse: float


@dataclass(frozen=True)
class Stretch:
    """A model's losses on the rows from `start` up to `stop`, of which it predicted `rows`."""

    start: int
    stop: int
    rows: int
    mean: float
    # This is the mean of the losses' logs, which a few huge ones hardly move.
    log_mean: float
    largest: float


@np.errstate(all="ignore")
def compare(new: Predictor, live: Predictor, held_out: Rows, table: Table) -> Comparison:
    """Compares the two models on the `held_out` rows, or raises InvalidError if it cannot.

    `held_out` has the rows as the new model reads them. `table` is the same data as the live model
    reads it.
    """
    ours, theirs = new.response, live.response
    if match_name(theirs.target, [ours.target]) is None or theirs.task != ours.task:
        detail = f"That version is a {theirs.task} of {quoted(theirs.target)}."
        raise InvalidError("not_comparable", detail)
    predicting, predict_live = Predicting(new), _predictor_on(live, table)

    def predict(rows: Batch) -> list[Predictions]:
        return [predicting.predict(rows, rows.size), predict_live(rows)]

    found = _measured(ours, theirs, predict, held_out)
    if not (np.isfinite(found.new + found.live) or ours.classes):
        # A prediction of 0 or less has no loss on a log scale.
        found = _measured(replace(ours, family=Gaussian(), log=False), theirs, predict, held_out)
    if found.unanswered[1] == found.rows:
        raise InvalidError("not_comparable", "That version can predict none of the rows.")
    return found


@np.errstate(all="ignore")
def losses_by_stretch(
    ours: Response, live: Predictor, usable: Rows, table: Table, edges: Sequence[int]
) -> list[Stretch]:
    """Returns the live model's losses, by the measure of `ours`, between each two `edges`.

    Rows that it cannot predict are left out. `usable` and `table` are as in `compare`.
    """
    rows = usable.where(lambda batch: batch.where(batch.positions >= edges[0]))
    predict, mean, count = _predictor_on(live, table), _mean(ours, rows), len(edges) - 1
    floor = _rounding(ours, mean) ** 2 + np.finfo(float).tiny

    def sums(batch: Batch) -> Floats:
        fitted, answers = ours.fitted_at(0, batch, batch.size), predict(batch)
        if ours.classes:
            losses = _class_losses(ours, live.response, answers, fitted, mean)
        else:
            losses = _losses(ours, answers, fitted, mean[0])
        known = np.isfinite(losses) & ~answers.bad
        losses = np.maximum(losses[known], floor)
        weights = np.ones(len(losses)) if fitted.weights is None else fitted.weights[known]
        places = np.searchsorted(edges, batch.positions[known], "right") - 1
        summed = (None, weights, weights * losses, weights * np.log(losses))
        largest = np.zeros(count)
        np.maximum.at(largest, places, losses)
        return np.array([largest, *(np.bincount(places, values, count) for values in summed)])

    most = block_rows_for(live.response.family.outputs())
    each = rows.flat_map(lambda batch: [sums(one) for one in batch.split(most) if one.size])
    blocks = np.array([np.zeros((5, count)), *each])
    _, sizes, weights, totals, logs = blocks.sum(axis=0)
    columns = sizes.astype(int), totals / weights, logs / weights, blocks[:, 0].max(axis=0)
    return [*map(Stretch, edges, edges[1:], *(column.tolist() for column in columns))]


def _predictor_on(model: Predictor, table: Table) -> Callable[[Batch], Predictions]:
    """Returns a function that predicts a batch's rows from the cells that `table` has there."""
    loader = Loader(match_columns(None, model.inputs, None, table), ())
    chunks, predicting = chunks_of(table), Predicting(model)

    def predict(rows: Batch) -> Predictions:
        chunk = chunks[rows.chunk]
        [whole] = loader.batches([chunk])
        same = whole.take(rows.positions - chunk.part_offset - chunk.rows.start)
        return predicting.predict(same, rows.size)

    return predict


def _rounding(response: Response, mean: Floats) -> float:
    return 1e-13 * (abs(float(mean[0])) if response.family.link == "identity" else 1)


def _measured(
    ours: Response,
    theirs: Response,
    predict: Callable[[Batch], list[Predictions]],
    held_out: Rows,
) -> Comparison:
    mean = _mean(ours, held_out)

    def sums(batch: Batch) -> list[float]:
        rows, (first, second) = ours.fitted_at(0, batch, batch.size), predict(batch)
        if ours.classes:
            new = _class_losses(ours, ours, first, rows, mean)
            live = _class_losses(ours, theirs, second, rows, mean)
            far_worse = squares = 0.0
        else:
            new, live = (_losses(ours, one, rows, mean[0]) for one in (first, second))
            far_worse = rows.total((new > _FAR_WORSE * live).astype(float))
            actual = numbers(Name(ours.target), batch)
            errors = np.log(actual / second.values) if theirs.log else actual - second.values
            squares = rows.total(np.where(np.isfinite(errors) & ~second.bad, errors**2, 0))
        totals = [rows.weight, rows.total(new), rows.total(live), far_worse, squares]
        return [*totals, first.bad.sum(), second.bad.sum()]

    most = block_rows_for(max(ours.family.outputs(), theirs.family.outputs()))
    each = held_out.flat_map(lambda batch: [sums(one) for one in batch.split(most) if one.size])
    weight, *totals, ours_bad, theirs_bad = np.sum(each, axis=0)
    new, live, far_worse, squares = np.divide(totals, weight).tolist()
    measure = "log loss" if ours.classes else f"cost ({ours.family.kind})"
    if ours.family.quadratic:
        measure, new, live = "RMSE", (2 * new) ** 0.5, (2 * live) ** 0.5
    measure += " on the log scale" * ours.log
    unanswered = int(ours_bad), int(theirs_bad)
    rounding = _rounding(ours, mean)
    return Comparison(
        measure, new, live, rounding, held_out.size, unanswered, far_worse, squares**0.5
    )


def _mean(response: Response, held_out: Rows) -> Floats:
    """Returns the weighted mean of the target on the fitted scale, or each class's share."""
    count = len(response.labels)

    def sums(batch: Batch) -> Floats:
        rows = response.fitted_at(0, batch, batch.size)
        if count:
            return np.append(rows.weight, np.bincount(rows.y.astype(int), rows.weights, count))
        return np.array([rows.weight, rows.total(rows.y)])

    totals = np.sum(held_out.map(sums), axis=0)
    return np.asarray(totals[1:] / totals[0])


def _losses(response: Response, answers: Predictions, rows: Fitted, mean: float) -> Floats:
    fitted = np.where(answers.bad, mean, np.log(answers.values) if response.log else answers.values)
    eta = response.family.linked(fitted).clip(-np.finfo(float).max, np.finfo(float).max)
    return response.family.for_rows(rows).loss(rows.y, eta[None])[0]


def _class_losses(
    response: Response, of: Response, answers: Predictions, rows: Fitted, shares: Floats
) -> Floats:
    """Returns −log P(the row's class). A class that the model lacks gets its share of the rows."""
    assert answers.probabilities is not None
    own = {label: place for place, label in enumerate(of.labels)}
    places = np.array([own.get(label, -1) for label in response.labels])
    if (places < 0).all():
        raise InvalidError("not_comparable", "That version has none of these classes.")
    y = rows.y.astype(np.intp)
    given = answers.probabilities[places[y], np.arange(len(y))] * shares[places >= 0].sum()
    probabilities = np.where(answers.bad | (places[y] < 0), shares[y], given)
    return np.asarray(-np.log(np.maximum(probabilities, _LEAST_PROBABILITY)))
