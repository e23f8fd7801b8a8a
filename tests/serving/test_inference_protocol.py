import json
import struct

import numpy as np
import pytest

from tests.serving.homes import NEW
from tests.support import body, predict

JSON_LENGTH = "Inference-Header-Content-Length"


def path_of(ref):
    return "/v2/models/{}/versions/{}".format(*ref.split(":"))


def tensors(api, ref):
    """As a client would make them, from the model's metadata."""
    return [
        one | {"shape": [len(NEW)], "data": [row[one["name"]] for row in NEW]}
        for one in body(api.get(path_of(ref)))["inputs"]
    ]


def outputs(answer):
    return {one["name"]: one for one in answer["outputs"]}


def test_health_and_metadata(api, model):
    assert body(api.get("/v2"))["name"] == "fitline"
    assert body(api.get("/v2/health/live")) == {"live": True}
    assert body(api.get("/v2/health/ready")) == {"ready": True}
    name = model("plain").split(":")[0]
    for path in (f"/v2/models/{name}", path_of(model("plain"))):
        assert body(api.get(f"{path}/ready")) == {"name": name, "ready": True}
        metadata = body(api.get(path))
        kinds = [one["datatype"] for one in metadata["inputs"]]
        assert kinds == ["FP64", "FP64", "BYTES", "BOOL", "BYTES"]
        assert metadata["outputs"] == [{"name": "prediction", "datatype": "FP64", "shape": [-1]}]
    for path in ("/v2/models/nothing", f"/v2/models/{name}/versions/9/ready", "/v2/nothing"):
        assert set(body(api.get(path), 404)) == {"error"}


@pytest.mark.parametrize("kind", ["plain", "ridge", "learned"])
def test_it_answers_what_predict_does(api, model, kind):
    name, inputs = model(kind).split(":")[0], tensors(api, model(kind))
    inputs[0] |= {"shape": [len(NEW), 1], "data": [[value] for value in inputs[0]["data"]]}
    request = {"id": "7", "inputs": inputs[::-1], "parameters": {"interval": 0.9, "other": 1}}
    answer = body(api.post(f"/v2/models/{name}/infer", json=request))
    expected = predict(api, name, NEW, interval=0.9)
    assert (answer["model_name"], answer["model_version"], answer["id"]) == (name, "1", "7")
    assert answer["outputs"] == [
        {"name": ours, "datatype": "FP64", "shape": [len(NEW)], "data": expected[theirs]}
        for ours, theirs in [("prediction", "predictions"), ("lower", "lower"), ("upper", "upper")]
    ]


@pytest.mark.parametrize(
    ("kind", "datatype"), [("binary", "BOOL"), ("classes", "BYTES"), ("numbered classes", "INT64")]
)
def test_classes(api, model, kind, datatype):
    request = {"inputs": tensors(api, model(kind))}
    labels, chances = body(api.post(f"{path_of(model(kind))}/infer", json=request))["outputs"]
    expected = predict(api, model(kind), NEW)
    assert (labels["datatype"], labels["data"]) == (datatype, expected["predictions"])
    assert np.reshape(chances["data"], chances["shape"]).tolist() == expected["probabilities"]
    request["outputs"] = [{"name": "probabilities"}]
    assert body(api.post(f"{path_of(model(kind))}/infer", json=request))["outputs"] == [chances]


def test_binary_tensors(api, model):
    inputs, blobs = tensors(api, model("plain")), []
    inputs[1]["datatype"] = "INT16"
    for tensor in inputs:
        values = tensor.pop("data")
        code = {"FP64": "d", "INT16": "h", "BOOL": "?"}.get(tensor["datatype"])
        if code:
            blobs.append(struct.pack(f"<{len(values)}{code}", *values))
        else:
            blobs.append(b"".join(struct.pack("<I", len(v.encode())) + v.encode() for v in values))
        tensor["parameters"] = {"binary_data_size": len(blobs[-1])}
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    path, headers = f"{path_of(model('plain'))}/infer", {JSON_LENGTH: str(len(head))}
    response = api.post(path, content=head + b"".join(blobs), headers=headers)
    split = int(response.headers[JSON_LENGTH])
    (output,) = json.loads(response.content[:split])["outputs"]
    assert output["parameters"] == {"binary_data_size": 8 * len(NEW)}
    values = np.frombuffer(response.content[split:]).tolist()
    assert values == predict(api, model("plain"), NEW)["predictions"]
    for broken in (b"".join(blobs)[:-1], b"\xff" * sum(map(len, blobs))):
        assert set(body(api.post(path, content=head + broken, headers=headers), 400)) == {"error"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"name": "area"}, "'sqft' is missing"),
        ({"name": "beds"}, "Two tensors"),
        ({"shape": [20, 2]}, "[rows, 1]"),
        ({"shape": [39]}, "40 values"),
        ({"shape": [1], "data": [1]}, "one value for each row"),
        ({"datatype": "FLOAT"}, "FP64"),
        ({"data": None}, "`data`"),
        ({"data": [1] * 39 + ["x"]}, "row 39, 'sqft'"),
        ({"data": [1] * 39 + [float("nan")]}, "row 39, 'sqft'"),
        ({"data": [1] * 39 + [0]}, "row 39, the feature log(sqft)"),
        ({"shap": [1]}, "shap"),
    ],
)
def test_errors_have_the_protocols_shape(api, model, change, named):
    first, second = tensors(api, model("logged"))
    content = json.dumps({"inputs": [first | change, second]})
    answer = body(api.post(f"{path_of(model('logged'))}/infer", content=content), 400)
    assert list(answer) == ["error"]
    assert named in answer["error"]
