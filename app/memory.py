"""How much of what is freed the allocator keeps for the next use, and when it looks for more."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8


def reuse_freed_memory() -> None:
    """Once glibc has freed a buffer of some size, up to 32 MiB, it keeps twice that for reuse.

    Until then, each block or batch faults its buffers in afresh, which takes a fifth of its time.
    """
    bytes(31 * 2**20)


def collect_seldom() -> None:
    """Else a full collection walks all that the imports made, and stalls every request; and the
    objects of a wide table or model, which are no garbage, are walked over and over."""
    gc.freeze()
    gc.set_threshold(20_000)


def share_freed_memory() -> None:
    """Else glibc keeps it apart for each thread, and requests that took turns would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 3)
