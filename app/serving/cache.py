"""The models that this process holds in memory, so that a prediction needs no database.

A version never changes, so only the version that a reference resolves to can go out of date. That
goes for `name:2` too, as a restored database may make a second version 2. The cache polls the
registry's revision. After any change it resolves all of its references again, drops the deleted
versions and loads the newly live ones, so that it is up to date if the database is then lost.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, TypeVarTuple

from app.core.errors import NotFoundError
from app.core.model.predictor import Predictor
from app.serving.metrics import Metrics
from app.serving.model import ServedModel
from app.store import models
from app.store.database import Database
from app.store.errors import UnavailableError, surviving
from app.store.notifier import Notifier, Topic
from app.store.records import Identity

# Notifications do not cross hosts, so a change on another host is found by polling.
POLL_SECONDS = 0.25
# A request waits this long for a silent database, and then takes the last known version.
LOOKUP_SECONDS = 1
# The registry never has this revision, so recording it makes the next poll refresh the cache.
UNKNOWN_REVISION = -1
# Every run without a model name leaves a live model, so only the newest are loaded at start.
UNNAMED_AT_START = 100
THREADS = 16

Key = TypeVar("Key")
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


@dataclass
class _Resolved:
    """The references that were resolved since the registry last changed.

    Each change replaces this object, so a lookup that began before the change stores its result
    where no request will read it.
    """

    versions: dict[str, Identity] = field(default_factory=dict)
    lookups: dict[str, asyncio.Task[Identity]] = field(default_factory=dict)


class ModelCache:
    """An LRU cache of versions within `max_bytes`. The latest stays even if it is larger."""

    def __init__(
        self, database: Database, notifier: Notifier, max_bytes: int, metrics: Metrics
    ) -> None:
        self._bytes = 0
        self._metrics = metrics
        self._database = database
        self._max_bytes = max_bytes
        # The cache has its own threads, so that no other work can delay a lookup.
        self._threads = ThreadPoolExecutor(THREADS, "models")
        self._models: OrderedDict[Identity, ServedModel] = OrderedDict()
        self._loads: dict[Identity, asyncio.Task[ServedModel]] = {}
        self._resolved = _Resolved()
        # Requests fall back on the last known versions while the database is silent.
        self._last_known: dict[str, Identity] = {}
        # `_revisions` has each revision of the registry at which a cached reference was resolved.
        # The cache is up to date if the present revision is the only one.
        self._revisions = {UNKNOWN_REVISION}
        self._live: set[Identity] = set()
        self._newly_live: asyncio.Queue[Identity] = asyncio.Queue()
        notifier.listen(Topic.MODELS, lambda _: self._invalidate())

    def held(self, ref: str) -> ServedModel | None:
        """Returns what `get` would, if that needs no waiting."""
        version = self._resolved.versions.get(ref)
        return self._use(version) if version else None

    async def get(self, ref: str) -> ServedModel:
        while True:
            version = self._resolved.versions.get(ref) or await self._look_up(ref)
            if model := self._use(version):
                return model
            try:
                return await _single_flight(self._loads, version, self._load)
            except NotFoundError:
                # The version was deleted just now, so the name may mean another.
                self._invalidate()

    async def preload(self) -> None:
        """Loads the live models, named and new ones first, until the cache is full."""
        with surviving("Loading the live models"):
            named = await self._query(models.live_named)
            unnamed = await self._query(models.live_unnamed, UNNAMED_AT_START)
            self._live = set(named)
            for version in named + unnamed:
                with surviving(f"Loading {version.ref}"), suppress(NotFoundError):
                    model = await self._query(_read_model, version)
                    if (
                        self._models
                        and self._bytes + model.footprint.memory_bytes > self._max_bytes
                    ):
                        break
                    self._add(version, model)
                    self._models.move_to_end(version, last=False)
                    self._last_known[model.name] = version
            await self._refresh_if_changed()

    async def watch(self) -> None:
        """Follows the registry until it is cancelled."""
        # A slow load must not delay the next poll, so loads have a task of their own.
        loading = asyncio.create_task(self._load_newly_live())
        try:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                with surviving("Following the models"):
                    await self._refresh_if_changed()
        finally:
            loading.cancel()
            self._threads.shutdown(wait=False)

    async def _refresh_if_changed(self) -> None:
        """Resolves every reference again if the registry changed, and evicts deleted versions."""
        revision = await self._query(models.revision)
        if revision is None or self._revisions == {revision}:
            return
        self._revisions, resolved = {revision}, self._invalidate()
        refs, held = {*self._last_known, *(one.ref for one in self._models)}, [*self._models]
        try:
            live = await self._query(models.live_named)
            found = await self._query(models.resolve_many, refs)
        except BaseException:
            self._revisions.add(UNKNOWN_REVISION)
            raise
        found |= {version.name: version for version in live}
        for ref in refs - found.keys():
            self._last_known.pop(ref, None)
        self._last_known |= found
        resolved.versions = found | resolved.versions
        for version in held:
            if found.get(version.ref) != version:
                self._evict(version)
        for version in reversed(live):
            if version not in self._live:
                self._newly_live.put_nowait(version)
        self._live = set(live)

    async def _load_newly_live(self) -> None:
        while True:
            version = await self._newly_live.get()
            if version in self._live and not self._use(version):
                with surviving(f"Loading {version.ref}"), suppress(NotFoundError):
                    try:
                        await _single_flight(self._loads, version, self._load)
                    except UnavailableError:
                        self._live.discard(version)  # The next refresh then queues it again.
                        self._revisions.add(UNKNOWN_REVISION)

    def _invalidate(self) -> _Resolved:
        """Makes requests look their references up again. It is safe on any thread."""
        self._resolved = resolved = _Resolved()
        return resolved

    async def _look_up(self, ref: str) -> Identity:
        """Resolves a reference, or gives its last known version if the database is silent."""
        resolved = self._resolved

        async def resolve(ref: str) -> Identity:
            try:
                version, revision = await self._query(models.resolve, ref)
            except NotFoundError:
                resolved.versions.pop(ref, None)
                if self._last_known.pop(ref, None):
                    self._revisions.add(UNKNOWN_REVISION)
                raise
            self._revisions.add(revision)
            resolved.versions[ref] = self._last_known[ref] = version
            return version

        if self._last_known.get(ref) not in self._models:
            return await _single_flight(resolved.lookups, ref, resolve)
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(LOOKUP_SECONDS):
                return await _single_flight(resolved.lookups, ref, resolve)
        if known := self._last_known.get(ref):
            self._revisions.add(UNKNOWN_REVISION)
            return resolved.versions.setdefault(ref, known)
        return await self._look_up(ref)  # A refresh has found that the version is deleted.

    async def _load(self, version: Identity) -> ServedModel:
        resolved = self._resolved
        model = await self._query(_read_model, version)
        self._add(version, model)
        if resolved is not self._resolved:  # A change during the load may have deleted the version.
            self._revisions.add(UNKNOWN_REVISION)
        while self._bytes > self._max_bytes and len(self._models) > 1:
            self._evict(next(iter(self._models)))
        return model

    def _use(self, version: Identity) -> ServedModel | None:
        if model := self._models.get(version):
            self._models.move_to_end(version)
        return model

    def _add(self, version: Identity, model: ServedModel) -> None:
        self._models[version] = model
        self._last_known.setdefault(version.ref, version)
        self._metrics.model_loads.inc()
        self._count_bytes(model.footprint.memory_bytes)

    def _evict(self, version: Identity) -> None:
        if model := self._models.pop(version, None):
            self._count_bytes(-model.footprint.memory_bytes)
            for ref in (version.name, version.ref):
                if self._last_known.get(ref) == version:
                    del self._last_known[ref]

    def _count_bytes(self, change: int) -> None:
        self._bytes += change
        self._metrics.cache_bytes.set(self._bytes)

    async def _query(
        self, query: Callable[[Database, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, lambda: query(self._database, *arguments))


def _read_model(database: Database, version: Identity) -> ServedModel:
    found, document = models.get_with_predictor(database, version.ref)
    if found.created_at != version.created_at:
        raise NotFoundError("model_not_found", "Another version has taken its number.")
    return ServedModel(version.ref, Predictor.from_json(document))


async def _single_flight(
    tasks: dict[Key, asyncio.Task[Result]],
    key: Key,
    work: Callable[[Key], Coroutine[Any, Any, Result]],
) -> Result:
    """Runs `work(key)` once for all concurrent callers, in a task that outlives any of them."""

    def forget(task: asyncio.Task[Result]) -> None:
        del tasks[key]
        if not task.cancelled():
            task.exception()  # Asyncio logs an exception that nobody has retrieved.

    if key not in tasks:
        tasks[key] = asyncio.create_task(work(key))
        tasks[key].add_done_callback(forget)
    return await asyncio.shield(tasks[key])
