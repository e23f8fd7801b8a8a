"""Defines how every route reads and checks its request."""

from collections.abc import Callable, Coroutine, Iterator
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic_core import from_json

from app.api.request_body import read_body
from app.api.validation import invalid_request, unknown_options
from app.core.errors import InvalidError, NotFoundError, quoted

MAX_JSON_BODY_BYTES = 2**20
# Only options that hold names are trimmed, as a space may be meant in another, such as `delimiter`.
NAME_OPTIONS = {"dataset", "extends", "model", "name"}


class StrictRoute(APIRoute):
    """Refuses unknown query options, reads JSON whatever its content type, and trims text."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        options = list(_query_options(self.dependant))
        model = self.body_field.field_info.annotation if self.body_field else None

        async def handle_strictly(request: Request) -> Response:
            _check_url(request, options)
            request = _with_trimmed_url(request)
            if model:
                body = await read_body(request.scope, MAX_JSON_BODY_BYTES)
                request = _JsonRequest(request, body)
            try:
                response = await handle(request)
            except RequestValidationError as error:
                raise invalid_request(error.errors(), error.body, model) from None
            # Routes write a `Location` as a path from the service's own root.
            if (location := response.headers.get("location", "")).startswith("/"):
                response.headers["location"] = request.scope.get("root_path", "") + location
            return response

        return handle_strictly


def _query_options(dependant: Dependant) -> Iterator[str]:
    for parameter in dependant.query_params:
        # A parameter may be a pydantic model, whose fields are the options.
        yield from getattr(parameter.field_info.annotation, "model_fields", [parameter.alias])
    for dependency in dependant.dependencies:
        yield from _query_options(dependency)


def _check_url(request: Request, options: list[str]) -> None:
    # PostgreSQL refuses text that holds a NUL.
    if "\0" in request.scope["path"]:
        raise NotFoundError("not_found", "No id or name holds a NUL character.")
    if unknown := [name for name in request.query_params if name not in options]:
        raise unknown_options(unknown, options)
    for name, value in request.query_params.multi_items():
        if "\0" in value:
            raise InvalidError("invalid_request", f"{quoted(name)} holds a NUL character.", name)


def _with_trimmed_url(request: Request) -> Request:
    request.scope["path_params"] = _trimmed(request.path_params)
    sent = request.query_params.multi_items()
    query = [(name, value.strip() if name in NAME_OPTIONS else value) for name, value in sent]
    if query == sent:
        return request
    request.scope["query_string"] = urlencode(query).encode()
    return Request(request.scope, request.receive)


def _trimmed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _trimmed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_trimmed, value)]
    return value.strip() if isinstance(value, str) else value


class _JsonRequest(Request):
    """Wraps a request whose body is parsed as JSON, whatever its content type was."""

    def __init__(self, request: Request, body: bytes) -> None:
        others = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*others, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._body = body
        try:
            # NaN gets through, so that validation can name the field that holds it.
            self._json = _trimmed(from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True))
        except ValueError as error:
            cause = f"is not valid JSON: {error}" if body else "is empty. Send a JSON object"
            raise InvalidError("invalid_json", f"The body {cause}.") from None
