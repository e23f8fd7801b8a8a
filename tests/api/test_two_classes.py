"""The positive class, the stored threshold, and the metrics and tables that follow from them."""

import csv
import io

import numpy as np
import pytest
from sklearn import metrics as sk

from app.core import families
from app.core.inference import thresholds
from tests.core.in_process import fitted
from tests.support import body, estimates, finish, predict, problem, train_model, unique, upload


def loans(size, seed):
    """Scores tie, as `debt` has few digits."""
    random = np.random.default_rng(seed)
    debt, shift = random.normal(size=size).round(1), random.normal(size=size).round(1)
    bad = random.random(size) < 1 / (1 + np.exp(1.5 - 1.5 * debt))
    columns = {"debt": debt, "shift": shift, "weight": random.uniform(0.1, 3, size)}
    columns |= {"loan": np.where(bad, "bad", "good"), "repaid": ~bad, "code": np.where(bad, 1, 2)}
    columns |= {"flag": 1 - bad, "grade": random.choice(["a", "b", "c"], size)}
    return {name: values.tolist() for name, values in columns.items()}


TRAINING, LATER = loans(1_500, 0), loans(1_200, 1)
RISK = {"inputs": ["debt"], "positive_class": "bad", "threshold": 0.2}


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, TRAINING)


@pytest.fixture(scope="module")
def later(api):
    return upload(api, LATER)


@pytest.fixture(scope="module")
def plain(api, dataset):
    return train_model(api, dataset, "loan", inputs=["debt"])


@pytest.fixture(scope="module")
def risk(api, dataset):
    return train_model(api, dataset, "loan", **RISK)


def answer(api, model, data, **options):
    return predict(api, model["name"], [{"debt": debt} for debt in data["debt"]], **options)


def truth(api, model, data):
    return np.array(data["loan"]) == "bad", np.array(answer(api, model, data)["probabilities"])[
        :, 1
    ]


@pytest.mark.parametrize(
    ("target", "given", "classes"),
    [
        ("loan", "bad", ["good", "bad"]),
        ("loan", " Bad", ["good", "bad"]),
        ("repaid", False, [True, False]),
        ("repaid", "FALSE", [True, False]),
        ("repaid", 0, [True, False]),
        ("flag", 0.0, [1, 0]),
        ("code", 1, [2, 1]),
        ("code", "1.0", [2, 1]),
    ],
)
def test_the_positive_class_comes_second(api, dataset, plain, target, given, classes):
    model = train_model(api, dataset, target, inputs=["debt"], positive_class=given)
    assert repr((model["classes"], model["positive_class"])) == repr((classes, classes[1]))
    assert (plain["classes"], plain["positive_class"]) == (["bad", "good"], "good")
    assert plain["threshold"] == model["threshold"] == 0.5
    assert estimates(model) == pytest.approx({name: -b for name, b in estimates(plain).items()})
    assert model["metrics"]["auc"] == pytest.approx(plain["metrics"]["auc"])
    assert answer(api, model, {"debt": [-3, 3]})["predictions"] == classes


def test_everything_is_told_of_the_positive_class(api, risk):
    assert risk["equation"].startswith("log(P(loan=bad) / P(loan=good)) = -1.")
    assert risk["coefficients"][1]["ratio"] > 3
    for explain in (True, "inputs"):
        found = answer(api, risk, {"debt": [2]}, explain=explain)
        [(good, bad)], [shares] = found["probabilities"], found["contributions"]
        assert sum(shares.values()) == pytest.approx(np.log(bad / good))
    [effect] = body(api.get(f"/models/{risk['name']}/effects"))["effects"]
    assert effect["effect"][0] < 0 < effect["effect"][-1]
    sample = body(api.get(f"/models/{risk['name']}/diagnostics"))
    bad, probabilities = truth(api, risk, TRAINING)
    assert sample["actual"] == bad[sample["rows"]].tolist()
    assert sample["fitted"] == pytest.approx(probabilities[sample["rows"]])


def test_an_offset_adds_to_the_positive_class(api, dataset):
    options = {"inputs": ["debt"], "validation": {"folds": 3}}
    ours = train_model(api, dataset, "loan", offset="shift", positive_class="bad", **options)
    mirror = train_model(api, dataset, "loan", offset="-shift", **options)
    assert estimates(ours) == pytest.approx({name: -b for name, b in estimates(mirror).items()})
    costs = [one["validation_metrics"]["log_loss"] for one in (ours, mirror)]
    assert costs[0] == pytest.approx(costs[1])


def test_every_route_keeps_to_the_threshold(api, risk):
    _, probabilities = truth(api, risk, LATER)
    expected = np.where(probabilities >= 0.2, "bad", "good").tolist()
    overruled = answer(api, risk, LATER, threshold=0.5)["predictions"]
    assert overruled == np.where(probabilities >= 0.5, "bad", "good").tolist() != expected
    export = api.get(f"/models/{risk['name']}/export?diagnostics=true").content
    copy = body(api.post("/models", params={"name": unique()}, content=export), 201)
    for model in (risk, copy):
        assert answer(api, model, LATER)["predictions"] == expected
        assert answer(api, model, {"debt": [0.5]})["predictions"] == ["bad"]
    text = "\n".join(map(str, ["debt", *LATER["debt"]]))
    scored = api.post("/predict/file", params={"model": risk["name"]}, content=text).text
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(scored))] == expected
    tensor = {"name": "debt", "shape": [len(expected)], "datatype": "FP64", "data": LATER["debt"]}
    inferred = body(api.post(f"/v2/models/{risk['name']}/infer", json={"inputs": [tensor]}))
    assert inferred["outputs"][0]["data"] == expected
    changed = export.replace(b'"threshold":0.2', b'"threshold":0.3', 1)
    problem(api.post("/models?name=changed", content=changed), 422, "invalid_model")


@pytest.mark.parametrize("weights", [None, "weight"])
def test_metrics_and_tables_agree_with_scikit_learn(api, dataset, later, weights):
    validation = {"dataset": later["id"]}
    model = train_model(api, dataset, "loan", weights=weights, validation=validation, **RISK)
    evaluation = body(api.post(f"/models/{model['name']}/evaluate", json=validation))
    for found, data in [
        (model["metrics"], TRAINING),
        (model["validation_metrics"], LATER),
        (evaluation["metrics"], LATER),
    ]:
        (y, p), by = truth(api, model, data), {"sample_weight": data.get(weights)}
        expected = {
            "auc": sk.roc_auc_score(y, p, **by),
            "brier": sk.brier_score_loss(y, p, **by),
            "average_precision": sk.average_precision_score(y, p, **by),
            "precision": sk.precision_score(y, p >= 0.2, **by),
            "recall": sk.recall_score(y, p >= 0.2, **by),
            "accuracy": sk.accuracy_score(y, p >= 0.2, **by),
        }
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-12)

    tables = body(api.get(f"/models/{model['name']}/diagnostics"))
    assert tables["judged_on"] == "validation"
    weight = np.array(LATER[weights]) if weights else np.ones(len(y))
    for row in tables["thresholds"]:
        tn, fp, fn, tp = np.bincount(2 * y + (p >= row["threshold"]), weight, 4)
        rates = [tp / (tp + fp) if tp + fp else None, tp / (tp + fn), fp / (fp + tn)]
        assert [*row.values()][1:] == pytest.approx([*rates, tp, fp, fn, tn], abs=1e-9)
    ends = np.cumsum([row["rows"] for row in tables["calibration"]])
    assert (len(ends), ends[-1]) == (10, len(y))
    for row, own in zip(tables["calibration"], np.split(p.argsort(), ends[:-1]), strict=True):
        means = [np.average(values[own], weights=weight[own]) for values in (p, y)]
        assert [row["predicted"], row["observed"]] == pytest.approx(means)
        assert 60 < row["rows"] < 180


@pytest.mark.parametrize("validation", [None, {"folds": 3}, {"holdout": 0.3}])
def test_the_tables_count_every_row_that_the_metrics_do(validation, monkeypatch):
    for module in (families.fitted, thresholds):
        monkeypatch.setattr(module, "MAX_RANKED_ROWS", 1_000)
    options = RISK | {"threshold": 0.123, "validation": validation}
    model = fitted(TRAINING, "loan", part_rows=400, **options).model
    metrics, tables = model.report.validation_metrics or model.report.metrics, model.diagnostics
    [own] = [row for row in tables.thresholds if row.threshold == 0.123]
    assert metrics.confusion == [
        [own.true_negatives, own.false_positives],
        [own.false_negatives, own.true_positives],
    ]
    assert sum(row.rows for row in tables.calibration) == metrics.rows


def test_what_is_undefined_is_null(api, dataset, later):
    model = train_model(api, dataset, "loan", **RISK | {"inputs": [], "threshold": 1})
    assert (model["metrics"]["precision"], model["metrics"]["recall"]) == (None, 0)
    [only] = body(api.get(f"/models/{model['name']}/diagnostics"))["calibration"]
    assert only["predicted"] == pytest.approx(only["observed"])
    request = {"dataset": later["id"], "filter": "repaid", "threshold": 0}
    found = body(api.post(f"/models/{model['name']}/evaluate", json=request))["metrics"]
    assert (found["precision"], found["recall"], found["average_precision"]) == (0, None, None)


@pytest.mark.parametrize("option", ["positive_class", "threshold"])
def test_the_options_need_two_classes(api, dataset, option):
    request = {"dataset": dataset["id"], "target": "debt", option: 0.5}
    assert problem(api.post("/runs", json=request), 422, "invalid_combination")["field"] == option
    error = finish(api, dataset, "grade", inputs=["debt"], **{option: 0.5})["error"]
    assert "has 3: 'a', 'b', 'c'" in error["detail"]


def test_an_unknown_positive_class_is_told_the_known_ones(api, dataset):
    error = finish(api, dataset, "loan", inputs=["debt"], positive_class="late")["error"]
    assert error["code"] == "unknown_class"
    assert "'bad', 'good'" in error["detail"]
