"""The cache and the metrics, across workers, hosts, outages and a shutdown."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import pytest

from tests.support import body, eventually, predict, samples, train, unique, upload

ROWS = [{"x": 10}, {"x": 20}]
# Version n predicts n·x.
LINES = {"x": [1, 2, 3], **{f"y{n}": [n, 2 * n, 3 * n] for n in (1, 2, 3)}}


def add_version(api, name, number, **spec):
    return train(api, upload(api, LINES), f"y{number}", inputs=["x"], model=name, **spec)


def version_of(api, ref):
    """The version that answers, or None."""
    response = api.post("/predict", json={"model": ref, "rows": ROWS})
    if response.status_code == 404:
        return None
    version = int(body(response)["model"].split(":")[1])
    assert response.json()["predictions"] == pytest.approx([10 * version, 20 * version])
    return version


def reconnecting(service):
    """Each request has a connection of its own, so that all workers get some."""
    headers = {**service.api.headers, "connection": "close"}
    return httpx.Client(base_url=service.url, headers=headers, trust_env=False, timeout=60)


def test_a_process_sees_its_own_changes_at_once(api):
    name = unique()
    assert version_of(api, name) is None
    add_version(api, name, 1)
    assert [version_of(api, ref) for ref in (name, f"{name}:2")] == [1, None]
    add_version(api, name, 2)
    assert [version_of(api, ref) for ref in (name, f"{name}:2")] == [1, 2]
    add_version(api, name, 3, promote=True)
    assert version_of(api, name) == 3
    body(api.put(f"/models/{name}/live", json={"version": 1}))
    assert version_of(api, name) == 1
    api.delete(f"/models/{name}:2")
    assert version_of(api, f"{name}:2") is None
    api.delete(f"/models/{name}")
    assert [version_of(api, ref) for ref in (name, f"{name}:1", f"{name}:3")] == [None] * 3


def test_another_host_follows_by_polling(service, api, start_service, tmp_path):
    # With a temporary folder of its own, it hears none of this host's signals.
    far = start_service(**service.environment | {"TMPDIR": tmp_path, "FITLINE_TRAINERS": 0}).api
    name = unique()
    assert version_of(far, name) is None
    for number in (1, 2):
        add_version(api, name, number)
        assert version_of(far, f"{name}:{number}") == number
        assert version_of(far, name) == 1
    body(api.put(f"/models/{name}/live", json={"version": 2}))
    eventually(lambda: version_of(far, name) == 2)
    api.delete(f"/models/{name}")
    eventually(lambda: version_of(far, name) is None)
    eventually(lambda: version_of(far, f"{name}:1") is None)


def test_two_workers_under_load_and_their_metrics(start_service):
    keys = {"FITLINE_API_KEYS": "full-secret", "FITLINE_PREDICT_KEYS": "narrow-secret"}
    service = start_service("--workers", "2", FITLINE_TRAINERS=1, **keys)
    for number in (1, 2):
        add_version(service.api, "line", number)
    stop, seen = Event(), []

    def call():
        with reconnecting(service) as client:
            client.headers["authorization"] = "Bearer narrow-secret"
            while not stop.is_set():
                seen.append(version_of(client, "line"))

    with ThreadPoolExecutor(4) as threads:
        callers = [threads.submit(call) for _ in range(4)]
        try:
            for version in [2, 1] * 5:
                body(service.api.put("/models/line/live", json={"version": version}))
                eventually(lambda version=version: seen[-10:] == [version] * 10)
        finally:
            stop.set()
    for caller in callers:
        caller.result()
    assert set(seen) == {1, 2}

    with reconnecting(service) as client:
        for number in range(10):
            client.get(f"/models/stray-{number}")
            client.request("PATCH", f"/stray-{number}")
        expected = {
            ("fitline_requests_total", "POST", "/predict", "200"): len(seen),
            ("fitline_request_duration_seconds_count", "POST", "/predict"): len(seen),
            ("fitline_predictions_total",): 2 * len(seen),
            ("fitline_requests_total", "GET", "/models/{ref}", "404"): 10,
            ("fitline_runs", "queued"): 0,
        }
        # A worker counts a request after answering it, and the other may be scraped in between.
        eventually(lambda: samples(client).items() >= expected.items())
        for counts in [samples(client) for _ in range(4)]:
            assert {key: counts[key] for key in expected} == expected
            assert "stray" not in str(counts)
    assert service.stop() == 0
    assert "secret" not in service.log
    assert service.log.count('"path":"/predict"') == len(seen)


def test_the_cache_is_bounded_and_a_shutdown_finishes_a_request(service, api, start_service):
    name, limit = unique(), 130_000
    for number in (1, 2, 3):
        add_version(api, name, number)
    settings = {"FITLINE_MODEL_CACHE_BYTES": limit, "FITLINE_TRAINERS": 0}
    small = start_service(**service.environment | settings)
    loads, preloaded = [], samples(small.api)["fitline_model_loads_total",]
    for number in (1, 2, 1, 3, 1, 2):
        assert version_of(small.api, f"{name}:{number}") == number
        counts = samples(small.api)
        assert 0 < counts["fitline_model_cache_bytes",] <= limit
        loads.append(counts["fitline_model_loads_total",] - preloaded)
    # The live version came at start. Two fit, and the least recently used one goes.
    assert loads == [0, 1, 1, 2, 2, 3]

    content = json.dumps({"model": name, "rows": ROWS}).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n"
    with socket.create_connection(("127.0.0.1", small.port)) as slow, slow.makefile("rb") as answer:
        slow.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert b"100 Continue" in answer.readline()
        small.process.terminate()
        eventually(lambda: not is_listening(small.port))
        slow.sendall(content)
        assert b'"predictions":[' in answer.read()
    assert small.process.wait(30) == 0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_cached_models_outlive_the_database(start_service, postgres_url):
    import psycopg

    api = start_service(FITLINE_DATABASE_URL=postgres_url, FITLINE_TRAINERS=1).api
    add_version(api, "line", 1)
    assert version_of(api, "line") == 1
    add_version(api, "line", 2)  # After this, what `line` means is due to be looked up again.
    server, _, database = postgres_url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        ending = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
        admin.execute(ending, [database])
        assert api.get("/health").status_code == 503
        assert [version_of(api, ref) for ref in ("line", "line:1", "line")] == [1, 1, 1]
        assert api.post("/predict", json={"model": "line:2", "rows": ROWS}).status_code == 503
        assert api.get("/metrics").status_code == 200
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
    body(api.put("/models/line/live", json={"version": 2}))
    assert predict(api, "line", ROWS)["model"] == "line:2"
