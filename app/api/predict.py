"""The route that predicts from JSON. For speed, it bypasses FastAPI's router and pydantic."""

from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from fastapi import Request, Response
from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api import examples, workloads
from app.api.admission import Ticket, ticket_of
from app.api.effects import with_effects
from app.api.predict_schemas import PredictionAnswer, PredictionRequest
from app.api.problems import problems
from app.api.request_body import read_body
from app.api.routing import TheServing, api_router, json_response
from app.api.validation import invalid_request
from app.core.errors import InvalidError
from app.serving.answer import check_answer_size, json_answer
from app.serving.cells import CellError
from app.serving.explanations import MAX_REASONS
from app.serving.json_text import NULL, decode, decode_body
from app.serving.model import Options
from app.serving.rows import Reader, Rows
from app.serving.service import QUICK_BYTES, Serving, is_quick_to_predict

router = api_router("predictions")

# `_skim` saves a pass over the body, which is worth nothing on a small one.
SKIM_BYTES = 2**12
FEWER_ROWS = " Send fewer rows at a time, or send a file to /predict/file."


_BODY = {"schema": PredictionRequest.model_json_schema(), "examples": examples.PREDICTIONS}


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Mirrors `PredictionRequest`, but leaves the inputs unparsed until their model is known."""

    model: str
    rows: msgspec.Raw = NULL
    columns: msgspec.Raw = NULL
    interval: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    explain: bool | Literal["inputs"] = False
    reasons: Annotated[int, msgspec.Meta(ge=1, le=MAX_REASONS)] | None = None

    def options(self) -> Options:
        return Options(self.interval, self.threshold, self.explain, self.reasons)


_ENVELOPE = msgspec.json.Decoder(_Envelope)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


@router.post(
    "/predict",
    summary="Predict from raw inputs",
    response_model=PredictionAnswer,
    responses=problems(404, 413),
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": _BODY}}},
)
async def predict(request: Request, serving: TheServing) -> Response:
    """If a row has no prediction, the answer is a 422 that names the row and the cause. The cause
    may be a missing input, a wrong type, an unknown category or a result that is not finite. The
    body may hold 64 MiB and a million rows, and `/predict/file` takes more.
    """
    body = await read_body(request.scope, serving.max_body_bytes, FEWER_ROWS, workloads.batch)
    return json_response(await _answer(serving, ticket_of(request.scope), body))


class PredictShortcut:
    """Middleware that answers `POST /predict` as the route does, at under half of the cost."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/predict" or scope["method"] != "POST" or scope["query_string"]:
            await self._app(scope, receive, send)
            return
        serving: Serving = scope["state"]["serving"]
        body = await read_body(scope, serving.max_body_bytes, FEWER_ROWS, workloads.batch)
        answer = await _answer(serving, ticket_of(scope), body)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})


def answer_at_once(serving: Serving, body: bytes) -> bytes | None:
    """Answers a short request, or returns None if it needs a model load, a thread or a queue."""
    if len(body) > min(QUICK_BYTES, serving.max_body_bytes):
        return None
    skimmed = _skim(body)
    request = skimmed or _read_envelope(body)
    model = serving.models.held(request.model)
    options = request.options()
    if model is None or (options.needs_effects and model.explaining is None):
        return None
    reader = model.reader(options)
    rows = _read_strict(reader, request)
    if rows is None and not skimmed and _is_quick_to_read(body, reader):
        rows = _read_lenient(reader, request)
    if rows is None or not is_quick_to_predict(model, rows.size, options):
        return None
    answer, tally = json_answer(model, rows, options)
    serving.metrics.count_rows(model.name, tally)
    return answer


async def _answer(serving: Serving, ticket: Ticket, body: bytes, *, may_skim: bool = True) -> bytes:
    """Answers any request. If `_skim` guessed wrong, it starts again without skimming."""
    is_short = len(body) <= QUICK_BYTES
    skimmed = _skim(body) if may_skim else None
    request = skimmed or (
        _read_envelope(body) if is_short else await serving.in_thread(_read_envelope, body)
    )
    model = await serving.models.get(request.model.strip())
    options = request.options()
    if options.needs_effects:
        await with_effects(model, serving, ticket)
    reader = model.reader(options)
    rows = None
    try:
        if is_short:
            rows = _read_strict(reader, request)
        elif skimmed:
            rows = await serving.in_thread(reader.strict_rows_in_pieces, request.rows)
        if rows is None and skimmed:
            return await _answer(serving, ticket, body, may_skim=False)
        if rows is None and _is_quick_to_read(body, reader):
            rows = _read_lenient(reader, request)
        elif rows is None:
            await ticket.wait(workloads.rows_with_gaps(body, len(reader.inputs)))
            rows = await serving.in_thread(_read_lenient, reader, request)
        if is_quick_to_predict(model, rows.size, options):
            answer, tally = json_answer(model, rows, options)
        else:
            check_answer_size(model, rows.size, options)
            await ticket.wait(workloads.answer(model, rows.size, options))
            answer, tally = await serving.in_thread(json_answer, model, rows, options)
    except CellError as error:
        if request.columns != NULL:
            error.field = error.field_in_columns
        raise
    serving.metrics.count_rows(model.name, tally)
    return answer


def _read_strict(reader: Reader, request: _Envelope) -> Rows | None:
    by_row = request.columns == NULL
    return reader.strict_rows(request.rows) if by_row else reader.strict_columns(request.columns)


def _read_lenient(reader: Reader, request: _Envelope) -> Rows:
    by_row = request.columns == NULL
    return reader.json_rows(request.rows) if by_row else reader.json_columns(request.columns)


def _is_quick_to_read(body: bytes, reader: Reader) -> bool:
    """Says whether the body is quick to read, even if each of its rows omits most inputs."""
    return len(body) * len(reader.inputs) <= QUICK_BYTES // 4


def _read_envelope(body: bytes) -> _Envelope:
    """Decodes the options and checks them, but leaves the rows or columns as raw JSON."""
    try:
        request = decode_body(_ENVELOPE, body)
    except msgspec.ValidationError as error:
        raise _refusal(body, error) from None
    if (request.rows == NULL) == (request.columns == NULL):
        detail = 'Give exactly one of `rows` and `columns`, such as "rows": [{"sqft": 1650}].'
        raise InvalidError("invalid_request", detail, "rows")
    return request


def _skim(body: bytes) -> _Envelope | None:
    """Decodes a request's options without scanning its rows, or returns None if it cannot.

    The text between the body's outermost square brackets is taken to be `rows`. That is only a
    guess until the text decodes as one list, so a caller that fails to decode it must read the body
    again with `_read_envelope`.
    """
    if len(body) <= SKIM_BYTES:
        return None
    start, end = body.find(b"["), body.rfind(b"]")
    with suppress(ValueError, RecursionError):
        request = _ENVELOPE.decode(body[: start + 1] + body[end:])
        if start < end and bytes(request.rows) == b"[]" and request.columns == NULL:
            request.rows = msgspec.Raw(memoryview(body)[start : end + 1])
            return request
    return None


def _refusal(body: bytes, cause: msgspec.ValidationError) -> InvalidError:
    """Validates the body again with pydantic, to word the error as other routes do."""
    with suppress(msgspec.ValidationError):
        fields = decode_body(_FIELDS, body)
        options = {
            name: decode(value) if len(value) < 1_000 else "…"
            for name, value in list(fields.items())[:100]
            if name not in ("rows", "columns")
        }
        try:
            PredictionRequest.model_validate(options)
        except ValidationError as error:
            errors = [{**one, "loc": ("body", *one["loc"])} for one in error.errors()]
            return invalid_request(errors, options, PredictionRequest)
    detail = f"The body should be a JSON object with `model` and `rows`: {str(cause)[:200]}."
    return InvalidError("invalid_request", detail)
