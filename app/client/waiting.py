"""Waits for a run to end."""

import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from .connection import Call, Connection
from .errors import FitlineError
from .events import follow
from .names import path_of
from .results import Event, Run

# Each wait is short enough that a proxy does not give up on the request.
POLL_SECONDS = 25


def wait_for(service: Connection, run: Run | str, seconds: float = math.inf) -> Run:
    deadline = time.monotonic() + seconds
    while True:
        hold = max(0, min(POLL_SECONDS, deadline - time.monotonic()))
        query = {"wait": f"{hold:.3f}"}
        call = Call("GET", path_of("runs", run), query, timeout=hold + service.timeout)
        run = service.ask(call, Run)
        if run.has_ended or time.monotonic() >= deadline:
            return run


def run_to_end(
    service: Connection, submission: Call, on_event: Callable[[Event], object] | None
) -> Run:
    """Starts a run, and returns it when it has ended. Ctrl-C cancels it."""
    run = None
    try:
        # A short run then needs no second request.
        query = {"wait": None if on_event else min(1, service.timeout / 2)}
        run = service.ask(replace(submission, query=query), Run)
        if on_event:
            with closing(follow(service, path_of("runs", run))) as events:
                for event in events:
                    on_event(event)
        return run if run.has_ended else wait_for(service, run)
    except KeyboardInterrupt:
        with suppress(FitlineError):
            # If the answer was not in yet, the same Idempotency-Key finds the run.
            run = run or service.ask(replace(submission, retry=False, timeout=5), Run)
            service.send(Call("POST", f"{path_of('runs', run)}/cancel", retry=False, timeout=5))
        raise
