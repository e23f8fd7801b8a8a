"""The route that streams a run as server-sent events."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Header, Response
from sse_starlette import EventSourceResponse

from app.api.problems import problems
from app.api.routing import TheService, api_router, look_up
from app.api.runs import RunId
from app.api.validation import EVENT_ID
from app.api.watcher import EncodedHistory, Watcher
from app.store import runs
from app.store.runs import Run

router = api_router("runs")

# A long history is written in pieces, so that little is buffered for a slow subscriber.
POINTS_PER_WRITE = 1_000
# The `end` event's id sorts after every point, so a subscriber that resumes after the last point
# still gets `end`.
END_ITERATION = 999_999_999
EXAMPLE = 'event: cost\nid: 1:0\ndata: {"iteration":0,"cost":6.5e10,"gradient_norm":3.5e5}\n\n'
EVENT = {
    "type": "object",
    "properties": {
        "event": {"enum": ["status", "progress", "cost", "end"]},
        "id": {"type": "string"},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
STREAM = {"content": {"text/event-stream": {"schema": EVENT, "example": EXAMPLE}}}


@router.get(
    "/runs/{id}/events",
    summary="Stream a run's status, progress and costs",
    response_class=EventSourceResponse,
    responses={
        200: STREAM,
        204: {"description": "The run has ended, and `end` was sent."},
        **problems(404),
    },
)
async def stream_events(
    id: RunId,
    service: TheService,
    last_event_id: Annotated[
        str,
        Header(
            alias="Last-Event-ID",
            pattern=EVENT_ID,
            description="To resume, give the id of the last event that you received.",
        ),
    ] = "",
) -> Response:
    """A `status` event holds the run, `progress` its fraction done, and `cost` one point of its
    history. The last event is `end`, which holds the run.

    You get every recorded point once and in order, whenever you join. If the run starts over after
    a crash, a `status` with a higher `attempt` says so, and the points begin again.
    """
    run = await look_up(runs.get, service.backend.database, id)
    attempt, iteration = map(int, (last_event_id or "0:0").split(":"))
    if run.has_ended and (attempt, iteration) == (run.attempt, END_ITERATION):
        # Apart from an error, only a 204 stops a browser's EventSource from reconnecting.
        return Response(status_code=204, headers={"Cache-Control": "no-store"})
    return EventSourceResponse(_events(service.watcher, id, _Cursor(attempt, iteration)), sep="\n")


@dataclass
class _Cursor:
    """Tracks what one subscriber has been sent."""

    attempt: int
    iteration: int
    status: str | None = None
    progress: float | None = None

    def catch_up(self, run: Run, history: EncodedHistory) -> list[bytes]:
        """Returns the events for the next write, or none if the subscriber is up to date."""
        events = []
        if run.attempt != self.attempt:
            self.attempt, self.iteration, self.status = run.attempt, -1, None
        # The final status is sent only after the run's last points.
        if self.status is None or (run.status != self.status and not run.has_ended):
            self.status = run.status
            events.append(_event("status", run.model_dump_json()))
        start = bisect_right(history.iterations, self.iteration)
        if points := history.events[start : start + POINTS_PER_WRITE]:
            self.iteration = history.iterations[start + len(points) - 1]
            return events + points
        if run.progress != self.progress:
            self.progress = run.progress
            events.append(_event("progress", f'{{"progress": {run.progress}}}'))
        return events


async def _events(watcher: Watcher, id: str, cursor: _Cursor) -> AsyncIterator[bytes]:
    """Yields a subscriber's events until the run ends or is deleted, or the service closes."""
    with watcher.follow(id) as followed:
        watcher.load_history(id, followed)
        while not watcher.is_closed:
            run, history = followed.run, followed.history
            if run and history and (events := cursor.catch_up(run, history)):
                yield b"".join(events)
                await asyncio.sleep(0)  # A long history must not keep other requests waiting.
            elif run and run.has_ended:
                yield _event("end", run.model_dump_json(), f"{run.attempt}:{END_ITERATION}")
                return
            elif followed.is_deleted:
                return
            else:
                await followed.changed.wait()


def _event(name: str, data: str, id: str = "") -> bytes:
    # JSON may hold these line separators raw, and some clients would split the line there.
    for separator in "\x85\u2028\u2029":
        data = data.replace(separator, f"\\u{ord(separator):04x}")
    id_line = f"id: {id}\n" if id else ""
    return f"event: {name}\n{id_line}data: {data}\n\n".encode()
