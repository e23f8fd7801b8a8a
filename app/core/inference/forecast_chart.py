"""The history and the forecast of a model's largest series, as the dashboard draws them."""

from typing import cast

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.formula.expressions import Name, numbers
from app.core.formula.extrapolation import LaterError, cell_codes
from app.core.formula.factors import Category
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from app.core.model.ranges import labels_of
from app.core.reports import SeriesForecast, TimeForecast
from app.core.table import Floats

LEVEL = 0.9
_MAX_SERIES, _MAX_STEPS, _MAX_ROWS = 8, 240, 100_000
# The other inputs take the values of this many of a series' latest rows, in turn.
_TEMPLATE_ROWS = 12
_MONTH = 365.25 / 12


def forecast_chart(predictor: Predictor, later: LaterError, rows: Rows) -> TimeForecast | None:
    """The recent history and the forecast of the series with the largest total |y|.

    The forecast reaches a quarter as far ahead as the history goes back, and at least four steps.
    Each later time is predicted for copies of a series' latest rows, and the answers are averaged.
    Returns None if no series can be predicted.
    """
    time = cast(Name, later.knots.of)
    is_timestamp = rows.columns[time.name].type == "timestamp"
    # The knots begin at the last training time, and the next one is half a step after it.
    end, first_knot, second_knot, *_ = later.knots.knots
    step = 2 * (first_knot - end)
    if is_timestamp and step < 1 / 300:
        # Events that are seconds apart are drawn by the forecast's own period.
        step = (second_knot - end) / 2
    months = round(step / _MONTH) if is_timestamp and step >= 28 else 0
    step = months * _MONTH or step
    since = end - _MAX_STEPS * step
    recent = rows.where(lambda batch: batch.where(numbers(time, batch) >= since))
    sample = recent.without_progress().sample(_MAX_ROWS, 0)
    times, y = numbers(time, sample.frame), numbers(Name(predictor.response.target), sample.frame)
    ages = np.rint((end - times) / step)
    steps_ahead = np.arange(1, max(ages.max() // 4, 4) + 1)
    future = _months_after(end, months * steps_ahead) if months else end + step * steps_ahead

    keys = [one for one in later.by if isinstance(one, Category)]
    codes = np.broadcast_to(cell_codes(keys, sample.frame), sample.rows)
    largest = np.argsort(-np.bincount(codes, np.abs(y) + 1e-300), kind="stable")[:_MAX_SERIES]
    predicting, series = Predicting(predictor), []
    for members in filter(len, (np.flatnonzero(codes == code) for code in largest)):
        members = members[times[members].argsort(kind="stable")]
        templates = members[-(_TEMPLATE_ROWS if len(predictor.inputs) > 1 + len(keys) else 1) :]
        copies = Batch(sample.frame, templates.repeat(len(future)))
        frame = {**copies, time.name: np.tile(future, len(templates))}
        predicted = predicting.predict(frame, copies.size, LEVEL)
        answers = np.reshape(
            [predicted.values, predicted.lower, predicted.upper], (3, len(templates), -1)
        )
        answered = ~predicted.bad.reshape(len(templates), -1).any(axis=1)
        if not answered.any():
            continue
        _, bins, counts = np.unique(-ages[members], return_inverse=True, return_counts=True)
        mean, lower, upper = answers[:, answered].mean(axis=1).tolist()
        names = (cast(Name, key.of).name for key in keys)
        series.append(
            SeriesForecast(
                key={one: labels_of(copies[one][:1], rows.columns[one].type)[0] for one in names},
                times=(np.bincount(bins, times[members]) / counts).tolist(),
                actual=(np.bincount(bins, y[members]) / counts).tolist(),
                predictions=mean,
                lower=lower,
                upper=upper,
            )
        )
    chart = TimeForecast(time=time.name, interval=LEVEL, times=future.tolist(), series=series)
    return chart if series else None


def _months_after(day: float, months: Floats) -> Floats:
    """The same day of each of those later months, or the 28th if it is later than that."""
    month = np.datetime64(int(day // 1), "D").astype("M8[M]")
    into = min(day - month.astype("M8[D]").astype(float), 27)
    return np.asarray((month + months.astype(int)).astype("M8[D]").astype(float) + into)
