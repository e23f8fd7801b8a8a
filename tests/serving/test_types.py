"""A model takes the values as the file wrote them, on every route and whatever their type."""

import io
import json

import openpyxl
import pytest

from tests.serving.test_predict_file import scored
from tests.support import body, finish, predict, problem, train, unique, upload

ROWS = [
    {
        "weight": f"{1 + n % 7 / 2}kg",
        "departs": f"{n % 24:02}:{n % 4 * 15:02}",
        "flight": f"{1 + n % 5}h {n % 3 * 20}m",
        "t": 1672617600 + n * n * 3600,
        "zip": 98010 + n % 3,
        "sqft": "call us" if n == 9 else str(500 + n * 37 % 900),
        "rating": 99 if n == 5 else n % 11,
        "born": f"16-Mar-{39 + n * 7 % 50}",
    }
    for n in range(60)
]
for n, row in enumerate(ROWS):
    # Each column's part is written from n, and not by reading its cell.
    row["y"] = (
        3 * (1 + n % 7 / 2)
        + 2 * (n % 24 + n % 4 / 4)
        + (1 + n % 5 + n % 3 / 3)
        + n * n / 240
        + 10 * (n % 3 == 1)
    )
CHANGES = {
    "types": {"t": "timestamp", "zip": "text", "sqft": "number"},
    "missing": {"rating": [99]},
}
TRUTH = pytest.approx([row["y"] for row in ROWS], abs=1e-6)


def derive(api, source, status=201, headers=None, **changes):
    return body(api.post(f"/datasets/{source}/derive", json=changes, headers=headers), status)


@pytest.fixture(scope="module")
def raw(api):
    return upload(api, ROWS)


@pytest.fixture(scope="module")
def dataset(api, raw):
    return derive(api, raw["id"], **CHANGES)


@pytest.fixture(scope="module")
def typed(api, dataset):
    return train(api, dataset, "y", missing="impute")["model"]


def test_every_route_takes_the_raw_values(api, typed, raw, database):
    assert predict(api, typed, ROWS)["predictions"] == TRUTH
    assert [predict(api, typed, [row])["predictions"][0] for row in ROWS] == TRUTH
    as_text = [{name: str(value) for name, value in row.items()} for row in ROWS]
    for rows in (ROWS, as_text):
        assert [float(row["prediction"]) for row in scored(api, typed, json.dumps(rows))] == TRUTH
    assert database.predict(api, typed, as_text) == TRUTH
    assert (
        database.predict(api, typed, ROWS, t="bigint", zip="integer", rating="real", y="real")
        == TRUTH
    )
    evaluation = body(api.post(f"/models/{typed}/evaluate", json={"dataset": raw["id"]}))
    assert (evaluation["metrics"]["rows"], evaluation["metrics"]["rmse"] < 1e-6) == (60, True)


@pytest.mark.parametrize("unit", ['"', "℃", " L/100km"])
def test_a_unit_may_have_symbols_and_digits(api, database, unit):
    dataset = upload(api, {"x": [f"{n}.5{unit}" for n in range(9)], "y": list(range(9))})
    name, rows = train(api, dataset, "y")["model"], [{"x": f"4{unit}"}]
    assert predict(api, name, rows)["predictions"] == pytest.approx([3.5])
    assert database.predict(api, name, rows) == pytest.approx([3.5])


def test_an_open_ended_number_is_a_gap_in_sql_too(api, database):
    dataset = upload(api, {"area": ["100", "200", "600", "900+"], "y": [1, 2, 6, 3]})
    dataset = derive(api, dataset["id"], types={"area": "number"})
    name, rows = train(api, dataset, "y", missing="impute")["model"], [{"area": "1573+"}]
    assert predict(api, name, rows)["predictions"] == pytest.approx([3])
    assert database.predict(api, name, rows) == pytest.approx([3])


def test_an_exported_model_keeps_its_readings(api, typed):
    document = api.get(f"/models/{typed}/export", params={"format": "json"}).content
    name = unique()
    body(api.post("/models", params={"name": name}, content=document), 201)
    assert predict(api, name, ROWS)["predictions"] == TRUTH


def test_a_raw_upload_can_be_the_validation_set(api, dataset, raw):
    run = train(api, dataset, "y", missing="impute", validation={"dataset": raw["id"]})
    assert body(api.get(f"/models/{run['model']}"))["validation_metrics"]["rmse"] < 1e-6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weight": "3 lb"}, "is in 'lb', where the column was in 'kg'"),
        ({"departs": "25:00"}, "a time of day"),
        ({"t": "soon"}, "date"),
        ({"sqft": "12%"}, "per cent"),
    ],
)
def test_another_scale_is_refused_on_every_route(api, typed, dataset, database, change, words):
    row = {name: str(value) for name, value in (ROWS[0] | change).items()}
    refused = api.post("/predict", json={"model": typed, "rows": [row]})
    assert words in problem(refused, 422, "wrong_type")["detail"]
    [answer] = scored(api, typed, json.dumps([row]))
    assert (answer["prediction"], words in answer["error"]) == ("", True)
    assert database.predict(api, typed, [row]) == [None]
    appended = api.post("/datasets", params={"extends": dataset["id"]}, json=[row])
    problem(appended, 422, "type_differs")


def test_a_time_of_day_has_an_hour_and_compares_with_one(api, raw):
    features = {"kind": "custom", "features": ["hour(departs)"]}
    run = train(api, raw, "y", featurizer=features, filter="departs >= '8:15'")
    early, late = predict(api, run["model"], [{"departs": "09:00"}, {"departs": "9:59"}])[
        "predictions"
    ]
    assert early == late
    rows = body(api.get(f"/models/{run['model']}"))["metrics"]["rows"]
    assert rows == sum(row["departs"] >= "08:15" for row in ROWS)


HOURS = range(480)
LOG = {
    "timestamp": [1672617600 + 3600 * n for n in HOURS],
    "date": [20230102 + n // 24 for n in HOURS],
    "term": [f"{36 + 24 * (n % 4 == 0)} months" for n in HOURS],
    "y": [5 + n / 100 for n in HOURS],
}


@pytest.fixture(scope="module")
def log(api):
    return upload(api, LOG)


def custom(*features):
    return {"featurizer": {"kind": "custom", "features": features}}


@pytest.mark.parametrize(
    ("spec", "slope"),
    [
        ({"inputs": ["timestamp"]}, 1 / 360_000),
        (custom("(timestamp - 1672617600) / 3600"), 0.01),
        (custom("timestamp", "fourier(timestamp, 86400, 1)"), 1 / 360_000),
        (custom("timestamp", "fourier(timestamp, 7, 1)"), 0.24),
        (custom("timestamp", "hour(timestamp)"), 0.24),
        ({"inputs": ["date"]}, 0.24),
    ],
)
def test_an_inferred_date_is_its_number_unless_used_as_a_date(api, log, spec, slope):
    assert [one["type"] for one in log["columns"][:2]] == ["timestamp"] * 2
    name = train(api, log, "y", validation={"dataset": log["id"]}, **spec)["model"]
    model = body(api.get(f"/models/{name}"))
    assert model["coefficients"][1]["estimate"] == pytest.approx(slope)
    row = {"timestamp": LOG["timestamp"][11], "date": LOG["date"][11]}
    rows = [row, body(api.get(f"/datasets/{log['id']}/rows"))["rows"][11]]
    assert predict(api, name, rows)["predictions"] == pytest.approx([5.11] * 2, abs=0.01)
    found = body(api.post(f"/models/{name}/evaluate", json={"dataset": log["id"]}))
    assert found["metrics"]["rmse"] == pytest.approx(model["metrics"]["rmse"], abs=1e-9)


def test_a_stated_timestamp_is_always_in_days(api, log):
    stated = derive(api, log["id"], types={"timestamp": "timestamp"})
    for dataset in (stated, upload(api, LOG, timestamp="timestamp")):
        name = train(api, dataset, "y", inputs=["timestamp"])["model"]
        assert body(api.get(f"/models/{name}"))["coefficients"][1]["estimate"] == pytest.approx(
            0.24
        )


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("timestamp >= 1672621200", 479),
        ("timestamp >= '2023-01-03'", 456),
        ("hour(timestamp) == 5", 20),
        ("timestamp / 3600 < 464640", 24),
        ("date in (20230102, 20230105)", 48),
        ("date - 20230100 > 20", 24),
        ("term == '60 months'", 120),
    ],
)
def test_filters_take_values_as_the_file_wrote_them(api, log, condition, rows):
    for kind in ("linear", "auto"):
        run = train(
            api, log, "y", inputs=["timestamp"], filter=condition, featurizer={"kind": kind}
        )
        assert body(api.get(f"/models/{run['model']}"))["metrics"]["rows"] == rows
    for inputs in (["term"], ["timestamp"]):
        name = train(api, log, "y", inputs=inputs)["model"]
        asked = {"dataset": log["id"], "filter": condition}
        assert body(api.post(f"/models/{name}/evaluate", json=asked))["metrics"]["rows"] == rows


def test_a_live_version_is_refitted_with_its_own_reading_of_a_date(api):
    wave = [n % 24 * (23 - n % 24) + n * 7 % 5 for n in HOURS]
    dataset, name = upload(api, LOG | {"y": wave}), unique()
    spec = {"inputs": ["timestamp"], "model": name, "promote": "if_better"}
    spec["validation"] = {"holdout": 0.2, "time": "timestamp"}
    train(api, dataset, "y", featurizer={"kind": "auto"}, **spec)
    assert not train(api, dataset, "y", **spec)["promotion"]["promoted"]


@pytest.mark.parametrize("inputs", [None, ["x"]])
def test_numbers_are_never_levels_in_silence(api, inputs):
    cells = [str(n % 30) for n in range(200)] + [f"about {n}" for n in range(6)]
    dataset = upload(api, {"x": cells, "y": list(range(206))})
    run = finish(api, dataset, "y", featurizer={"kind": "auto"}, inputs=inputs)
    assert "numbers_as_text" in [warning["code"] for warning in run["warnings"]]


def test_numbers_with_a_unit_are_never_levels_in_silence(api):
    cells = [f"{n % 30} kg" for n in range(200)] + [f"{n}-{n + 5} kg" for n in range(40)]
    dataset = upload(api, {"x": cells, "y": list(range(240))})
    run = finish(api, dataset, "y", featurizer={"kind": "auto"})
    assert "numbers_as_text" in [warning["code"] for warning in run["warnings"]]


@pytest.mark.parametrize("format", ["00000;@", "00000_)", "[$-409]00000"])
def test_a_workbook_code_keeps_its_zeros_in_a_longer_format(api, format):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [("zip", "rent"), (2134, 900), (98010, 700)]:
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = format
    book.save(file)
    dataset = body(api.post("/datasets?text=zip", content=file.getvalue()), 201)
    rows = body(api.get(f"/datasets/{dataset['id']}/rows"))["rows"]
    assert [row["zip"] for row in rows] == ["02134", "98010"]


def test_a_nightly_job_drops_old_rows_by_name(api):
    name, key = unique("sales"), {"Idempotency-Key": unique()}
    first = upload(api, "day,y\n2024-12-31,1\n2025-01-01,2\n", name=name)
    recent = derive(api, name, headers=key, filter="day >= '2025-01-01'")
    assert (recent["name"], recent["rows"], recent["derived_from"]) == (name, 1, first["id"])
    assert derive(api, name, headers=key, filter="day >= '2025-01-01'")["id"] == recent["id"]
    assert api.delete(f"/datasets/{first['id']}").status_code == 204
    newest = upload(api, "day,y\n2025-01-02,3\n", extends=name)
    assert [row["y"] for row in body(api.get(f"/datasets/{newest['id']}/rows"))["rows"]] == [2, 3]
    problem(api.post(f"/datasets/{first['id']}/derive", json={}), 404, "dataset_not_found")
    problem(api.post(f"/datasets/{name}/derive", json={"types": {"y": "float"}}), 422)


def test_value_counts(api):
    dataset = upload(api, "a,b,c\nx,1,\ny,1,\nx,2.5,\n,,\nz,1,\n")

    def counts(column, **query):
        found = body(
            api.get(f"/datasets/{dataset['id']}/values", params={"column": column, **query})
        )
        return [(one["value"], one["rows"]) for one in found["values"]]

    assert counts("a", limit=2) == [("x", 2), ("y", 1)]
    assert (counts("B"), counts("c")) == ([(1, 3), (2.5, 1)], [])
    problem(api.get(f"/datasets/{dataset['id']}/values?column=d"), 422, "unknown_column")


def test_value_counts_add_up_over_an_extended_dataset(api):
    first = upload(api, "a,b\nx,-0.0\ny,2.5\ny,7\n")
    both = upload(api, "a,b\ny,0\nz,2.5\nx,0\n", extends=first["id"])
    for column, expected in {
        "a": [("y", 3), ("x", 2), ("z", 1)],
        "b": [(0, 3), (2.5, 2), (7, 1)],
    }.items():
        found = body(api.get(f"/datasets/{both['id']}/values", params={"column": column}))
        assert [(one["value"], one["rows"]) for one in found["values"]] == expected


def test_auto_forecasts_raw_flight_fares(api, reference):
    """Fares fell steeply in March, which must not pass for an effect of the day of the month."""
    dataset = upload(api, reference / "messy/flight_fares.xlsx")
    run = train(
        api, dataset, "Price", featurizer={"kind": "auto"}, filter="Date_of_Journey < '2019-05-30'"
    )
    asked = {"dataset": dataset["id"], "filter": "Date_of_Journey >= '2019-05-30'"}
    metrics = body(api.post(f"/models/{run['model']}/evaluate", json=asked))["metrics"]
    assert abs(metrics["bias"]) < 700
