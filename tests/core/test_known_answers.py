"""Certified, published and exactly computed answers, through HTTP with default settings."""

import json
import math
from pathlib import Path

import pytest

from tests.support import body, estimates, finish, predict, problem, train, train_model, upload

CASES = Path(__file__).parent / "cases"
CASE = {case["slug"]: case for case in json.loads((CASES / "cases.json").read_text())}
NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{number}" for number in range(1, 6)]
DESCENT = {"kind": "gradient_descent"}


def digits(value, certified):
    error = abs(value - float(certified)) / (abs(float(certified)) or 1)
    return -math.log10(error) if error else math.inf


def errors(model):
    return {each["name"]: each["std_error"] for each in model["coefficients"]}


def warned(model, code):
    return " ".join(note["detail"] for note in model["warnings"] if note["code"] == code)


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_digits(api, reference, name):
    right = json.loads((reference / "nist/certified.json").read_text())[name]
    model = train_model(
        api,
        upload(api, reference / f"nist/{name}.csv"),
        "y",
        featurizer={"kind": "polynomial", "degree": right["degree"] or 1},
        intercept=right["intercept"],
    )
    assert len(model["coefficients"]) == len(right["coefficients"])
    assert min(map(digits, estimates(model).values(), right["coefficients"])) >= 13
    assert min(map(digits, errors(model).values(), right["std_errors"])) >= 13
    assert digits(model["metrics"]["residual_sd"], right["residual_sd"]) >= 10
    assert digits(model["metrics"]["r2"], right["r2"]) >= 10
    perfect = ["perfect_fit"] * (float(right["residual_sd"]) == 0)
    assert [one["code"] for one in model["warnings"]] == perfect


def test_filip_typed_by_hand_in_falling_order(api, reference):
    right = json.loads((reference / "nist/certified.json").read_text())["filip"]
    features = {"kind": "custom", "features": [f"x^{power}" for power in range(10, 0, -1)]}
    model = train_model(api, upload(api, reference / "nist/filip.csv"), "y", featurizer=features)
    intercept, *falling = estimates(model).values()
    assert min(map(digits, [intercept, *reversed(falling)], right["coefficients"])) >= 13


@pytest.mark.parametrize("solver", [{"kind": "auto"}, DESCENT], ids=["auto", "descent"])
@pytest.mark.parametrize("number", range(9))
def test_published_tables(api, reference, number, solver):
    right = json.loads((reference / "real/published.json").read_text())[number]
    features = [term.partition("=")[0] for term in right["terms"][1:]]
    model = train_model(
        api,
        upload(api, reference / "real" / right["file"]),
        right["target"],
        featurizer={"kind": "custom", "features": features},
        solver=solver,
    )
    assert list(estimates(model)) == right["terms"]
    assert model["metrics"]["rows"] == right["rows"]
    assert list(estimates(model).values()) == pytest.approx(right["recomputed_coefficients"], 1e-6)
    assert list(errors(model).values()) == pytest.approx(right["recomputed_std_errors"], 1e-6)
    scaled = zip(estimates(model).values(), right["published_over_recomputed_scale"], strict=True)
    for (estimate, scale), printed in zip(scaled, right["published_coefficients"], strict=True):
        assert abs(estimate * scale - float(printed)) <= 10.0 ** -len(printed.partition(".")[2])


@pytest.mark.parametrize("solver", [{"kind": "auto"}, DESCENT], ids=["auto", "descent"])
@pytest.mark.parametrize("slug", [slug for slug in CASE if "coefficients" in CASE[slug]["right"]])
def test_cases(api, slug, solver):
    case, right = CASE[slug], CASE[slug]["right"]
    dataset = upload(api, CASES / f"{slug}.csv")
    spec = {"inputs": case["inputs"], "intercept": slug != "r2-no-intercept", "solver": solver}
    model = train_model(api, dataset, case["target"], **spec)
    close = 1e-11 if solver["kind"] == "auto" and model["task"] == "regression" else 1e-6

    def present(values):
        return {name: value for name, value in values.items() if value is not None}

    assert present(estimates(model)) == pytest.approx(right["coefficients"], rel=close)
    assert present(errors(model)) == pytest.approx(right["std_errors"], rel=close)
    assert model["metrics"]["rows"] == right["rows_used"]
    if model["task"] == "regression":
        assert model["metrics"]["r2"] == pytest.approx(right.get("r2") or right["r2_uncentred"])
        assert model["metrics"]["residual_sd"] == pytest.approx(right["residual_sd"], rel=close)
    for wanted in right.get("predictions", []):
        answer = predict(api, model["name"], [wanted["row"]])
        value = answer["probabilities"][0][1] if "classes" in answer else answer["predictions"][0]
        assert value == pytest.approx(wanted["value"], rel=close)
    for row in right.get("must_flag", []):
        refusal = problem(api.post("/predict", json={"model": model["name"], "rows": [row]}), 422)
        assert "straw" in refusal["detail"]
        assert "frame" in refusal["detail"]


def test_a_shifted_duplicate_is_named(api):
    model = train_model(api, upload(api, CASES / "shifted-duplicate-column.csv"), "demand")
    assert estimates(model)["kelvin"] is None
    assert "kelvin" in warned(model, "redundant_feature")


@pytest.mark.parametrize("solver", [{"kind": "auto"}, DESCENT, DESCENT | {"learning_rate": 0.1}])
def test_complete_separation(api, solver):
    dataset = upload(api, CASES / "complete-separation.csv")
    error = finish(api, dataset, "passed", solver=solver)["error"]
    assert error["code"] == "separation"
    assert "score" in error["detail"]
    assert "penalty" in error["detail"]
    assert train(api, dataset, "passed", solver=solver, penalty={"strength": 0.1})["converged"]


def test_king_county(api, reference):
    dataset = upload(api, reference / "real/kc_house_data.csv")
    model = train_model(api, dataset, "price")
    assert [name for name, value in estimates(model).items() if value is None] == ["sqft_basement"]
    assert "sqft_basement" in warned(model, "redundant_feature")

    features = ["log(bedrooms)*log(bathrooms)"]
    error = finish(api, dataset, "price", featurizer={"kind": "custom", "features": features})[
        "error"
    ]
    assert error["code"] == "non_finite_feature"
    for part in (features[0], "16 rows", "row 875", "filter"):
        assert part in error["detail"]

    model = train_model(
        api,
        dataset,
        "price",
        featurizer={"kind": "custom", "features": [*features, "category(zipcode)"]},
        filter="bedrooms > 0 and bathrooms > 0",
    )
    assert model["metrics"]["rows"] == 21613 - 16
    weights = estimates(model)
    by_hand = weights["intercept"] + weights["zipcode=98004"]
    by_hand += weights[features[0]] * math.log(3) * math.log(2)
    answer = predict(api, model["name"], [{"bedrooms": 3, "bathrooms": 2, "zipcode": 98004}])
    assert answer["predictions"] == pytest.approx([by_hand])


def test_ames_with_imputation(api, reference):
    dataset = upload(api, reference / "real/ames_housing.tsv")
    assert (
        finish(api, dataset, "SalePrice", inputs=["Lot Frontage"])["warnings"][0]["code"]
        == "rows_dropped"
    )
    model = train_model(api, dataset, "SalePrice", missing="impute", validation={"folds": 5})
    assert model["metrics"]["rows"] == 2930
    assert 0.92 < model["metrics"]["r2"] < 0.95
    assert model["validation_metrics"]["r2"] > 0.8
    assert "PID" in warned(model, "input_skipped")
    rows = body(api.get(f"/datasets/{dataset['id']}/rows?limit=200"))["rows"]
    answer = predict(api, model["name"], rows)
    misses = sorted(
        abs(p / row["SalePrice"] - 1) for p, row in zip(answer["predictions"], rows, strict=True)
    )
    assert misses[100] < 0.08


@pytest.mark.parametrize("degree", range(1, 6))
@pytest.mark.parametrize(
    ("file", "target", "inputs"),
    [
        ("portland_housing.csv", "price", ["living_area", "bedrooms"]),
        ("kc_house_data.csv", "price", ["sqft_living", "bedrooms", "yr_built", "sqft_lot"]),
        ("islr_advertising.csv", "Sales", ["TV", "Radio", "Newspaper"]),
        ("bike_day.csv", "cnt", ["temp", "atemp", "hum", "dteday"]),
    ],
    ids=["portland", "king-county", "advertising", "bike"],
)
def test_self_tuning_descent_reaches_the_closed_form(api, reference, file, target, inputs, degree):
    dataset = upload(api, reference / "real" / file)
    spec = {"inputs": inputs, "featurizer": {"kind": "polynomial", "degree": degree}}
    descent = train(api, dataset, target, solver=DESCENT, **spec)
    assert descent["converged"]
    assert descent["iterations"] > 1
    assert descent["cost"] == pytest.approx(train(api, dataset, target, **spec)["cost"], rel=1e-9)


def test_a_perfect_fit_on_real_data(api, reference):
    dataset = upload(api, reference / "real/bike_day.csv")
    model = train_model(api, dataset, "cnt", inputs=["casual", "registered", "temp"])
    assert list(estimates(model).values()) == pytest.approx([0, 1, 1, 0], abs=1e-12)
    assert (model["metrics"]["cost"], model["metrics"]["r2"]) == (0, 1)


def test_penguins(api, reference):
    dataset = upload(api, reference / "real/penguins.csv")
    assert finish(api, dataset, "species")["error"]["code"] == "separation"
    species = train_model(
        api, dataset, "species", penalty={"strength": 0.01}, validation={"folds": 5}
    )
    assert species["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert species["validation_metrics"]["accuracy"] > 0.97
    sex = train_model(api, dataset, "sex")
    assert sex["classes"] == ["female", "male"]
    assert sex["metrics"]["rows"] == 333
    assert sex["metrics"]["auc"] > 0.97
