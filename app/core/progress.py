"""Reports the fraction of a run that is done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True)
class Progress:
    """Reports a fraction of one stretch of the whole run. Reporting may raise, to cancel."""

    report: Callable[[float], None] = lambda _: None
    start: float = 0.0
    end: float = 1.0

    def __call__(self, fraction: float) -> None:
        self.report(self.start + (self.end - self.start) * fraction)

    def between(self, start: float, end: float) -> "Progress":
        span = self.end - self.start
        return Progress(self.report, self.start + span * start, self.start + span * end)

    def split(self, shares: Sequence[float]) -> list["Progress"]:
        ends = [end / sum(shares) for end in accumulate(shares, initial=0)]
        return [*map(self.between, ends, ends[1:])]

    def paused(self) -> "Progress":
        """Returns a progress that never advances, for work that must still be cancellable."""
        return self.between(0, 0)


def rising(report: Callable[[float], None]) -> Progress:
    """Returns a progress that never falls, although each pass of a stage starts again from 0."""
    highest = 0.0

    def report_highest(fraction: float) -> None:
        nonlocal highest
        highest = max(highest, fraction)
        report(highest)

    return Progress(report_highest)
