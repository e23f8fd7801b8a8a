"""Failures that are no fault of the request, and pass: the same request may succeed later."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from app.core.errors import FitlineError

log = logging.getLogger("fitline")


class UnavailableError(FitlineError):
    """The database or the file storage cannot be reached."""


class DiskFullError(UnavailableError):
    """There is no room to write."""


class QueueFullError(FitlineError):
    """Too many runs are waiting already."""


@contextmanager
def surviving(chore: str) -> Iterator[None]:
    """Around one round of work in the background, so that no failure ends the rounds."""
    try:
        yield
    except UnavailableError:
        pass  # Logged where it was raised.
    except Exception:
        log.exception("%s failed, and will be tried again", chore)
