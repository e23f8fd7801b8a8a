"""The examples in /docs, which work unchanged on a service started with `--example`."""

from typing import Any

from fastapi.openapi.models import Example

from app.training.example import DATASET, MODEL, ROW, RUN


def _one(summary: str, value: Any) -> dict[str, Example]:
    return {"example": Example(summary=summary, value=value)}


def _run(summary: str, **options: Any) -> Example:
    return Example(summary=summary, value={"dataset": DATASET, "target": "price", **options})


DATASET_ID = _one("The example's houses", DATASET)
RUN_ID = _one("The example's run", RUN)
MODEL_REF = _one("The example's model", MODEL)
WAIT = _one("Wait for the end", 60)
LIVE = _one("The first version", {"version": 1})
NAMING = _one("A name", {"name": "houses"})
COLUMN = _one("The frames of the example's houses", "frame")
DERIVATION = _one(
    "The larger houses, with bedrooms as a category",
    {"name": "large-houses", "types": {"beds": "text"}, "filter": "sqft > 1500"},
)
EVALUATION = _one("On the example's houses", {"dataset": DATASET})
CSV = "sqft,beds,price\n2104,3,399900\n1600,3,329900\n2400,4,369000\n1416,2,232000\n3000,4,539900\n"

# A newcomer tries the first run and the first prediction, so those use a model of their own.
OWN_MODEL = "my-model"
RUNS = {
    "simplest": _run("Your target from all the other columns", model=OWN_MODEL, promote=True),
    "descent": _run(
        "The textbook's gradient descent, on one input",
        inputs=["sqft"],
        solver={"kind": "gradient_descent", "learning_rate": 0.1},
    ),
    "search": _run(
        "A polynomial, its degree chosen by cross-validation",
        inputs=["sqft", "beds"],
        featurizer={"kind": "polynomial", "degree": [1, 2, 3]},
    ),
    "custom": _run(
        "Features of your own, on some of the rows",
        featurizer={"kind": "custom", "features": ["log(sqft)", "sqft*beds"]},
        filter="beds > 1",
    ),
}
PREDICTIONS = {
    "own": {
        "summary": "One row, for the model that you trained",
        "value": {"model": OWN_MODEL, "rows": [ROW | {"beds": 3, "baths": 2, "frame": "brick"}]},
    },
    "rows": {
        "summary": "One row, for the example's model",
        "value": {"model": MODEL, "rows": [ROW]},
    },
    "columns": {
        "summary": "Columns, with an interval and each feature's contribution",
        "value": {
            "model": MODEL,
            "columns": {name: [value] for name, value in ROW.items()},
            "interval": 0.95,
            "explain": True,
        },
    },
}
PREDICTION_CSV = f"{','.join(ROW)}\n{','.join(map(str, ROW.values()))}\n"
INFERENCE = {
    "inputs": [
        {"name": name, "shape": [1], "datatype": "FP64", "data": [value]}
        for name, value in ROW.items()
    ]
}
# The example for `POST /models` is the smallest export that can be imported.
EXPORT = {
    "format": 1,
    "report": {
        "task": "regression",
        "target": "y",
        "target_transform": None,
        "weights": None,
        "inputs": [{"name": "x", "type": "number", "min": 1.0, "max": 4.0}],
        "equation": "y = 1 + 2.1*x",
        "coefficients": [{"name": "intercept", "estimate": 1.0}, {"name": "x", "estimate": 2.1}],
        "metrics": {
            "rows": 4,
            "cost": 0.025,
            "rss": 0.2,
            "rmse": 0.2236,
            "residual_sd": 0.3162,
            "r2": 0.991,
            "adjusted_r2": 0.9865,
        },
        "validation_metrics": None,
        "warnings": [],
    },
    "predictor": {
        "response": {"target": "y", "type": "number"},
        "inputs": [{"name": "x", "type": "number", "min": 1.0, "max": 4.0}],
        "terms": [
            {"factors": [], "labels": [["intercept", False]]},
            {
                "factors": [{"of": "x", "centre": 2.5, "scale": 1.0, "kind": "number"}],
                "labels": [["x", False]],
            },
        ],
        "shifted_coefficients": {
            "shape": [1, 2],
            "nonzero": "wA==",
            "values": "AAAAAAAAGUDNzMzMzMwAQA==",
        },
        "coefficients": {"shape": [1, 2], "nonzero": "wA==", "values": "AAAAAAAA8D/NzMzMzMwAQA=="},
        "uncertainty": None,
        "unknown_category": "error",
    },
}
