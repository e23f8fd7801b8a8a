"""Which worker takes a run, when, and for how long; and what the service tells of it."""

import json
from datetime import UTC, datetime, timedelta

from tests.services import fitline
from tests.support import (
    ENDLESS,
    body,
    ended,
    eventually,
    everything,
    finish,
    houses,
    problem,
    samples,
    started,
    submit,
    train,
    upload,
)

# As endless, but nothing in the request gives that away.
SEEMS_SHORT = {"kind": "gradient_descent", "learning_rate": 1e-12, "max_iterations": 10_000_000}


def statuses(api):
    return [worker["status"] for worker in everything(api, "/workers")]


def test_a_worker_takes_no_run_while_its_storage_is_not_mounted(start_service, tmp_path):
    service = start_service(FITLINE_TRAINERS=0)
    api, mount = service.api, tmp_path / "mount"
    health = body(api.get("/health"))
    assert (health["status"], health["problems"][0]["code"]) == ("degraded", "no_worker")
    dataset = upload(api, houses())
    runs = [submit(api, dataset, "price") for _ in range(5)]
    problem(api.get("/health"), 503, "no_worker")
    body(api.get("/health/ready"))

    own = {"FITLINE_STORAGE_URL": mount, "FITLINE_TRAINERS": 1}
    worker = start_service("worker", **service.environment | own)
    [listed] = eventually(lambda: everything(api, "/workers"))
    assert (listed["status"], listed["problem"]["code"]) == ("unable", "storage_unavailable")
    assert "are ready" not in worker.log
    assert body(api.get(f"/runs/{runs[0]['id']}?wait=1")) == runs[0]
    problem(api.get("/health"), 503, "no_worker")
    counts = samples(api)
    assert (counts["fitline_trainers",], counts["fitline_runs", "queued"]) == (0, 5)
    assert counts["fitline_queue_age_seconds",] > 1

    mount.symlink_to(service.data_dir / "datasets")
    done = {(r["status"], r["attempt"], r["worker"]) for r in [ended(api, run) for run in runs]}
    assert done == {("succeeded", 1, listed["id"])}
    eventually(lambda: statuses(api) == ["ready"])
    assert body(api.get("/health"))["status"] == "ok"

    assert finish(api, dataset, "price", filter="sqft < 0")["status"] == "failed"
    [shown] = json.loads(fitline(tmp_path, "workers", "--json", "--url", service.url).stdout)
    assert shown["id"] == listed["id"]
    run = started(api, submit(api, dataset, "price", solver=ENDLESS))
    assert everything(api, "/workers")[0]["runs"] == [run["id"]]
    body(api.post(f"/runs/{run['id']}/cancel"))
    assert worker.stop() == 0
    assert statuses(api) == []

    # On a busy host any run may outlast a limit, so this worker gets only endless ones.
    start_service("worker", **worker.environment | {"FITLINE_MAX_RUN_SECONDS": 0.2})
    for _ in range(2):
        run = finish(api, dataset, "price", solver=ENDLESS)
        assert (run["status"], run["error"]["code"], run["attempt"]) == ("failed", "timed_out", 1)
        assert "0.2 seconds" in run["error"]["detail"]
    api.delete(f"/runs/{run['id']}")
    counts = samples(api)
    assert counts["fitline_runs_failed_total", "timed_out"] == 2
    assert sum(n for key, n in counts.items() if key[0] == "fitline_runs_failed_total") == 3
    assert counts["fitline_queue_age_seconds",] == 0
    # A trainer that is slow to stop is replaced.
    eventually(lambda: samples(api)["fitline_trainers",] == 1)


def test_a_killed_worker_is_listed_as_lost_and_later_not_at_all(api, service):
    own = train(api, upload(api, houses()), "price")["worker"]
    columns = "id, host, version, trainers, started_at, last_seen_at"
    for id, seen_at in (("lost", minutes_ago(1)), ("forgotten", minutes_ago(61))):
        values = f"'{id}', 'host', '1', 7, '{seen_at}', '{seen_at}'"
        service.query(f"INSERT INTO workers ({columns}) VALUES ({values})")
    try:
        listed = {worker["id"]: worker["status"] for worker in everything(api, "/workers")}
        assert [listed.get(id) for id in (own, "lost", "forgotten")] == ["ready", "lost", None]
        assert samples(api)["fitline_trainers",] < 7
    finally:
        service.query("DELETE FROM workers WHERE trainers = 7")


def minutes_ago(minutes):
    return datetime.now(UTC) - timedelta(minutes=minutes)


def test_a_short_run_is_held_up_by_no_number_of_long_ones(start_service):
    service = start_service(FITLINE_TRAINERS=1)
    api, dataset = service.api, upload(service.api, houses())
    first = started(api, submit(api, dataset, "price", solver=ENDLESS))
    long = [submit(api, dataset, "price", solver=ENDLESS) for _ in range(20)]
    assert train(api, dataset, "price")["attempt"] == 1

    # At two seconds each, these would hold it up for longer than `train` waits.
    seeming = [submit(api, dataset, "price", solver=SEEMS_SHORT) for _ in range(50)]
    eventually(lambda: len(everything(api, "/runs", status="running")) == 2)
    assert train(api, dataset, "price")["attempt"] == 1
    # The extra trainer is missing for a moment if it was slow to give way, and is replaced.
    assert len(eventually(lambda: service.trainers()[1:])) == 1
    now = {run["id"]: run for run in everything(api, "/runs")}
    assert (now[first["id"]]["status"], now[first["id"]]["attempt"]) == ("running", 1)
    assert {now[run["id"]]["started_at"] for run in long} == {None}
    assert {now[run["id"]]["status"] for run in seeming} <= {"queued", "running"}

    # A freed place goes to one long run, and the extra place to none.
    for run in [*seeming, first]:
        body(api.post(f"/runs/{run['id']}/cancel"))
    started(api, long[0])
    assert body(api.get(f"/runs/{long[1]['id']}?wait=1.5"))["status"] == "queued"
