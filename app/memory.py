"""Tunes the memory allocator and the garbage collector."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8


def reuse_freed_memory() -> None:
    """Raises glibc's mmap threshold by freeing one large buffer.

    Once glibc has freed a buffer of up to 32 MiB, it keeps twice that much for reuse. Until then,
    each block or batch spends a fifth of its time on page faults in new buffers.
    """
    bytes(31 * 2**20)


def collect_seldom() -> None:
    """Makes garbage collections rare and short.

    A full collection stalls every request while it walks all imported objects, and frequent
    collections walk the live objects of a wide table or model again and again.
    """
    gc.freeze()
    gc.set_threshold(20_000)


def share_freed_memory() -> None:
    """Limits glibc's arenas, so that one thread reuses the memory that another has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 3)
