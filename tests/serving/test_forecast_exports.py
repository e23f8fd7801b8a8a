"""A forecast is explained and exported like any other prediction."""

import numpy as np
import pandas as pd
import pytest

from tests.serving.lookup import Lookup, exported_table
from tests.serving.test_exports import changed, export, post
from tests.support import body, predict, problem, train, upload

DAYS = ("2022-05-05", "2022-12-31", "2023-01-01", "2023-01-09", "2023-12-25", "2040-02-29")
ROWS = [{"day": day, "shop": shop, "price": 2.0} for day in DAYS for shop in ("a", "c", "new")]
ROWS += [{"day": None, "shop": "a", "price": 9.0}]


@pytest.fixture(scope="module")
def ref(api):
    random, days = np.random.default_rng(0), pd.date_range("2020-01-01", "2022-12-31").repeat(3)
    size, price = np.tile([1, 2, 4], len(days) // 3), random.uniform(1, 3, len(days))
    level = 50 + np.arange(len(days)) / 200 + 5 * np.sin(days.day_of_year / 58.1) + days.day_of_week
    sold = size * (level - 30 * (days.strftime("%m%d") == "1225")) - 6 * price
    table = {"day": days.strftime("%Y-%m-%d"), "shop": np.tile([*"abc"], len(days) // 3)}
    table |= {"price": price, "sold": sold + random.normal(size=len(days))}
    dataset = upload(api, pd.DataFrame(table).to_csv(index=False))
    return train(api, dataset, "sold", featurizer={"kind": "auto"})["model"]


def test_sql_and_single_rows_and_an_import_agree_with_a_batch(api, database, ref):
    answer = predict(api, ref, ROWS, interval=0.9)
    assert database.predict(api, ref, ROWS) == pytest.approx(answer["predictions"])
    imported = body(post(api, export(api, ref)), 201)["name"]
    for name in ("predictions", "lower", "upper"):
        alone = [predict(api, imported, [row], interval=0.9)[name][0] for row in ROWS]
        assert alone == pytest.approx(answer[name])


def test_the_effects_add_up_to_the_forecast(api, ref):
    for kind in ("inputs", True):
        answer = predict(api, ref, ROWS, explain=kind)
        totals = [sum(one.values()) for one in answer["contributions"]]
        assert totals == pytest.approx(answer["predictions"])
    effects = body(api.get(f"/models/{ref}/effects"))["effects"]
    assert {("day",), ("day", "shop")} <= {tuple(one["inputs"]) for one in effects}


def test_the_table_holds_the_forecast(api):
    months = pd.date_range("2015-01-01", periods=60, freq="MS")
    y = np.arange(60) + 3.0 * months.month % 7 + np.random.default_rng(0).normal(0, 0.3, 60)
    dataset = upload(api, {"day": [*months.strftime("%Y-%m-%d")], "y": y.tolist()})
    ref = train(api, dataset, "y", featurizer={"kind": "auto"})["model"]
    table = Lookup(exported_table(api, ref))
    for day, month in (("2018-03-01", 3), ("2020-01-01", 1), ("2021-07-01", 7)):
        values = {"day": day, "month(day)": month}
        values["month(day)*(day < 18246.21875)"] = month * (day < "2019-12-16")
        [expected] = predict(api, ref, [{"day": day}])["predictions"]
        assert sum(table.effects(values.__getitem__).values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("path", "value", "code"),
    [
        (("later", "sds", "shape"), [10**6, 10**6], "too_many_features"),
        (("later", "by"), [], "invalid_model"),
        (("later", "knots", "of"), "shop", "invalid_model"),
        (("edges", 0, "name"), "nothing", "invalid_model"),
    ],
)
def test_a_damaged_extrapolation_is_refused(api, ref, path, value, code):
    damaged = changed(export(api, ref), ("predictor", "extrapolation", *path), value)
    problem(post(api, damaged), 422, code)
