"""Follows runs for the requests that wait on them.

One task reads the database for the whole process: at once when the bell rings, and otherwise a
few times a second. So a waiting request holds no thread and no connection, and a stream's cost
history is read and formatted once, however many subscribe to it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from app.core.errors import NotFoundError
from app.store import costs, runs
from app.store.bell import Bell, Topic
from app.store.database import Database
from app.store.errors import UnavailableError, surviving
from app.store.runs import Run

# How soon a change that was made on another host is seen.
POLL_SECONDS = 0.2


@dataclass
class History:
    """One attempt's points so far: their iterations, and each as a ready server-sent event."""

    attempt: int = 0
    iterations: list[int] = field(default_factory=list)
    events: list[bytes] = field(default_factory=list)


@dataclass
class Feed:
    """The latest that is known of one run."""

    run: Run | None = None
    is_awaited: bool = False
    """Someone has seen the run exist. Until then it is not polled, as it may be yet to commit."""
    is_deleted: bool = False
    pulse: int | None = None
    followers: int = 0
    history: History | None = None
    """Kept only once someone streams the run. It is then never behind `run`."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set at the next change, and then replaced."""

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


@dataclass(frozen=True)
class _News:
    run: Run
    pulse: int
    points: History | None


class Watcher:
    def __init__(self, database: Database, bell: Bell) -> None:
        self.is_closed = False
        self._database = database
        self._feeds: dict[str, Feed] = {}
        self._stale: set[str] = set()
        self._woken = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        bell.listen(Topic.RUN_ADVANCED, self._on_advance)
        bell.listen(Topic.RUN_ENDED, self._on_end)

    @contextmanager
    def follow(self, id: str) -> Iterator[Feed]:
        """Enter this before reading or queueing the run, so that no ring is missed in between."""
        feed = self._feeds.setdefault(id, Feed())
        feed.followers += 1
        try:
            yield feed
        finally:
            feed.followers -= 1
            if not feed.followers:
                del self._feeds[id]

    def load_history(self, id: str, feed: Feed) -> None:
        """From now on the feed has a `history`, and its `run` is None until that is read."""
        feed.is_awaited = True
        if feed.history is None:
            feed.history, feed.run, feed.pulse = History(), None, None
            self._mark_stale(id)

    async def wait_for_end(self, run: Run, seconds: float) -> Run:
        """The run when it has ended, when the time is up, or when the service is shutting down."""
        if run.has_ended or not seconds:
            return run
        with self.follow(run.id) as feed, suppress(TimeoutError):
            feed.is_awaited = True
            async with asyncio.timeout(seconds):
                while True:
                    # The end counts even if the next run's `keep_versions` has deleted the run.
                    if feed.run and feed.run.has_ended:
                        return feed.run
                    if self.is_closed or feed.is_deleted:
                        break
                    await feed.changed.wait()
        with suppress(NotFoundError, UnavailableError):
            return await asyncio.to_thread(runs.get, self._database, run.id)
        return run  # An error here would deny a run that was accepted.

    def tell_end(self, run: Run) -> None:
        """From any thread. It saves reading back a run that has just been written."""
        if run.id in self._feeds:
            self._loop.call_soon_threadsafe(self._show_end, run)

    def close(self) -> None:
        self.is_closed = True
        for feed in self._feeds.values():
            feed.announce()

    async def watch(self) -> None:
        """Runs until it is cancelled."""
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
        if feeds := {id: feed for id, feed in self._feeds.items() if feed.is_awaited}:
            pulses = await asyncio.to_thread(runs.pulses, self._database, list(feeds))
            self._stale.update(id for id, feed in feeds.items() if pulses.get(id, -1) != feed.pulse)

    async def _refresh(self) -> None:
        feeds = {id: self._feeds[id] for id in self._stale if id in self._feeds}
        self._stale.clear()
        if not feeds:
            return
        histories = {id: feed.history for id, feed in feeds.items()}
        news = await asyncio.to_thread(_read, self._database, histories)
        for id, feed in feeds.items():
            # Otherwise a first subscriber came meanwhile, and the feed is stale again.
            if feed.history is histories[id]:
                _apply(feed, news.get(id))

    def _show_end(self, run: Run) -> None:
        # A stream must have its last points first.
        if (feed := self._feeds.get(run.id)) and feed.history is None:
            feed.run = run
            feed.announce()

    def _on_advance(self, id: str) -> None:
        if (feed := self._feeds.get(id)) and feed.history:
            self._loop.call_soon_threadsafe(self._mark_stale, id)

    def _on_end(self, id: str) -> None:
        if id in self._feeds:
            self._loop.call_soon_threadsafe(self._mark_stale, id)

    def _mark_stale(self, id: str) -> None:
        self._stale.add(id)
        self._woken.set()


def _apply(feed: Feed, news: _News | None) -> None:
    feed.is_deleted = news is None
    if news:
        feed.run, feed.pulse = news.run, news.pulse
    if news and news.points and feed.history:
        if news.points.attempt == feed.history.attempt:
            feed.history.iterations += news.points.iterations
            feed.history.events += news.points.events
        else:
            feed.history = news.points
    feed.announce()


def _read(database: Database, histories: dict[str, History | None]) -> dict[str, _News]:
    # Runs before points: a run that is seen to have ended then has all of its points.
    return {
        id: _News(run, pulse, _points_after(database, run, known) if known else None)
        for id, (run, pulse) in runs.get_with_pulses(database, histories).items()
        for known in [histories[id]]
    }


class _Numbered(msgspec.Struct):
    iteration: int


def _points_after(database: Database, run: Run, known: History) -> History:
    last = known.iterations[-1] if known.iterations and known.attempt == run.attempt else -1
    points = costs.joined(costs.read(database, run.id, run.attempt, last))
    iterations = [point.iteration for point in msgspec.json.decode(points, type=list[_Numbered])]
    texts = msgspec.json.decode(points, type=list[msgspec.Raw])
    events = [
        b"event: cost\nid: %d:%d\ndata: %b\n\n" % (run.attempt, iteration, text)
        for iteration, text in zip(iterations, texts, strict=True)
    ]
    return History(run.attempt, iterations, events)
