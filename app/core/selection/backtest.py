"""A backtest: each of the last stretches of time is forecast by a model of all earlier rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from app.core.data.rows import Rows
from app.core.design.model_matrix import ModelMatrix
from app.core.errors import InvalidError
from app.core.families.fitted import FittedValues
from app.core.formula.expressions import MILLISECONDS_PER_DAY
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from app.core.model.screen import Screen
from app.core.progress import Progress
from app.core.reports import BacktestFold
from app.core.selection.keyed import time_keys
from app.core.selection.splitter import Split

COVERAGE_LEVEL = 0.9


@dataclass(frozen=True)
class Backtest:
    # The earliest fold comes first.
    folds: list[BacktestFold]
    # The out-of-sample fitted values of all folds are pooled, for the run's validation metrics.
    fitted: FittedValues


def backtest(
    rows: Rows,
    time: str,
    split: Split,
    fit: Callable[[Rows, Progress], Predictor],
    progress: Progress,
) -> Backtest:
    """Fits a whole model for each fold, to test its intervals as well as its errors."""
    folds, fitted = [], []
    for part, stage in zip(
        sorted(split.validation_parts),
        progress.split([1] * len(split.validation_parts)),
        strict=True,
    ):
        held_out = rows.subset(split.only(part))
        first, last = _span(held_out, time)
        try:
            predictor = fit(rows.subset(split.training_for(part)), stage)
            matrix = ModelMatrix(predictor.design, predictor.response, held_out)
            metrics, of_fold = matrix.evaluate(
                predictor.response.family, predictor.shifted_coefficients
            )
        except InvalidError as error:
            start = first.date() if isinstance(first, datetime) else f"{first:g}"
            detail = f"In the backtest's fold from {start}: {error.detail}"
            raise InvalidError(error.code, detail, error.field) from None
        coverage = _coverage(predictor, held_out)
        folds.append(
            BacktestFold(
                first=first, last=last, rows=held_out.size, metrics=metrics, coverage=coverage
            )
        )
        fitted.append(of_fold)
    sources = [source for of_fold in fitted for source in of_fold.sources]
    pooled = replace(fitted[0], sources=sources, rows=sum(of_fold.rows for of_fold in fitted))
    return Backtest(folds, pooled)


def _span(rows: Rows, time: str) -> list[datetime] | list[float]:
    """Returns the first and the last time of some rows."""
    keys = time_keys(time)
    ends = np.concatenate(rows.map(lambda batch: np.unique(keys(batch))))
    span = [float(ends.min()), float(ends.max())]
    if rows.columns[time].type != "timestamp":
        return span
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    return [epoch + timedelta(milliseconds=round(days * MILLISECONDS_PER_DAY)) for days in span]


def _coverage(predictor: Predictor, rows: Rows) -> float | None:
    if predictor.intervals is None:
        return None
    # A level that the earlier rows lack scores as the average, as it does in the metrics.
    predicting = Predicting(replace(predictor, unknown_category="average"))
    counts = rows.map(Screen(predicting, interval=COVERAGE_LEVEL).count)
    kept = sum(one.kept for one in counts)
    return sum(one.covered for one in counts) / kept if kept else None
