"""A real service to measure, and side-by-side timing against peers."""

import gc
import io
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import pyarrow as pa

KEY = "benchmark-key"
MIB = 2**20


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    client: httpx.Client
    folder: Path


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def running(
    command: Sequence[object], port: int, health: str, folder: Path, variables: Mapping[str, str]
) -> Iterator[Server]:
    inherited = {name: value for name, value in os.environ.items() if "FITLINE_" not in name}
    log = folder / f"{port}.log"
    with (
        log.open("w") as output,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=600,
            trust_env=False,
        ) as client,
        subprocess.Popen(
            [*map(str, command)],
            env=inherited | dict(variables),
            stdout=output,
            stderr=output,
            cwd=folder,
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 90
            while not _answers(client, health):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.02)
            yield Server(psutil.Process(process.pid), client, folder)
        finally:
            process.terminate()


def _answers(client: httpx.Client, path: str) -> bool:
    with suppress(httpx.TransportError):
        return client.get(path).is_success
    return False


@contextmanager
def fitline(prefix: Sequence[object] = ()) -> Iterator[Server]:
    """With default settings and a key, on a new store. `prefix` is a command to run it under."""
    port = free_port()
    command = [*prefix, sys.executable, "-m", "app.cli", "serve", "--port", port]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(command, port, "/health", Path(folder), {"FITLINE_API_KEYS": KEY}) as server,
    ):
        yield server


def post_file(server: Server, path: str, content: bytes) -> httpx.Response:
    # httpx is many times slower with one large buffer than with pieces.
    pieces = (content[start : start + MIB] for start in range(0, len(content), MIB))
    response = server.client.post(path, content=pieces)
    if not response.is_success:
        raise SystemExit(f"{path} failed: {response.text[:1000]}")
    return response


def upload(server: Server, data: bytes | pa.Table | Mapping[str, Any]) -> str:
    if not isinstance(data, bytes):
        sink, table = io.BytesIO(), pa.table(data)
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table, max_chunksize=65_536)
        data = sink.getvalue()
    return str(post_file(server, "/datasets", data).json()["id"])


def run(server: Server, dataset: str, **spec: Any) -> Any:
    request = {"dataset": dataset, "target": "y", **spec}
    answer = server.client.post("/runs?wait=300", json=request).json()
    if answer.get("status") != "succeeded":
        raise SystemExit(f"A run did not succeed: {answer}")
    return answer


def train(server: Server, dataset: str, **spec: Any) -> Any:
    """The finished model, as a caller reads it."""
    return server.client.get(f"/models/{run(server, dataset, **spec)['model']}").json()


def estimates(model: Any, field: str = "estimate") -> Any:
    return np.array([one[field] for one in model["coefficients"]], float)


def coefficients(peer: Any) -> Any:
    """Those of a scikit-learn model, or of the last step of a pipeline."""
    model = peer[-1] if hasattr(peer, "steps") else peer
    return np.append(model.intercept_, model.coef_)


def correlated(rows: int, width: int, random: np.random.Generator) -> Any:
    """Inputs with correlations of about 0.3, and their own means and scales."""
    x = random.standard_normal((rows, width))
    x += 0.65 * random.standard_normal((rows, 1))
    x *= random.uniform(0.5, 2, width)
    x += random.uniform(-3, 3, width)
    return x


def columns(x: Any, **others: Any) -> dict[str, Any]:
    return {f"x{place}": np.ascontiguousarray(values) for place, values in enumerate(x.T)} | others


def cpu_seconds(process: psutil.Process) -> float:
    total = 0.0
    for one in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(one.cpu_times()[:4])
    return total


def timed(
    job: Callable[[], Any], seconds: float = 2.0, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """The median time of a job, and its result. A quick job's first call only warms it up."""
    # A peer's idle threads spin for a while, and would slow whatever is timed next.
    time.sleep(0.3)
    times: list[float] = []
    while len(times) < 60 and (
        sum(times) < seconds or (len(times) < 4 and sum(times) < 3 * seconds)
    ):
        gc.collect(0)
        start = clock()
        result = job()
        times.append(clock() - start)
    return statistics.median(times[1:] or times), result


def cached(file: Path | None, name: str, measure: Callable[[], Any]) -> Any:
    """A peer's result from a JSON file. It is measured and added to the file if it is not there."""
    if file is None:
        return measure()

    def known() -> dict[str, Any]:
        return json.loads(file.read_text()) if file.exists() else {}

    if name not in known():
        result = measure()
        # The file is read again and replaced whole, as another benchmark may be using it.
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(known() | {name: result}, indent=1))
        draft.replace(file)
    return known()[name]


def agree(name: str, ours: Any, theirs: Any, tolerance: float) -> None:
    difference = np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max()
    if not difference <= tolerance:
        raise SystemExit(f"fitline and {name} differ by {difference:.2g}.")


def duration(seconds: float) -> str:
    if seconds >= 10:
        return f"{seconds:,.0f} s"
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.02 else f"{seconds * 1000:.1f} ms"


def speed_up(ratio: float) -> str:
    return f"{ratio:.{(ratio < 20) + (ratio < 2)}f}×"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
