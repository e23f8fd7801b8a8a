"""The OpenAPI schemas of the Open Inference Protocol's documents."""

from typing import Any

from pydantic import BaseModel

from app.api import examples
from app.serving.tensors import DATATYPES


class ProtocolError(BaseModel):
    error: str


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class Liveness(BaseModel):
    live: bool


class Readiness(BaseModel):
    ready: bool


class ModelReadiness(Readiness):
    name: str


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class OutputTensor(TensorMetadata):
    data: list[Any]


class InferenceAnswer(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str] = {}
    outputs: list[OutputTensor]


def _object(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


_TEXT = {"type": "string"}
_INPUT = _object(
    ["name", "shape", "datatype"],
    name=_TEXT,
    shape={"type": "array", "items": {"type": "integer", "minimum": 0}},
    datatype={"enum": DATATYPES},
    data={"type": "array", "items": {}},
    parameters=_object([], binary_data_size={"type": "integer", "minimum": 0}),
)
_OUTPUT = _object(["name"], name=_TEXT, parameters=_object([], binary_data={"type": "boolean"}))
_REQUEST = _object(
    ["inputs"],
    id=_TEXT,
    inputs={"type": "array", "items": _INPUT, "minItems": 1},
    outputs={"type": "array", "items": _OUTPUT},
    parameters=_object(
        [],
        interval={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        threshold={"type": "number", "minimum": 0, "maximum": 1},
        binary_data_output={"type": "boolean"},
    ),
)
INFERENCE_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": _REQUEST, "example": examples.INFERENCE}},
    }
}
