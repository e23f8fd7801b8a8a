"""The entry point of a trainer process, which runs at low priority and stays warm."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from app.imports import importing_quickly
from app.logs import configure_logs

# At this priority, fewer than one prediction in a hundred waits behind a trainer's time slice.
NICENESS = 16
PR_SET_PDEATHSIG = 1


def main() -> None:
    with importing_quickly():
        from app.training.fitting import Trainer

    pipe = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        settings = pipe.recv()
        configure_logs(settings.log_level)
        _lower_priority()
        Trainer(pipe, settings).serve()
    os._exit(0)


def _lower_priority() -> None:
    """Lowers the CPU priority, volunteers for the OOM killer, and dies with the parent process."""
    os.nice(NICENESS)
    if sys.platform != "linux":
        return
    # On other systems, the trainer ends at its next use of the pipe.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    main()
