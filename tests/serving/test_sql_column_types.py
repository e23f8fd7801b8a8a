"""The PostgreSQL export reads a column of any type, and no cell fails the query."""

import io
import math
import random
import struct
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.core.reading import Reading
from app.serving.sql.cells import read_cell
from app.serving.sql.dialects import POSTGRESQL
from tests.serving.databases import Database
from tests.serving.homes import ROW
from tests.support import predict, train, upload

OTHER_TYPES = {
    "boolean": "true",
    "integer": "20240131",
    "money": "12",
    "date": "5874897-12-31",
    "timestamptz": "-infinity",
    "time": "10:00",
    "interval": "1 day",
    "uuid": "00000000-0000-0000-0000-000000000000",
    "json": '{"a": 1}',
    "bytea": "abc",
    "integer[]": "{1,2}",
}


@pytest.fixture
def postgres():
    database = Database("postgresql")
    with closing(database.connection):
        yield database


def read(database, kind, cells, input_type="number", **options):
    value = read_cell("input.cell", Reading(type=input_type), POSTGRESQL, **options)
    rows = [{"place": place, "cell": cell} for place, cell in enumerate(cells)]
    query = f"SELECT encode(float8send({value}), 'hex') FROM input ORDER BY place"
    found = database.run(query, rows, {"place": "integer", "cell": kind})
    return [row[0] and struct.unpack(">d", bytes.fromhex(row[0]))[0] for row in found]


@pytest.mark.parametrize("trained_on", ["float64", "float32"])
@pytest.mark.parametrize(
    "spec",
    [
        {"featurizer": {"kind": "custom", "features": ["category(k)"]}},
        {"featurizer": {"kind": "custom", "features": ["smooth(category(k))"]}},
        {"featurizer": {"kind": "custom", "features": ["k <= 0.1", "k == 0.3", "floor(10 * k)"]}},
        {"inputs": ["x"], "absorb": ["k"]},
    ],
    ids=["category", "smooth", "comparisons", "absorb"],
)
def test_a_real_column_means_what_it_meant_in_training(api, postgres, spec, trained_on):
    generator = np.random.default_rng(0)
    k, x = np.tile([0, 0.1, 0.25, 0.3, 0.7, 1], 10).astype(trained_on), np.arange(60.0)
    file = io.BytesIO()
    pq.write_table(pa.table({"k": k, "x": x, "y": np.sin(40 * k) + generator.random(60)}), file)
    ref = train(api, upload(api, file.getvalue()), "y", **spec)["model"]
    rows = [{"k": one, "x": "3"} for one in k[:6].tolist()]
    expected = predict(api, ref, rows)["predictions"]
    assert postgres.predict(api, ref, rows, k="real", x="money") == pytest.approx(expected)


@pytest.mark.parametrize("digits", [1, 0, -3])
def test_floats_are_exact_however_the_session_prints_them(postgres, digits):
    postgres.connection.execute(f"SET extra_float_digits = {digits}")
    generator = random.Random(0)
    doubles = [generator.uniform(-1, 1) * 10.0 ** generator.randint(-99, 300) for _ in range(200)]
    doubles += [0.0, 0.1, 1.7976931348623157e308, math.inf, None]
    assert read(postgres, "double precision", doubles) == doubles
    singles = np.float32([0, 0.1, -1234567, 1e-45, 3.4028235e38, math.pi]).tolist()
    assert read(postgres, "real", singles, as_float32=True) == singles
    assert read(postgres, "real", ["0.1", "-1234567", "1e-30"]) == [0.1, -1234567, 1e-30]


def test_numeric_and_money_cells(postgres):
    cells = ["1e400", "-1e400", "1e-400", "1e305", "0.1", "0." + "3" * 400, None]
    expected = [math.inf, math.inf, 0, 1e305, 0.1, 1 / 3, None]
    assert read(postgres, "numeric", cells) == expected
    assert read(postgres, "money", ["1234567.89", "-0.1", None]) == [1234567.89, -0.1, None]
    assert read(postgres, "numeric(5, 2)", ["1", "0", "2"], "boolean") == [1, 0, math.inf]
    postgres.connection.execute("CREATE DOMAIN pg_temp.price AS money")
    assert read(postgres, "pg_temp.price", ["1200.5"]) == [1200.5]


@pytest.mark.parametrize("style", ["ISO", "German", "SQL, MDY"])
def test_times_are_read_in_any_date_style(postgres, style):
    postgres.connection.execute(f"SET DateStyle = '{style}'; SET TimeZone = 'Asia/Kolkata'")
    assert read(postgres, "date", ["1970-02-03"], "timestamp") == [33]
    assert read(postgres, "timestamp", ["1970-02-03 06:00"], "timestamp") == [33.25]
    assert read(postgres, "timestamptz", ["1970-02-03 06:00Z"], "timestamp") == [33.25]


@pytest.mark.parametrize("input_type", ["number", "boolean", "timestamp"])
def test_a_column_of_another_type_is_unreadable_and_does_not_fail(postgres, input_type):
    found = {
        kind: read(postgres, kind, [cell], input_type)[0] for kind, cell in OTHER_TYPES.items()
    }
    assert {kind: value for kind, value in found.items() if math.isfinite(value)} == {
        "number": {"integer": 20240131, "money": 12},
        "boolean": {"boolean": 1},
        "timestamp": {"integer": 19753},
    }[input_type]


def test_a_collation_that_ignores_case_changes_nothing(api, model, postgres):
    postgres.connection.execute(
        "CREATE COLLATION pg_temp.any_case"
        " (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    )
    rows, kind = [ROW, ROW | {"frame": "STEEL"}], "text COLLATE pg_temp.any_case"
    found = postgres.predict(api, model("plain"), rows, frame=kind, sqft=kind, sold=kind)
    assert found == [pytest.approx(predict(api, model("plain"), [ROW])["predictions"][0]), None]


def test_a_tiny_number_does_not_underflow(api, postgres):
    columns = {"x": [10 * (row % 20) for row in range(80)], "y": [row % 7 for row in range(80)]}
    featurizer = {"kind": "custom", "features": ["smooth(x)", "fourier(x, 70, 1)", "log1p(x)"]}
    ref = train(api, upload(api, columns), "y", featurizer=featurizer)["model"]
    rows = [{"x": 5e-324}, {"x": -5e-324}, {"x": 1e-320}]
    found = postgres.predict(api, ref, rows, x="double precision")
    assert found == pytest.approx(predict(api, ref, rows)["predictions"])


@pytest.mark.parametrize("kind", ["curves", "functions", "smooths", "learned", "counts", "upper"])
def test_no_extreme_number_fails_the_query(api, model, postgres, kind):
    names = ["sqft", "beds", "year", "trust"]
    sizes = ["5e-324", "1e-310", "1e-300", "1e-160", "1e160", "1e300", "1.7e308", "1e400"]
    rows = [ROW | {name: sign + size} for name in names for size in sizes for sign in "+-"]
    found = postgres.predict(api, model(kind), [ROW, *rows], **dict.fromkeys(names, "numeric"))
    assert found[0] == pytest.approx(predict(api, model(kind), [ROW])["predictions"][0])
