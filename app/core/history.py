"""The record of a run's iterations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from app.core.progress import Progress
from app.core.reports import Bowl, Point

EVERY_ITERATION_UP_TO = 10_000


class Observer(Protocol):
    """Receives reports on a fit as it runs. `point` and `progress` may raise to stop the fit."""

    def point(self, point: Point) -> None: ...

    def progress(self, fraction: float) -> None: ...

    def bowl(self, bowl: Bowl) -> None: ...


@dataclass
class History:
    """Numbers and records the iterations. A network's iterations and the solver's share a count."""

    record: Callable[[Point], None] = lambda _: None
    progress: Progress = field(default_factory=Progress)
    iteration: int = -1
    _unrecorded: Callable[[], Point] | None = None

    def add(self, describe: Callable[[], Point]) -> None:
        """Counts an iteration, and calls `describe` if its point is to be recorded.

        The first 10,000 iterations are all recorded, and then 900 of each tenfold stretch.
        """
        self.iteration += 1
        self._unrecorded = describe
        count = self.iteration
        if count <= EVERY_ITERATION_UP_TO or count % 10 ** (len(str(count)) - 3) == 0:
            self.flush()

    def flush(self) -> None:
        """Records the latest point, even if thinning passed over it."""
        if self._unrecorded is not None:
            point, self._unrecorded = self._unrecorded(), None
            point["iteration"] = self.iteration
            self.record(point)
