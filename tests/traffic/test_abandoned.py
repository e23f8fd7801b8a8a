"""Work stops when its caller hangs up, and a frozen storage holds up only the work that needs it.

The log tells an abandoned request from one that ran to its end, which is logged as a success.
"""

import gzip
import json
import os
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

from tests.client.relay import Relay
from tests.support import body, eventually, stored_files, train, unique, upload
from tests.traffic.calls import assert_on_line, file, posted, scored, train_line

ROWS, LEVELS = 400_000, 1_000


@pytest.fixture(scope="module")
def busy(start_module_service):
    """A service with the model `wide`, whose intervals take many seconds on the dataset `long`."""
    service = start_module_service(FITLINE_TRAINERS=1)
    x = np.random.default_rng(0).random(3 * LEVELS)
    features = [f"fourier(x, {1 / (10 * n + 1)}, 10)" for n in range(LEVELS // 20)]
    dataset = upload(service.api, {"x": x.tolist(), "y": np.sin(9 * x).tolist()})
    featurizer = {"kind": "custom", "features": features}
    train(service.api, dataset, "y", model="wide", featurizer=featurizer, intervals="classical")
    upload(service.api, b"x,y\n" + b"0.5,1\n" * ROWS, name="long")
    return service


def outcomes(service, path):
    lines = [json.loads(line) for line in service.log.splitlines() if line.endswith("}")]
    return [line.get("code") for line in lines if line.get("path") == path]


def cpu_seconds(service):
    return sum(psutil.Process(service.process.pid).cpu_times()[:2])


def requests():
    values = [1] * ROWS
    tensor = {"name": "x", "shape": [ROWS], "datatype": "FP64", "data": values}
    return {
        "/models/wide/evaluate": {"dataset": "long", "interval": 0.9},
        "/predict": {"model": "wide", "columns": {"x": values}, "interval": 0.9},
        "/v2/models/wide/infer": {"inputs": [tensor], "parameters": {"interval": 0.9}},
        "/predict/file?model=wide&interval=0.9": b"x\n" + b"1\n" * ROWS,
        # The whole body arrives at once, and the work comes after it.
        "/datasets": gzip.compress(b"x,day\n") + gzip.compress(b'"$1,200",1/2/24\n' * 10**5) * 200,
    }


@pytest.mark.parametrize(("url", "content"), requests().items(), ids=list(requests()))
def test_work_stops_when_its_caller_hangs_up(busy, url, content):
    path, files = urlsplit(url).path, stored_files(busy)
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    earlier, start = len(outcomes(busy, path)), cpu_seconds(busy)
    with posted(busy, url, content):
        eventually(lambda: cpu_seconds(busy) > start + 0.4)
    assert eventually(lambda: outcomes(busy, path)[earlier:]) == ["abandoned"]
    assert stored_files(busy) == files


def test_a_request_with_another_pipelined_behind_it_stops_too(busy):
    path, start = "/models/wide/evaluate", cpu_seconds(busy)
    earlier = len(outcomes(busy, path))
    content = json.dumps(requests()[path]).encode()
    with posted(busy, path, content + b"GET /runs HTTP/1.1\r\nHost: x\r\n\r\n", len(content)):
        eventually(lambda: cpu_seconds(busy) > start + 0.4)
    assert eventually(lambda: outcomes(busy, path)[earlier:]) == ["abandoned"]


def test_a_frozen_s3_delays_only_the_requests_that_need_it(start_service, s3_url):
    with Relay(urlsplit(os.environ["AWS_ENDPOINT_URL"]).port) as relay, ExitStack() as stack:
        service = start_service(
            FITLINE_STORAGE_URL=f"{s3_url}/{unique('prefix')}",
            AWS_ENDPOINT_URL=relay.url,
            FITLINE_TRAINERS=1,
            # The evaluations below then fill their lane.
            FITLINE_REQUEST_MEMORY_BYTES=80_000_000,
        )
        api = service.api
        line, other = train_line(api), train_line(api)
        dataset = upload(api, "x,y\n1,3\n2,5\n")["id"]
        relay.faults.append(lambda _: None)
        relay.requests.clear()
        evaluation = json.dumps({"dataset": dataset}).encode()
        waiting = [
            stack.enter_context(posted(service, f"/models/{line}/evaluate", evaluation))
            for _ in range(100)
        ]
        for _ in range(50):
            path = f"/datasets/{dataset}/rows"
            waiting.append(stack.enter_context(posted(service, path, b"", method="GET")))
        eventually(lambda: b".arrow" in relay.requests)

        prediction = api.post("/predict", json={"model": other, "rows": [{"x": 0}]})
        assert_on_line(body(prediction)["predictions"], 1)
        assert_on_line(scored(api.post(f"/predict/file?model={other}", content=file(9)).text), 9)
        for part in ("", "/effects", "/export"):
            body(api.get(f"/models/{other}{part}"))
        for connection in waiting:
            connection.setblocking(False)
            with pytest.raises(BlockingIOError):
                connection.recv(1)
