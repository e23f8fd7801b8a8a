"""Answers quick predictions as soon as they are parsed, without a task or the ASGI layers.

Those layers cost twice as much as predicting one row. They still handle every error.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import Scope

from app.api.access import Access
from app.api.predict import answer_at_once
from app.api.request_log import RequestLog
from app.serving.service import Serving

_HEADERS = b"content-type: application/json\r\ncontent-length: %d\r\nx-request-id: %b\r\n\r\n%b"


@dataclass(frozen=True)
class FastPath:
    """`GatheringProtocol` finds this object in the lifespan's state."""

    log: RequestLog
    access: Access
    serving: Serving

    def answer(self, scope: Scope, body: bytes) -> bytes | None:
        """Returns the headers and body of a 200, or None if the ASGI application must answer."""
        started, answer = time.perf_counter(), None
        scope["method"], scope["path"] = "POST", "/predict"
        if self.access.refusal(scope) or b"content-encoding" in dict(scope["headers"]):
            return None
        with suppress(Exception):  # The route then meets the same error, and reports it.
            answer = answer_at_once(self.serving, body)
        if answer is None:
            return None
        request_id = self.log.identify(scope)
        self.log.record(scope, 200, time.perf_counter() - started)
        return _HEADERS % (len(answer), request_id, answer)
