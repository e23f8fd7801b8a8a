"""Follows a run's server-sent events, across lost connections and restarts of the service."""

from collections.abc import Generator, Iterable, Iterator

from msgspec.structs import replace

from .connection import Call, Connection
from .errors import ConnectionFailedError
from .results import Event, Point, Progress, Run
from .retries import Backoff

# The service sends a comment every 15 seconds, so a longer silence means a dead connection.
SILENCE_SECONDS = 45


def follow(connection: Connection, run_path: str) -> Generator[Event, None, None]:
    """Yields each point once and in order. The last event is the ended run."""
    backoff = Backoff(connection.retry_seconds)
    resume: dict[str, str] = {}
    while True:
        call = Call("GET", f"{run_path}/events", headers=dict(resume), timeout=SILENCE_SECONDS)
        has_opened = False
        try:
            with connection.stream(call) as response:
                has_opened = True
                for name, id, data in _messages(response.iter_bytes()):
                    backoff.reset()
                    if name == b"cost":
                        resume["Last-Event-ID"] = id.decode()
                        attempt = int(id.partition(b":")[0])
                        yield replace(connection.decode(data, Point), attempt=attempt)
                    elif name == b"progress":
                        yield connection.decode(data, Progress)
                    elif name in (b"status", b"end"):
                        run = connection.decode(data, Run)
                        # A late subscriber is told of the end before the points, and again after.
                        if name == b"end" or not run.has_ended:
                            yield run
                        if name == b"end":
                            return
        except ConnectionFailedError:
            if not has_opened:
                raise  # The attempt to connect has already been retried.
        if not backoff.wait():
            detail = f"The events from {connection.url} broke off before the run's end."
            raise ConnectionFailedError("connection_lost", detail)


def _messages(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yields the name, id and data of each message, and drops one that is cut short."""
    rest = b""
    fields: dict[bytes, bytes] = {}
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line := line.removesuffix(b"\r"):
                name, _, value = line.partition(b":")
                fields[name] = value.removeprefix(b" ")
            else:
                if b"data" in fields:
                    yield fields.get(b"event", b""), fields.get(b"id", b""), fields[b"data"]
                fields = {}
