"""Tensors of the Open Inference Protocol, as JSON or by its binary data extension."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.core.errors import InvalidError, listed, quoted
from app.serving.answer import check_answer_size, chosen_labels, json_values
from app.serving.json_text import NULL, PIECE_VALUES, array_pieces, decode, decode_body, is_array
from app.serving.model import Options, ServedModel
from app.serving.row_warnings import Tally, notes, tally
from app.serving.rows import Rows

_DTYPES = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
DATATYPES = [*_DTYPES, "BYTES"]
INPUT_DATATYPES = {"number": "FP64", "boolean": "BOOL", "text": "BYTES", "timestamp": "BYTES"}

_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Parameters(msgspec.Struct, frozen=True):
    """The parameters that fitline uses. Clients may send others, which are ignored."""

    interval: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    binary_data_output: bool = False
    binary_data: bool | None = None
    binary_data_size: _Count | None = None


class _Input(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    shape: Annotated[list[_Count], msgspec.Meta(max_length=8)]
    datatype: str
    data: msgspec.Raw = NULL
    parameters: _Parameters | None = None


class _Output(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    parameters: _Parameters | None = None


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    inputs: list[_Input]
    id: str | None = None
    parameters: _Parameters | None = None
    outputs: list[_Output] | None = None
    # `model_name` is not in the protocol, but KServe's client sends it.
    model_name: str | None = None


_REQUEST = msgspec.json.Decoder(_Request)
_NONE = _Parameters()


def output_metadata(model: ServedModel) -> list[dict[str, Any]]:
    kinds = set(map(type, model.labels)) or {float}
    datatype = "FP64" if float in kinds else {str: "BYTES", bool: "BOOL", int: "INT64"}[kinds.pop()]
    outputs = [{"name": "prediction", "datatype": datatype, "shape": [-1]}]
    if model.labels:
        shape = [-1, len(model.labels)]
        outputs.append({"name": "probabilities", "datatype": "FP64", "shape": shape})
    return outputs


def infer(model: ServedModel, body: bytes, json_length: int | None) -> tuple[list[bytes], Tally]:
    """The answer's JSON followed by any binary outputs, and the count of its rows.

    `json_length` is where the request's JSON ends and its binary inputs begin.
    """
    try:
        request = decode_body(_REQUEST, body[:json_length])
    except msgspec.ValidationError as error:
        raise _invalid(f"The body is not an inference request: {str(error)[:200]}.") from None
    parameters = request.parameters or _NONE
    options = Options(parameters.interval, parameters.threshold)
    binary = memoryview(body)[len(body) if json_length is None else json_length :]
    rows = model.reader(options).columns(_columns(request.inputs, binary))
    arrays = _outputs(model, rows, options)
    label_datatype = output_metadata(model)[0]["datatype"]

    outputs, blobs = [], []
    for wanted in _chosen(request.outputs, list(arrays)):
        array = arrays[wanted.name]
        datatype = label_datatype if wanted.name == "prediction" else "FP64"
        outputs.append({"name": wanted.name, "datatype": datatype, "shape": array.shape})
        as_binary = (wanted.parameters or _NONE).binary_data
        if parameters.binary_data_output if as_binary is None else as_binary:
            blobs.append(_packed(array, datatype))
            outputs[-1]["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            outputs[-1]["data"] = json_values(array.reshape(-1))
    name, version = model.ref.split(":")
    answer: dict[str, Any] = {"model_name": name, "model_version": version, "outputs": outputs}
    if request.id is not None:
        answer["id"] = request.id
    if findings := model.findings(rows, options):
        answer["parameters"] = {"warnings": " ".join(one.detail for one in notes(findings))}
    return [msgspec.json.encode(answer), *blobs], tally(findings, rows.size)


def _outputs(model: ServedModel, rows: Rows, options: Options) -> dict[str, NDArray[Any]]:
    check_answer_size(model, rows.size, options)
    result = model.predict(rows, options)
    if result.probabilities is not None:
        return {"prediction": chosen_labels(model, result), "probabilities": result.probabilities.T}
    if result.lower is not None and result.upper is not None:
        return {"prediction": result.values, "lower": result.lower, "upper": result.upper}
    return {"prediction": result.values}


def _chosen(wanted: list[_Output] | None, names: list[str]) -> list[_Output]:
    for output in wanted or ():
        if output.name not in names:
            raise _invalid(f"There is no output {quoted(output.name)}, only {listed(names)}.")
    return list({one.name: one for one in wanted or map(_Output, names)}.values())


def _columns(inputs: list[_Input], binary: memoryview) -> dict[str, Iterator[list[Any]]]:
    if not inputs:
        raise _invalid("`inputs` is empty. Send one tensor for each of the model's inputs.")
    columns = {}
    for tensor in inputs:
        name = quoted(tensor.name)
        if tensor.name in columns:
            raise _invalid(f"Two tensors are named {name}.")
        if tensor.datatype not in DATATYPES:
            raise _invalid(f"The datatype of {name} should be one of {listed(DATATYPES)}.")
        if any(length != 1 for length in tensor.shape[1:]):
            raise _invalid(
                f"{name} has the shape {tensor.shape}, and should have [rows] or [rows, 1]. Send "
                "one tensor for each of the model's inputs, named after it."
            )
        size = (tensor.parameters or _NONE).binary_data_size
        if size is not None and size <= len(binary):
            pieces, binary = _unpacked(tensor, binary[:size]), binary[size:]
        elif size is None and is_array(tensor.data):
            pieces = (_flat(decode(piece)) for piece in array_pieces(tensor.data))
        else:
            raise _invalid(f"{name} needs `data` as a list, or all of its `binary_data_size`.")
        columns[tensor.name] = _counted(tensor, pieces)
    return columns


def _flat(values: list[Any]) -> list[Any]:
    while values and all(type(value) is list and len(value) == 1 for value in values):
        values = [value[0] for value in values]
    return values


def _counted(tensor: _Input, pieces: Iterator[list[Any]]) -> Iterator[list[Any]]:
    count = 0
    for piece in pieces:
        count += len(piece)
        yield piece
    if count != math.prod(tensor.shape):
        name = quoted(tensor.name)
        raise _invalid(f"{name} has the shape {tensor.shape}, but {count:,} values.")


def _unpacked(tensor: _Input, data: memoryview) -> Iterator[list[Any]]:
    try:
        if tensor.datatype == "BYTES":
            texts = _texts(data)
            while piece := list(islice(texts, PIECE_VALUES)):
                yield piece
        else:
            array = np.frombuffer(data, _DTYPES[tensor.datatype])
            for start in range(0, len(array), PIECE_VALUES):
                yield array[start : start + PIECE_VALUES].tolist()
    except ValueError:
        raise _invalid(
            f"The binary data of {quoted(tensor.name)} are not whole {tensor.datatype} values"
            " (for BYTES, in UTF-8)."
        ) from None


def _texts(data: memoryview) -> Iterator[str]:
    """Decodes BYTES values. Each is its length in four bytes, followed by its UTF-8."""
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        if end > len(data):
            raise ValueError
        yield str(data[4:end], "utf-8")
        data = data[end:]


def _packed(array: NDArray[Any], datatype: str) -> bytes:
    if datatype != "BYTES":
        return array.astype(_DTYPES[datatype]).tobytes()
    texts = (text.encode() for text in array)
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)


def _invalid(detail: str) -> InvalidError:
    return InvalidError("invalid_request", detail)
