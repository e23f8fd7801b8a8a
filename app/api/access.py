"""Decides who may call: the holders of a key or, if no key is set, programs on this machine."""

import hmac
import ipaddress
import re
from functools import lru_cache

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.problems import is_inference_protocol, problem_response, route_path
from app.settings import Settings

OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json", "/dashboard", "/favicon.ico"}
OPEN_FOLDERS = ("/dashboard/", "/docs/", "/health/")
PREDICT_PATHS = {"/predict", "/predict/file", "/metrics"}
PROXY_HEADERS = {b"forwarded", b"x-real-ip", b"via"}

_HOST_AND_PORT = re.compile(rb"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]*)?")


class Access:
    """Plain ASGI middleware that refuses callers who lack access. FastAPI's would slow /predict."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._full_keys = [key.encode() for key in settings.api_keys]
        self._predict_keys = [key.encode() for key in settings.predict_keys]
        self.refusal = self._refusal_by_key if settings.has_keys else _refusal_unless_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self.refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal_by_key(self, scope: Scope) -> Response | None:
        key = _bearer_key(scope)
        if _is_among(key, self._full_keys):
            return None
        path = route_path(scope)
        if path in OPEN_PATHS or path.startswith(OPEN_FOLDERS):
            return None
        if not _is_among(key, self._predict_keys):
            detail = "The key is not known." if key else "This service needs a key."
            detail += " Send one of its keys in the header `Authorization: Bearer KEY`."
            challenge = {"WWW-Authenticate": "Bearer"}
            return problem_response(scope, 401, "unauthorized", detail, headers=challenge)
        if path in PREDICT_PATHS or is_inference_protocol(path):
            return None
        detail = (
            "This key is only for /predict, /predict/file, /v2 and /metrics."
            " Use one of FITLINE_API_KEYS."
        )
        return problem_response(scope, 403, "predict_only_key", detail)


def _bearer_key(scope: Scope) -> bytes:
    for name, value in scope["headers"]:
        if name == b"authorization" and value[:7].lower() == b"bearer ":
            return bytes(value[7:].strip())
    return b""


def _is_among(key: bytes, keys: list[bytes]) -> bool:
    """Compares in constant time, so that the timing tells nothing about a key."""
    found = False
    for known in keys:
        found |= hmac.compare_digest(key, known)
    return found


def _refusal_unless_local(scope: Scope) -> Response | None:
    reason = _why_not_local(scope)
    if reason is None:
        return None
    detail = (
        f"With no key set, only local callers are served, and {reason}."
        " Set FITLINE_API_KEYS on the service to let others in."
    )
    return problem_response(scope, 403, "local_only", detail)


def _why_not_local(scope: Scope) -> str | None:
    hosts, origins = [], []
    for name, value in scope["headers"]:
        if name == b"host":
            hosts.append(value)
        elif name == b"origin":
            origins.append(value)
        elif name in PROXY_HEADERS or name.startswith(b"x-forwarded-"):
            return "this request came through a proxy"
    if not scope.get("client") or not is_loopback(scope["client"][0]):
        return "this request came from another address"
    # A web page can reach loopback by DNS rebinding, or by a cross-origin request.
    if len(hosts) != 1 or not _names_loopback(hosts[0]):
        return "this request's Host is not a loopback one"
    for origin in origins:
        if origin.lower() != b"%s://%s" % (scope["scheme"].encode(), hosts[0].lower()):
            return "this request came from a page of another Origin"
    return None


@lru_cache(maxsize=64)
def _names_loopback(host_header: bytes) -> bool:
    match = _HOST_AND_PORT.fullmatch(host_header)
    return match is not None and is_loopback((match[1] or match[2]).decode("latin-1"))


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
