import gzip
import io
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from app.client import (
    Client,
    ConflictError,
    InvalidError,
    NotFoundError,
    RunCancelledError,
    RunFailedError,
    UsageError,
    connection,
)
from tests.support import ENDLESS, houses, unique

CSV = "x,name\n1,é\n2.5,b\n"
ROWS = [{"x": 1, "name": "é"}, {"x": 2.5, "name": "b"}]


def past_a_title():
    file = io.BytesIO(b"title\n" + CSV.encode())
    file.readline()
    return file


@pytest.mark.parametrize(
    "make",
    [
        CSV.encode,
        lambda: io.StringIO(CSV),
        past_a_title,
        lambda: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(CSV.encode()))),
        lambda: pd.DataFrame(ROWS, index=[7, 3]),
        lambda: pd.DataFrame(ROWS).set_index("x"),
        lambda: pd.DataFrame({"x": [1, "2.5"], "name": pd.Categorical(["é", "b"])}),
        lambda: pa.Table.from_pylist(ROWS).to_reader(),
    ],
)
def test_each_kind_of_data_gives_the_same_rows(client, make):
    dataset = client.upload(make())
    assert client.rows(dataset) == ROWS


def test_periods_and_bins_are_sent_as_they_are_shown(client):
    days = pd.period_range("2024-01", periods=2, freq="D")
    frame = pd.DataFrame({"day": days, "bin": pd.cut([1, 9], [0, 5])})
    assert client.rows(client.upload(frame)) == [
        {"day": "2024-01-01T00:00:00Z", "bin": "(0, 5]"},
        {"day": "2024-01-02T00:00:00Z", "bin": None},
    ]


def test_a_large_table_goes_in_chunks_with_progress(client):
    frame, seen = pd.DataFrame({"x": np.arange(700_000.0)}), []
    dataset = client.upload(frame, on_progress=lambda *step: seen.append(step))
    assert client.rows(dataset, offset=699_999) == [{"x": 699_999}]
    assert len(seen) > 5
    assert seen == sorted(seen)
    assert seen[-1][0] == seen[-1][1] > 5_600_000


def test_reading_options_and_extending(client):
    first = client.upload(b"1;-200\n2;-1\n3;4\n", header=False, missing=[-200, -1])
    both = client.upload(b"4;5\n", extends=first)
    assert [row["column_2"] for row in client.rows(both)] == [None, None, 4, 5]


def test_a_file_that_changes_while_it_is_sent_is_refused(client, tmp_path):
    path = tmp_path / "shrinking.csv"
    path.write_bytes(b"x\n" + b"1\n" * 2**20)
    with pytest.raises(UsageError, match="changed its size"):
        client.upload(path, on_progress=lambda *_: path.write_bytes(b""))


def test_default_inputs_are_those_that_a_run_takes(client):
    dataset = client.upload(pd.DataFrame(houses()).assign(id=range(47)))
    found = client.default_inputs(dataset, target="price", absorb=["frame"])
    assert (found.inputs, found.skipped["id"]) == (["sqft", "beds"], "row_number")
    assert (
        client.run(client.submit(dataset, "price", absorb=["frame"])).spec["inputs"] == found.inputs
    )


def test_results_hold_all_that_the_service_answers(client, api, dataset, model):
    classes = client.train(dataset, "frame", inputs=np.array(["sqft"]), seed=np.int64(1))
    assert classes.coefficients[0].label == "steel"
    for path, result in [
        (f"/datasets/{dataset.id}", dataset),
        (f"/runs/{model.run}", client.run(model.run)),
        (f"/models/{model.ref}", model),
        (f"/models/{classes.ref}", classes),
    ]:
        assert msgspec.to_builtins(result) == api.get(path).json()


def test_a_failed_run_raises_its_error(client, dataset):
    with pytest.raises(RunFailedError, match="largest stable") as caught:
        client.train(dataset, "price", solver={"kind": "gradient_descent", "learning_rate": 50})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.run.status) == ("diverged", "failed")


def test_a_refusal_carries_its_problem(client, dataset):
    with pytest.raises(InvalidError) as caught:
        client.train(
            dataset, "price", solver={"kind": "gradient_descent", "learning_rate": float("nan")}
        )
    assert (caught.value.status, caught.value.field) == (422, "solver.learning_rate")


def test_a_refusal_lists_every_wrong_field(client, dataset):
    with pytest.raises(InvalidError) as caught:
        client.train(dataset, "price", model="ames prices", validation={"holdout": 20})
    name, holdout = pickle.loads(pickle.dumps(caught.value)).errors
    assert (name.field, holdout.field) == ("model", "validation.holdout")
    assert caught.value.detail == f"{name.detail} {holdout.detail}"


def test_a_run_can_be_awaited_cancelled_and_deleted(client, dataset):
    run = client.submit(dataset, "price", solver=ENDLESS)
    try:
        assert not client.wait(run, 0.05).has_ended
        with pytest.raises(ConflictError):
            client.delete_run(run)
    finally:
        client.cancel(run)
    assert client.wait(run).status == "cancelled"
    client.delete_run(run)
    with pytest.raises(NotFoundError):
        list(client.costs(run))


def test_train_tells_of_a_cancellation_by_someone_else(client, dataset):
    name = unique()

    def cancel(event):
        for run in client.runs(model=name, status="running"):
            client.cancel(run)

    with pytest.raises(RunCancelledError):
        client.train(dataset, "price", model=name, solver=ENDLESS, on_event=cancel)


def test_versions_are_paged_promoted_and_deleted(client, model, monkeypatch):
    monkeypatch.setattr(connection, "PAGE_ITEMS", 2)
    name, document = unique(), client.export(model)
    copies = [client.import_model(document, name) for _ in range(5)]
    assert [one.version for one in client.versions(name)] == [5, 4, 3, 2, 1]
    assert [one.version for one in client.versions(name, limit=3)] == [5, 4, 3]
    assert client.promote(copies[2]).live
    assert client.model(name).version == 3
    client.delete_model(copies[0])
    assert [one.version for one in client.versions(name)] == [5, 4, 3, 2]
    client.delete_model(name)
    assert name not in [one.name for one in client.models()]


def test_evaluation_and_sql_agree_with_the_model(client, dataset, model):
    assert client.evaluate(model, dataset).metrics["r2"] == pytest.approx(model.metrics["r2"])
    assert len(client.diagnostics(model)["residuals"]) == 47
    with closing(sqlite3.connect(":memory:")) as database:
        pd.DataFrame(houses()).to_sql("homes", database)
        scored = pd.read_sql(client.export(model, "sql", table="homes"), database)
    assert list(scored.prediction) == pytest.approx(client.predict(model, houses()).predictions)


@pytest.mark.parametrize("ending", ["?x=1", "#x", "/versions", "%3A1", " x", "/../.."])
def test_a_name_never_reaches_another_route(client, model, ending):
    with pytest.raises(NotFoundError):
        client.model(model.name + ending)


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "ftp://127.0.0.1", "http://[::1"])
def test_a_bad_url_is_refused_before_any_call(url):
    with pytest.raises(UsageError, match="should look like"):
        Client(url)


def test_a_bad_key_is_refused_without_being_shown(service):
    with pytest.raises(UsageError) as caught:
        Client(service.url, "secret\nkey")
    assert "secret" not in str(caught.value)


def test_the_client_loads_neither_the_server_nor_array_libraries(environment, houses_csv):
    program = f"""
import sys, fitline
[getattr(fitline, name) for name in fitline.__all__]
client = fitline.Client()
model = client.train(client.upload({str(houses_csv)!r}), "price", inputs=["sqft"])
client.predict(model, [{{"sqft": 1}}])
print(sorted({{"app", "numpy", "pandas", "pyarrow", "pydantic"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"[]\n"
