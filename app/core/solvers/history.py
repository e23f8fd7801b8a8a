"""The record of a run's iterations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from app.core.progress import Progress
from app.core.reports import Bowl, Point

EVERY_ITERATION_UP_TO = 10_000


class Observer(Protocol):
    """Is told how a fit is going. `point` and `progress` may raise, to stop it."""

    def point(self, point: Point) -> None: ...

    def progress(self, fraction: float) -> None: ...

    def bowl(self, bowl: Bowl) -> None: ...


@dataclass
class History:
    """Numbers the iterations, which go on counting from a network's training into the solver's."""

    record: Callable[[Point], None] = lambda _: None
    progress: Progress = field(default_factory=Progress)
    iteration: int = -1
    _unrecorded: Callable[[], Point] | None = None

    def add(self, describe: Callable[[], Point]) -> None:
        """Past 10,000, each tenfold stretch keeps 900 points. `describe` is called for those."""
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
