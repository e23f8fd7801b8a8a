"""How many runs a worker trains at once: FITLINE_TRAINERS, and one more that is short.

No estimate is sure, so a run holds the extra place on trial. If it outlasts its turn while others
wait, it is recalled to the queue. Stopping it, rather than pausing it, is what bounds the memory.
"""

import threading
import time
from dataclasses import dataclass, field

from app.store.queue import MAX_RECALLS

# A run that has lasted this long may be holding up short ones.
LONG_SECONDS = 1
# How long a run may keep the extra place from others, by how often it has been recalled.
TURN_SECONDS = [2 * 5**recalls for recalls in range(MAX_RECALLS)]


@dataclass(eq=False)
class Place:
    taken_at: float = field(default_factory=time.monotonic)
    earlier_recalls: int = 0
    is_recalled: bool = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.taken_at


class Places:
    def __init__(self) -> None:
        self.size = 0
        self._regular: list[Place] = []
        self._extra: Place | None = None
        self._lock = threading.Lock()

    def take(self) -> Place | None:
        """A regular place. A run that has outlasted a turn in the extra one has the first right."""
        with self._lock:
            extra, is_free = self._extra, len(self._regular) < self.size
            if is_free and extra and extra.seconds >= TURN_SECONDS[0] and not extra.is_recalled:
                self._regular.append(extra)
                self._extra = None
            if len(self._regular) >= self.size:
                return None
            self._regular.append(Place())
            return self._regular[-1]

    def take_extra(self) -> Place | None:
        with self._lock:
            if self._extra or all(place.seconds < LONG_SECONDS for place in self._regular):
                return None
            self._extra = Place()
            return self._extra

    def recall_extra(self, *, for_untried: bool) -> None:
        """A run that has had no turn yet may be very short, so it never waits out a long turn."""
        with self._lock:
            if extra := self._extra:
                turn = TURN_SECONDS[0 if for_untried else extra.earlier_recalls]
                extra.is_recalled |= extra.seconds >= turn

    def leave(self, place: Place) -> None:
        with self._lock:
            if place is self._extra:
                self._extra = None
            else:
                self._regular.remove(place)
