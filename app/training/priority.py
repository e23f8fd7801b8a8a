"""Makes a trainer give way to the API: for the processor, for memory, and by ending with it."""

import ctypes
import os
import platform
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path

NICENESS = 10
SLICE_NANOSECONDS = 20_000_000

PR_SET_PDEATHSIG = 1
# Neither Python nor most C libraries wrap this system call.
SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}


def give_way() -> None:
    """Call it before starting threads, which then inherit all this."""
    niceness = os.nice(NICENESS)
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    # Elsewhere, the trainer ends at its next use of the pipe.
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # However nice a task is, a request that wakes must wait for its time slice to end, unless that
    # slice is longer than the request's own. Linux before 6.12 ignores the length.
    if call := SCHED_SETATTR.get(platform.machine()):
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period
        fields = (48, os.SCHED_OTHER, 0, niceness, 0, SLICE_NANOSECONDS, 0, 0)
        libc.syscall(call, 0, struct.pack("IIQiIQQQ", *fields), 0)
