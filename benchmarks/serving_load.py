"""Servers on one core, and wrk on another."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import KEY, Server, free_port, running

SERVER_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", SERVER_CORE]

_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("{body}", "rb"):read("*a")
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer {key}"
wrong = 0
{check}
function setup(thread) only = thread end
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%d, %f, %f, %d]", summary.requests, summary.duration / 1e6,
    latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout + only:get("wrong")))
end
"""
_CHECK = "function response(_, _, body) if not ({allowed}) then wrong = wrong + 1 end end"


@dataclass(frozen=True)
class Load:
    requests: int
    per_second: float
    p99_milliseconds: float
    cpu_microseconds: float
    """The serving process's, for one request. Other work on the machine disturbs it least."""


def start_peer(name: str, model: Path) -> AbstractContextManager[Server]:
    """One of `serving_peers`, on the model in this file."""
    port = free_port()
    command = [*ON_SERVER_CORE, sys.executable, "-m", "uvicorn", f"serving_peers:{name}"]
    command += ["--factory", "--no-access-log", "--app-dir", Path(__file__).parent, "--port", port]
    return running(command, port, "/openapi.json", model.parent, {"MODEL": str(model)})


def measure(
    server: Server,
    path: str,
    body: object,
    seconds: int,
    connections: int,
    allowed: Sequence[str] = (),
) -> Load:
    """Stops the benchmark if a request fails, or if an answer is not among any `allowed`."""
    body_file, script = server.folder / "body.json", server.folder / "load.lua"
    body_file.write_text(json.dumps(body))
    is_allowed = " or ".join(f"body == [==[{answer}]==]" for answer in allowed)
    check = _CHECK.format(allowed=is_allowed) if allowed else ""
    script.write_text(_SCRIPT.format(body=body_file, key=KEY, check=check))
    command = ["taskset", "-c", str(LOAD_CORE), "wrk", "-t1", f"-c{connections}", f"-d{seconds}s"]
    command += ["--timeout", "10s", "-s", str(script), str(server.client.base_url.join(path))]
    before = sum(server.process.cpu_times()[:2])
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    cpu = sum(server.process.cpu_times()[:2]) - before
    requests, duration, p99, failures = json.loads(report.splitlines()[-1])
    if failures:
        raise SystemExit(f"{failures} of {requests} requests to {path} failed.")
    return Load(requests, requests / duration, p99, 1e6 * cpu / requests)
