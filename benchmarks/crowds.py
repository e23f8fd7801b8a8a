"""The API's memory under many large requests at once: `python -m benchmarks.crowds [CASE…]`."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import harness
from benchmarks.harness import MIB, Server, duration

RANDOM = np.random.default_rng(0)
Job = Callable[[], httpx.Response]


def table(rows: int) -> pa.Table:
    x = RANDOM.standard_normal((rows, 10))
    return pa.table(harness.columns(x, y=x.sum(axis=1) + RANDOM.standard_normal(rows)))


def batch(thousands: int, **options: object) -> bytes:
    rows = json.dumps(table(1000).drop(["y"]).to_pylist())[1:-1]
    head = json.dumps({"model": "plain", **options})[:-1]
    return f'{head}, "rows": [{",".join([rows] * thousands)}]}}'.encode()


def as_csv(rows: int) -> bytes:
    sink = pa.BufferOutputStream()
    csv.write_csv(table(rows), sink)
    return sink.getvalue().to_pybytes()


def posting(server: Server, path: str, content: bytes) -> Job:
    def pieces() -> Iterator[bytes]:
        return (content[start : start + MIB] for start in range(0, len(content), MIB))

    headers = {"Content-Length": str(len(content))}
    return lambda: server.client.post(path, content=pieces(), headers=headers)


def evaluations(server: Server) -> list[Job]:
    levels = np.arange(100_000) % 4_990
    y = levels % 7 + RANDOM.standard_normal(len(levels))
    dataset = harness.upload(server, {"shop": [f"shop {level}" for level in levels], "y": y})
    model = harness.run(server, dataset, inputs=["shop"])["model"]
    content = json.dumps({"dataset": dataset, "interval": 0.95}).encode()
    return [posting(server, f"/models/{model}/evaluate", content)] * 12


def mixed(server: Server) -> list[Job]:
    crowds = [crowd(server) for _, crowd in CASES.values() if crowd is not mixed]
    return [job for jobs in crowds for job in jobs[::4]]


CASES: dict[str, tuple[str, Callable[[Server], list[Job]]]] = {
    "batches": ("20 batches of 50 MB", lambda on: [posting(on, "/predict", batch(188))] * 20),
    "uploads": (
        "20 uploads of 100 MB",
        lambda on: [posting(on, "/datasets", as_csv(480_000))] * 20,
    ),
    "evaluations": ("12 evaluations of a 4,990-level model, with `interval`", evaluations),
    "files": (
        "20 files of 50 MB to score",
        lambda on: [posting(on, "/predict/file?model=plain", as_csv(240_000))] * 20,
    ),
    "all": ("a quarter of each of those", mixed),
}


def peak_memory(server: Server) -> int:
    """The most that the API's process has ever held, by Linux's count."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def measure(title: str, crowd: Callable[[Server], list[Job]]) -> None:
    with harness.fitline() as server:
        harness.run(server, harness.upload(server, table(1000)), model="plain")
        jobs, small, waits = crowd(server), posting(server, "/predict", batch(2)), []
        small().raise_for_status()
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Forgets earlier peaks.
        start = time.perf_counter()
        with ThreadPoolExecutor(len(jobs)) as pool:
            statuses = [pool.submit(lambda job=job: job().is_success) for job in jobs]
            while not all(status.done() for status in statuses):
                asked = time.perf_counter()
                small().raise_for_status()
                waits.append(time.perf_counter() - asked)
                time.sleep(0.1)
        if not all(status.result() for status in statuses):
            raise SystemExit(f"Some of the {title} failed.")
        times = [time.perf_counter() - start, np.median(waits), max(waits)]
        harness.print_row(title, f"{peak_memory(server) / 1e6:,.0f} MB", *map(duration, times))


if __name__ == "__main__":
    harness.print_header("At once", "Peak memory", "All done", "2,000 rows: median", "Longest")
    for case in sys.argv[1:] or CASES:
        measure(*CASES[case])
