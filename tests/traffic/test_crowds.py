"""Many large requests at once, and clients that stall."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import body, problem, train, upload
from tests.traffic.calls import (
    answer_on,
    assert_on_line,
    batch,
    file,
    posted,
    scored,
    train_line,
)

MB = 10**6


def peak_growth(service, job, times):
    """How far the API's memory rises above what one job took, when so many run at once."""
    status = Path(f"/proc/{service.process.pid}/status")
    if not status.exists():
        pytest.skip("needs Linux's count of peak memory")

    def peak():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])

    job()
    before = peak()
    with ThreadPoolExecutor(times) as pool:
        list(pool.map(lambda _: job(), range(times)))
    return peak() - before


def test_a_crowd_takes_little_more_memory_than_one_request(start_service):
    """The budget is so small that requests run one by one, and wait on disk."""
    service = start_service(FITLINE_TRAINERS=1, FITLINE_REQUEST_MEMORY_BYTES=20 * MB)
    api = service.api
    line = train_line(api)
    rows, table = batch(line, 4_000, 2_000), file(4_000, 2_000)
    shops = upload(api, {"shop": [f"s{n % 1_500}" for n in range(6_000)], "y": [*range(6_000)]})
    wide = train(api, shops, "y", inputs=["shop"])["model"]

    def post(path, content):
        with posted(service, path, content) as connection:
            return answer_on(connection)[1].decode()

    def predict():
        assert_on_line(json.loads(post("/predict", rows))["predictions"], 4_000)

    def store():
        assert json.loads(post("/datasets", table))["rows"] == 4_000

    def score():
        assert_on_line(scored(post(f"/predict/file?model={line}", table)), 4_000)

    def evaluate():
        answer = body(api.post(f"/models/{wide}/evaluate", json={"dataset": shops["id"]}))
        assert answer["metrics"]["rows"] == 6_000

    # More evaluations than the routes have threads.
    for job, times in [(evaluate, 45), (predict, 30), (store, 12), (score, 12)]:
        assert peak_growth(service, job, times) < 100 * MB, job.__name__


def test_clients_that_stall_hold_up_no_one(service, api, line):
    rows, table = batch(line, 3_000, 2_000), file(3_000, 2_000)
    scoring = f"/predict/file?model={line}"
    with ExitStack() as stack:
        deaf = [stack.enter_context(posted(service, scoring, table)) for _ in range(4)]
        for _ in range(4):
            stack.enter_context(posted(service, "/predict", rows[: 2 * MB], 60 * MB))
            stack.enter_context(posted(service, "/datasets", table[: 2 * MB], 10**10))
        assert_on_line(body(api.post("/predict", content=rows))["predictions"], 3_000)
        assert upload(api, table)["rows"] == 3_000
        assert_on_line(scored(api.post(scoring, content=table).text), 3_000)
        for connection in deaf:
            assert_on_line(scored(answer_on(connection)[1].decode()), 3_000)


def test_a_body_that_stalls_or_is_too_large_is_refused(start_service):
    service = start_service(
        FITLINE_TRAINERS=1, FITLINE_SILENCE_SECONDS=1, FITLINE_MAX_UPLOAD_BYTES=4 * MB
    )
    line = train_line(service.api)
    paths = ["/predict", "/datasets", f"/predict/file?model={line}", "/models?name=a"]
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(posted(service, path, start, 3 * MB))
            for path in paths
            for start in (file(1_000, 2_000), b"")
        ]
        for response, content in map(answer_on, stalled):
            assert (response.status, json.loads(content)["code"]) == (408, "body_stalled")
            assert response.will_close
    assert len(body(service.api.get("/datasets"))["items"]) == 1

    bomb = gzip.compress(file(4_000, 2_000))
    for path in paths:
        with posted(service, path, b"", 6 * MB) as connection:
            assert answer_on(connection)[0].status == 413
        problem(service.api.post(path, content=bomb, headers={"Content-Encoding": "gzip"}), 413)
