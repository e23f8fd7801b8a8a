"""The smallest useful export, for /docs."""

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
        "goal": {"target": "y", "type": "number"},
        "inputs": [{"name": "x", "type": "number", "min": 1.0, "max": 4.0}],
        "terms": [
            {"factors": [], "labels": [["intercept", False]]},
            {
                "factors": [{"of": "x", "centre": 2.5, "scale": 1.0, "kind": "number"}],
                "labels": [["x", False]],
            },
        ],
        "weights": {"shape": [1, 2], "nonzero": "wA==", "values": "AAAAAAAAGUDNzMzMzMwAQA=="},
        "coefficients": {"shape": [1, 2], "nonzero": "wA==", "values": "AAAAAAAA8D/NzMzMzMwAQA=="},
        "uncertainty": None,
        "unknown_category": "error",
    },
}
