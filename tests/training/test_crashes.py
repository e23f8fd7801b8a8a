import socket
import time

import pytest

from tests.services import have_ended
from tests.support import (
    ENDLESS,
    body,
    costs,
    ended,
    events,
    eventually,
    everything,
    houses,
    problem,
    started,
    stored_files,
    submit,
    train,
    upload,
)


def test_a_run_starts_over_when_its_trainer_dies_and_the_third_death_fails_it(start_service):
    service = start_service(FITLINE_TRAINERS=1)
    api = service.api
    dataset = upload(api, houses())
    run = submit(api, dataset, "price", solver=ENDLESS)
    attempt, ids = None, {1: [], 2: [], 3: []}
    with api.stream("GET", f"/runs/{run['id']}/events") as response:
        for name, id, data in events(response):
            if name == "status":
                attempt = data["attempt"]
            elif name == "cost":
                if not ids[attempt]:
                    service.trainers()[0].kill()
                ids[attempt].append(id)
    for attempt, seen in ids.items():
        assert seen
        assert seen == [f"{attempt}:{iteration}" for iteration in range(len(seen))]
    assert (name, data["status"], data["attempt"]) == ("end", "failed", 3)
    assert data["error"]["code"] == "worker_lost"
    assert "SIGKILL" in data["error"]["detail"]
    train(api, dataset, "price")


def test_trainers_have_low_priority_are_replaced_and_die_with_their_parent(start_service):
    service = start_service(FITLINE_TRAINERS=1)
    api = service.api
    dataset = upload(api, houses())
    [idle] = service.trainers()
    assert idle.nice() > idle.parent().nice()
    idle.kill()
    eventually(lambda: have_ended([idle]))
    assert train(api, dataset, "price")["attempt"] == 1

    # Cancel frees the slot even if the trainer never answers.
    run = started(api, submit(api, dataset, "price", solver=ENDLESS))
    [deaf] = service.trainers()
    deaf.suspend()
    assert body(api.post(f"/runs/{run['id']}/cancel"))["status"] == "cancelled"
    started(api, submit(api, dataset, "price", solver=ENDLESS))
    assert have_ended([deaf])

    busy = service.trainers()
    service.process.kill()
    service.process.wait()
    eventually(lambda: have_ended(busy))


def test_a_trainer_that_dies_before_it_reads_a_run_costs_it_no_attempt(start_service):
    service = start_service(FITLINE_TRAINERS=1)
    dataset = upload(service.api, houses())
    [trainer] = service.trainers()
    trainer.suspend()
    eventually(lambda: trainer.status() == "stopped")
    path = f"/runs/{submit(service.api, dataset, 'price')['id']}"
    eventually(lambda: body(service.api.get(path))["status"] == "running")
    trainer.kill()
    run = body(service.api.get(f"{path}?wait=30"))
    assert (run["status"], run["attempt"]) == ("succeeded", 1)


def test_a_stalled_worker_loses_its_run_within_15_seconds_and_then_cannot_write(start_service):
    service = start_service(FITLINE_TRAINERS=0)
    api, shared = service.api, service.environment | {"FITLINE_TRAINERS": 1}
    stalled = start_service("worker", **shared)
    dataset = upload(api, houses())
    run = started(api, submit(api, dataset, "price", solver=ENDLESS))
    other = start_service("worker", **shared)

    # With the trainer still, the worker writes seldom. Stopping it inside a write to SQLite would
    # stop every writer, so try until it is caught between two.
    [trainer] = stalled.trainers()
    worker = trainer.parent()
    trainer.suspend()
    while True:
        worker.suspend()
        eventually(lambda: worker.status() == "stopped")
        if service.can_be_written():
            break
        worker.resume()
    stalled_at = time.monotonic()
    started(api, run, attempt=2)
    assert time.monotonic() - stalled_at < 15

    trainer.resume()
    worker.resume()
    # The other worker is busy, so only the woken one, having dropped its attempt, can take this.
    train(api, dataset, "price")
    eventually(lambda: "A run succeeded" in stalled.log)
    iterations = [point["iteration"] for point in costs(api, run)][:10_000]
    assert iterations == list(range(len(iterations)))
    assert other.stop() == 0
    started(api, run, attempt=3)


@pytest.mark.timeout(180)
def test_a_crashed_uploads_files_are_swept_and_a_slow_ones_are_spared(start_service):
    crashing = start_service(FITLINE_TRAINERS=0)
    surviving = start_service(**crashing.environment)
    kept = upload(surviving.api, houses())
    rows = b"1,2,3,4,5,6,7,8\n" * 100_000

    def begin_upload(service):
        """Sends rows until some are in files, and gives the files and the number of rows."""
        connection = socket.create_connection(("127.0.0.1", service.port))
        head = b"POST /datasets HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        connection.sendall(head + b"10\r\na,b,c,d,e,f,g,h\n\r\n")
        before, count = stored_files(service), 0
        while stored_files(service) == before:
            connection.sendall(b"%x\r\n%b\r\n" % (len(rows), rows))
            count += 100_000
        return connection, stored_files(service) - before, count

    connection, orphans, _ = begin_upload(crashing)
    crashing.kill()
    connection.close()
    connection, _, count = begin_upload(surviving)
    with connection:
        eventually(lambda: surviving.query("SELECT id FROM uploads WHERE abandoned"))
        time.sleep(3.5)  # The sweeper has now met the slow upload's files.
        connection.sendall(b"0\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 201"
    eventually(lambda: "Swept up" in surviving.log)

    assert not orphans & stored_files(surviving)
    slow, other = everything(surviving.api, "/datasets")
    assert (slow["rows"], other) == (count, kept)
    keys = {key for [key] in surviving.query("SELECT key FROM parts")}
    assert {file.name for file in stored_files(surviving)} == keys


def test_a_run_whose_commit_fails_after_its_head_start_leaves_nothing(start_service, tmp_path):
    service = start_service(FITLINE_DATA_DIR=tmp_path, FITLINE_TRAINERS=1)
    api, dataset = service.api, upload(service.api, houses())
    service.query(
        "CREATE TRIGGER refuse BEFORE INSERT ON runs WHEN NEW.model_name = 'refused'"
        " BEGIN SELECT abs(-9223372036854775808); END"
    )
    for solver in ({"kind": "auto"}, ENDLESS):
        request = {"dataset": dataset["id"], "target": "price", "solver": solver}
        problem(api.post("/runs", json=request | {"model": "refused"}), 503)
        kept = train(api, dataset, "price")
    assert [run["status"] for run in everything(api, "/runs")] == ["succeeded"] * 2
    assert len(everything(api, "/models")) == 2
    assert kept["attempt"] == 1


def test_a_run_whose_files_are_gone_fails_clearly(api, service):
    before = stored_files(service)
    dataset = upload(api, houses())
    for file in stored_files(service) - before:
        file.unlink()
    assert ended(api, submit(api, dataset, "price"))["error"]["code"] == "storage_unavailable"
    assert body(api.get(f"/datasets/{dataset['id']}/rows"), 503)["code"] == "storage_unavailable"
    assert api.delete(f"/datasets/{dataset['id']}").status_code == 204
