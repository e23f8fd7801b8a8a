"""The peer of `benchmarks.automatic`: LightGBM, bagged over five folds with early stopping.

Each of five models stops by its error on the fold that it was not fitted to, and their predictions
are averaged. The folds keep groups together. A table that is split in time gets calendar features,
and the size of its trees is tuned on the last stretch of its training rows.
"""

from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.automatic_tables import RealTable

_FOLDS = 5
# The pairs of `num_leaves` and `min_data_in_leaf` that are tried for a table in time.
_TREE_SIZES = ((4, 3), (15, 5), (31, 20), (127, 10))
_CALENDAR = ("year", "month", "day", "dayofweek", "dayofyear", "hour", "minute")


def for_trees(inputs: pd.DataFrame, calendar: bool = False) -> pd.DataFrame:
    columns = []
    for _, column in inputs.items():
        if column.dtype.kind == "M":
            columns.append((column - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
            columns += [getattr(column.dt, part) for part in _CALENDAR if calendar]
        else:
            columns.append(column.astype(float if column.dtype.kind in "ifb" else "category"))
    return pd.DataFrame({f"x{place}": column for place, column in enumerate(columns)})


def bagged(table: RealTable, held: np.ndarray, more: dict[str, Any] | None = None) -> np.ndarray:
    """The predictions for the held rows, or each class's probability. `more` are more options."""
    x, training = for_trees(table.inputs, calendar=bool(table.time)), table.training(held)
    options = _objective(table) | {"learning_rate": 0.05 if training.sum() < 50_000 else 0.1}
    options |= more or {}
    if table.time:
        last = training & (table.times > table.times[training].max() - table.horizon)
        tried = [options | {"num_leaves": a, "min_data_in_leaf": b} for a, b in _TREE_SIZES]
        options = min(tried, key=lambda one: _stopped(one, x, table.y, training & ~last, last)[1])
    folds = _folds(table, training)
    models = (
        _stopped(options, x, table.y, training & (folds != fold), training & (folds == fold))[0]
        for fold in np.unique(folds[training])
    )
    predicted = np.mean([model.predict(x[held], num_threads=1) for model in models], axis=0)
    return np.column_stack([1 - predicted, predicted]) if table.classes == 2 else predicted


def _objective(table: RealTable) -> dict[str, Any]:
    if table.classes > 2:
        return {"objective": "multiclass", "num_class": table.classes}
    if "quantile" in table.family:
        return {"objective": "quantile", "alpha": table.family["quantile"]}
    return {"objective": "binary" if table.classes else table.family.get("kind", "regression")}


def _folds(table: RealTable, training: np.ndarray) -> np.ndarray:
    """Each row's fold. Rows of one group share a fold, and so do rows of one time."""
    units = np.arange(len(table.y))
    if table.time:
        units = table.times
    elif table.groups is not None:
        units = table.groups
    distinct, places = np.unique(units[training], return_inverse=True)
    folds = np.full(len(units), -1)
    folds[training] = np.random.default_rng(1).permutation(len(distinct))[places] % _FOLDS
    return folds


def _stopped(
    options: dict[str, Any], x: pd.DataFrame, y: np.ndarray, fitted: np.ndarray, judged: np.ndarray
) -> tuple[lightgbm.Booster, float]:
    """A model of the `fitted` rows that stops at its least loss on the `judged`, and that loss."""
    rows = lightgbm.Dataset(x[fitted], y[fitted])
    model = lightgbm.train(
        options | {"verbose": -1, "num_threads": 1},
        rows,
        num_boost_round=2_000,
        valid_sets=[rows.create_valid(x[judged], y[judged])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    [loss] = model.best_score["valid_0"].values()
    return model, loss
