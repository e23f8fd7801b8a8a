"""Keeps the allocator from handing buffers back to the system between one use and the next."""


def reuse_freed_memory() -> None:
    """Once glibc has freed a buffer of some size, up to 32 MiB, it keeps twice that for reuse.

    Until then, each block or batch faults its buffers in afresh, which takes a fifth of its time.
    """
    bytes(31 * 2**20)
