"""Predictions through tritonclient: binary, as JSON, and compressed in each of its ways."""

import json
import sys

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

address, name, version = sys.argv[1:]
client = triton.InferenceServerClient(address)


def infer(input="x", binary=True, **options):
    tensor = triton.InferInput(input, [2], "FP64")
    tensor.set_data_from_numpy(np.array([10.0, 20.0]), binary_data=binary)
    return client.infer(name, [tensor], version, **options).as_numpy("prediction").tolist()


found = {
    "ready": [client.is_server_live(), client.is_server_ready(), client.is_model_ready(name)],
    "inputs": [one["name"] for one in client.get_model_metadata(name)["inputs"]],
    "predictions": [
        *infer(),
        *infer(binary=False),
        *infer(request_compression_algorithm="gzip"),
        *infer(request_compression_algorithm="deflate"),
    ],
}
try:
    infer("z")
except InferenceServerException as error:
    found["refusal"] = [error.status(), error.message()]
print(json.dumps(found))
