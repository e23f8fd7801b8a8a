"""What passes between a slot and its trainer.

The trainer says READY once. Then, for each `Job`, it sends any number of `Progress` and one `End`.
"""

import signal
from dataclasses import dataclass

from app.core.errors import Note
from app.core.spec import RunSpec
from app.store.records import Progress, Success

READY = "ready"
# Asks the trainer to drop its job.
STOP_SIGNAL = signal.SIGUSR1
CLUSTER_LOST_EXIT_CODE = 75


@dataclass(frozen=True)
class Job:
    run: str
    request: RunSpec
    stored: str
    """The JSON of the dataset's `Stored`."""
    validation_stored: str | None


@dataclass(frozen=True)
class End:
    progress: Progress
    result: Success | Note
