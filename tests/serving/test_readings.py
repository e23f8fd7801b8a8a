"""A value means to a model what it meant in the training file. Right values are statsmodels'."""

import csv
import io
import json
from functools import cache

import pandas as pd
import pytest

from tests.serving.test_predict_file import scored
from tests.support import body, predict, problem, train, unique, upload
from tests.tables.files import sample, saved

PERCENT_CSV, PERCENT_XLSX = "percent-csv-vs-workbook.csv", "percent-csv-vs-workbook.xlsx"
LENIENT = {"missing": "impute", "unknown_category": "average"}
HOURLY = {"featurizer": {"kind": "custom", "features": ["category(hour(at))"]}}
MONTHS = [f"{month}/1/{year}" for year in (2014, 2015, 2016) for month in range(1, 13)]
LOCAL = "at,kw\n" + "".join(f"2025-03-0{d} {h}:00,{h + d}\n" for d in (1, 2) for h in (10, 17))
CASES = {
    "code": (sample("missing-code-forgotten.csv"), {"missing": "-999"}, "load", LENIENT),
    "percent": (sample(PERCENT_CSV), {}, "margin", {}),
    "fraction": (sample(PERCENT_XLSX), {}, "margin", {}),
    "pool": (sample("na-text-at-predict.csv"), {}, "price", LENIENT),
    "zip": (sample("zip-lost-zeros.csv"), {}, "rent", {"unknown_category": "average"}),
    "offsets": (sample("local-hour-lost.csv"), {}, "kw", HOURLY),
    "local": (LOCAL, {}, "kw", HOURLY),
    "trend": (LOCAL, {}, "kw", {}),
    "power": ("horsepower,y\n60.5,60.5\n99,99\n200,200\n", {}, "y", {}),
    "german": ("x;y\n1,5;1,5\n2,25;2,25\n7;7\n", {}, "y", {}),
    "thousands": ("x;y\n1.400,5;1400,5\n950;950\n7;7\n", {}, "y", {}),
    "hundreds": ("x;y\n400,5;400,5\n950;950\n7;7\n", {}, "y", {}),
    "no_gaps": ("x,y\n1,1\n2,2\n6,6\n", {}, "y", LENIENT),
    "us": ("day,y\n1/13/1970,12\n1/20/1970,19\n3/1/1970,59\n", {}, "y", {}),
    "dollars": ("x,y\n$1,1\n$2,2\n$5,5\n", {}, "y", {}),
    "namibia": ("land,y\nNA,1\nNA,1\nZA,3\nZA,3\n", {}, "y", LENIENT),
}


@pytest.fixture(scope="module")
def case(api):
    @cache
    def trained(name):
        data, options, target, spec = CASES[name]
        return train(api, upload(api, data, **options), target, **spec)["model"]

    return trained


def as_file(row):
    return json.dumps([row])


@pytest.mark.parametrize(
    ("name", "row", "right"),
    [
        ("code", {"temp": -999}, 48.97),
        ("code", {"temp": "-999.0"}, 48.97),
        ("percent", {"discount": "12%"}, 758.326086956522),
        ("percent", {"discount": 12}, 758.326086956522),
        ("fraction", {"discount": 0.12}, 758.326086956522),
        ("pool", {"pool": "NA", "lot": 7}, 227.9706203892872),
        ("pool", {"pool": "n/a", "lot": 7}, 227.9706203892872),
        ("zip", {"zip": "501", "size": 2}, 92.17816623054681),
        ("zip", {"zip": 501.0, "size": 2}, 92.17816623054681),
        ("offsets", {"at": "2025-03-11T10:00:00-06:00"}, None),
        ("local", {"at": "2025-03-11T10:00:00Z"}, 11.5),
        ("trend", {"at": "2025-03-01T12:00:00+0200"}, None),
        ("german", {"x": "1,400"}, 1.4),
        ("german", {"x": "1.400"}, 1.4),
        ("thousands", {"x": "1.400"}, 1400),
        ("thousands", {"x": 1.125}, 1.125),
        ("us", {"day": "01/02/1970"}, 1),
        ("us", {"day": "19700201"}, 31),
        ("hundreds", {"x": "12.125"}, 12.125),
        ("no_gaps", {"x": "N/A"}, 3),
        ("dollars", {"x": "($3)"}, -3),
        ("namibia", {"land": "NA"}, 1),
    ],
)
def test_every_route_gives_the_right_value(api, case, database, name, row, right):
    [value] = predict(api, case(name), [row])["predictions"]
    assert value == pytest.approx(value if right is None else right, rel=1e-9)
    [line] = scored(api, case(name), as_file(row))
    assert float(line["prediction"]) == pytest.approx(value)
    kinds = {key: "double precision" for key, cell in row.items() if type(cell) is not str}
    assert database.predict(api, case(name), [row], **kinds) == pytest.approx([value])


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("fraction", {"discount": "12%"}, "per cent sign"),
        ("dollars", {"x": "€3"}, "'€'"),
        ("offsets", {"at": "2025-03-11T10:00:00"}, "no time zone"),
        ("local", {"at": "2025-03-11T10:00:00-07:00"}, "has an offset"),
    ],
)
def test_every_route_refuses_another_scale(api, case, database, name, row, cause):
    answer = api.post("/predict", json={"model": case(name), "rows": [row]})
    assert cause in problem(answer, 422, "wrong_type")["detail"]
    [line] = scored(api, case(name), as_file(row))
    assert (line["prediction"], cause in line["error"]) == ("", True)
    assert database.predict(api, case(name), [row]) == [None]


def test_a_sheet_and_its_csv_are_not_taken_for_each_other(api, case):
    for name, other in (("percent", PERCENT_XLSX), ("fraction", PERCENT_CSV)):
        lines = scored(api, case(name), sample(other))
        assert all("per cent" in line["error"] and not line["prediction"] for line in lines)
        judged = api.post(f"/models/{case(name)}/evaluate", json=named(upload(api, sample(other))))
        assert "per cent" in problem(judged, 422, "wrong_type")["detail"]
    signed, bare, zero = scored(api, case("percent"), "discount\n12%\n0.12\n0\n")
    assert [bool(line["error"]) for line in (signed, bare, zero)] == [False, True, False]


def test_a_typed_time_has_the_zone_of_its_column(api, case, database):
    times = pd.DataFrame({"at": pd.to_datetime(["2025-03-11T10:00:00"])})
    [line] = scored(api, case("offsets"), saved(times.to_parquet))
    assert "no time zone" in line["error"]
    times["at"] = times["at"].dt.tz_localize("America/Denver")
    [line] = scored(api, case("offsets"), saved(times.to_parquet))
    row = {"at": "2025-03-11T10:00:00-06:00"}
    right = pytest.approx(predict(api, case("offsets"), [row])["predictions"])
    assert [float(line["prediction"])] == right
    assert database.predict(api, case("offsets"), [row], at="timestamptz") == right
    local = [{"at": "2025-03-11 10:00:00"}]
    assert database.predict(api, case("offsets"), local, at="timestamp") == [None]


@pytest.mark.parametrize(
    ("name", "data", "odd", "first"),
    [
        ("power", sample("one-decimal-comma.csv"), "99,5", 60),
        ("us", "day\n" + "\n".join([*MONTHS[1:9], "13/1/2015"]), "13/1/2015", 16102),
        ("thousands", "x;n\n" + "1.400;a\n2.500;a\n" * 3 + "99.5;a\n", "99.5", 1400),
    ],
    ids=range(3),
)
def test_an_odd_cell_is_its_own_rows_fault(api, case, name, data, odd, first):
    lines = scored(api, case(name), data)
    [error] = [line["error"] for line in lines if line["error"]]
    assert f"'{odd}'" in error
    assert float(lines[0]["prediction"]) == pytest.approx(first)


def test_a_file_that_shows_its_own_style_is_read_so(api, case):
    lines = scored(api, case("us"), "day\n02/01/1970\n13/01/1970\n20/01/1970\n")
    assert [float(line["prediction"]) for line in lines] == pytest.approx([1, 12, 19])
    [line] = scored(api, case("us"), "day\n02/01/1970\n", date_order="dmy")
    assert float(line["prediction"]) == pytest.approx(1)
    [line] = scored(api, case("power"), "horsepower;other\n1.400;2,5\n")
    assert float(line["prediction"]) == pytest.approx(1400)


def test_a_point_is_a_thousand_only_near_such_amounts(api, case, database):
    lines = [scored(api, case(name), "x;n\n1.200;a\n")[0] for name in ("german", "hundreds")]
    assert [float(line["prediction"]) for line in lines] == pytest.approx([1200, 1200])
    assert predict(api, case("german"), [{"x": "1.200"}])["predictions"] == pytest.approx([1.2])
    answer = api.post("/predict", json={"model": case("hundreds"), "rows": [{"x": "1.200"}]})
    assert "1.2 or 1200" in problem(answer, 422, "wrong_type")["detail"]
    assert database.predict(api, case("hundreds"), [{"x": "1.200"}]) == [None]


def test_a_ragged_row_loses_only_itself(api, case):
    lines = scored(api, case("power"), "id,horsepower,n\na,70,1\nb,80\nc,90,5,1\nd,95,1\n")
    assert [line["id"] for line in lines] == ["a", "b", "c", "d"]
    assert [line["error"][:18] for line in lines] == [
        *("", "Line 3 has 2 cells", "Line 4 has 4 cells", "")
    ]
    assert [bool(line["prediction"]) for line in lines] == [True, False, False, True]


def test_doubtful_rows_are_warned_of(api, case):
    rows = [
        {"pool": "good", "lot": 7},
        {"pool": "tiled", "lot": 700},
        {"pool": "good", "lto": 7},
        {"pool": "NA", "lot": None},
    ]
    warnings = predict(api, case("pool"), rows)["warnings"]
    assert [(one["code"], one["detail"][:16]) for one in warnings] == [
        ("out_of_range", "In row 1, 'lot' "),
        ("imputed", "In row 2, 'lot' "),
        ("imputed", "In row 3, 'pool'"),
        ("averaged", "In row 1, 'pool'"),
    ]
    assert "2 rows in all" in warnings[1]["detail"]
    alone = [predict(api, case("pool"), [row]).get("warnings", []) for row in rows]
    assert [len(one) for one in alone] == [0, 2, 1, 2]
    fine, new, gap, gaps = (one["warning"] for one in scored(api, case("pool"), json.dumps(rows)))
    assert fine == ""
    assert "'lot' is outside the range" in new
    assert "'pool' has the new level 'tiled'" in new
    assert gap == "Column 'lot' is missing, so it is imputed."
    assert gaps.count("imputed") == 2


def test_new_levels_of_any_type_are_warned_of(api):
    table = {
        "n": [1, 2, 1, 2],
        "day": ["2024-01-01"] * 2 + ["2024-01-02T10:00"] * 2,
        "y": [1, 2, 4, 7],
    }
    features = {"kind": "custom", "features": ["category(n)", "category(day)"]}
    ref = train(api, upload(api, table), "y", featurizer=features, **LENIENT)["model"]
    assert "warnings" not in predict(api, ref, [{"n": 2, "day": "2024-01-02T10:00"}])
    warnings = predict(api, ref, [{"n": 3, "day": "2024-01-02"}])["warnings"]
    assert [one["code"] for one in warnings] == ["averaged"] * 2
    features = {"kind": "custom", "features": ["category(month(day))", "n"]}
    ref = train(api, upload(api, table), "y", featurizer=features, **LENIENT)["model"]
    rows = [{"n": 1, "day": "2024-01-09"}, {"n": 1, "day": "2024-03-01"}]
    assert "warnings" not in predict(api, ref, rows[:1])
    for some in (rows, rows[1:]):
        [warning] = predict(api, ref, some)["warnings"]
        assert "'month(day)' has the new level 3" in warning["detail"]


@pytest.mark.parametrize(
    "inputs", [{"rows": [{}]}, {"rows": [{"lot": 7}, {"lto": 7}]}, {"columns": {"lto": [7]}}]
)
def test_a_row_with_no_input_at_all_is_refused(api, case, inputs):
    answer = api.post("/predict", json={"model": case("pool"), **inputs})
    assert "none of the model's inputs" in problem(answer, 422, "missing_input")["detail"]


def test_a_model_with_no_readings_takes_values_as_they_are(api, case, database):
    def without_readings(name):
        export = body(api.get(f"/models/{case(name)}/export"))
        for one in [*export["report"]["inputs"], *export["predictor"]["inputs"]]:
            del one["reading"]
        copy = body(api.post("/models", params={"name": unique()}, json=export), 201)
        return f"{copy['name']}:1"

    code, pool = without_readings("code"), without_readings("pool")
    assert predict(api, code, [{"temp": -999}, {}])["predictions"] == pytest.approx(
        [-3003.227, 48.97], abs=0.01
    )
    row = {"pool": "NA", "lot": "7"}
    assert predict(api, pool, [row])["predictions"] == pytest.approx([255.75], abs=0.01)
    assert database.predict(api, pool, [row]) == pytest.approx([255.75], abs=0.01)
    assert float(scored(api, pool, as_file(row))[0]["prediction"]) == pytest.approx(
        227.97, abs=0.01
    )


def named(dataset):
    return {"dataset": dataset["id"]}


JUDGED = "zip,pool,x,w,y\n" + "".join(
    f"{['00501', '02139', '94110'][n % 3]},{['a', 'b', 'a', 'NA'][n % 4]},"
    f"{'NA' if n == 5 else -999 if n % 7 == 0 else n},{-999 if n == 9 else 1 + n % 2},"
    f"{-999 if n == 11 else n * n % 17}\n"
    for n in range(40)
)


def test_a_dataset_that_was_read_otherwise_is_reconciled(api):
    first = upload(api, JUDGED, missing="-999")
    lost = JUDGED.replace("00501", "501").replace("02139", "2139")
    second = upload(api, lost, text=["zip", "pool"])
    spec = {"weights": "w", "missing": "impute"}
    runs = [train(api, first, "y", validation=named(one), **spec) for one in (first, second)]
    same, other = (body(api.get(f"/models/{run['model']}")) for run in runs)
    assert other["validation_metrics"] == pytest.approx(same["validation_metrics"])
    judged = body(api.post(f"/models/{runs[0]['model']}/evaluate", json=named(second)))["metrics"]
    assert (judged["rows"], judged["rmse"]) == (38, pytest.approx(same["metrics"]["rmse"]))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("dollars", "x,y\n€1,1\n", "'€'"),
        ("dollars", "x,y\n$1,1%\n", "'y'"),
        ("offsets", LOCAL, "no time zone"),
        ("namibia", "land,y\nNA,1\nZA,NA\n", "text=land"),
    ],
    ids=range(4),
)
def test_a_dataset_on_another_scale_is_refused(api, case, name, data, cause):
    other = upload(api, data)
    judged = api.post(f"/models/{case(name)}/evaluate", json=named(other))
    assert cause in problem(judged, 422, "wrong_type")["detail"]
    run = {
        **named(upload(api, CASES[name][0])),
        "target": CASES[name][2],
        "validation": named(other),
    }
    assert problem(api.post("/runs", json=run), 422)["field"] == "validation.dataset"


def test_the_king_county_file_as_it_is(api, reference, database):
    text = (reference / "real/kc_house_data.csv").read_text()
    head = "\n".join(text.splitlines()[:300])
    features = {"kind": "custom", "features": ["spline(date, 4)", "log(sqft_living)", "floors"]}
    ref = train(api, upload(api, head), "price", featurizer=features)["model"]
    rows = list(csv.DictReader(io.StringIO(head)))
    right = predict(api, ref, rows)["predictions"]
    found = database.predict(api, ref, [*rows, rows[0] | {"floors": ""}])
    assert found == [*map(pytest.approx, right), None]


def test_a_date_that_stands_for_a_gap_is_one_everywhere(api, database):
    data = "day,y\n1970-01-02,1\n1900-01-01,3\n1970-01-06,5\n"
    ref = train(api, upload(api, data, missing="1900-01-01"), "y", missing="impute")["model"]
    row = {"day": "1900-01-01"}
    [line] = scored(api, ref, saved(pd.DataFrame([row]).astype("datetime64[s]").to_parquet))
    found = [*predict(api, ref, [row])["predictions"], float(line["prediction"])]
    assert found + database.predict(api, ref, [row], day="date") == pytest.approx([3] * 3)
    judged = body(api.post(f"/models/{ref}/evaluate", json=named(upload(api, data))))
    assert judged["metrics"]["rmse"] == pytest.approx(0, abs=1e-9)
