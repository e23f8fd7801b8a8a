"""Real files through the running service."""

import json
from collections import Counter

import pandas as pd
import pytest

from tests.tables.files import saved

# Rows, and how many columns are numbers, text and timestamps.
REAL = {
    "ames_housing.tsv": (2930, 37, 45, 0),
    "bike_day.csv": (731, 15, 0, 1),
    "islr_advertising.csv": (200, 5, 0, 0),
    "islr_auto.csv": (397, 8, 1, 0),
    "islr_default.csv": (10_000, 2, 2, 0),
    "islr_default.xlsx": (10_000, 3, 2, 0),
    "kc_house_data.csv": (21_613, 19, 1, 1),
    "penguins.csv": (344, 5, 3, 0),
    "penguins_raw.csv": (344, 7, 9, 1),
    "portland_housing.csv": (47, 3, 0, 0),
    "winequality-red.csv": (1599, 12, 0, 0),
    "worldbank_gdp.csv": (264, 56, 4, 0),
}


def upload(api, content, **options):
    response = api.post("/datasets", content=content, params=options)
    assert response.status_code == 201, response.text
    return response.json()


def rows(api, dataset):
    return api.get(f"/datasets/{dataset['id']}/rows", params={"limit": 10_000}).json()["rows"]


@pytest.mark.parametrize("name", REAL)
def test_real_tables_load_with_no_options(api, reference, name):
    dataset = upload(api, (reference / "real" / name).read_bytes())
    types = Counter(column["type"] for column in dataset["columns"])
    assert (dataset["rows"], types["number"], types["text"], types["timestamp"]) == REAL[name]


def test_na_is_a_level_in_ames_and_missing_for_penguins(api, reference):
    ames = rows(api, upload(api, (reference / "real/ames_housing.tsv").read_bytes()))[0]
    assert (ames["Alley"], ames["Sale Type"], ames["PID"]) == ("NA", "WD", "0526301100")
    penguin = rows(api, upload(api, (reference / "real/penguins.csv").read_bytes()))[3]
    assert (penguin["sex"], penguin["body_mass_g"]) == (None, None)


def test_the_workbook_and_the_csv_hold_the_same_values(api, reference):
    text, sheet = (
        rows(api, upload(api, (reference / f"real/islr_default.{kind}").read_bytes()))
        for kind in ("csv", "xlsx")
    )
    assert text == [{name: row[name] for name in text[0]} for row in sheet]


def test_csv_spectrum(api, reference):
    files = sorted((reference / "csv-spectrum/csvs").iterdir())
    assert files
    for file in files:
        expected = json.loads((reference / f"csv-spectrum/json/{file.stem}.json").read_bytes())
        found = rows(api, upload(api, file.read_bytes(), text=list(expected[0])))
        assert [{name: cell or "" for name, cell in row.items()} for row in found] == expected


@pytest.mark.parametrize(
    "slug", ["leading-zero-codes", "late-decimals", "na-is-namibia", "awkward-column-names"]
)
def test_reading_cases_give_their_coefficients(api, reference, slug):
    cases = json.loads((reference / "cases/cases.json").read_bytes())
    case = next(case for case in cases if case["slug"] == slug)
    lines = (reference / f"cases/{slug}.csv").read_bytes().splitlines(keepends=True)
    right = case["right"]
    if "long_variant" in right:
        lines, right = lines[:1] + lines[1:121] * 200 + lines[121:], right["long_variant"]
    dataset = upload(api, b"".join(lines))
    spec = {"dataset": dataset["id"], "target": case["target"], "inputs": case["inputs"]}
    run = api.post("/runs", params={"wait": 60}, json=spec).json()
    assert run["status"] == "succeeded", run
    model = api.get(f"/models/{run['model']}").json()
    found = {each["name"]: each["estimate"] for each in model["coefficients"]}
    assert found == pytest.approx(right["coefficients"], rel=1e-9)
    assert model["metrics"]["rows"] == right["rows_used"]


def test_an_ambiguous_file_is_a_422_that_its_option_settles(api):
    content = b"area;price\n1.400;3\n950;2\n"
    response = api.post("/datasets", content=content)
    assert (response.status_code, response.json()["code"]) == (422, "ambiguous_number")
    assert "decimal=," in response.json()["detail"]
    assert rows(api, upload(api, content, decimal=","))[0]["area"] == 1400


def test_pandas_types_are_read_by_a_service_that_has_not_registered_them(api):
    months = pd.period_range("2024-01", periods=2, freq="M")
    frame = pd.DataFrame({"m": months, "c": pd.Categorical(months), "bin": pd.cut([1, 9], [0, 5])})
    first = {"m": "2024-01-01T00:00:00Z", "c": "2024-01-01T00:00:00Z", "bin": "(0, 5]"}
    assert rows(api, upload(api, saved(frame.to_feather)))[0] == first
    assert rows(api, upload(api, saved(frame[["m"]].to_parquet)))[0] == {"m": first["m"]}


CITIES = "город,y\nОмск,1\nТверь,2\nОмск,3\n"


@pytest.mark.parametrize(
    ("charset", "encoding", "options"),
    [
        ("windows-1251", "cp1251", {}),
        ('"KOI8-R"', "koi8-r", {}),
        ("UTF-16LE", "utf-16-le", {}),
        ("windows-1251", "koi8-r", {"encoding": "koi8-r"}),
        ("ISO-8859-1", "utf-8", {}),
        ("utf-8", "utf-16", {}),
        ("binary", "utf-8", {}),
        ("zlib", "utf-8", {}),
    ],
)
def test_the_charset_of_a_body_or_a_form_field(api, charset, encoding, options):
    content, kind = CITIES.encode(encoding), f"text/csv; charset={charset}"
    body = {"content": content, "headers": {"Content-Type": kind}}
    for request in [body, {"files": {"file": ("a.csv", content, kind)}}]:
        dataset = api.post("/datasets", params=options, **request).json()
        assert rows(api, dataset)[0] == {"город": "Омск", "y": 1}


def test_a_file_is_scored_in_its_charset(api):
    spec = {"dataset": upload(api, CITIES.encode())["id"], "target": "y", "inputs": ["город"]}
    model = api.post("/runs?wait=60", json=spec).json()["model"]
    headers = {"Content-Type": "text/csv; charset=windows-1251"}
    answer = api.post(
        f"/predict/file?model={model}", content=CITIES.encode("cp1251"), headers=headers
    )
    assert "Омск,1,2" in answer.text
