"""Defines the messages between a supervisor and its trainer.

The trainer says READY once. For each `Claim`, it then sends any number of `Progress` and one `End`.
After a run with `if_better`, it answers each `Champion` in the same way, until it gets FORGET.
"""

import signal
from dataclasses import dataclass

from app.core.errors import Note
from app.store.records import Progress, Success, Verdict

READY = "ready"
FORGET = "forget"
# A trainer does not read its pipe during a job, so it is stopped by a signal.
STOP_SIGNAL = signal.SIGUSR1
CLUSTER_LOST_EXIT_CODE = 75


@dataclass(frozen=True)
class End:
    """The last message of a job, with its result or the reason that it failed."""

    progress: Progress
    result: Success | Verdict | Note
