"""Large requests take turns within the budget, and hold it only while they are worked on."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated

import anyio
from fastapi import Depends, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.budget import Budget, Lane
from app.api.spool import Spool
from app.api.workloads import Work
from app.settings import Settings


class Admission:
    """Gives each request its `Turn`. Pure ASGI, as it stands in front of /predict."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self.budget = Budget(settings.request_memory_bytes)
        self.silence_seconds = settings.silence_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        turn = scope["turn"] = Turn(self, scope, receive, send)
        try:
            await self._app(scope, receive, turn.send)
            if turn.answer:
                await turn.answer.deliver(turn)
        finally:
            del scope["turn"]  # They refer to each other.
            if turn.lane or turn.answer:
                turn.close()


class Turn:
    """One request's share of the budget. Most requests are small, and never take one."""

    lane: Lane | None = None
    answer: "_HeldAnswer | None" = None
    _memory = 0

    def __init__(self, admission: Admission, scope: Scope, receive: Receive, send: Send) -> None:
        self.admission = admission
        self.scope = scope
        self.receive = receive
        self.send_now = send

    def spool(self) -> Spool:
        return Spool(self.admission.budget.in_transit)

    async def wait(self, work: Work) -> None:
        """Returns when there is room. Call it once the body is in; and again, if the work grows."""
        budget = self.admission.budget
        lane = budget.lane_for(work)
        if self.lane in (lane, budget.batches):
            # Two that each waited for the other's memory would wait for ever.
            assert self.lane
            self.lane.used += work.memory
            self._memory += work.memory
            return
        self.leave()
        if lane.try_enter(work.memory):
            self.lane, self._memory = lane, work.memory
            return

        async def enter() -> None:
            await lane.enter(work)
            self.lane, self._memory = lane, work.memory

        entering, leaving = asyncio.create_task(enter()), asyncio.create_task(self.disconnection())
        try:
            await asyncio.wait([entering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            entering.cancel()
            leaving.cancel()
        if self.lane is None:
            raise ClientDisconnect

    def wait_in_thread(self, work: Work) -> None:
        """`wait`, for a route that is not a coroutine."""

        async def wait() -> None:
            # The routes get another thread for the one that waits.
            threads = anyio.to_thread.current_default_thread_limiter()
            threads.total_tokens += 1
            try:
                await self.wait(work)
            finally:
                threads.total_tokens -= 1

        anyio.from_thread.run(wait)

    def try_streaming(self, work: Work) -> bool:
        """Whether the work may go on while the body arrives, at the client's pace."""
        lane = self.admission.budget.streaming
        if lane.try_enter(work.memory):
            self.lane, self._memory = lane, work.memory
        return self.lane is lane

    async def disconnection(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass

    def send(self, message: Message) -> Awaitable[None]:
        # HTTP/1.0 needs an answer's length. Without it, one that was cut short would look whole.
        if self.lane is None or (
            self.lane is self.admission.budget.streaming and self.scope["http_version"] != "1.0"
        ):
            return self.send_now(message)
        self.answer = self.answer or _HeldAnswer(self.spool())
        return self.answer.add(message)

    def leave(self) -> None:
        if lane := self.lane:
            self.lane = None
            lane.leave(self._memory)

    def close(self) -> None:
        self.leave()
        if self.answer:
            self.answer.content.close()


class _HeldAnswer:
    """Taken from the route at once, and sent when the turn is over, as fast as the client reads."""

    def __init__(self, content: Spool) -> None:
        self.content = content
        self._start: Message = {}
        self._is_whole = False

    async def add(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
        else:
            await self.content.write(message.get("body", b""))
            self._is_whole = not message.get("more_body")

    async def deliver(self, turn: Turn) -> None:
        turn.leave()
        if not self._is_whole:
            raise ClientDisconnect
        headers = [header for header in self._start["headers"] if header[0] != b"content-length"]
        headers.append((b"content-length", b"%d" % self.content.size))
        await turn.send_now({**self._start, "headers": headers})
        pieces = self.content.pieces()
        while piece := await self.content.next_of(pieces):
            await turn.send_now({"type": "http.response.body", "body": piece, "more_body": True})
        await turn.send_now({"type": "http.response.body"})


def turn_of(scope: Scope) -> Turn:
    turn: Turn = scope["turn"]
    return turn


async def _turn(request: Request) -> Turn:
    return turn_of(request.scope)


TheTurn = Annotated[Turn, Depends(_turn)]
