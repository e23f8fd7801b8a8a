import io
import os
from itertools import islice
from types import SimpleNamespace

import pandas as pd
import pytest

from app.client import AuthError, Client, ConnectionFailedError, Run, UnavailableError, retries
from tests.client.relay import cut, lose, replace
from tests.support import ENDLESS, costs, houses, unique

STEPS = {"kind": "gradient_descent", "learning_rate": 0.01, "max_iterations": 900, "tolerance": 0}


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between tries, which pass on a clock of their own and take no time."""
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=lambda: sum(taken), time=lambda: 0)
    monkeypatch.setattr(retries, "time", clock)
    return taken


def test_a_lost_answer_makes_no_twin(relay, relayed, pauses, houses_csv):
    for data in [houses_csv, io.StringIO(houses_csv.read_text()), pd.DataFrame(houses())]:
        name = unique()
        relay.faults += [lose, replace(502)]
        dataset = relayed.upload(data, name)
        assert [one.rows for one in relayed.datasets() if one.name == name] == [47]
    relay.faults.append(lose)
    model = relayed.train(dataset, "price", model=name)
    assert len(list(relayed.runs(model=name))) == 1
    document = relayed.export(model)
    relay.faults.append(lose)
    assert relayed.import_model(document, name).version == 2
    assert len(pauses) == 8


def test_a_deletion_whose_answer_was_lost_succeeds(relay, relayed, pauses):
    dataset = relayed.upload(b"x\n1\n")
    relay.faults.append(lose)
    relayed.delete_dataset(dataset)
    assert dataset not in relayed.datasets()


def test_a_stream_that_cannot_be_rewound_is_sent_once(relay, relayed):
    reader, writer = os.pipe()
    os.write(writer, b"x\n1\n")
    os.close(writer)
    relay.faults.append(lose)
    with open(reader, "rb") as pipe, pytest.raises(ConnectionFailedError, match="connection_lost"):
        relayed.upload(pipe)
    assert relay.requests.count(b"POST /datasets") == 1


def test_retry_after_is_obeyed_within_the_budget(relay, relayed, pauses, model):
    date = "Retry-After: Thu, 01 Jan 1970 00:00:09 GMT"
    relay.faults += [replace(503, "Retry-After: 7"), replace(429, date)]
    assert relayed.model(model) == model
    relay.faults.append(replace(503, "Retry-After: 3600"))
    with pytest.raises(UnavailableError):
        relayed.model(model)
    assert pauses == [7, 9]


def test_a_cut_file_of_predictions_is_an_error(relay, relayed, model, houses_csv):
    relay.faults.append(cut(900))
    with pytest.raises(ConnectionFailedError):
        relayed.predict_file(model, houses_csv, io.BytesIO())


def test_costs_resume_after_cuts(api, client, relay, relayed, pauses, dataset):
    run = client.wait(client.submit(dataset, "price", solver=STEPS))
    relay.faults += [cut(5_000), cut(7_001), lose, cut(20_002)]
    points = [(point.iteration, point.cost) for point in relayed.costs(run)]
    assert points == [(point["iteration"], point["cost"]) for point in costs(api, {"id": run.id})]
    assert not relay.faults
    assert [event for event in client.events(run) if isinstance(event, Run)] == [run]


def test_ctrl_c_before_the_answer_still_cancels(client, relay, relayed, dataset, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    name = unique()
    relay.faults.append(lose)
    monkeypatch.setattr(retries.Backoff, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        relayed.train(dataset, "price", model=name, solver=ENDLESS)
    assert [client.wait(run, 30).status for run in client.runs(model=name)] == ["cancelled"]


def test_keys_a_restart_and_a_full_queue(start_service, houses_csv, monkeypatch, request):
    """One test, as a service of its own is slow to start."""
    service = start_service(FITLINE_API_KEYS="k", FITLINE_TRAINERS=1, FITLINE_MAX_QUEUED_RUNS=1)
    monkeypatch.setenv("FITLINE_URL", service.url)
    monkeypatch.setenv("FITLINE_KEY", "k")
    with Client(key="wrong") as client, pytest.raises(AuthError):
        client.model("any")
    with Client() as client:
        dataset = client.upload(houses_csv)
        points = client.costs(client.submit(dataset, "price", solver=ENDLESS))
        assert [(one.attempt, one.iteration) for one in islice(points, 2)] == [(1, 0), (1, 1)]
        service.stop()
        with Client() as newcomer, pytest.raises(ConnectionFailedError, match="fitline serve"):
            newcomer.model("any")
        service.start()
        again = (point.iteration for point in points if point.attempt == 2)
        assert list(islice(again, 3)) == [0, 1, 2]
        points.close()

        pauses = request.getfixturevalue("pauses")
        with pytest.raises(UnavailableError) as caught:  # noqa: PT012 (a spare trainer may take one)
            for _ in range(5):
                client.submit(dataset, "price", solver=ENDLESS)
        assert caught.value.status == 429
        assert sum(pauses[-30:]) > 25
