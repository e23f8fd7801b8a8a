"""How much of what is freed the allocator keeps for the next use."""

import ctypes
import platform

_M_ARENA_MAX = -8


def reuse_freed_memory() -> None:
    """Once glibc has freed a buffer of some size, up to 32 MiB, it keeps twice that for reuse.

    Until then, each block or batch faults its buffers in afresh, which takes a fifth of its time.
    """
    bytes(31 * 2**20)


def share_freed_memory() -> None:
    """Else glibc keeps it apart for each thread, and requests that took turns would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 3)
