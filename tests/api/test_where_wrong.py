"""Where a model is wrong, against /predict and plain arithmetic."""

import numpy as np
import pytest
from scipy.stats import rankdata

from tests.support import body, train_model, upload


def sales(rows=600, seed=0):
    random = np.random.default_rng(seed)
    size, town = random.integers(5, 25, rows) * 10, random.choice(["Ayr", "Bath", "Cork"], rows)
    level = size / 100 + 0.3 * (town == "Bath")
    table = {
        "size": size,
        "town": town,
        "price": 1000 * np.exp(level + random.normal(0, 0.2, rows)),
        "visits": random.poisson(np.exp(level - 1)),
        "sold": level + random.logistic(0, 0.5, rows) > 1.6,
        "copies": random.integers(1, 4, rows),
        "zip": 98001 + 3 * random.integers(0, 40, rows),
        "day": (np.datetime64("2024-01-01") + random.integers(0, 500, rows)).astype(str),
    }
    return {name: values.tolist() for name, values in table.items()}


SALES, INPUTS = sales(), ["size", "town"]


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, SALES)


def ref(model):
    return f"{model['name']}:{model['version']}"


def evaluation(api, model, dataset, **options):
    return api.post(f"/models/{ref(model)}/evaluate", json={"dataset": dataset["id"], **options})


def predictions(api, model, table=SALES):
    columns = {one["name"]: table[one["name"]] for one in model["inputs"]}
    answer = body(api.post("/predict", json={"model": ref(model), "columns": columns}))
    chances = answer.get("probabilities")
    return np.array(chances)[:, 1] if chances else np.array(answer["predictions"])


@pytest.mark.parametrize("weights", [None, "copies"])
@pytest.mark.parametrize(
    ("target", "spec"),
    [
        ("price", {}),
        ("price", {"target_transform": "log"}),
        ("price", {"target_transform": "log", "absorb": ["town"], "inputs": ["size"]}),
        ("price", {"family": {"kind": "quantile", "quantile": 0.8}}),
        ("visits", {"family": {"kind": "poisson"}}),
        ("sold", {}),
    ],
)
def test_bias_gini_and_errors_in_the_targets_units(api, dataset, target, spec, weights):
    spec = {"inputs": INPUTS, "weights": weights, "validation": {"folds": 3}, **spec}
    model = train_model(api, dataset, target, **spec)
    copies = SALES["copies"] if weights else 1
    y, predicted = np.repeat(SALES[target], copies) * 1.0, predictions(api, model).repeat(copies)
    gini = np.cov(y, rankdata(predicted.round(8)))[0, 1] / np.cov(y, rankdata(y))[0, 1]
    for metrics in (model["metrics"], body(evaluation(api, model, dataset))["metrics"]):
        assert metrics["bias"] == pytest.approx(np.mean(predicted - y), abs=1e-7)
        assert metrics["gini"] == pytest.approx(gini)
        assert metrics.keys() & {"in_target_units"} == (
            model["validation_metrics"].keys() & {"in_target_units"}
        )
        restored = {
            "mae": np.mean(abs(predicted - y)),
            "rmse": np.mean((predicted - y) ** 2) ** 0.5,
            "median_percent_error": "target_transform" in spec
            and 100 * np.median(abs(predicted / y - 1)),
        }
        expected = pytest.approx(restored) if "target_transform" in spec else None
        assert metrics.get("in_target_units") == expected
