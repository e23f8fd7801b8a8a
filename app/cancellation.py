"""Cooperative cancellation of the work that a request does in threads.

Python cannot stop a thread from outside. So each request has a `Cancellation` in its context, and
long loops call `raise_if_cancelled`. Outside a request, that call does nothing.
"""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace

from app.core.table import Floats, Frame, Part, Sheet, Table, Values


class AbandonedError(Exception):
    """The caller has hung up, so nobody needs the result."""


class Cancellation:
    """A flag that the event loop sets and any thread may check."""

    is_cancelled = False

    def check(self) -> None:
        if self.is_cancelled:
            raise AbandonedError


_NEVER = Cancellation()
current_cancellation = ContextVar("cancellation", default=_NEVER)


def raise_if_cancelled() -> None:
    current_cancellation.get().check()


def cancellable_table(table: Table) -> Table:
    """The same table, which raises when it is read after the current request was cancelled.

    The core reads a table one block of rows at a time, so this stops any pass, on any thread,
    within one block.
    """
    cancellation = current_cancellation.get()
    return replace(table, parts=[_CancellablePart(part, cancellation) for part in table.parts])


class CancellableFrame(Frame):
    """Does for columns in memory what `cancellable_table` does for a stored table."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __getitem__(self, name: str) -> Values:
        raise_if_cancelled()
        return self._frame[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._frame)

    def __len__(self) -> int:
        return len(self._frame)


@dataclass(frozen=True)
class _CancellablePart:
    part: Part
    cancellation: Cancellation

    @property
    def rows(self) -> int:
        return self.part.rows

    def load(self, names: Sequence[str]) -> Sheet:
        self.cancellation.check()
        sheet = self.part.load(names)
        return _CancellableSheet(
            sheet.rows, sheet.numbers, sheet.starts, sheet.texts, self.cancellation
        )


@dataclass(frozen=True, eq=False)
class _CancellableSheet(Sheet):
    cancellation: Cancellation

    def __getitem__(self, name: str) -> Values:
        self.cancellation.check()
        return super().__getitem__(name)

    def stacked(self, names: Sequence[str]) -> list[Floats]:
        self.cancellation.check()
        return super().stacked(names)
