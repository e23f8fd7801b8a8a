"""Turns errors into problem documents, as RFC 9457 defines them."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Scope

from app.cancellation import AbandonedError
from app.core.errors import (
    ConflictError,
    FitlineError,
    InvalidError,
    NotFoundError,
    TooLargeError,
)
from app.store.errors import DiskFullError, QueueFullError, UnavailableError, storage_failure

log = logging.getLogger("fitline")

MEDIA_TYPE = "application/problem+json"
MAX_FIELDS_IN_DETAIL = 5


class StalledError(FitlineError):
    """The request's body stopped coming."""


class UnknownEncodingError(FitlineError):
    """The request's body has a compression that the service does not support."""


# An error gets the status of the first class that it is an instance of, so subclasses come first.
STATUSES: dict[type[FitlineError], int] = {
    NotFoundError: 404,
    StalledError: 408,
    ConflictError: 409,
    TooLargeError: 413,
    UnknownEncodingError: 415,
    InvalidError: 422,
    QueueFullError: 429,
    DiskFullError: 507,
    UnavailableError: 503,
    FitlineError: 422,
}
MEANINGS = {
    401: "Keys are set, and the request has none or a wrong one.",
    403: "The key is only for predictions, or the service has no keys and the caller is remote.",
    404: "There is no such dataset, run or model.",
    408: "The body stopped arriving.",
    409: "The request conflicts with the present state.",
    413: "The body is too large.",
    415: "The Content-Encoding is neither gzip nor deflate.",
    422: "The request is not valid, or its data do not allow an answer.",
    429: "The queue of runs is full. Try again later.",
    503: "The database or the storage is not available. Try again later.",
    507: "The disk is full.",
}
HEADERS = {
    408: {"Connection": "close"},
    415: {"Accept-Encoding": "gzip, deflate"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class WrongField(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    field: str
    """`field` names a field, a query option or a header. Within the body, it is a dotted path."""
    detail: str
    """`detail` says what is wrong with the field."""


class WrongFieldsError(InvalidError):
    """A request has one or more wrong fields, of which `field` is the first."""

    def __init__(self, code: str, details: Mapping[str, str]) -> None:
        """`details` maps each field to its fault. The key "" stands for the whole body."""
        summary = " ".join(list(details.values())[:MAX_FIELDS_IN_DETAIL])
        super().__init__(code, summary, next(iter(details)) or None)
        self.errors = [(field, detail) for field, detail in details.items() if field]


class Problem(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    type: str
    title: str
    status: int
    code: str
    """`code` is stable, so programs can act on it."""
    detail: str
    """`detail` gives the cause and the remedy, for people."""
    field: str | None = None
    """If a field or a query option is at fault, `field` is its dotted path."""
    errors: list[WrongField] = []
    """`errors` lists every field that is at fault, beginning with `field`."""


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Returns a route's `responses` for the errors that it may answer."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": MEANINGS[status], "content": content} for status in statuses}


def route_path(scope: Scope) -> str:
    """Returns the request's path without the prefix under which a proxy serves the API."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def is_inference_protocol(path: str) -> bool:
    return path == "/v2" or path.startswith("/v2/")


def problem_response(
    scope: Scope,
    status: int,
    code: str,
    detail: str,
    field: str | None = None,
    headers: Mapping[str, str] | None = None,
    errors: Sequence[tuple[str, str]] = (),
) -> Response:
    """Returns a problem document or, under /v2, an error of the Open Inference Protocol."""
    scope["problem"] = code  # The request's log line shows the code.
    detail = _encodable(detail)
    headers = {**(headers or {}), **HEADERS.get(status, {})}
    if is_inference_protocol(route_path(scope)):
        return Response(msgspec.json.encode({"error": detail}), status, headers, "application/json")
    document: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": detail,
    }
    if field:
        document["field"] = _encodable(field)
        document["errors"] = [
            {"field": _encodable(name), "detail": _encodable(words)}
            for name, words in errors or [(field, detail)]
        ]
    return Response(msgspec.json.encode(document), status, headers, MEDIA_TYPE)


def _encodable(text: str) -> str:
    """Escapes lone surrogates, which a user's text may hold and UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def error_response(scope: Scope, error: Exception) -> Response:
    """Returns the answer for any exception that a request raised."""
    if isinstance(error, OSError):
        log.error("The storage failed: %s", error)
        error = storage_failure(error)
    if isinstance(error, FitlineError):
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        errors = error.errors if isinstance(error, WrongFieldsError) else ()
        return problem_response(scope, status, error.code, error.detail, error.field, errors=errors)
    if isinstance(error, ClientDisconnect):
        return problem_response(scope, 400, "body_cut_short", "The request's body was cut short.")
    if isinstance(error, AbandonedError):
        return problem_response(scope, 400, "abandoned", "The caller hung up before the answer.")
    if isinstance(error, MemoryError):
        detail = "The service is short of memory. Send less at a time, or try again later."
        return problem_response(scope, 503, "out_of_memory", detail)
    request = scope.get("request_id")
    log.error("A request failed", exc_info=error, extra={"fields": {"request_id": request}})
    detail = f"This is a fault in fitline. The service's log has it under the request id {request}."
    return problem_response(scope, 500, "internal_error", detail)
