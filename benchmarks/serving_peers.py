"""The endpoints that a team would write by hand, with FastAPI and pydantic. MODEL names a file."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel, create_model


def onnx() -> FastAPI:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
    width = session.get_inputs()[0].shape[1]
    return _endpoint(width, lambda rows: session.run(None, {"x": np.array(rows, np.float32)})[0])


def trees() -> FastAPI:
    import lightgbm

    booster = lightgbm.Booster(model_file=os.environ["MODEL"])
    width = booster.num_feature()
    return _endpoint(width, lambda rows: booster.predict(np.array(rows), num_threads=1))


class Answer(BaseModel):
    predictions: list[float]


def _endpoint(width: int, model: Callable[[list[list[float]]], Any]) -> FastAPI:
    app = FastAPI(
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
    )
    fields: dict[str, Any] = {f"x{place}": float for place in range(width)}
    row: Any = create_model("Row", **fields)

    class Request(BaseModel):
        rows: list[row]

    # Async, as a plain `def` would add a thread's hand-over to each request.
    @app.post("/predict")
    async def predict(request: Request) -> Answer:
        rows = [[*vars(one).values()] for one in request.rows]
        return Answer(predictions=model(rows).ravel().tolist())

    return app
