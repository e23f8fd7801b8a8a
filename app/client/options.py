"""Keyword arguments that go to the service as they are. It checks them, and has the defaults."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class ReadOptions(TypedDict, total=False):
    """What settles a file that can be read in two ways."""

    delimiter: str
    decimal: Literal[".", ","]
    encoding: str
    skip_rows: int
    header: bool
    sheet: str | int
    date_order: Literal["dmy", "mdy"]
    missing: Sequence[str | float]
    text: Sequence[str]


class FileOptions(ReadOptions, total=False):
    """The query of `POST /predict/file`."""

    interval: float
    threshold: float
    probabilities: bool


class RunOptions(TypedDict, total=False):
    """The fields of `POST /runs`, beside `dataset` and `target`."""

    inputs: Sequence[str]
    featurizer: Mapping[str, Any]
    solver: Mapping[str, Any]
    intercept: bool
    model: str
    promote: bool | Literal["if_better"]
    task: Literal["regression", "classification"]
    positive_class: bool | int | float | str
    threshold: float
    family: Mapping[str, Any]
    offset: str
    absorb: Sequence[str]
    filter: str
    missing: Literal["drop", "impute"]
    unknown_category: Literal["error", "average"]
    weights: str
    target_transform: Literal["log"]
    penalty: Mapping[str, Any]
    validation: Mapping[str, Any]
    standard_errors: Literal["classical", "hc3"]
    cluster: str
    intervals: Literal["auto", "classical", "calibrated"]
    seed: int
