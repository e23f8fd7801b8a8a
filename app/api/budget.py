"""The memory that one API process gives to large requests, and the queues for it."""

import asyncio
import itertools
from dataclasses import dataclass, field

from app.api.workloads import Work
from app.serving.service import THREADS

# Work that takes less than QUICK_SECONDS is quick, and work past LONG_SECONDS is long.
QUICK_SECONDS = 0.02
LONG_SECONDS = 2
# A queue is ordered by arrival time plus this multiple of the work's estimated duration. Short
# work therefore goes first, and long work is not starved.
DURATION_WEIGHT = 60


@dataclass(order=True)
class _Waiter:
    due: float
    arrival: int
    work: Work = field(compare=False)
    admitted: asyncio.Future[None] = field(compare=False)


class Lane:
    """A queue that admits work while its memory fits. Work that could never fit runs alone.

    The storage may freeze. So while all of the running work uses the storage, one request that
    does not use it is admitted even if the lane is full.
    """

    def __init__(self, capacity: int, at_once: int | None = None) -> None:
        self.used = 0
        self._capacity = capacity
        self._at_once = at_once
        self._running = self._using_storage = 0
        self._waiters: list[_Waiter] = []
        self._arrivals = itertools.count()

    def try_enter(self, work: Work) -> bool:
        """Admits the work only if it need not wait."""
        if self._waiters or not self._fits(work):
            return False
        self._take(work)
        return True

    async def enter(self, work: Work) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + DURATION_WEIGHT * work.seconds
        waiter = _Waiter(due, next(self._arrivals), work, loop.create_future())
        self._waiters.append(waiter)
        self._admit()
        try:
            # The shield keeps a cancellation off `admitted`, which says whether memory was taken.
            await asyncio.shield(waiter.admitted)
        except asyncio.CancelledError:
            if waiter.admitted.done():
                self.leave(work)
            else:
                self._waiters.remove(waiter)
                self._admit()
            raise

    def leave(self, work: Work) -> None:
        self.used -= work.memory
        self._running -= 1
        self._using_storage -= work.uses_storage
        self._admit()

    def _admit(self) -> None:
        while waiter := self._next_waiter():
            self._waiters.remove(waiter)
            self._take(waiter.work)
            waiter.admitted.set_result(None)

    def _next_waiter(self) -> _Waiter | None:
        if self._waiters and self._fits((first := min(self._waiters)).work):
            return first
        if self._running == self._using_storage:
            return min((one for one in self._waiters if not one.work.uses_storage), default=None)
        return None

    def _fits(self, work: Work) -> bool:
        is_full = self.used + work.memory > self._capacity or self._running == self._at_once
        return not (self._running and is_full)

    def _take(self, work: Work) -> None:
        self.used += work.memory
        self._running += 1
        self._using_storage += work.uses_storage


@dataclass
class Allowance:
    """Memory for bodies and answers in transit. A request that finds too little uses the disk."""

    free: int


class Budget:
    """Divides the memory into lanes, so that work waits only behind work of its kind and length.

    Predictions never wait behind other jobs, nor quick work behind long work. Only `streaming`
    runs at a client's pace, and nothing ever queues for that lane.
    """

    def __init__(self, total: int) -> None:
        part = total // 20
        self.quick_predictions = Lane(part)
        # One prediction thread is always left for the quick predictions.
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
