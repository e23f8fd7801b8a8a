"""Flushes files to a local disk, and checks that the disk has room."""

import errno
import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path

# The probe is larger than the smallest upload or transaction, so it fails whenever they would.
PROBE_BYTES = 2**17


def flush(path: str | Path) -> None:
    """Returns when the file, or the folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # On macOS, fsync stops at the drive's cache. Network volumes refuse the stronger call.
        if (full_flush := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
            with suppress(OSError):
                fcntl.fcntl(descriptor, full_flush)
                return
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_writable(folder: str | Path) -> None:
    """Raises the OSError that a write would meet.

    The check makes a real write, because a count of free space ignores quotas.
    """
    folder = os.path.abspath(folder)
    while not os.path.exists(folder):  # The first write creates a missing folder.
        folder = os.path.dirname(folder)
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(PROBE_BYTES))


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
