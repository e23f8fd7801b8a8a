"""The Python client of a fitline service: `from fitline import Client`.

This package is installed as both `fitline` and `app.client`, so its imports are all relative.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "AbsorbedColumn",
    "ApiError",
    "AuthError",
    "BacktestFold",
    "Candidate",
    "Client",
    "Coefficient",
    "Column",
    "ConflictError",
    "ConnectionFailedError",
    "Dataset",
    "DatasetNote",
    "DefaultInputs",
    "Drift",
    "Effect",
    "Effects",
    "Evaluation",
    "Event",
    "FitlineError",
    "Input",
    "InvalidError",
    "Metrics",
    "Model",
    "NotFoundError",
    "Note",
    "Penalty",
    "Point",
    "Predictions",
    "Progress",
    "Promotion",
    "Run",
    "RunCancelledError",
    "RunFailedError",
    "Segment",
    "Smooth",
    "TooLargeError",
    "UnavailableError",
    "UsageError",
    "ValueCount",
    "ValueCounts",
    "WeakSpot",
    "Worker",
    "WrongField",
]

if TYPE_CHECKING:
    from .client import Client
    from .errors import (
        ApiError,
        AuthError,
        ConflictError,
        ConnectionFailedError,
        FitlineError,
        InvalidError,
        NotFoundError,
        RunCancelledError,
        RunFailedError,
        TooLargeError,
        UnavailableError,
        UsageError,
    )
    from .results import (
        AbsorbedColumn,
        BacktestFold,
        Candidate,
        Coefficient,
        Column,
        Dataset,
        DatasetNote,
        DefaultInputs,
        Drift,
        Effect,
        Effects,
        Evaluation,
        Event,
        Input,
        Metrics,
        Model,
        Note,
        Penalty,
        Point,
        Predictions,
        Progress,
        Promotion,
        Run,
        Segment,
        Smooth,
        ValueCount,
        ValueCounts,
        WeakSpot,
        Worker,
        WrongField,
    )
else:
    # Names are imported on first use, so that `fitline --help` does not wait for httpx.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "client" if name == "Client" else "errors" if name.endswith("Error") else "results"
        return getattr(import_module(f".{home}", __name__), name)

    def __dir__():
        return __all__
