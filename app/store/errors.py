"""Failures that are no fault of the request, and pass: the same request may succeed later."""

from app.core.errors import FitlineError


class UnavailableError(FitlineError):
    """The database or the file storage cannot be reached."""


class DiskFullError(UnavailableError):
    """There is no room to write."""


class QueueFullError(FitlineError):
    """Too many runs are waiting already."""
