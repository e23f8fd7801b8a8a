"""Limits the runs that a worker trains at once: FITLINE_TRAINERS, and one more that is short.

A run's expected duration can be wrong, so the extra permit has a time slice. A run that outlasts
its slice while others wait is preempted. It goes back to the queue and is not merely paused,
because a paused run would keep its memory.
"""

import threading
import time
from dataclasses import dataclass, field

from app.store.queue import MAX_PREEMPTIONS

# A run that has lasted this long may be holding up short ones.
LONG_SECONDS = 1
# A run's time slice grows with the number of times that it has been preempted.
TIME_SLICE_SECONDS = [2 * 5**preemptions for preemptions in range(MAX_PREEMPTIONS)]


@dataclass(eq=False)
class Permit:
    """The right to train one run."""

    taken_at: float = field(default_factory=time.monotonic)
    earlier_preemptions: int = 0
    is_preempted: bool = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.taken_at


class Capacity:
    """Hands out `size` regular permits, and one extra permit for a short run."""

    def __init__(self) -> None:
        self.size = 0
        self._regular: list[Permit] = []
        self._extra: Permit | None = None
        self._lock = threading.Lock()

    def take(self) -> Permit | None:
        """Returns a free regular permit, or None.

        A run that has outlasted its first time slice in the extra permit moves to a free regular
        one first, where it can no longer be preempted.
        """
        with self._lock:
            extra, is_free = self._extra, len(self._regular) < self.size
            if (
                is_free
                and extra
                and extra.seconds >= TIME_SLICE_SECONDS[0]
                and not extra.is_preempted
            ):
                self._regular.append(extra)
                self._extra = None
            if len(self._regular) >= self.size:
                return None
            self._regular.append(Permit())
            return self._regular[-1]

    def take_extra(self) -> Permit | None:
        """Returns the extra permit if it is free, and a long run holds a regular one."""
        with self._lock:
            if self._extra or all(permit.seconds < LONG_SECONDS for permit in self._regular):
                return None
            self._extra = Permit()
            return self._extra

    def preempt_extra(self, *, for_untried: bool) -> None:
        """Preempts the run in the extra permit once its time slice is over.

        `for_untried` says that a run which was never preempted waits. The shortest slice then
        applies.
        """
        with self._lock:
            if extra := self._extra:
                time_slice = TIME_SLICE_SECONDS[0 if for_untried else extra.earlier_preemptions]
                extra.is_preempted |= extra.seconds >= time_slice

    def release(self, permit: Permit) -> None:
        with self._lock:
            if permit is self._extra:
                self._extra = None
            else:
                self._regular.remove(permit)
