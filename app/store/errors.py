"""Failures that are no fault of the request, and pass: the same request may succeed later."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from app import disk
from app.core.errors import FitlineError

log = logging.getLogger("fitline")


class UnavailableError(FitlineError):
    """The database or the file storage cannot be reached."""

    # SQLite's, for an operator. The detail, which callers see, names no path.
    file: Path | None = None


class DiskFullError(UnavailableError):
    """There is no room to write."""

    @classmethod
    def of_database(cls) -> Self:
        return cls("disk_full", "The database's disk is full. Free some space, then try again.")


class DamagedError(UnavailableError):
    """SQLite cannot make sense of its file."""


class ForbiddenError(UnavailableError):
    """PostgreSQL's user lacks a privilege."""


class QueueFullError(FitlineError):
    """Too many runs are waiting already."""


def storage_failure(error: OSError) -> UnavailableError:
    """What a caller may be told of it. The cause, which names paths and hosts, is for the log."""
    if disk.is_full(error):
        return DiskFullError(
            "disk_full", "The disk is full. Delete datasets or add space, then try again."
        )
    return UnavailableError(
        "storage_unavailable", "The datasets' storage is not available. Try again in a moment."
    )


@contextmanager
def surviving(chore: str) -> Iterator[None]:
    """Around one round of work in the background, so that no failure ends the rounds."""
    try:
        yield
    except UnavailableError:
        pass  # Logged where it was raised.
    except Exception:
        log.exception("%s failed, and will be tried again", chore)
