"""Speeds up imports, as numpy, scipy and the rest take most of a process's start."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_quickly() -> Iterator[None]:
    # Otherwise each BLAS starts threads that spin for a while and are never used.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Imported objects never become garbage, so the collector need not walk them now or later.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
