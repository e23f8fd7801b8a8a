"""`kill -9` at random moments. FITLINE_TEST_KILLS=50 makes it the long version."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support import (
    body,
    costs,
    ended,
    eventually,
    everything,
    houses,
    stored_files,
    unique,
)

KILLS = int(os.environ.get("FITLINE_TEST_KILLS", "3"))
ROWS, STEPS = 20_000, 60
TABLE = json.dumps({"columns": houses(ROWS)})
# Long enough to be stored in several pieces, and to be running when a kill comes.
SOLVER = {
    "kind": "gradient_descent",
    "learning_rate": 0.01,
    "batch_size": 100,
    "max_iterations": STEPS,
    "tolerance": 0,
}


class Client:
    """Uploads, trains and promotes under a model name of its own, and notes what was answered."""

    def __init__(self, api):
        self.api, self.name = api, unique()
        self.datasets, self.runs = [], []
        self.may_be_live = {1}
        self.unanswered = None

    def work(self):
        with suppress(httpx.TransportError):
            self.retry()
            while True:
                self.create(self.datasets, "/datasets", TABLE)
                request = {"dataset": self.datasets[-1]["id"], "target": "price", "solver": SOLVER}
                self.create(self.runs, "/runs", json.dumps(request | {"model": self.name}))
                run = body(self.api.get(f"/runs/{self.runs[-1]['id']}?wait=30"))
                if run["model"]:
                    self.runs[-1] = run
                    self.promote(int(run["model"].split(":")[1]))

    def create(self, made, path, content):
        self.unanswered = made, path, content, unique("key")
        self.retry()

    def retry(self):
        if self.unanswered:
            made, path, content, key = self.unanswered
            response = self.api.post(path, content=content, headers={"Idempotency-Key": key})
            assert response.is_success, response.text
            made.append(response.json())
            self.unanswered = None

    def promote(self, version):
        self.may_be_live.add(version)
        body(self.api.put(f"/models/{self.name}/live", json={"version": version}))
        self.may_be_live = {version}

    def has_a_model(self):
        return any(run["model"] for run in self.runs)

    def check_live_version(self):
        if self.has_a_model():
            assert body(self.api.get(f"/models/{self.name}"))["version"] in self.may_be_live


@pytest.mark.timeout(120 + 15 * KILLS)
def test_nothing_acknowledged_is_lost_stuck_or_doubled(start_service):
    service = start_service()
    api = service.api
    clients = [Client(api) for _ in range(3)]
    for _ in range(KILLS):
        with ThreadPoolExecutor() as pool:
            working = [pool.submit(client.work) for client in clients]
            # However slow the machine, there is then a model that a kill could lose.
            eventually(lambda: any(client.has_a_model() for client in clients), seconds=90)
            time.sleep(random.uniform(0.1, 2))
            service.kill()
            for work in working:
                work.result()
        service.start()
        for client in clients:
            client.check_live_version()
    for client in clients:
        client.retry()

    datasets = {dataset["id"]: dataset for client in clients for dataset in client.datasets}
    assert {dataset["id"]: dataset for dataset in everything(api, "/datasets")} == datasets
    for id in datasets:
        assert len(body(api.get(f"/datasets/{id}/rows?offset={ROWS - 1}"))["rows"]) == 1
    assert len(everything(api, "/runs")) == sum(len(client.runs) for client in clients)

    succeeded = []
    for client in clients:
        made = {}
        for answered in client.runs:
            run = ended(api, answered)
            assert run == answered or not answered["model"]
            if run["status"] == "succeeded":
                assert [point["iteration"] for point in costs(api, run)] == list(range(STEPS + 1))
                made[run["model"]] = run["id"]
                succeeded.append(run)
            else:
                assert (run["error"]["code"], run["attempt"]) == ("worker_lost", 3)
        versions = everything(api, f"/models/{client.name}/versions") if made else []
        assert {f"{client.name}:{model['version']}": model["run"] for model in versions} == made
        assert [model["version"] for model in versions] == list(range(len(made), 0, -1))
    assert succeeded

    keys = {key for [key] in service.query("SELECT key FROM parts")}
    eventually(lambda: {file.name for file in stored_files(service)} == keys)
    again = sum(run["attempt"] > 1 for run in succeeded)
    print(f"{KILLS} kills: {len(datasets)} datasets, {len(succeeded)} models, {again} started over")
