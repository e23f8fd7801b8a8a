"""Compares two models on the same rows, by one measure.

The measure is the new model's loss, as that is what its run asks for, with its parameters and its
weights. Only predictions enter it, so the models may differ in everything but their target. A row
that one cannot predict counts as if it had predicted the rows' mean, so that neither gains by
passing over hard rows.
"""

from collections.abc import Callable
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
from app.core.table import Floats, Ints, Table, match_name

# A row is far worse under the new model at 100 times the loss, which is 10 times the error of least
# squares.
_FAR_WORSE = 100
_LEAST_PROBABILITY = 1e-15
# A row's loss is capped, so that sums of losses stay finite.
_MAX_LOSS = 1e100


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
    # `far_worse` is the share of a regression's rows where the new model is far worse.
    far_worse: float
    # `live_rmse` is on the live regression's own scale, so that it compares with its stored
    # metrics.
    live_rmse: float


@np.errstate(all="ignore")
def compare(new: Predictor, live: Predictor, held_out: Rows, table: Table) -> Comparison:
    """Compares the two models on the `held_out` rows, or raises InvalidError if it cannot.

    `held_out` has the rows as the new model reads them. `table` is the same data as the live model
    reads it.
    """
    new_response, live_response = new.response, live.response
    _check_same_target(new_response, live_response)
    predicting, predict_live = Predicting(new), _predictor_on(live, table)

    def predict(rows: Batch) -> list[Predictions]:
        return [predicting.predict(rows, rows.size), predict_live(rows)]

    comparison = _measured(new_response, live_response, predict, held_out)
    if not (np.isfinite(comparison.new + comparison.live) or new_response.classes):
        # A prediction of 0 or less has no loss on a log scale.
        least_squares = replace(new_response, family=Gaussian(), log=False)
        comparison = _measured(least_squares, live_response, predict, held_out)
    if comparison.unanswered[1] == comparison.rows:
        raise InvalidError("not_comparable", "That version can predict none of the rows.")
    return comparison


@np.errstate(all="ignore")
def row_losses(
    response: Response, live: Predictor, rows: Rows, reference: Rows, table: Table
) -> tuple[Ints, Floats]:
    """Returns the positions of the `rows`, and the live model's weighted loss on each.

    `response` reads their targets, and `table` is as in `compare`. The `reference` rows are among
    them, and are known to be sound.

    A row that the model cannot predict, as one with a new level, gets the loss of predicting the
    reference rows' mean. That is multiplied by (the model's loss ÷ the mean's loss) on those rows,
    so only a wild target stands out.
    """
    _check_same_target(response, live.response)
    if not response.classes:
        response = replace(response, family=live.response.family, log=live.response.log)
    predict, mean = _predictor_on(live, table), _mean(response, reference)
    # Laplace's rule of succession gives a share to a class that no reference row has.
    shares = (mean * reference.size + 1) / (reference.size + len(mean))
    floor = np.square(_rounding(response, mean)) + np.finfo(float).tiny

    def measure(batch: Batch) -> Floats:
        fitted, answers = response.fitted_at(0, batch, batch.size), predict(batch)
        # A prediction that overflows is a wrong answer, and not a missing one.
        unanswered = answers.bad & ~np.isinf(answers.values)
        as_given = replace(answers, bad=unanswered)
        as_mean = replace(answers, bad=np.ones(batch.size, np.bool_))
        losses = [
            _class_losses(response, live.response, one, fitted, shares, least=0)
            if response.classes
            else _losses(response, one, fitted, mean[0])
            for one in (as_given, as_mean)
        ]
        bounded = np.nan_to_num(losses, nan=_MAX_LOSS).clip(floor, _MAX_LOSS)
        columns = np.array([batch.positions, unanswered, *fitted.weighted(bounded)])
        return np.asarray(columns[:, np.isfinite(fitted.y)])

    most = block_rows_for(live.response.family.outputs())
    each = rows.flat_map(lambda batch: [measure(one) for one in batch.split(most) if one.size])
    positions, unanswered, of_model, of_mean = np.hstack(each)
    is_sound = np.isin(positions, np.hstack(reference.map(lambda batch: batch.positions)))
    scale = min(of_model[is_sound].sum() / of_mean[is_sound].sum(), 1)
    return positions.astype(np.intp), np.where(unanswered, scale * of_mean, of_model)


def _check_same_target(new: Response, live: Response) -> None:
    if match_name(live.target, [new.target]) is None or live.task != new.task:
        detail = f"That version is a {live.task} of {quoted(live.target)}."
        raise InvalidError("not_comparable", detail)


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
    new_response: Response,
    live_response: Response,
    predict: Callable[[Batch], list[Predictions]],
    held_out: Rows,
) -> Comparison:
    mean = _mean(new_response, held_out)

    def sums(batch: Batch) -> list[float]:
        rows = new_response.fitted_at(0, batch, batch.size)
        new_answers, live_answers = predict(batch)
        if new_response.classes:
            new = _class_losses(new_response, new_response, new_answers, rows, mean)
            live = _class_losses(new_response, live_response, live_answers, rows, mean)
            far_worse = squares = 0.0
        else:
            new = _losses(new_response, new_answers, rows, mean[0])
            live = _losses(new_response, live_answers, rows, mean[0])
            far_worse = rows.total((new > _FAR_WORSE * live).astype(float))
            actual = numbers(Name(new_response.target), batch)
            predicted = live_answers.values
            errors = np.log(actual / predicted) if live_response.log else actual - predicted
            squares = rows.total(np.where(np.isfinite(errors) & ~live_answers.bad, errors**2, 0))
        totals = [rows.weight, rows.total(new), rows.total(live), far_worse, squares]
        return [*totals, new_answers.bad.sum(), live_answers.bad.sum()]

    most = block_rows_for(max(new_response.family.outputs(), live_response.family.outputs()))
    each = held_out.flat_map(lambda batch: [sums(one) for one in batch.split(most) if one.size])
    weight, *totals, new_unanswered, live_unanswered = np.sum(each, axis=0)
    new, live, far_worse, squares = np.divide(totals, weight).tolist()
    measure = "log loss" if new_response.classes else f"cost ({new_response.family.kind})"
    if new_response.family.quadratic:
        measure, new, live = "RMSE", (2 * new) ** 0.5, (2 * live) ** 0.5
    measure += " on the log scale" * new_response.log
    unanswered = int(new_unanswered), int(live_unanswered)
    rounding = _rounding(new_response, mean)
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
    eta = response.family.apply_link(fitted).clip(-np.finfo(float).max, np.finfo(float).max)
    return response.family.for_rows(rows).loss(rows.y, eta[None])[0]


def _class_losses(
    response: Response,
    model_response: Response,
    answers: Predictions,
    rows: Fitted,
    shares: Floats,
    least: float = _LEAST_PROBABILITY,
) -> Floats:
    """Returns −log P(the row's class). A class that the model lacks gets its share of the rows."""
    assert answers.probabilities is not None
    place_of = {label: place for place, label in enumerate(model_response.labels)}
    places = np.array([place_of.get(label, -1) for label in response.labels])
    if (places < 0).all():
        raise InvalidError("not_comparable", "That version has none of these classes.")
    y = rows.y.astype(np.intp)
    given = answers.probabilities[places[y], np.arange(len(y))] * shares[places >= 0].sum()
    probabilities = np.where(answers.bad | (places[y] < 0), shares[y], given)
    return np.asarray(-np.log(np.maximum(probabilities, least)))
