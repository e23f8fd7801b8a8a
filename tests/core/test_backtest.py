"""`validation.horizon`: each fold equals a separate run on the earlier rows."""

import numpy as np
import pandas as pd
import pytest

from tests.support import body, finish, predict, problem, train_model, upload

DAYS = pd.date_range("2023-01-01", periods=200).strftime("%Y-%m-%d").tolist()
BY_WEEKS = {"folds": 3, "time": "day", "horizon": 14}


@pytest.fixture(scope="module")
def sales(api):
    random = np.random.default_rng(0)
    price = random.uniform(1, 3, 200)
    sold = 80 + random.normal(size=200).cumsum() - 9 * price + random.normal(size=200)
    order = random.permutation(200)
    columns = {"day": DAYS, "step": 2.5 * np.arange(200), "price": price, "sold": sold}
    columns["busy"] = np.where(sold + 6 * random.normal(size=200) > sold.mean(), "yes", "no")
    return upload(api, {name: np.array(own)[order].tolist() for name, own in columns.items()})


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"featurizer": {"kind": "auto"}},
        {"target_transform": "log"},
        {"family": {"kind": "gamma"}},
    ],
)
def test_each_fold_is_a_run_on_the_earlier_rows(api, sales, spec):
    spec = spec | {"inputs": ["day", "price"]}
    model = train_model(api, sales, "sold", validation=BY_WEEKS, **spec)
    for fold, start in zip(model["backtest"], (158, 172, 186), strict=True):
        first, last = DAYS[start], DAYS[start + 13]
        assert (fold["from"], fold["to"]) == (f"{first}T00:00:00Z", f"{last}T00:00:00Z")
        earlier = train_model(api, sales, "sold", filter=f"day < '{first}'", **spec)
        within = f"day >= '{first}' and day <= '{last}'"
        request = {"dataset": sales["id"], "filter": within, "interval": 0.9}
        expected = body(api.post(f"/models/{earlier['name']}/evaluate", json=request))["metrics"]
        assert (fold["rows"], fold["coverage"]) == (14, expected["coverage"])
        assert fold["metrics"]["rmse"] == pytest.approx(expected["rmse"], rel=1e-6)
    squares = [fold["metrics"]["rmse"] ** 2 for fold in model["backtest"]]
    assert model["validation_metrics"]["rmse"] == pytest.approx(np.mean(squares) ** 0.5)
    assert (model["validation_metrics"]["rows"], model["metrics"]["rows"]) == (42, 200)


def test_a_number_is_backtested_in_its_own_units_and_classes_have_no_coverage(api, sales):
    validation = {"folds": 2, "time": "step", "horizon": 50}
    model = train_model(api, sales, "busy", inputs=["price"], validation=validation)
    found = [(one["from"], one["to"], one["rows"], one["coverage"]) for one in model["backtest"]]
    assert found == [(400, 447.5, 20, None), (450, 497.5, 20, None)]


def test_a_search_is_judged_on_the_same_folds(api, sales):
    spec = {"inputs": ["day", "price"], "penalty": {"strength": [0.001, 10]}}
    run = finish(api, sales, "sold", validation=BY_WEEKS, **spec)
    [chosen] = [one for one in run["candidates"] if one["chosen"]]
    model = body(api.get(f"/models/{run['model']}"))
    assert model["validation_metrics"]["cost"] == pytest.approx(chosen["validation_cost"], rel=0.05)


def test_a_stretch_without_rows_is_left_out(api, sales):
    gap = f"day < '{DAYS[172]}' or day > '{DAYS[185]}'"
    model = train_model(api, sales, "sold", inputs=["price"], validation=BY_WEEKS, filter=gap)
    assert [one["from"][:10] for one in model["backtest"]] == [DAYS[158], DAYS[186]]


def test_a_horizon_needs_folds_in_time_and_earlier_rows(api, sales):
    request = {"dataset": sales["id"], "target": "sold", "validation": {"folds": 3, "horizon": 7}}
    assert "`horizon` needs `time`" in str(problem(api.post("/runs", json=request), 422))
    error = finish(api, sales, "sold", validation=BY_WEEKS | {"horizon": 70})["error"]
    assert error["code"] == "too_few_rows"
    assert "3 folds of 70 days leave no earlier rows" in error["detail"]


def test_a_date_is_in_range_for_a_quarter_of_the_training_span(api, sales):
    name = train_model(api, sales, "sold", inputs=["day"])["name"]

    def codes(*days):
        answer = predict(api, name, [{"day": day} for day in days])
        return [note["code"] for note in answer.get("warnings", [])]

    assert codes("2023-09-06") == codes("2023-07-20", "2023-09-06") == []
    assert codes("2023-09-08") == codes("2022-12-31", "2023-07-20") == ["out_of_range"]
