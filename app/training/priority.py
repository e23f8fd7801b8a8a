"""Makes a trainer give way to the API: for the processor, for memory, and by ending with it."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

# Low enough that fewer than one prediction in a hundred waits behind a trainer's time slice.
NICENESS = 16
PR_SET_PDEATHSIG = 1


def give_way() -> None:
    """Call it before starting threads, which then inherit all this."""
    os.nice(NICENESS)
    if sys.platform != "linux":
        return
    # Elsewhere, the trainer ends at its next use of the pipe.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
