"""Collects what a fit reports, to be passed on in batches."""

from dataclasses import dataclass

import msgspec

from app.core.reports import Bowl, Point, finite
from app.store.records import Chunk, Progress


class StoppedError(Exception):
    """Unwinds a fit whose result is no longer wanted."""


class Recorder:
    """The fit's observer. The fit only appends; encoding and sending are done in batches."""

    def __init__(self) -> None:
        self.stopped = False
        self._points: list[Point] = []
        self._fraction = 0.0
        self._bowl: Bowl | None = None

    def point(self, point: Point) -> None:
        if self.stopped:
            raise StoppedError
        self._points.append(point)

    def progress(self, fraction: float) -> None:
        if self.stopped:
            raise StoppedError
        self._fraction = min(float(fraction), 1.0)

    def bowl(self, bowl: Bowl) -> None:
        self._bowl = bowl

    def take(self) -> Progress:
        """Returns the progress since the last call. The fit may be appending meanwhile."""
        points = self._points[:]
        del self._points[: len(points)]
        if not points:
            return Progress(self._fraction, None, None, self._bowl)
        # `float` turns numpy's scalars into ones that JSON knows.
        chunk = Chunk(msgspec.json.encode(points, enc_hook=float), points[-1]["iteration"])
        return Progress(self._fraction, chunk, finite(points[-1]["cost"]), self._bowl)


@dataclass(frozen=True)
class Unrecorded:
    """The observer of a fit that is no part of the run's history, but must stop with the run."""

    recorder: Recorder

    def point(self, point: Point) -> None:
        self.progress(0)

    def progress(self, fraction: float) -> None:
        if self.recorder.stopped:
            raise StoppedError

    def bowl(self, bowl: Bowl) -> None:
        pass
