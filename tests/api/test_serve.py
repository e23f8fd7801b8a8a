"""Starting and stopping."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.services import clean_environment, fitline, have_ended
from tests.support import (
    ENDLESS,
    body,
    events,
    eventually,
    everything,
    houses,
    problem,
    started,
    submit,
    train,
    upload,
)


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["serve", "--host", "203.0.113.7", "--port", "0"], {}, "FITLINE_API_KEYS"),
        (["serve", "--port", "0"], {"FITLINE_TRAINERS": "many"}, "FITLINE_TRAINERS"),
        (["worker"], {"FITLINE_DATABASE_URL": "mysql://a:secret@b/c"}, "FITLINE_DATABASE_URL"),
    ],
)
def test_a_bad_set_up_is_one_line_that_says_what_to_change(tmp_path, arguments, variables, words):
    result = fitline(tmp_path, *arguments, **variables)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert words in line
    assert "secret" not in line


def test_a_port_in_use_is_reported(tmp_path, service):
    result = fitline(tmp_path, "serve", "--port", str(service.port))
    assert result.returncode == 1
    assert "--port" in result.stderr


def test_help_imports_none_of_the_server(tmp_path):
    result = fitline(tmp_path, "--help", PYTHONPROFILEIMPORTTIME="1")
    assert "serve" in result.stdout
    assert not re.search(r"\b(fastapi|sqlalchemy|numpy|pyarrow|uvicorn)\b", result.stderr)


def test_the_example_prints_a_call_that_works_and_is_loaded_once(start_service):
    service = start_service("--example", FITLINE_TRAINERS=0)
    service.stop()
    service.start()
    url, request = re.search(r"curl (\S+) -d '(.+)'", service.log).groups()
    assert len(everything(service.api, "/datasets")) == 1
    answer = body(service.api.post(url, content=request))
    assert answer["model"] == "house-price:1"
    assert answer["predictions"][0] > 0


def test_plain_uvicorn_trains_under_a_root_path_and_is_local_only(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--port", str(port)]
    command += ["--root-path", "/fit"]
    environment = clean_environment() | {"FITLINE_DATA_DIR": str(tmp_path)}
    transport = httpx.HTTPTransport(retries=8)
    with (
        subprocess.Popen(command, env=environment) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=90) as api,
    ):
        try:
            dataset = api.post("/datasets", json={"columns": houses()})
            request = {"dataset": dataset.json()["id"], "target": "price"}
            run = api.post("/runs?wait=80", json=request)
            export = api.get(f"/models/{run.json()['model']}/export").content
            model = api.post("/models?name=copy", content=export)
            assert [answer.headers["location"] for answer in (dataset, run, model)] == [
                f"/fit/datasets/{dataset.json()['id']}",
                f"/fit/runs/{run.json()['id']}",
                "/fit/models/copy:1",
            ]
            assert "/fit/openapi.json" in api.get("/docs").text
            problem(api.get("/runs", headers={"X-Forwarded-For": "127.0.0.1"}), 403)
        finally:
            server.terminate()


def test_a_shutdown_finishes_requests_releases_waiters_and_hands_runs_back(start_service):
    service = start_service(FITLINE_TRAINERS=1)
    api, trainers = service.api, service.children()
    run = started(api, submit(api, upload(api, houses()), "price", solver=ENDLESS))
    with (
        socket.create_connection(("127.0.0.1", service.port)) as waiter,
        socket.create_connection(("127.0.0.1", service.port)) as uploader,
        ThreadPoolExecutor() as pool,
    ):
        waiter.sendall(
            f"GET /runs/{run['id']}?wait=300 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        )
        uploader.sendall(b"POST /datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\n")
        with api.stream("GET", f"/runs/{run['id']}/events") as response:
            coming = events(response)
            next(coming)
            exit_code = pool.submit(service.stop)
            assert "end" not in [name for name, _, _ in coming]
        uploader.sendall(b"a\n1\n")
        assert (answer(waiter)["status"], answer(uploader)["rows"]) == ("running", 1)
        assert exit_code.result() == 0
    assert have_ended(trainers)

    service.start()
    assert len(everything(api, "/datasets")) == 2
    started(api, run, attempt=2)
    assert "An attempt died" not in service.log


@pytest.mark.parametrize("workers", [1, 2])
def test_a_shutdown_leaves_no_temporary_file(start_service, tmp_path_factory, workers):
    folder = tmp_path_factory.mktemp("t")
    # The socket that a killed process leaves goes too.
    crashed = start_service(FITLINE_TRAINERS=0, TMPDIR=folder)
    crashed.kill()
    assert list(folder.iterdir())
    assert start_service("--workers", workers, **crashed.environment).stop() == 0
    assert list(folder.iterdir()) == []


def answer(connection):
    with connection.makefile("rb") as received:
        return json.loads(received.read().partition(b"\r\n\r\n")[2])


def test_api_workers_share_one_crew_and_all_die_with_their_parent(start_service):
    service = start_service("--workers", 2, FITLINE_TRAINERS=1)
    api = service.api
    dataset = upload(api, houses())
    for _ in range(10):
        # A new connection each time, to reach both processes.
        with httpx.Client(base_url=service.url, timeout=90, trust_env=False) as client:
            train(client, dataset, "price")
    runs = [submit(api, dataset, "price", solver=ENDLESS) for _ in range(2)]
    started(api, runs[0])
    assert body(api.get(f"/runs/{runs[1]['id']}?wait=1"))["status"] == "queued"
    assert len(service.trainers()) == 1

    children = service.children()
    service.process.kill()
    service.process.wait()
    eventually(lambda: have_ended(children))
