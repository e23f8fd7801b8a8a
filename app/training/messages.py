"""Defines the messages between a supervisor and its trainer.

The trainer says READY once. For each `Claim`, it then sends any number of `Progress` and one `End`.
After a run with `if_better`, it answers each `Champion` in the same way, until it gets FORGET.
"""

import signal
from dataclasses import dataclass
from functools import lru_cache

from app.core.errors import Note
from app.core.request.date_uses import used_as_numbers
from app.core.table import Table
from app.store.records import Claim, Progress, Success, Verdict
from app.tables import Storage, Stored, open_table, retyped, with_stored_numbers

READY = "ready"
FORGET = "forget"
# This signal asks the trainer to stop its job.
STOP_SIGNAL = signal.SIGUSR1
CLUSTER_LOST_EXIT_CODE = 75


@dataclass(frozen=True)
class End:
    """The last message of a job, with its result or the reason that it failed."""

    progress: Progress
    result: Success | Verdict | Note


def open_tables(claim: Claim, storage: Storage) -> tuple[Table, Table | None]:
    """Returns the run's dataset, and its validation dataset if it has one."""
    table, *others = (_table(one, storage) for one in claim.stored)
    columns = {column.name: column for column in table.columns}
    table = with_stored_numbers(table, used_as_numbers(claim.request, columns))
    if not others:
        return table, None
    readings = {c.name: c.reading for c in table.columns if c.reading}
    return table, retyped(others[0], readings)


@lru_cache(maxsize=8)
def _table(stored: str, storage: Storage) -> Table:
    return open_table(Stored.model_validate_json(stored), storage)
