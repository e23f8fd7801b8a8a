"""Training rows, sent back as they were written, get their fitted values by every route."""

import csv
import io
import random
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from tests.serving.test_predict_file import scored
from tests.support import body, predict, train, upload
from tests.tables.files import as_parquet

ROWS = 120


def german(text):
    return text.translate(str.maketrans(".,", ",."))


# How numbers and dates are written in each table, its delimiter, and its mark for a gap.
LOCALES = {
    "us": (str, "%m/%d/%Y %I:%M %p", "${}", ",", "NA"),
    "german": (german, "%d.%m.%y %H:%M", "{} €", ";", "-"),
    "british": (str, "%a, %d %b %Y %H:%M:%S", "£{}", "\t", "#N/A"),
    "compact": (str, "%Y%m%dT%H%M%S", "{}", "|", "?"),
}


def untidy_table(locale):
    """Rows of cells as written, and of the values that they mean, with None for a gap."""
    spell, date_format, money, _, mark = LOCALES[locale]
    rng = random.Random(locale)

    def cells():
        cost, units = rng.randrange(-200_000, 900_000) / 100, rng.randrange(500, 30_000)
        amount = money.format(spell(f"{abs(cost):,.2f}"))
        rate, heat = rng.randrange(1, 400) / 10, rng.randrange(-200, 400) / 10
        sold = datetime(2023, 1, 1) + timedelta(minutes=rng.randrange(500_000))
        seen = sold.replace(tzinfo=timezone(timedelta(minutes=rng.choice([-420, 0, 330]))))
        seen += timedelta(days=rng.randrange(300))
        paid, code = rng.random() < 0.5, rng.choice(["00501", "02139", "94110"])
        pool, land = rng.choice(["good", "great"]), rng.choice(["None", "ZA", "crépi"])
        return {
            "cost": (f"({amount})" if cost < 0 else amount, cost),
            "units": (spell(f"{units:,}"), units),
            "rate": (spell(f"{rate}%"), rate),
            "heat": rng.choice([(spell(f" {heat} "), heat)] * 5 + [(spell("-999.0"), None)]),
            "sold": (sold.strftime(date_format), (sold - datetime(1970, 1, 1)) / timedelta(1)),
            "seen": (seen.strftime("%Y-%m-%dT%H:%M:%S%z"), seen.timestamp() / 86_400),
            "paid": (rng.choice([str.upper, str.lower])(str(paid)), float(paid)),
            "zip": (code, code),
            "pool": (f"{pool} ", pool),
            "land": (land, land),
        }

    written, meant = [], []
    for _ in range(ROWS):
        row = {
            name: (rng.choice([mark, ""]), None) if rng.random() < 0.08 else pair
            for name, pair in cells().items()
        }
        y = round(rng.gauss(0, 10), 2)
        written.append({name: pair[0] for name, pair in row.items()} | {"y": spell(str(y))})
        meant.append({name: pair[1] for name, pair in row.items()} | {"y": y})
    return written, meant


def fitted_values(meant):
    """Least squares, with a number's gaps at its mean, and text's as a level."""
    columns = [np.ones(ROWS)]
    for name in list(meant[0])[:-1]:
        values = [row[name] for row in meant]
        if name in ("zip", "pool", "land"):
            columns += [np.array([one == level for one in values]) for level in set(values)]
        else:
            numbers = np.array(values, float)
            columns.append(np.nan_to_num(numbers - np.nanmean(numbers)) / np.nanstd(numbers))
    design = np.column_stack(columns)
    return design @ np.linalg.lstsq(design, [row["y"] for row in meant])[0]


def as_text(rows, delimiter):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.fixture(scope="module", params=LOCALES)
def trained(api, request):
    written, meant = untidy_table(request.param)
    delimiter = LOCALES[request.param][3]
    first = upload(api, as_text(written[:80], delimiter), missing="-999")
    dataset = upload(api, as_text(written[80:], delimiter), extends=first["id"])
    ref = train(api, dataset, "y", missing="impute")["model"]
    return ref, written, delimiter, pytest.approx(fitted_values(meant).tolist(), abs=1e-7)


def test_by_predict(api, trained):
    ref, rows, _, fitted = trained
    assert predict(api, ref, rows)["predictions"] == fitted
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    answer = body(api.post("/predict", json={"model": ref, "columns": columns}))
    assert answer["predictions"] == fitted
    tensors = [
        {"name": name, "datatype": "BYTES", "shape": [ROWS], "data": values}
        for name, values in columns.items()
    ]
    path = "/v2/models/{}/versions/{}/infer".format(*ref.split(":"))
    assert body(api.post(path, json={"inputs": tensors}))["outputs"][0]["data"] == fitted


def test_by_file(api, trained):
    ref, rows, delimiter, fitted = trained

    def predictions(file):
        return [float(row["prediction"]) for row in scored(api, ref, file)]

    assert predictions(as_text(rows, delimiter)) == fitted
    assert predictions(as_parquet(pa.Table.from_pylist(rows))) == fitted
    # A few rows leave more ambiguous than the whole file does.
    some = [as_text(rows[start : start + 3], delimiter) for start in range(0, 18, 3)]
    assert [value for file in some for value in predictions(file)] == pytest.approx(
        fitted.expected[:18]
    )


def test_by_sql(api, trained, database):
    ref, rows, _, fitted = trained
    assert database.predict(api, ref, rows) == fitted


def test_by_an_imported_copy(api, trained):
    ref, rows, _, fitted = trained
    export = api.get(f"/models/{ref}/export").content
    copy = body(api.post("/models", params={"name": f"{ref[:-2]}-copy"}, content=export), 201)
    assert predict(api, copy["name"], rows)["predictions"] == fitted
