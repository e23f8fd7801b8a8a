"""An evaluation gives the same metrics whether or not its linear predictors fit in memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from app.core.data import rows as row_passes
from app.core.data.rows import Workers
from app.core.evaluate import evaluate, rows_for
from app.core.model.predict import Predicting
from app.core.request.plan import filter_of
from tests.core.in_process import column, fitted, table_of

ROWS = 3_000


@pytest.mark.parametrize("room", [0, ROWS - 1, 100 * ROWS])
def test_metrics_cover_the_filtered_rows_that_have_predictions(monkeypatch, room):
    random = np.random.default_rng(0)
    x, offset, part = random.lognormal(size=ROWS), *random.normal(size=(2, ROWS))
    y = 1.0 * (random.logistic(size=ROWS) < np.log(x) + offset)
    data = {"x": x, "offset": offset, "part": part, "y": y}
    outcome = fitted(data, featurizer={"kind": "custom", "features": ["log(x)"]}, offset="offset")
    intercept, slope = column(outcome)
    x[::7], x[::11], y[::13] = np.nan, -1, np.nan
    kept = (x > 0) & (y >= 0) & (part > 0)
    expected = expit(intercept + slope * np.log(x[kept]) + offset[kept])

    monkeypatch.setattr(row_passes, "KEPT_VALUES", room)
    predictor, table = outcome.model.predictor, table_of(data, part_rows=700)
    row_filter = filter_of("part > 0", {one.name: one for one in table.columns})
    with ThreadPoolExecutor(2) as executor:
        rows = rows_for(predictor, table, Workers(executor, 2), row_filter)
        found = evaluate(Predicting(predictor), rows)
    assert (found.evaluation_set.eta is None) == (room < ROWS)
    assert found.metrics.rows == kept.sum()
    assert found.metrics.log_loss == pytest.approx(log_loss(y[kept], expected))
    assert found.metrics.auc == pytest.approx(roc_auc_score(y[kept], expected))
