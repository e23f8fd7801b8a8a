"""Follows runs for the requests that wait on them.

One task reads the database for the whole process: at once after a notification, and otherwise a few
times a second. So a waiting request holds no thread and no connection, and a run's cost history is
read and formatted once, however many clients stream it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from app.core.errors import NotFoundError
from app.store import costs, runs
from app.store.database import Database
from app.store.errors import UnavailableError, surviving
from app.store.notifier import Notifier, Topic
from app.store.runs import Run

# Notifications do not cross hosts, so a change on another host is found by polling.
POLL_SECONDS = 0.2


@dataclass
class EncodedHistory:
    """The points of one attempt so far, with each point encoded as a server-sent event."""

    attempt: int = 0
    iterations: list[int] = field(default_factory=list)
    events: list[bytes] = field(default_factory=list)


@dataclass
class FollowedRun:
    """The latest known state of one run."""

    run: Run | None = None
    is_awaited: bool = False
    """A run is polled only once a request has seen it, as it may be uncommitted until then."""
    is_deleted: bool = False
    pulse: int | None = None
    followers: int = 0
    history: EncodedHistory | None = None
    """The history is kept only once a client streams the run, and is then never behind `run`."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """`changed` is set at the next change, and then replaced with a new event."""

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


@dataclass(frozen=True)
class _Update:
    """A run as it was just read, with the points that its `FollowedRun` lacks."""

    run: Run
    pulse: int
    points: EncodedHistory | None


class Watcher:
    """Keeps a `FollowedRun` up to date for each run that a request follows."""

    def __init__(self, database: Database, notifier: Notifier) -> None:
        self.is_closed = False
        self._database = database
        self._followed: dict[str, FollowedRun] = {}
        self._stale: set[str] = set()
        self._woken = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        notifier.listen(Topic.RUN_ADVANCED, self._on_advance)
        notifier.listen(Topic.RUN_ENDED, self._on_end)

    @contextmanager
    def follow(self, id: str) -> Iterator[FollowedRun]:
        """Enter this before reading or queueing the run, so that no notification is missed."""
        followed = self._followed.setdefault(id, FollowedRun())
        followed.followers += 1
        try:
            yield followed
        finally:
            followed.followers -= 1
            if not followed.followers:
                del self._followed[id]

    def load_history(self, id: str, followed: FollowedRun) -> None:
        """Starts keeping the run's `history`. Its `run` is None until that has been read."""
        followed.is_awaited = True
        if followed.history is None:
            followed.history, followed.run, followed.pulse = EncodedHistory(), None, None
            self._mark_stale(id)

    async def wait_for_end(self, run: Run, seconds: float) -> Run:
        """Returns the run when it has ended, the time is up, or the service is shutting down."""
        if run.has_ended or not seconds:
            return run
        with self.follow(run.id) as followed, suppress(TimeoutError):
            followed.is_awaited = True
            async with asyncio.timeout(seconds):
                while True:
                    # The ended run is returned even if the next run's `keep_versions` has deleted
                    # it since.
                    if followed.run and followed.run.has_ended:
                        return followed.run
                    if self.is_closed or followed.is_deleted:
                        break
                    await followed.changed.wait()
        with suppress(NotFoundError, UnavailableError):
            return await asyncio.to_thread(runs.get, self._database, run.id)
        return run  # The run was accepted, so its last known state is better than an error.

    def announce_end(self, run: Run) -> None:
        """Announces a run that ended in this process, to save a read. Any thread may call it."""
        if run.id in self._followed:
            self._loop.call_soon_threadsafe(self._show_end, run)

    def close(self) -> None:
        self.is_closed = True
        for followed in self._followed.values():
            followed.announce()

    async def watch(self) -> None:
        """Updates the followed runs until it is cancelled."""
        poll_at = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(poll_at):
                    await self._woken.wait()
            self._woken.clear()
            with surviving("Following runs"):
                if self._loop.time() >= poll_at - 0.002:  # Timers may fire a tick early.
                    poll_at = self._loop.time() + POLL_SECONDS
                    await self._poll()
                await self._refresh()

    async def _poll(self) -> None:
        """Marks as stale each awaited run whose `pulse` has changed, or that is gone."""
        if by_id := {
            id: followed for id, followed in self._followed.items() if followed.is_awaited
        }:
            pulses = await asyncio.to_thread(runs.pulses, self._database, list(by_id))
            self._stale.update(
                id for id, followed in by_id.items() if pulses.get(id, -1) != followed.pulse
            )

    async def _refresh(self) -> None:
        """Reads the stale runs again, and wakes their followers."""
        by_id = {id: self._followed[id] for id in self._stale if id in self._followed}
        self._stale.clear()
        if not by_id:
            return
        histories = {id: followed.history for id, followed in by_id.items()}
        updates = await asyncio.to_thread(_read, self._database, histories)
        for id, followed in by_id.items():
            # A new history means that a first subscriber came meanwhile, and needs another read.
            if followed.history is histories[id]:
                _apply(followed, updates.get(id))

    def _show_end(self, run: Run) -> None:
        # A stream must get its last points before the end, so it waits for the next read.
        if (followed := self._followed.get(run.id)) and followed.history is None:
            followed.run = run
            followed.announce()

    def _on_advance(self, id: str) -> None:
        if (followed := self._followed.get(id)) and followed.history:
            self._loop.call_soon_threadsafe(self._mark_stale, id)

    def _on_end(self, id: str) -> None:
        if id in self._followed:
            self._loop.call_soon_threadsafe(self._mark_stale, id)

    def _mark_stale(self, id: str) -> None:
        self._stale.add(id)
        self._woken.set()


def _apply(followed: FollowedRun, update: _Update | None) -> None:
    followed.is_deleted = update is None
    if update:
        followed.run, followed.pulse = update.run, update.pulse
    if update and update.points and followed.history:
        if update.points.attempt == followed.history.attempt:
            followed.history.iterations += update.points.iterations
            followed.history.events += update.points.events
        else:
            followed.history = update.points
    followed.announce()


def _read(database: Database, histories: dict[str, EncodedHistory | None]) -> dict[str, _Update]:
    # Runs are read before their points, so that a run that has ended has all of its points.
    updates = {}
    for id, (run, pulse) in runs.get_with_pulses(database, histories).items():
        known = histories[id]
        updates[id] = _Update(run, pulse, _points_after(database, run, known) if known else None)
    return updates


class _IterationOnly(msgspec.Struct):
    """Decodes only the iteration of a point."""

    iteration: int


def _points_after(database: Database, run: Run, known: EncodedHistory) -> EncodedHistory:
    last = known.iterations[-1] if known.iterations and known.attempt == run.attempt else -1
    points = costs.joined(costs.read(database, run.id, run.attempt, last))
    iterations = [
        point.iteration for point in msgspec.json.decode(points, type=list[_IterationOnly])
    ]
    texts = msgspec.json.decode(points, type=list[msgspec.Raw])
    events = [
        b"event: cost\nid: %d:%d\ndata: %b\n\n" % (run.attempt, iteration, text)
        for iteration, text in zip(iterations, texts, strict=True)
    ]
    return EncodedHistory(run.attempt, iterations, events)
