"""Draws progress bars on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..bodies import OnProgress
from ..results import Event, Point, Run
from .text import cell


@contextmanager
def upload_bar(afterwards: str, *, wanted: bool = True) -> Iterator[OnProgress | None]:
    """`afterwards` is what the service does once it has the whole file."""
    with _bar("uploading", wanted) as update:

        def show(sent: int, total: int | None) -> None:
            stage = afterwards if sent == total else "uploading"
            detail = f"{sent / 1e6:,.1f}{f' of {total / 1e6:,.1f}' if total else ''} MB"
            if update:
                update(description=stage, completed=sent, total=total, detail=detail)

        yield update and show


@contextmanager
def training_bar() -> Iterator[Callable[[Event], None] | None]:
    with _bar("queued", True) as update:

        def show(event: Event) -> None:
            if update is None:
                return
            if isinstance(event, Point):
                update(detail=f"iteration {event.iteration:,}, cost {cell(event.cost)}")
                return
            if isinstance(event, Run):
                stage = "training" if event.status == "running" else event.status
                again = f" (attempt {event.attempt})" if event.attempt > 1 else ""
                update(description=stage + again)
            update(completed=event.progress, total=1)

        yield update and show


@contextmanager
def _bar(description: str, wanted: bool) -> Iterator[Any]:
    """Yields a function that updates a temporary bar, or None if no bar is shown."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[detail]}"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bars:
        task = bars.add_task(description, total=None, detail="")
        yield lambda **changes: bars.update(task, **changes)
