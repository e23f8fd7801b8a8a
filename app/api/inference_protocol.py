"""The REST routes of the Open Inference Protocol, for KServe's and Triton's clients."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.openapi.models import Example

from app.api import workloads
from app.api.admission import ticket_of
from app.api.inference_protocol_schemas import (
    INFERENCE_BODY,
    InferenceAnswer,
    Liveness,
    ModelMetadata,
    ModelReadiness,
    ProtocolError,
    Readiness,
    ServerMetadata,
    TensorMetadata,
)
from app.api.models import ModelName
from app.api.predict import FEWER_ROWS
from app.api.problems import MEANINGS, problem_response
from app.api.request_body import read_body
from app.api.routing import TheServing, json_response
from app.api.strict_route import StrictRoute
from app.core.errors import InvalidError
from app.serving.model import Options, ServedModel
from app.serving.service import is_quick_to_predict
from app.serving.tensors import INPUT_DATATYPES, infer, output_metadata
from app.version import VERSION

JSON_LENGTH = "Inference-Header-Content-Length"


def _errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    meanings = {**MEANINGS, 400: MEANINGS[422], 422: "A query option or a header is not valid."}
    return {one: {"description": meanings[one], "model": ProtocolError} for one in statuses}


router = APIRouter(
    prefix="/v2",
    tags=["inference protocol"],
    route_class=StrictRoute,
    responses=_errors(401, 403, 422),
)


@router.get("", summary="Get the server's metadata")
async def get_server_metadata() -> ServerMetadata:
    return ServerMetadata(name="fitline", version=VERSION, extensions=["binary_tensor_data"])


@router.get("/health/live", summary="Check that the server is alive")
async def get_server_liveness() -> Liveness:
    return Liveness(live=True)


@router.get("/health/ready", summary="Check that the server is ready")
async def get_server_readiness() -> Readiness:
    """Unlike `/health`, this route answers 200 while the database is lost, as cached models still
    predict.
    """
    return Readiness(ready=True)


async def _live_model(name: ModelName, serving: TheServing) -> ServedModel:
    return await serving.models.get(name)


async def _model_version(
    name: ModelName,
    version: Annotated[str, Path(openapi_examples={"first": Example(value="1")})],
    serving: TheServing,
) -> ServedModel:
    return await serving.models.get(f"{name}:{version}")


def _add_model_routes(path: str, find: Any, noun: str) -> None:
    """Adds the routes that the protocol has both for a live version and for a numbered one."""
    found, key = Depends(find), noun.replace(" ", "_")

    @router.get(
        path,
        name=f"get_{key}_metadata",
        summary=f"Get a {noun}'s input and output tensors",
        responses=_errors(404, 503),
    )
    async def get_metadata(model: Annotated[ServedModel, found]) -> ModelMetadata:
        name, version = model.ref.split(":")
        inputs = [
            TensorMetadata(name=one.name, datatype=INPUT_DATATYPES[one.type], shape=[-1])
            for one in model.predictor.inputs
        ]
        outputs = [TensorMetadata(**one) for one in output_metadata(model)]
        return ModelMetadata(
            name=name, versions=[version], platform="fitline", inputs=inputs, outputs=outputs
        )

    @router.get(
        f"{path}/ready",
        name=f"get_{key}_readiness",
        summary=f"Check that a {noun} is ready",
        responses=_errors(404, 503),
    )
    async def get_readiness(model: Annotated[ServedModel, found]) -> ModelReadiness:
        """The check loads the model, so that the first prediction need not wait."""
        return ModelReadiness(name=model.ref.split(":")[0], ready=True)

    binary = {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}

    @router.post(
        f"{path}/infer",
        name=f"infer_with_{key}",
        summary=f"Predict with a {noun}",
        response_model=InferenceAnswer,
        responses={200: binary, **_errors(400, 404, 413, 503)},
        openapi_extra=INFERENCE_BODY,
    )
    async def infer_with(
        request: Request,
        serving: TheServing,
        model: Annotated[ServedModel, found],
        json_length: Annotated[
            int | None,
            Header(alias=JSON_LENGTH, ge=0, description="Binary inputs begin at this offset."),
        ] = None,
    ) -> Response:
        """Send one tensor for each input, by name. The first output is `prediction`."""
        body = await read_body(request.scope, serving.max_body_bytes, FEWER_ROWS, workloads.batch)
        # The rows are not counted yet, but each one takes at least a byte.
        is_quick = is_quick_to_predict(model, len(body), Options(interval=0.95))
        work = partial(infer, model, body, json_length)
        if not is_quick:
            ticket_of(request.scope).watch_for_disconnect()
        try:
            parts, tally = work() if is_quick else await serving.in_thread(work)
        except InvalidError as error:
            return problem_response(request.scope, 400, error.code, error.detail)
        serving.metrics.count_rows(model.name, tally)
        if len(parts) == 1:
            return json_response(parts[0])
        headers = {JSON_LENGTH: str(len(parts[0]))}
        return Response(b"".join(parts), 200, headers, "application/octet-stream")


_add_model_routes("/models/{name}", _live_model, "live model")
_add_model_routes("/models/{name}/versions/{version}", _model_version, "model version")
