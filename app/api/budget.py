"""The memory that one API process gives to large requests, and the queues for it."""

import asyncio
import itertools
from dataclasses import dataclass, field

from app.api.workloads import Work
from app.serving.service import THREADS

# Work is quick if it takes less than this, and long if it takes more than that.
QUICK_SECONDS = 0.02
LONG_SECONDS = 2
# A waiting request lets shorter ones pass for this many times the difference of their durations.
PATIENCE = 60


@dataclass(order=True)
class _Waiter:
    due: float
    arrival: int
    memory: int = field(compare=False)
    admitted: asyncio.Future[None] = field(compare=False)


class Lane:
    """Admits work while its memory fits. Work that could never fit runs alone."""

    def __init__(self, capacity: int, at_once: int | None = None) -> None:
        self.used = 0
        self._capacity = capacity
        self._at_once = at_once
        self._running = 0
        self._waiters: list[_Waiter] = []
        self._arrivals = itertools.count()

    def try_enter(self, memory: int) -> bool:
        return not self._waiters and self._take(memory)

    async def enter(self, work: Work) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + PATIENCE * work.seconds
        waiter = _Waiter(due, next(self._arrivals), work.memory, loop.create_future())
        self._waiters.append(waiter)
        self._admit()
        try:
            # Shielded, so that `admitted` alone says whether the memory was taken.
            await asyncio.shield(waiter.admitted)
        except asyncio.CancelledError:
            if waiter.admitted.done():
                self.leave(work.memory)
            else:
                self._waiters.remove(waiter)
                self._admit()
            raise

    def leave(self, memory: int) -> None:
        self.used -= memory
        self._running -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiters and self._take((first := min(self._waiters)).memory):
            self._waiters.remove(first)
            first.admitted.set_result(None)

    def _take(self, memory: int) -> bool:
        is_full = self.used + memory > self._capacity or self._running == self._at_once
        if self._running and is_full:
            return False
        self.used += memory
        self._running += 1
        return True


@dataclass
class Allowance:
    """Bytes that nobody waits for: whoever finds too few uses the disk."""

    free: int


class Budget:
    """Work waits only behind work of its own kind and length.

    So predictions never wait on the database or the storage, nor quick work on long work. Only
    `streaming` goes at a client's pace, and nothing ever waits for that lane.
    """

    def __init__(self, total: int) -> None:
        part = total // 20
        self.quick_predictions = Lane(part)
        # One of the threads that predict is left to the quick ones.
        self.batches = Lane(4 * part, at_once=THREADS - 1)
        self.quick_jobs = Lane(part)
        self.short_jobs = Lane(4 * part)
        self.long_jobs = Lane(4 * part)
        self.streaming = Lane(4 * part)
        self.in_transit = Allowance(2 * part)

    def lane_for(self, work: Work) -> Lane:
        is_quick = work.seconds < QUICK_SECONDS
        if work.is_prediction:
            return self.quick_predictions if is_quick else self.batches
        if is_quick:
            return self.quick_jobs
        return self.short_jobs if work.seconds < LONG_SECONDS else self.long_jobs
