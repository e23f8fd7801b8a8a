"""Imports of models with smooths: wide ones, and damaged ones."""

import numpy as np
import pytest

from tests.serving.test_exports import changed, export, post
from tests.support import body, predict, problem, train, upload

# In the model "smooths", after the intercept and `beds`.
CURVE = ("predictor", "terms", 2, "factors", 0)


@pytest.mark.parametrize(
    ("path", "value", "code"),
    [
        ((*CURVE, "bases"), [], "invalid_model"),
        ((*CURVE, "bases", 0, "shape"), [10**6, 10**6], "too_many_features"),
        ((*CURVE, "functions", 0), [99], "invalid_model"),
        ((*CURVE, "functions", 0), [0, 0], "invalid_model"),
        ((*CURVE, "margins"), [], "invalid_model"),
        ((*CURVE, "margins", 0, "knots"), [], "invalid_model"),
        ((*CURVE, "margins", 0, "knots", 0), 1e9, "invalid_model"),
        ((*CURVE, "margins", 0, "of"), "frame", "invalid_model"),
        (("predictor", "effects", "level_errors", "shape"), [10**6, 10**6], "too_many_features"),
        (("predictor", "effects", "freedoms"), None, "invalid_model"),
    ],
)
def test_a_damaged_smooth_is_refused(api, model, path, value, code):
    problem(post(api, changed(export(api, model("smooths")), path, value)), 422, code)


def test_more_levels_than_a_model_may_have_features(api, database):
    rng = np.random.default_rng(0)
    shop = np.arange(18_000) // 3
    y = rng.normal(size=6_000)[shop] + rng.normal(size=len(shop))
    dataset = upload(api, {"shop": [f"s{one}" for one in shop], "y": y.tolist()})
    ref = train(api, dataset, "y", featurizer={"kind": "auto"})["model"]
    rows = [{"shop": name} for name in ("s0", "s5999", "new")]
    expected = predict(api, ref, rows)["predictions"]
    assert expected == pytest.approx([0.75 * y[:3].mean(), 0.75 * y[-3:].mean(), 0], abs=0.06)
    assert (
        predict(api, body(post(api, export(api, ref)), 201)["name"], rows)["predictions"]
        == expected
    )
    assert database.predict(api, ref, rows, shop="text") == pytest.approx(expected)


def test_a_gap_in_an_input_that_auto_left_out_is_no_fault_anywhere(api, database):
    x, idle, noise = np.random.default_rng(0).normal(size=(3, 400))
    dataset = upload(api, {"x": x.tolist(), "idle": idle.tolist(), "y": (x + noise).tolist()})
    ref = train(api, dataset, "y", featurizer={"kind": "auto"}, missing="drop")["model"]
    rows = [{"x": 1, "idle": None}, {"x": None, "idle": 1}]
    [expected] = predict(api, ref, rows[:1])["predictions"]
    assert database.predict(api, ref, rows) == [pytest.approx(expected), None]
    later = upload(api, {"x": [1, 2, None], "idle": [None, 1, 1], "y": [1.5, 2.5, 0]})
    judged = body(api.post(f"/models/{ref}/evaluate", json={"dataset": later["id"]}))
    assert judged["metrics"]["rows"] == 2
