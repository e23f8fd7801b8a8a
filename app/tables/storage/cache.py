"""Caches open parts for a limited time, so that deleted files do not stay mapped."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


@dataclass
class _Entry(Generic[T]):
    """A cached value, with its size and the time of its last use."""

    value: T
    size: int
    used: float = 0.0


class Cache(Generic[T]):
    """A thread-safe LRU cache that is bounded in bytes, in entries and in idle time."""

    def __init__(self, max_bytes: int, max_entries: int, idle_seconds: float) -> None:
        self._max_bytes = max_bytes
        self._max_entries = max_entries
        self._idle_seconds = idle_seconds
        self._entries: OrderedDict[Hashable, _Entry[T]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._loading: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._timer: threading.Timer | None = None

    def get(self, key: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        """Returns the value under `key`. If need be, one caller runs `load` while the others wait.

        `load` returns the value and its size.
        """
        with self._lock:
            if key in self._entries:
                return self._touch(key)
            loading = self._loading.setdefault(key, threading.Lock())
        with loading:
            with self._lock:
                if key in self._entries:
                    return self._touch(key)
            return self._add(key, _Entry(*load()))

    def _add(self, key: Hashable, entry: _Entry[T]) -> T:
        with self._lock:
            self._entries[key] = entry
            self._bytes += entry.size
            value = self._touch(key)
            while self._bytes > self._max_bytes or len(self._entries) > self._max_entries:
                self._bytes -= self._entries.popitem(last=False)[1].size
            if self._timer is None:
                self._schedule()
        return value

    def _touch(self, key: Hashable) -> T:
        self._entries.move_to_end(key)
        self._entries[key].used = time.monotonic()
        return self._entries[key].value

    def _schedule(self) -> None:
        self._timer = threading.Timer(self._idle_seconds, self._expire)
        self._timer.daemon = True
        self._timer.start()

    def _expire(self) -> None:
        with self._lock:
            oldest = time.monotonic() - self._idle_seconds
            for key in [key for key, entry in self._entries.items() if entry.used <= oldest]:
                self._bytes -= self._entries.pop(key).size
            self._timer = None
            if self._entries:
                self._schedule()
