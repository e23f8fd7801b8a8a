"""Importing numpy, scipy and the rest is most of what starting a process costs."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_quickly() -> Iterator[None]:
    # Else each BLAS starts threads that spin for a while, and are never used.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # What imports make is never garbage, so no collection need walk it, now or later.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
