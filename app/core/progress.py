"""How far along a run is."""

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

    def still(self) -> "Progress":
        """For work that should not move the fraction, though it can be cancelled."""
        return self.between(0, 0)


def rising(report: Callable[[float], None]) -> Progress:
    """Never falls, though a stage may go over its stretch once for each of its passes."""
    highest = 0.0

    def report_highest(fraction: float) -> None:
        nonlocal highest
        highest = max(highest, fraction)
        report(highest)

    return Progress(report_highest)
