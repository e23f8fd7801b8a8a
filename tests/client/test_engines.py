"""Tables and query results of Polars, DuckDB, ADBC and pyarrow, handed in as they are."""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import adbc_driver_sqlite.dbapi
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from app.client import UsageError
from tests.support import houses

HOUSES = pa.table(houses())


@pytest.fixture
def sources(tmp_path):
    for start in (0, 10):
        part = HOUSES.slice(start, 10 if not start else None)
        pl.from_arrow(part).write_parquet(tmp_path / f"{start}.parquet")
    files = str(tmp_path / "*.parquet")

    def adbc():
        cursor.execute("select * from houses")
        return cursor

    with adbc_driver_sqlite.dbapi.connect() as database, database.cursor() as cursor:
        cursor.adbc_ingest("houses", HOUSES)
        yield {
            "polars": lambda: pl.from_arrow(HOUSES),
            "categorical": lambda: pl.from_arrow(HOUSES).cast({"frame": pl.Categorical}),
            "lazy": lambda: pl.scan_parquet(files),
            "relation": lambda: duckdb.read_parquet(files),
            "adbc cursor": adbc,
            "adbc reader": lambda: adbc().fetch_record_batch(),
            "dataset": lambda: pyarrow.dataset.dataset(tmp_path),
        }


def test_every_source_is_uploaded_and_scored_alike(client, sources):
    dataset = client.upload(HOUSES)
    model = client.train(dataset, "price", inputs=["sqft", "frame"])
    expected = client.predict(model, HOUSES.to_pylist()).predictions
    for name, make in sources.items():
        assert client.rows(client.upload(make())) == client.rows(dataset), name
        assert client.predict(model, make()).predictions == pytest.approx(expected), name
        assert client.predict_table(model, make())["prediction"].to_pylist() == pytest.approx(
            expected
        )


QUERY = """
select (n * n % 7)::hugeint as big, (n % 5 / 8)::decimal(9, 3) as amount,
    to_months((n % 3 * 7)::int) + to_hours(n) as span,
    (['a', 'b'])[1 + n % 2]::enum('a', 'b') as kind,
    timestamptz '2024-03-01 10:00:00+02' + to_days((n * n % 11)::int) as moment,
    time '10:00:00' + to_hours(n // 20) as clock, sin(n) as y
from range(40) as t(n)
"""
POLARS = pl.DataFrame(
    {
        "big": pl.Series([n * n % 7 for n in range(40)], dtype=pl.Int128),
        "amount": [Decimal(n % 5) / 8 + Decimal("1.000") for n in range(40)],
        "span": pl.Series([timedelta(hours=n) for n in range(40)], dtype=pl.Duration("ns")),
        "kind": pl.Series(["a", "b"] * 20, dtype=pl.Enum(["a", "b"])),
        "moment": [datetime(2024, 3, 1 + n * n % 11, tzinfo=UTC) for n in range(40)],
        "clock": [time(10 + n // 20) for n in range(40)],
        "y": np.sin(np.arange(40)),
    }
).with_columns(pl.col("moment").dt.convert_time_zone("Asia/Tokyo"))


@pytest.mark.parametrize("make", [lambda: duckdb.sql(QUERY), lambda: POLARS])
def test_each_type_is_predicted_as_it_was_uploaded(client, make):
    dataset = client.upload(make())
    types = ["number", "number", "number", "text", "timestamp", "number", "number"]
    assert [column.type for column in dataset.columns] == types
    inputs = [column.name for column in dataset.columns[:-1]]
    model = client.train(dataset, "y", inputs=inputs)
    errors = np.sin(np.arange(40)) - client.predict(model, make()).predictions
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(model.metrics["rmse"])


def test_durations_and_periods_are_sent_alike_in_rows_and_frames(client):
    quarters = pd.PeriodIndex(["2024Q1", "2024Q2", "2024Q4", "2025Q3"], freq="Q")
    laps = pd.to_timedelta([1, 5, 2, 30], "h").as_unit("ns")
    days = (quarters.start_time - quarters.start_time[0]).days
    frame = pd.DataFrame({"q": quarters, "lap": laps, "y": days + laps.total_seconds()})
    model = client.train(client.upload(frame), "y", inputs=["q", "lap"])
    for lap in [laps[0], laps[0].to_pytimedelta(), laps[0].to_timedelta64(), laps.to_numpy()[:1]]:
        quarter = [quarters[1]] if isinstance(lap, np.ndarray) else quarters[1]
        assert client.predict(model, {"q": quarter, "lap": lap}).predictions == [
            pytest.approx(3691)
        ]


def test_polars_text_is_sent_once(client):
    frame, seen = pl.DataFrame({"s": [f"{n:0200}" for n in range(50_000)]}), []
    client.upload(frame, on_progress=lambda sent, total: seen.append(total))
    assert seen[0] < 11_000_000
    assert client.rows(client.upload(pl.Series("a", [1]))) == [{"a": 1}]


def test_a_column_alone_is_no_table(client):
    with pytest.raises(UsageError):
        client.upload(pa.chunked_array([[1]]))
