"""Admission control: a large request waits until the memory budget has room for it.

A request holds its share only while it is worked on, and never while its client reads the answer.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.budget import Budget, Lane
from app.api.spool import Spool
from app.api.workloads import Work
from app.cancellation import AbandonedError, Cancellation, current_cancellation
from app.settings import Settings


class Admission:
    """Plain ASGI middleware that gives each request a `Ticket`. FastAPI's would slow /predict."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self.budget = Budget(settings.request_memory_bytes)
        self.silence_seconds = settings.silence_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ticket = scope["ticket"] = Ticket(self, scope, receive, send)
        current_cancellation.set(ticket.cancellation)
        try:
            await self._app(scope, receive, ticket.send)
            if ticket.answer:
                await ticket.answer.deliver(ticket)
        finally:
            # The scope and the ticket refer to each other, and the cycle would keep both in memory.
            del scope["ticket"]
            ticket.close()


class Ticket:
    """One request's claim on the budget. Most requests are small, and never enter a lane."""

    lane: Lane | None = None
    answer: "_BufferedAnswer | None" = None
    _work = Work(0, 0)
    _disconnect: asyncio.Task[None] | None = None

    def __init__(self, admission: Admission, scope: Scope, receive: Receive, send: Send) -> None:
        self.admission = admission
        self.scope = scope
        self.receive = receive
        self.send_now = send
        self.cancellation = Cancellation()

    def spool(self) -> Spool:
        return Spool(self.admission.budget.in_transit)

    async def wait(self, work: Work) -> None:
        """Returns when the budget has room. From here on, a disconnect cancels the request's work.

        Call it after the whole body has been received, and again if the work grows.
        """
        budget, disconnect = self.admission.budget, self.watch_for_disconnect()
        lane = budget.lane_for(work)
        if self.lane in (lane, budget.batches):
            # The extra memory is taken without waiting, or two growing requests could deadlock.
            assert self.lane
            self.lane.used += work.memory
            self._work = replace(self._work, memory=self._work.memory + work.memory)
            return
        self.leave()
        if lane.try_enter(work):
            self.lane, self._work = lane, work
            return

        async def enter() -> None:
            await lane.enter(work)
            self.lane, self._work = lane, work

        entering = asyncio.create_task(enter())
        try:
            await asyncio.wait([entering, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            entering.cancel()
        self.cancellation.check()

    def try_streaming(self, work: Work) -> bool:
        """Enters the streaming lane if it has room. Work there may run while the body arrives."""
        lane = self.admission.budget.streaming
        if lane.try_enter(work):
            self.lane, self._work = lane, work
        return self.lane is lane

    def watch_for_disconnect(self) -> asyncio.Task[None]:
        """Returns the task that cancels the request's work, and ends, when the client hangs up.

        The task discards what it receives, so the body must have been read already.
        """

        async def watch() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            self.cancellation.is_cancelled = True

        self._disconnect = self._disconnect or asyncio.create_task(watch())
        return self._disconnect

    def send(self, message: Message) -> Awaitable[None]:
        # An HTTP/1.0 answer is always buffered: with no length, a truncated one would look whole.
        if self.lane is None or (
            self.lane is self.admission.budget.streaming and self.scope["http_version"] != "1.0"
        ):
            return self.send_now(message)
        self.answer = self.answer or _BufferedAnswer(self.spool())
        return self.answer.add(message)

    def leave(self) -> None:
        """Gives the request's memory back to its lane, if it is in one."""
        if lane := self.lane:
            self.lane = None
            lane.leave(self._work)

    def close(self) -> None:
        self.leave()
        if self._disconnect:
            self._disconnect.cancel()
        if self.answer:
            self.answer.content.close()


class _BufferedAnswer:
    """An answer that is sent only after the request has left its lane, at the client's pace."""

    def __init__(self, content: Spool) -> None:
        self.content = content
        self._start: Message = {}
        self._is_complete = False

    async def add(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
        else:
            await self.content.write(message.get("body", b""))
            self._is_complete = not message.get("more_body")

    async def deliver(self, ticket: Ticket) -> None:
        ticket.leave()
        if not self._is_complete:
            raise AbandonedError
        headers = [header for header in self._start["headers"] if header[0] != b"content-length"]
        headers.append((b"content-length", b"%d" % self.content.size))
        await ticket.send_now({**self._start, "headers": headers})
        pieces = self.content.pieces()
        while piece := await self.content.next_of(pieces):
            await ticket.send_now({"type": "http.response.body", "body": piece, "more_body": True})
        await ticket.send_now({"type": "http.response.body"})


def ticket_of(scope: Scope) -> Ticket:
    ticket: Ticket = scope["ticket"]
    return ticket


async def _ticket(request: Request) -> Ticket:
    return ticket_of(request.scope)


TheTicket = Annotated[Ticket, Depends(_ticket)]
