"""Where a model is wrong, against /predict and plain arithmetic."""

import numpy as np
import pytest
from scipy.stats import rankdata

from tests.support import body, problem, train_model, upload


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


def inside(segment, values):
    """Which values a segment's name describes."""
    values = np.array(values)

    def typed(text):
        return text if values.dtype.kind == "U" else float(text)

    if segment.startswith(">="):
        return values >= typed(segment[2:])
    if segment.startswith("<"):
        return values < typed(segment[1:])
    if segment.startswith("["):
        low, high = map(typed, segment[1:-1].split(", "))
        return (low <= values) & (values < high)
    return values == typed(segment)


@pytest.mark.parametrize(
    ("target", "spec"),
    [
        ("price", {"target_transform": "log", "weights": "copies"}),
        ("visits", {"family": {"kind": "poisson"}, "offset": "log(copies)"}),
        ("sold", {}),
    ],
)
def test_segments_are_what_their_filters_give(api, dataset, target, spec):
    model = train_model(api, dataset, target, inputs=INPUTS, **spec)
    predicted, y = predictions(api, model), np.array(SALES[target], float)
    weights = np.array(SALES["copies"] if "weights" in spec else [1] * 600)
    columns = SALES | {"prediction": predicted, "size + zip": np.add(SALES["size"], SALES["zip"])}
    counts = {"town": 3, "size": 20, "zip": 40, "price": 10, "day": 10, "size + zip": 10}
    for by, count in (counts | {"prediction": 10}).items():
        answer = body(evaluation(api, model, dataset, by=by))
        assert "weak_spots" not in answer
        assert len(answer["segments"]) == count
        assert sum(one["rows"] for one in answer["segments"]) == 600
        for one in answer["segments"]:
            own = inside(one["segment"], columns[by])
            assert one["rows"] == one["metrics"]["rows"] == own.sum()
            means = [np.average(values[own], weights=weights[own]) for values in (y, predicted)]
            assert [one["actual"], one["predicted"]] == pytest.approx(means)
            assert by != "price" or one["rows"] == 60
    more = {"threshold": 0.3} if target == "sold" else {"interval": 0.8}
    bath = body(evaluation(api, model, dataset, by="town", **more))["segments"][1]["metrics"]
    filtered = body(evaluation(api, model, dataset, filter="town == 'Bath'", **more))["metrics"]
    assert bath.pop("confusion", None) == filtered.pop("confusion", None)
    assert bath.pop("in_target_units", {}) == pytest.approx(filtered.pop("in_target_units", {}))
    assert bath == pytest.approx(filtered)


def test_segments_of_gaps_of_many_classes_and_without_a_target(api, dataset):
    model = train_model(api, dataset, "town", inputs=["size", "price"])
    holed = upload(api, SALES | {"day": [None] * 50 + SALES["day"][50:]})
    *_, gaps = body(evaluation(api, model, holed, by="month(day)"))["segments"]
    assert (gaps["segment"], gaps["rows"]) == ("(missing)", 50)
    assert gaps["actual"]["Ayr"] == pytest.approx(SALES["town"][:50].count("Ayr") / 50)
    assert sum(gaps["predicted"].values()) == pytest.approx(1)
    assert len(body(evaluation(api, model, dataset, by="category(price)"))["segments"]) == 600
    unlabelled = upload(api, {name: SALES[name] for name in ("size", "price")})
    segments = body(evaluation(api, model, unlabelled, by="prediction"))["segments"]
    assert {one["segment"] for one in segments} <= {"Ayr", "Bath", "Cork"}
    assert {(one["actual"], one["metrics"]) for one in segments} == {(None, None)}
    for by in ("nope", "1 +", "2", ""):
        assert problem(evaluation(api, model, dataset, by=by), 422)["field"] == "by"


def planted(seed, kind, fault=None, rows=5_000):
    """A table that a linear model fits, but for a `fault` in 2% of its rows."""
    random = np.random.default_rng(seed)
    a, b, shop = random.normal(size=rows), random.random(rows), random.integers(0, 50, rows)
    faulty = {None: False, "b": (b >= 0.413) & (b < 0.433), "shop": shop == 7, "all": True}[fault]
    eta = 0.5 * a + 0.6 * b + 0.1 * (shop % 3) + faulty * {"binomial": 2}.get(kind, 1)
    y = {
        "gaussian": eta + random.normal(size=rows),
        "poisson": random.poisson(np.exp(eta)),
        "binomial": eta - 1.5 + random.logistic(size=rows) > 0,
    }[kind]
    return {"a": a.tolist(), "b": b.tolist(), "shop": [f"s{i}" for i in shop], "y": y.tolist()}


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "binomial"])
def test_weak_spots_name_a_planted_fault_and_nothing_else(api, kind):
    family = {} if kind == "binomial" else {"family": {"kind": kind}}
    training = upload(api, planted(0, kind))
    model = train_model(api, training, "y", **family)
    assert body(evaluation(api, model, training))["weak_spots"] == []

    def spots(table):
        return body(evaluation(api, model, upload(api, table)))["weak_spots"]

    assert spots(planted(1, kind)) == []
    assert spots(planted(1, kind, "all"))[0]["segment"] == "(all)"
    for by in ("b", "shop"):
        table = planted(2, kind, by)
        [spot] = spots(table)
        own = inside(spot["segment"], table[by])
        assert (spot["by"], spot["rows"]) == (by, own.sum())
        assert own[np.isclose(table["b"], 0.423, atol=0.005)].all() or spot["segment"] == "s7"
        assert 50 < spot["rows"] < 250
        assert spot["actual"] == pytest.approx(np.mean(table["y"], where=own))
        assert spot["predicted"] == pytest.approx(predictions(api, model, table)[own].mean())


def test_an_exact_fit_has_no_weak_spots_and_a_class_has_its_own(api):
    table = planted(0, "gaussian")
    exact = upload(api, table | {"y": [0.1 * a + 7 for a in table["a"]]})
    assert body(evaluation(api, train_model(api, exact, "y"), exact))["weak_spots"] == []
    grades = np.array(["low", "mid", "top"])[np.random.default_rng(0).integers(0, 3, 5_000)]
    grades[np.isclose(table["b"], 0.5, atol=0.01)] = "mid"
    graded = upload(api, table | {"y": grades.tolist()})
    [spot] = body(evaluation(api, train_model(api, graded, "y"), graded))["weak_spots"]
    assert (spot["by"], spot["class"]) == ("b", "mid")


@pytest.mark.parametrize("factor", [100, 0.01, 1])
def test_drift_sees_the_other_values_of_a_column_of_zeros(api, factor):
    def drawn(seed, factor):
        random = np.random.default_rng(seed)
        gain = (random.random(3_000) < 0.08) * random.lognormal(3, 1, 3_000) * factor
        return upload(api, {"gain": gain.tolist(), "y": random.normal(size=3_000).tolist()})

    [drift] = body(evaluation(api, train_model(api, drawn(0, 1), "y"), drawn(1, factor)))["drift"]
    assert drift["psi"] < 0.02 if factor == 1 else drift["psi"] > 0.25
    zero = drift["bins"][0]
    assert (zero["bin"], zero["training"]) == ("0", pytest.approx(0.92, abs=0.015))
    for when in ("training", "now"):
        assert sum(one[when] for one in drift["bins"]) == pytest.approx(1)


def test_drift_is_answered_when_no_row_can_be_predicted(api, dataset):
    model = train_model(api, dataset, "price", inputs=INPUTS)
    moved = upload(api, SALES | {"town": [town.upper() + "!" for town in SALES["town"]]})
    for options in ({}, {"by": "town"}):
        answer = body(evaluation(api, model, moved, **options))
        assert answer["metrics"] is None
        assert [one["code"] for one in answer["warnings"]] == ["unknown_category", "no_rows"]
        assert answer["drift"][0]["bins"][-1] == {"bin": "(new)", "training": 0, "now": 1}
