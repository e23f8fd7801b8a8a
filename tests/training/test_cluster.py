"""Dask takes the passes, over parts on S3."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import psutil
import pyarrow as pa
import pytest

from app.tables import Storage
from app.training.cluster import DaskExecutor
from tests.services import clean_environment
from tests.support import (
    body,
    ended,
    estimates,
    eventually,
    predict,
    started,
    submit,
    train,
    train_model,
    unique,
    upload,
)
from tests.tables.files import as_parquet

distributed = pytest.importorskip("distributed", reason="needs the `dask` extra")

MINI_BATCHES = {"kind": "gradient_descent", "batch_size": 500, "max_iterations": 3}
FITS = [
    {"target": "y", "inputs": ["a", "b", "kind"], "featurizer": {"kind": "polynomial"}},
    {"target": "y", "inputs": ["a", "b"], "solver": {"kind": "gradient_descent"}},
    {"target": "y", "inputs": ["a", "b"], "standard_errors": "hc3", "validation": {"folds": 3}},
    {"target": "y", "inputs": ["a", "b"], "penalty": {"strength": 0.1, "l1_ratio": 1}},
    {"target": "y", "inputs": ["a"], "validation": {"folds": 2, "time": "b"}},
    {"target": "a", "inputs": ["b", "y"], "family": {"kind": "quantile", "quantile": 0.9}},
    {"target": "a", "inputs": ["b", "kind"], "family": {"kind": "huber"}, "offset": "y/2"},
    {"target": "high", "inputs": ["a"], "family": {"kind": "poisson"}, "standard_errors": "hc3"},
    {"target": "high", "inputs": ["a", "b", "kind"]},
    {"target": "y", "inputs": ["a", "kind"], "featurizer": {"kind": "auto"}},
    {"target": "y", "inputs": ["a", "kind"], "filter": "b > 2", "solver": MINI_BATCHES},
]
# A pass over the data at each step.
DESCENT = {"kind": "gradient_descent", "learning_rate": 0.5, "tolerance": 0}
# A descent of 60 steps takes about 90 tasks to reach its first point, and 530 in all.
MIDWAY_TASKS = 250


def upload_in_parts(api):
    generator, dataset = np.random.default_rng(0), None
    for _ in range(4):
        a, b, noise = generator.normal(3, 1, (3, 25_000))
        y = 2 * a - b + noise
        kind = generator.choice(["x", "y", "z"], len(y))
        file = as_parquet(pa.table({"a": a, "b": b, "kind": kind, "y": y, "high": y > 6}))
        dataset = upload(api, file, **({"extends": dataset["id"]} if dataset else {}))
    return dataset


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, a client on it, its process, and those of its two workers."""
    file = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def dask(*arguments):
            common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
            local = ["--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *common, *local]
            process = subprocess.Popen(command, env=clean_environment(), cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = dask("scheduler", "--port", "0")
        workers = [dask("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        eventually(lambda: file.exists() and file.read_text().endswith("}"), seconds=60)
        address = json.loads(file.read_text())["address"]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        yield address, client, scheduler, workers


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def freeze_after(client, tasks):
    """Makes the scheduler suspend itself after so many more tasks, so that a fit cannot end."""

    class Freezer(distributed.SchedulerPlugin):
        done = 0

        def transition(self, key, start, finish, *_, **__):
            if (start, finish) == ("processing", "memory"):
                self.done += 1
                if self.done == tasks:
                    os.kill(os.getpid(), signal.SIGSTOP)

    client.register_plugin(Freezer(), name=unique("freezer"))


def test_a_lost_result_is_no_error_and_a_task_that_kills_workers_breaks_the_executor(
    cluster, monkeypatch
):
    _, client, _, _ = cluster
    executor, gather = DaskExecutor(client), client._gather

    async def gather_then_lose(futures, **options):
        """The scheduler says the same when the worker dies just after it has sent the result."""
        results = await gather(futures, **options)
        for future in futures:
            client._handle_lost_data(future.key)
        return results

    with monkeypatch.context() as patch:
        patch.setattr(client, "_gather", gather_then_lose)
        assert executor.submit(divmod, 7, 2).result(60) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        executor.submit(divmod, 7, 0).result(60)
    assert not executor.is_broken

    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    with pytest.raises(distributed.KilledWorker):
        executor.submit(os._exit, 1).result(60)
    assert executor.is_broken


def test_a_fit_on_dask_over_s3_equals_the_local_one(api, start_service, s3_url, cluster):
    address, client, scheduler, workers = cluster
    bucket = f"{s3_url}/{unique('prefix')}"
    remote = start_service(
        FITLINE_STORAGE_URL=bucket, FITLINE_DASK_SCHEDULER=address, FITLINE_TRAINERS=1
    ).api
    here, there = upload_in_parts(api), upload_in_parts(remote)
    assert len(list(Storage(bucket).list())) == 4

    for spec in FITS:
        before = tasks_run(client)
        local, model = train_model(api, here, **spec), train_model(remote, there, **spec)
        assert tasks_run(client) > before
        assert estimates(model) == pytest.approx(estimates(local), rel=1e-10, abs=1e-13)
        assert model["metrics"]["cost"] == pytest.approx(local["metrics"]["cost"], rel=1e-10)
        if model["intervals"]:
            row = [{"a": 3, "b": 3, "y": 3, "kind": "x"}]
            ours, theirs = (
                predict(service, one["name"], row, interval=0.9)["upper"]
                for service, one in ((api, local), (remote, model))
            )
            assert theirs == pytest.approx(ours, rel=1e-6)

    spec = {"model": unique(), "promote": "if_better", "validation": {"holdout": 0.2}}
    _, ours, _, theirs = (
        train(service, dataset, "high", inputs=inputs, positive_class=False, **spec)["promotion"]
        for service, dataset in ((api, here), (remote, there))
        for inputs in (["a"], ["a", "b"])
    )
    assert ours == theirs
    assert ours["promoted"]
    corrupt = {
        "a": [3] * 50,
        "b": [0] * 50,
        "kind": ["x"] * 50,
        "y": [0] * 50,
        "high": [False] * 50,
    }
    appended = upload(remote, corrupt, extends=there["id"])
    run = train(remote, appended, "high", inputs=["a", "b"], positive_class=False, **spec)
    assert run["promotion"]["suspect_data"]

    run = started(remote, submit(remote, there, "high", inputs=["a"], solver=DESCENT))
    eventually(lambda: body(remote.get(f"/runs/{run['id']}"))["progress"] > 0)
    assert body(remote.post(f"/runs/{run['id']}/cancel"))["status"] == "cancelled"

    spec = {"inputs": ["a", "b"], "solver": DESCENT | {"max_iterations": 60}}
    freeze_after(client, MIDWAY_TASKS)
    run = started(remote, submit(remote, there, "high", **spec))
    eventually(lambda: psutil.Process(scheduler.pid).status() == "stopped")
    workers[0].kill()
    assert body(remote.get(f"/runs/{run['id']}"))["status"] == "running"
    scheduler.send_signal(signal.SIGCONT)
    run = ended(remote, run)
    assert (run["status"], run["attempt"]) == ("succeeded", 1)
    model, local = (
        body(remote.get(f"/models/{run['model']}")),
        train_model(api, here, "high", **spec),
    )
    assert estimates(model) == pytest.approx(estimates(local), rel=1e-10)

    freeze_after(client, MIDWAY_TASKS)
    client.close()
    run = started(remote, submit(remote, there, "high", **spec))
    scheduler.kill()
    run = ended(remote, run)
    assert (run["status"], run["attempt"]) == ("succeeded", 2)
    assert "cluster_unavailable" in [warning["code"] for warning in run["warnings"]]

    for dataset in body(remote.get("/datasets"))["items"]:
        assert remote.delete(f"/datasets/{dataset['id']}").status_code == 204
    assert list(Storage(bucket).list()) == []
