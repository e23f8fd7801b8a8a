"""Decides when to try a request again."""

import random
import time
from email.utils import parsedate_to_datetime

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 2.0


class Backoff:
    """Exponential backoff with jitter, which gives up `seconds` after the first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._pause = FIRST_PAUSE

    def wait(self, retry_after: str = "") -> bool:
        """Pauses and returns True, or returns False at once if the deadline would pass."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._seconds
        # The jitter keeps clients that failed together from coming back together.
        pause = max(self._pause * random.uniform(0.5, 1), _seconds_asked(retry_after))
        if time.monotonic() + pause > self._deadline:
            return False
        time.sleep(pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return True


def _seconds_asked(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0
