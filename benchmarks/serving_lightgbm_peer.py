"""The endpoint that a team would write by hand: FastAPI, pydantic and LightGBM, on 20 inputs."""

import os
from typing import Any

import lightgbm
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel, create_model

booster = lightgbm.Booster(model_file=os.environ["LIGHTGBM_MODEL"])
app = FastAPI(
    telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
)
_FIELDS: dict[str, Any] = {f"x{place}": float for place in range(20)}
Row: Any = create_model("Row", **_FIELDS)


class Request(BaseModel):
    rows: list[Row]


class Answer(BaseModel):
    predictions: list[float]


# Async, as a plain `def` would add a thread's hand-over to each request.
@app.post("/predict")
async def predict(request: Request) -> Answer:
    values = np.array([[*vars(row).values()] for row in request.rows])
    return Answer(predictions=np.asarray(booster.predict(values, num_threads=1)).tolist())
