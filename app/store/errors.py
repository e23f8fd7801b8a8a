"""Errors that are temporary and no fault of the request, which may succeed later."""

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

    # SQLite's path is kept for the operator, and out of the detail, which callers see.
    file: Path | None = None


class DiskFullError(UnavailableError):
    """There is no room to write."""

    @classmethod
    def of_database(cls) -> Self:
        return cls("disk_full", "The database's disk is full. Free some space, then try again.")


class DamagedError(UnavailableError):
    """SQLite's file is corrupt."""


class ForbiddenError(UnavailableError):
    """PostgreSQL's user lacks a privilege."""


class QueueFullError(FitlineError):
    """Too many runs are waiting already."""


def storage_failure(error: OSError) -> UnavailableError:
    """Returns an error that is safe to show a caller, as the cause names paths and hosts."""
    if disk.is_full(error):
        return DiskFullError(
            "disk_full", "The disk is full. Delete datasets or add space, then try again."
        )
    return UnavailableError(
        "storage_unavailable", "The datasets' storage is not available. Try again in a moment."
    )


@contextmanager
def surviving(chore: str) -> Iterator[None]:
    """Logs and swallows any error in one round of background work, so that the next round runs."""
    try:
        yield
    except UnavailableError:
        pass  # The error was logged where it was raised.
    except Exception:
        log.exception("%s failed, and will be tried again", chore)
