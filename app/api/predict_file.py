"""The route that predicts each row of a file, and streams the answer."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Annotated, Literal

import anyio
from fastapi import Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import Field
from python_multipart.multipart import parse_options_header

from app.api import examples
from app.api.admission import TheTicket
from app.api.effects import with_effects
from app.api.file_body import file_request_body, open_file
from app.api.problems import problems
from app.api.routing import TheBackend, TheServing, api_router
from app.core.errors import InvalidError
from app.serving.explanations import MAX_REASONS
from app.serving.files import WRITERS, FileJob, answer_chunks
from app.serving.model import Options
from app.tables import ReadOptions

router = api_router("predictions")

_ANSWER = {
    "description": "The input's columns, `prediction`, `error` and `warning`, row for row.",
    "content": {kind: {"schema": {"type": "string", "format": "binary"}} for kind in WRITERS}
    | {"text/csv": {"schema": {"type": "string"}}},
    "headers": {
        "Fitline-Model": {"description": "The version that answered.", "schema": {"type": "string"}}
    },
}


class FileOptions(ReadOptions):
    model: str = Query(
        description="`name:version`, or `name` alone for the live version.",
        openapi_examples=examples.MODEL_REF,
    )
    interval: float | None = Field(
        default=None, gt=0, lt=1, description="Adds `lower` and `upper`, at this probability."
    )
    threshold: float | None = Field(
        default=None, ge=0, le=1, description="Picks the positive class. Default: the model's."
    )
    probabilities: bool = Field(
        default=False, description="For classification, adds `probability_CLASS` for each class."
    )
    reasons: int | None = Field(
        default=None,
        ge=1,
        le=MAX_REASONS,
        description="Adds `reason_1` and so on: the effects that raise the prediction most.",
    )
    explain: Literal["inputs"] | None = Field(
        default=None, description="Adds `contribution_NAME` for the baseline and for each effect."
    )


def _until_answered() -> Iterator[ExitStack]:
    """A dependency whose stack FastAPI closes only after the streamed answer has ended."""
    with ExitStack() as stack:
        yield stack


@router.post(
    "/predict/file",
    summary="Predict for each row of a file",
    response_class=StreamingResponse,
    responses={200: _ANSWER, **problems(404, 413, 507)},
    openapi_extra=file_request_body(examples.PREDICTION_CSV),
)
async def predict_file(
    request: Request,
    serving: TheServing,
    backend: TheBackend,
    ticket: TheTicket,
    query: Annotated[FileOptions, Query()],
    resources: Annotated[ExitStack, Depends(_until_answered)],
) -> StreamingResponse:
    """Send any file that `POST /datasets` takes. The answer is CSV, unless `Accept` asks for
    Parquet or Arrow. A row without a prediction has the cause in `error`, and a doubtful one has it
    in `warning`.
    """
    model = await serving.models.get(query.model)
    if query.probabilities and not model.labels:
        detail = f"`probabilities` is for classification, and {model.ref} is a regression."
        raise InvalidError("no_probabilities", detail, "probabilities")
    options = Options(query.interval, query.threshold, query.explain or False, query.reasons)
    if options.needs_effects:
        await with_effects(model, serving, ticket, has_read_body=False)
    job = FileJob(
        model,
        options,
        query.probabilities,
        ReadOptions(**query.model_dump(include=set(ReadOptions.model_fields))),
        backend.settings.max_upload_bytes,
        _media_type(request.headers.get("accept", "")),
        lambda tally: serving.metrics.count_rows_now(model.name, tally),
    )
    # Each request has its own limiter, so that slow senders cannot use up other routes' threads.
    limiter = anyio.CapacityLimiter(1)
    async with open_file(request, job.max_bytes, uses_storage=False) as file:
        job = replace(job, read_options=file.with_charset(job.read_options))
        chunks = resources.enter_context(closing(answer_chunks(job, file.chunks)))
        first = await anyio.to_thread.run_sync(next, chunks, b"", limiter=limiter)

    async def stream(chunk: bytes | None) -> AsyncIterator[bytes]:
        while chunk is not None:
            yield chunk
            chunk = await anyio.to_thread.run_sync(lambda: next(chunks, None), limiter=limiter)

    headers = {"Fitline-Model": model.ref}
    return StreamingResponse(stream(first), headers=headers, media_type=job.media_type)


def _media_type(accept: str) -> str:
    """Returns the supported type that `Accept` prefers, or CSV if it names none of them."""
    weights = {}
    for choice in accept.split(","):
        kind, parameters = parse_options_header(choice.strip().lower())
        with suppress(ValueError):
            weights[kind.decode("latin-1")] = float(parameters.get(b"q", 1))
    offered = [kind for kind, weight in weights.items() if kind in WRITERS and weight > 0]
    return max(offered, key=weights.__getitem__, default="text/csv")
