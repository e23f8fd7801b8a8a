"""The endpoint that a team would write by hand: FastAPI, pydantic and onnxruntime."""

import os

import numpy as np
import onnxruntime
from fastapi import FastAPI
from pydantic import BaseModel

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
onnxruntime.disable_telemetry_events()
session = onnxruntime.InferenceSession(os.environ["ONNX_MODEL"], options)
app = FastAPI(
    telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
)


class Row(BaseModel):
    x0: float
    x1: float
    x2: float
    x3: float
    x4: float
    x5: float
    x6: float
    x7: float


class Request(BaseModel):
    rows: list[Row]


class Answer(BaseModel):
    predictions: list[float]


# Async, as a plain `def` would add a thread's hand-over to each request.
@app.post("/predict")
async def predict(request: Request) -> Answer:
    values = [[r.x0, r.x1, r.x2, r.x3, r.x4, r.x5, r.x6, r.x7] for r in request.rows]
    (predictions,) = session.run(None, {"x": np.array(values, np.float32)})
    return Answer(predictions=predictions.ravel().tolist())
