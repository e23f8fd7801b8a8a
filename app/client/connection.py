"""Sends requests to one service, retries them, and raises the client's own exceptions."""

import ssl
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import httpx
import msgspec

from .bodies import CHUNK_BYTES, Body, OnProgress, bytes_body
from .errors import ERRORS_BY_STATUS, ApiError, ConnectionFailedError, UsageError
from .results import Page, WrongField
from .retries import Backoff

Answer = TypeVar("Answer")

CONNECT_SECONDS = 5
PAGE_ITEMS = 100
TRANSIENT_STATUSES = {429, 502, 503, 504}
LOCAL_HOSTS = {"127.0.0.1", "::1", "localhost"}


@dataclass(frozen=True)
class Call:
    """A request that is safe to repeat, as one that creates something has an idempotency key."""

    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: Body | bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    on_progress: OnProgress | None = None
    timeout: float | None = None
    retry: bool = True


class _Problem(msgspec.Struct):
    code: str
    detail: str
    field: str | None = None
    errors: tuple[WrongField, ...] = ()


def idempotency_header() -> dict[str, str]:
    return {"Idempotency-Key": uuid.uuid4().hex}


class Connection:
    def __init__(self, url: str, key: str, timeout: float, retry_seconds: float) -> None:
        address = _address(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self.timeout = timeout
        self.retry_seconds = retry_seconds
        self._has_answered = False
        if not (key.isascii() and key.isprintable()):
            raise UsageError("invalid_key", "The key may hold only printable ASCII characters.")
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            # Plain HTTP gets an empty TLS context, which saves loading the certificates.
            verify=address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # A proxy from the environment cannot reach a service on this machine.
            trust_env=address.scheme == "https" or address.host not in LOCAL_HOSTS,
            limits=httpx.Limits(max_connections=None),
        )

    def close(self) -> None:
        self._http.close()

    def ask(self, call: Call, kind: type[Answer]) -> Answer:
        return self.decode(self.send(call).content, kind)

    def items(self, path: str, kind: Any, limit: int | None, **query: Any) -> Iterator[Any]:
        """Yields a list's items, and fetches each page when it is needed."""
        after = None
        while limit is None or limit > 0:
            paging = {"limit": min(limit or PAGE_ITEMS, PAGE_ITEMS), "after": after}
            page = self.ask(Call("GET", path, query | paging), Page[kind])
            yield from page.items
            if not (after := page.next):
                return
            limit = limit and limit - len(page.items)

    def decode(self, text: bytes, kind: type[Answer]) -> Answer:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as error:
            detail = f"{self.url} did not answer as fitline does ({error}). Check FITLINE_URL."
            raise ApiError("unexpected_answer", detail, 200) from None

    @contextmanager
    def stream(self, call: Call) -> Iterator[httpx.Response]:
        """Yields an answer to read as it arrives. It is not retried once it has begun."""
        with closing(self.send(call, stream=True)) as response:
            try:
                yield response
            except httpx.RequestError as error:
                raise self._failure(error) from error

    def send(self, call: Call, *, stream: bool = False) -> httpx.Response:
        if isinstance(call.body, bytes) and len(call.body) > CHUNK_BYTES:
            call = replace(call, body=bytes_body(call.body))
        can_repeat = not isinstance(call.body, Body) or call.body.can_repeat
        backoff = Backoff(self.retry_seconds if call.retry else 0)
        may_have_acted = False
        while True:
            try:
                response = self._http.send(self._request(call), stream=stream)
                if not response.is_success:
                    response.read()
            except httpx.RequestError as error:
                was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                # A service that was never there is not waited for, but one that restarts is.
                if (can_repeat if was_sent else self._has_answered) and backoff.wait():
                    may_have_acted |= was_sent
                    continue
                raise self._failure(error) from error
            self._has_answered = True
            status = response.status_code
            was_deleted = call.method == "DELETE" and status == 404 and may_have_acted
            if response.is_success or was_deleted:
                return response
            is_transient = status in TRANSIENT_STATUSES and can_repeat
            if not (is_transient and backoff.wait(response.headers.get("retry-after", ""))):
                raise self._refusal(response)
            may_have_acted |= status != 429

    def _request(self, call: Call) -> httpx.Request:
        body, headers = call.body, dict(call.headers)
        if isinstance(body, Body) and body.size is not None:
            headers["Content-Length"] = str(body.size)
        return self._http.build_request(
            call.method,
            call.path,
            params={name: value for name, value in call.query.items() if value is not None},
            content=body.chunks(call.on_progress) if isinstance(body, Body) else body,
            headers=headers,
            timeout=httpx.Timeout(
                call.timeout or self.timeout, connect=min(self.timeout, CONNECT_SECONDS)
            ),
        )

    def _failure(self, error: httpx.RequestError) -> ConnectionFailedError:
        cause = str(error).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return ConnectionFailedError(
                "unreachable",
                f"Cannot reach fitline at {self.url}: {cause}."
                " Start it with `fitline serve`, or set FITLINE_URL.",
            )
        code = "timeout" if isinstance(error, httpx.TimeoutException) else "connection_lost"
        return ConnectionFailedError(code, f"The connection to {self.url} failed: {cause}.")

    def _refusal(self, response: httpx.Response) -> ApiError:
        status = response.status_code
        try:
            problem = msgspec.json.decode(response.content, type=_Problem)
        except msgspec.DecodeError:
            # An answer that is no problem document came from a proxy, or from another service.
            detail = f"{self.url} answered {status} {response.reason_phrase}. Check FITLINE_URL."
            problem = _Problem("unexpected_answer", detail)
        kind = ERRORS_BY_STATUS.get(status, ApiError)
        return kind(problem.code, problem.detail, status, problem.field, problem.errors)


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    except (httpx.InvalidURL, UnicodeError):
        pass
    # The URL is not quoted, as it may hold a password.
    detail = "The service's URL (FITLINE_URL) should look like http://127.0.0.1:8000."
    raise UsageError("invalid_url", detail)
