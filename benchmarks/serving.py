"""/predict against other model servers: `python -m benchmarks.serving`.

Needs Linux, two cores, wrk and the `bench` extra. MLServer pins old libraries, so it goes in an
environment of its own (`pip install mlserver mlserver-sklearn`), named with --mlserver.
Fitline runs with its default settings, so with request logs and metrics, and with a key.
"""

import argparse
import io
import json
import os
import pickle
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from benchmarks import harness
from benchmarks.harness import Server, free_port, running, train, upload
from benchmarks.serving_load import LOAD_CORE, ON_SERVER_CORE, Load, measure, start_peer

NAMES = [f"x{place}" for place in range(8)]
QUADRATIC = {"inputs": NAMES, "featurizer": {"kind": "polynomial", "degree": 2}}
CUSTOM = ["x0", "log(x1)*log(x2)", "sqrt(x3)", "spline(x4, 5)", "x5*frame", "category(zip)"]
DATED = ["x0", "frame", "spline(day, 6)", "fourier(day, 365.25, 3)", "category(weekday(day))"]
OTHER_MODELS: dict[str, dict[str, Any]] = {
    "categories and custom features": {"featurizer": {"kind": "custom", "features": CUSTOM}},
    "dates": {"featurizer": {"kind": "custom", "features": DATED}},
    "absorbed effects": {"inputs": NAMES, "absorb": ["zip", "frame"]},
    "three classes": {"target": "frame", "inputs": NAMES},
    "a gap that is imputed": {"inputs": [*NAMES, "sparse"], "missing": "impute"},
}
# How many rows each request has, and on how many connections they come.
LOADS = [(1, 32), (1, 1), (1_000, 4)]
ROUNDS = 3
PEER = "FastAPI + onnxruntime"


@dataclass(frozen=True)
class Case:
    label: str
    server: Server
    path: str
    body: Callable[[int], object]
    # Reads the predictions, where they should be those of the reference model.
    predictions: Callable[[Any], list[float]] | None = None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=1, help="of each round of each case")
    parser.add_argument("--mlserver", default=shutil.which("mlserver"), help="its executable")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CORE})
    table = generate(20_000)
    x = np.column_stack([table[name] for name in NAMES])
    reference = make_pipeline(PolynomialFeatures(2, include_bias=False), LinearRegression())
    reference.fit(x, table["y"].to_numpy())
    with ExitStack() as stack:
        fitline = stack.enter_context(harness.fitline(ON_SERVER_CORE))
        dataset = upload(fitline, table)
        peer = stack.enter_context(start_onnx_peer(fitline.folder, reference, x))
        cases = row_cases(fitline, peer, dataset, table)
        if arguments.mlserver:
            server = stack.enter_context(
                start_mlserver(fitline.folder, reference, arguments.mlserver)
            )
            cases.append(mlserver_case(server, x))
        for case in cases:
            answer = case.server.client.post(case.path, json=case.body(1_000)).raise_for_status()
            if case.predictions:
                tolerance = 1e-4 if case.label == PEER else 1e-9  # ONNX computes in float32.
                expected = reference.predict(x[:1_000])
                np.testing.assert_allclose(case.predictions(answer.json()), expected, tolerance)
        print_throughput(cases, arguments.seconds)
        print_latency(fitline, dataset, table, 4 * arguments.seconds)


def generate(rows: int) -> pa.Table:
    generator = np.random.default_rng(0)
    x = generator.uniform(1, 10, (8, rows)).round(4)
    frame = generator.choice(["brick", "steel", "timber"], rows)
    y = 100 + x.sum(axis=0) + x[0] * x[1] + 5 * (frame == "steel") + generator.normal(size=rows)
    others = {"frame": frame, "zip": generator.integers(98_001, 98_071, rows), "y": y}
    others["day"] = (np.datetime64("2020-01-01") + generator.integers(0, 1500, rows)).astype(str)
    others["sparse"] = pa.array(generator.random(rows), mask=np.arange(rows) % 10 == 0)
    return pa.table(dict(zip(NAMES, x, strict=True)) | others)


def start_onnx_peer(folder: Path, model: Any, x: Any) -> AbstractContextManager[Server]:
    graph = to_onnx(model, initial_types=[("x", FloatTensorType([None, x.shape[1]]))])
    (file := folder / "model.onnx").write_bytes(graph.SerializeToString())
    return start_peer("onnx", file)


def start_mlserver(folder: Path, model: Any, executable: str) -> AbstractContextManager[Server]:
    folder, port = folder / "mlserver", free_port()
    folder.mkdir()
    (folder / "model.joblib").write_bytes(pickle.dumps(model))
    # Its quickest set-up on one core: no worker processes, and no log of requests.
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, "gzip_enabled": False}
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    (folder / "settings.json").write_text(json.dumps(settings | ports))
    described = {"name": "quadratic", "implementation": "mlserver_sklearn.SKLearnModel"}
    (folder / "model-settings.json").write_text(json.dumps(described))
    return running(
        [*ON_SERVER_CORE, executable, "start", folder],
        port,
        "/v2/models/quadratic/ready",
        folder,
        {},
    )


def rows_of(
    table: pa.Table, size: int, model: str = "quadratic", inputs: list[str] = NAMES, **options: Any
) -> object:
    return {"model": model, "rows": table.select(inputs).slice(0, size).to_pylist(), **options}


def row_cases(fitline: Server, peer: Server, dataset: str, table: pa.Table) -> list[Case]:
    def quadratic(label: str, server: Server, **options: Any) -> Case:
        body = partial(rows_of, table, **options)
        return Case(label, server, "/predict", body, itemgetter("predictions"))

    def other(label: str, spec: dict[str, Any]) -> Case:
        model = train(fitline, dataset, **spec)
        inputs = [one["name"] for one in model["inputs"]]
        body = partial(rows_of, table, model=model["name"], inputs=inputs)
        return Case(f"fitline, {label}", fitline, "/predict", body)

    train(fitline, dataset, model="quadratic", **QUADRATIC)
    return [
        quadratic("fitline", fitline),
        quadratic("fitline, with `interval`", fitline, interval=0.95),
        *starmap(other, OTHER_MODELS.items()),
        quadratic(PEER, peer),
    ]


def mlserver_case(server: Server, x: Any) -> Case:
    def body(size: int) -> object:
        tensor = {"name": "x", "shape": [size, 8], "datatype": "FP64"}
        return {"inputs": [tensor | {"data": x[:size].ravel().tolist()}]}

    path = "/v2/models/quadratic/infer"
    return Case("MLServer (one tensor)", server, path, body, lambda a: a["outputs"][0]["data"])


def print_throughput(cases: list[Case], seconds: int) -> None:
    """The cases take turns, so that a slow spell of the machine falls on all alike."""
    loads: dict[tuple[str, int, int], list[Load]] = {}
    for _, (size, connections), case in product(range(ROUNDS), LOADS, cases):
        load = measure(case.server, case.path, case.body(size), seconds, connections)
        loads.setdefault((case.label, size, connections), []).append(load)
    median = {
        key: sorted(rounds, key=lambda load: load.per_second)[ROUNDS // 2]
        for key, rounds in loads.items()
    }
    rates = ("Single rows/s", "On one connection", "Rows/s by 1,000")
    harness.print_header("Server", *(cell for rate in rates for cell in (rate, "× peer", "CPU µs")))
    for case in cases:
        cells = [case.label]
        for size, connections in LOADS:
            load, peer = (median[label, size, connections] for label in (case.label, PEER))
            cells += f"{size * load.per_second:,.0f}", f"{load.per_second / peer.per_second:.2f}"
            cells.append(f"{load.cpu_microseconds:,.0f}")
        harness.print_row(*cells)
    print(f"\nThe median of {ROUNDS} rounds. The peer is {PEER}; CPU is the server's, a request.\n")


def print_latency(fitline: Server, dataset: str, table: pa.Table, seconds: int) -> None:
    client, row = fitline.client, rows_of(table, 1)
    train(fitline, dataset, model="quadratic", inputs=NAMES)
    versions = cycle([2, 1])

    def promote() -> None:
        client.put("/models/quadratic/live", json={"version": next(versions)}).raise_for_status()
        time.sleep(0.02)

    answers = []
    for _ in range(2):
        promote()
        answers.append(client.post("/predict", json=row).raise_for_status().text)
    large = generate(1_000_000)
    large_dataset, batch = upload(fitline, large), json.dumps(rows_of(large, 200_000)).encode()

    def send_batch() -> None:
        client.post("/predict", content=io.BytesIO(batch)).raise_for_status()

    @contextmanager
    def training() -> Iterator[None]:
        solver = {"kind": "gradient_descent", "batch_size": 4_096, "tolerance": 0}
        request = {"dataset": large_dataset, "target": "y", "solver": solver, **QUADRATIC}
        run = client.post("/runs?wait=1", json=request).raise_for_status().json()
        yield
        assert client.get(f"/runs/{run['id']}").json()["status"] == "running"
        client.post(f"/runs/{run['id']}/cancel").raise_for_status()

    conditions: dict[str, AbstractContextManager[None]] = {
        "nothing else runs": nullcontext(),
        "two versions are promoted in turn": repeating(promote),
        "batches of 200,000 rows are predicted": repeating(send_batch),
        "a run trains on a million rows": training(),
    }
    print("| Single rows on 16 connections, while | Requests/s | p99 ms | × idle |")
    print("|---|--:|--:|--:|")
    idle = 0.0
    for label, condition in conditions.items():
        with condition:
            load = measure(fitline, "/predict", row, seconds, 16, answers)
        idle, p99 = idle or load.p99_milliseconds, load.p99_milliseconds
        harness.print_row(label, f"{load.per_second:,.0f}", f"{p99:.2f}", f"{p99 / idle:.1f}")
    print("\nNo request failed, and each answer was wholly that of the version that it named.")


@contextmanager
def repeating(action: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(1) as thread:
        repeated = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repeated.result()


if __name__ == "__main__":
    main()
