"""The table export, applied by a reader that sees nothing else."""

import math

import numpy as np
import pytest

from app.core.formula.binding import bind
from app.core.formula.expressions import column_names, evaluate
from app.core.formula.parser import parse
from app.core.table import Column
from tests.core.in_process import frame_of
from tests.serving.homes import HOMES, NEW, ROW, SPECS, _custom
from tests.serving.lookup import Lookup, as_number, exported_table
from tests.support import body, predict, problem, train, upload

STRANGE = [
    *(ROW | {name: None} for name in ("sqft", "beds", "frame", "pool", "sold", "zip", "year")),
    *(ROW | {"sqft": value} for value in (1.0, 1500, 1e6)),
    ROW | {"frame": "straw", "zip": 12345, "beds": -3, "sold": "2031-05-05 01:00:00"},
]
BANDED = _custom(
    "smooth(cut(sqft, 1500, 2500, 3500))", "cut(beds, 2, 4)", "frame", "pool", "category(zip)"
)
LENIENT = {"missing": "impute", "unknown_category": "average"}
NO_TABLE = {"sextic", "curves", "learned"}


def test_a_scorecard_reproduces_the_probabilities(api, homes):
    ref = train(api, homes, "dear", **BANDED, **LENIENT)["model"]
    table = exported_table(api, ref, points=20, base_points=500, base_odds=10)
    rows = NEW + STRANGE
    odds = np.array([b / a for a, b in predict(api, ref, rows)["probabilities"]])
    assert [*map(Lookup(table).total, rows)] == pytest.approx(np.log(odds), abs=1e-7)
    scores = [*map(Lookup(table, "points").total, rows)]
    assert scores == pytest.approx(500 - 20 * np.log2(10 * odds), abs=1e-5)
    levels = [one["level"] for one in table if one["effect"] == "sqft"]
    assert levels == ["<1500", "[1500, 2500)", "[2500, 3500)", ">=3500", "(missing)"]


def test_curves_and_pairs_reproduce_the_predictions(api, homes):
    smooths = ["smooth(sqft)", "smooth(sold)", "smooth(year, sqft)", "smooth(sqft, pool, frame)"]
    spec = _custom(*smooths, "beds", "frame", "beds*frame", "cut(year, 2000)*zip", **LENIENT)
    ref, rows = train(api, homes, "price", **spec)["model"], NEW + STRANGE
    found = [*map(Lookup(exported_table(api, ref)).total, rows)]
    assert found == pytest.approx(predict(api, ref, rows)["predictions"], rel=1e-9)


def test_a_tariff_reproduces_the_counts_and_its_shares_are_of_the_exposure(api, homes):
    spec = _custom("cut(sqft, 2000)", "frame", "smooth(price)", "pool*cut(year, 2005)", "zip")
    spec |= {"family": {"kind": "poisson"}, "offset": "log(trust)", "weights": "year"}
    ref = train(api, homes, "beds", **spec)["model"]
    table = exported_table(api, ref)
    assert table[0]["offset"] == "log(trust)"
    assert all(
        float(one["factor"]) == pytest.approx(math.exp(float(one["contribution"]))) for one in table
    )
    found = [row["trust"] * math.exp(Lookup(table).total(row)) for row in NEW]
    assert found == pytest.approx(predict(api, ref, NEW)["predictions"], rel=1e-9)

    data = {name: np.array(values) for name, values in HOMES.items()}
    exposure = data["trust"] * data["year"]
    shares = {(one["effect"], one["level"], one["level_2"]): float(one["share"]) for one in table}
    for cell, rows in {
        ("sqft", "<2000", ""): data["sqft"] < 2000,
        ("frame", "steel", ""): data["frame"] == "steel",
        ("pool, year", "true", ">=2005"): data["pool"] & (data["year"] >= 2005),
    }.items():
        assert shares[cell] == pytest.approx(np.average(rows, weights=exposure))


def value_of(row):
    """Computes an `input` of the table, which may be an expression."""
    types = {"frame": "text", "sold": "timestamp", "pool": "boolean"}
    columns = {name: Column(name, types.get(name, "number")) for name in HOMES}

    def value(source):
        expression, _ = bind(parse(source), columns, stored=True)
        names = {*column_names(expression)}
        if source in row or (len(names) == 1 and row[min(names)] is None):
            return row[min(names)]
        cells = {name: [row[name] if name == "frame" else as_number(row[name])] for name in names}
        return evaluate(expression, frame_of(cells)).item()

    return value


@pytest.mark.parametrize("kind", [one for one in SPECS if one not in NO_TABLE])
def test_each_effect_is_that_of_explain_and_averages_zero_by_its_shares(api, model, kind):
    table = exported_table(api, model(kind))
    for label in dict.fromkeys(one.get("class") for one in table):
        own = [one for one in table if one.get("class") == label]
        lookup = Lookup(own)
        for row in NEW[:3] + STRANGE:
            request = {"model": model(kind), "rows": [row], "explain": "inputs"}
            if (answer := api.post("/predict", json=request)).is_success:
                [expected] = answer.json()["contributions"]
                expected = expected if label is None else expected[label]
                expected.pop("offset", None)
                assert lookup.effects(value_of(row)) == pytest.approx(expected, abs=1e-6), row
        shares = np.array([float(one["share"]) for one in own[1:]])
        assert shares.sum() == pytest.approx(len(lookup.parts))
        if kind not in ("counts", "functions", "zips", "collinear"):
            # The rest are weighed by an exposure, or have lines of several inputs.
            mean = shares @ [float(one["contribution"]) for one in own[1:]]
            assert mean == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("kind", sorted(NO_TABLE))
def test_a_model_that_no_table_holds_is_refused(api, model, kind):
    problem(api.get(f"/models/{model(kind)}/export?format=table"), 422, "not_expressible")


@pytest.mark.parametrize(
    ("kind", "query", "field"),
    [
        ("plain", "format=table&points=20", "points"),
        ("binary", "format=table&base_odds=20", "base_odds"),
        ("binary", "format=table&points=0", "points"),
        ("binary", "format=sql&points=20", "points"),
        ("binary", "format=table&explain=inputs", "explain"),
    ],
)
def test_options_that_do_not_fit(api, model, kind, query, field):
    assert problem(api.get(f"/models/{model(kind)}/export?{query}"), 422)["field"] == field


def test_an_imported_copy_has_the_same_table_and_a_level_is_never_a_formula(api):
    data = {"@shop": ["=1+1", "b", "b", "c"] * 3, "w": [1, 2, 3, 4] * 3, "y": [*range(12)]}
    ref = train(api, upload(api, data), "y", weights="w")["model"]
    table = exported_table(api, ref)
    assert [(one["effect"], one["level"], float(one["share"])) for one in table[1:]] == [
        ("'@shop", "'=1+1", 0.1),
        ("'@shop", "b", 0.5),
        ("'@shop", "c", 0.4),
    ]
    document = api.get(f"/models/{ref}/export").content
    copy = body(api.post("/models?name=copy-of-shops", content=document), 201)
    assert exported_table(api, copy["name"]) == table


def test_bands_are_drawn_as_steps_and_name_the_segments_of_an_evaluation(api, homes):
    ref = train(api, homes, "price", **_custom("cut(sqft, 2000)", "cut(beds, 2.5)"))["model"]
    for effect in body(api.get(f"/models/{ref}/effects"))["effects"]:
        [grid], [step] = effect["grid"], np.flatnonzero(np.abs(np.diff(effect["effect"])) > 1e-6)
        sides = {"sqft": [2000, 2000], "beds": [2, 3]}[effect["inputs"][0]]
        assert grid[step : step + 2] == pytest.approx(sides, abs=0.01)
    request = {"dataset": homes["id"], "by": "cut(sqft, 900, 1e4)"}
    segments = body(api.post(f"/models/{ref}/evaluate", json=request))["segments"]
    assert [one["segment"] for one in segments] == ["<900", "[900, 10000)"]
