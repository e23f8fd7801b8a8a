"""The models that this process holds, so that a prediction needs no database.

A version never changes, so only what a reference *means* can go out of date. Any change to the
registry drops all meanings, and each is looked up again when it is next asked for. That goes for
`name:2` too, as a restored database may make a second version 2.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from app.core.errors import NotFoundError
from app.core.model.predictor import Predictor
from app.serving.metrics import Metrics
from app.serving.model import ServedModel
from app.store import models
from app.store.bell import Bell, Topic
from app.store.database import Database
from app.store.errors import UnavailableError, surviving
from app.store.records import Identity

# How soon a change that was made on another host is seen.
POLL_SECONDS = 0.25
# How long a request waits for a silent database before it takes the last known meaning.
PATIENCE_SECONDS = 1
# The revision of a meaning that was not looked up, so that the first poll that works drops it.
GUESSED = -1

Key = TypeVar("Key")
Result = TypeVar("Result")


@dataclass
class _Meanings:
    """What references meant since the last change. A look-up that a change overtakes writes its
    finding here, after this has been replaced, and so to no effect."""

    versions: dict[str, Identity] = field(default_factory=dict)
    lookups: dict[str, asyncio.Task[Identity]] = field(default_factory=dict)
    # The registry's, as each look-up found it.
    revisions: set[int] = field(default_factory=set)


class ModelCache:
    """Keeps the most recently used versions within `max_bytes`, and always the very last."""

    def __init__(self, database: Database, bell: Bell, max_bytes: int, metrics: Metrics) -> None:
        self._bytes = 0
        self._metrics = metrics
        self._database = database
        self._max_bytes = max_bytes
        self._models: OrderedDict[Identity, ServedModel] = OrderedDict()
        self._loads: dict[Identity, asyncio.Task[ServedModel]] = {}
        self._meanings = _Meanings()
        self._last_known: dict[str, Identity] = {}
        bell.listen(Topic.MODELS, lambda _: self._drop_meanings())

    def held(self, ref: str) -> ServedModel | None:
        """What `get` would give, if that needs no waiting."""
        version = self._meanings.versions.get(ref)
        return self._used(version) if version else None

    def _used(self, version: Identity) -> ServedModel | None:
        if model := self._models.get(version):
            self._models.move_to_end(version)
        return model

    async def get(self, ref: str) -> ServedModel:
        while True:
            version = self._meanings.versions.get(ref) or await self._look_up(ref)
            if model := self._used(version):
                return model
            try:
                return await _shared(self._loads, version, self._load)
            except NotFoundError:
                self._drop_meanings()  # It was deleted just now, so the name may mean another.

    async def watch(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with surviving("Following the models"):
                if seen := set(self._meanings.revisions):
                    revision = await asyncio.to_thread(models.revision, self._database)
                    if seen != {revision}:
                        self._drop_meanings()

    def _drop_meanings(self) -> None:
        """Safe on any thread."""
        self._meanings = _Meanings()

    async def _look_up(self, ref: str) -> Identity:
        meanings, known = self._meanings, self._last_known.get(ref)

        async def resolve(ref: str) -> Identity:
            try:
                version, revision = await asyncio.to_thread(models.resolve, self._database, ref)
            except NotFoundError:
                meanings.versions.pop(ref, None)
                if (gone := self._last_known.pop(ref, None)) and gone.ref == ref:
                    self._evict(gone)
                raise
            meanings.revisions.add(revision)
            meanings.versions[ref] = version
            self._last_known[ref] = self._last_known[version.ref] = version
            return version

        if known is None or known not in self._models:
            return await _shared(meanings.lookups, ref, resolve)
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await _shared(meanings.lookups, ref, resolve)
        meanings.revisions.add(GUESSED)
        return meanings.versions.setdefault(ref, known)

    async def _load(self, version: Identity) -> ServedModel:
        def load() -> ServedModel:
            found, document = models.get_with_predictor(self._database, version.ref)
            if found.created_at != version.created_at:
                raise NotFoundError("model_not_found", "Another version has taken its number.")
            return ServedModel(version.ref, Predictor.from_json(document))

        model = self._models[version] = await asyncio.to_thread(load)
        self._metrics.model_loads.inc()
        self._count_bytes(model.footprint.memory_bytes)
        while self._bytes > self._max_bytes and len(self._models) > 1:
            self._evict(next(iter(self._models)))
        return model

    def _evict(self, version: Identity) -> None:
        if model := self._models.pop(version, None):
            self._count_bytes(-model.footprint.memory_bytes)
            for meanings in (self._last_known, self._meanings.versions):
                for ref in [ref for ref, meant in meanings.items() if meant == version]:
                    del meanings[ref]

    def _count_bytes(self, change: int) -> None:
        self._bytes += change
        self._metrics.cache_bytes.set(self._bytes)


async def _shared(
    tasks: dict[Key, asyncio.Task[Result]],
    key: Key,
    work: Callable[[Key], Coroutine[Any, Any, Result]],
) -> Result:
    """Requests that need the same thing at once wait on one task, which outlives any of them."""

    def forget(task: asyncio.Task[Result]) -> None:
        del tasks[key]
        if not task.cancelled():
            task.exception()  # If nobody waits any longer, asyncio would log it as lost.

    if key not in tasks:
        tasks[key] = asyncio.create_task(work(key))
        tasks[key].add_done_callback(forget)
    return await asyncio.shield(tasks[key])
