"""Estimates the memory and time that a request will take. `benchmarks/crowds.py` tests these."""

import math
from dataclasses import dataclass

from app.core.inference.effects import MAX_VALUES
from app.serving.model import Options, ServedModel
from app.serving.service import prediction_nanoseconds

MB = 10**6
# Tables are read in pieces, so their memory stops growing with their size.
STREAMED_MEMORY = 128 * MB
# A table is taken to be this many times larger than its compressed or columnar file.
COMPRESSION_RATIO = 10


@dataclass(frozen=True)
class Work:
    memory: int
    seconds: float
    is_prediction: bool = False
    # Work that reads or writes dataset files may hang if the storage does.
    uses_storage: bool = False


# A table of unknown size is assumed to take the most memory, and to be a long job.
STREAM = Work(STREAMED_MEMORY, 60, uses_storage=True)


def batch(body_bytes: int) -> Work:
    """Estimates parsing a prediction request's body of this size."""
    return Work(3 * body_bytes, body_bytes / (100 * MB), is_prediction=True)


def rows_with_gaps(body: bytes, inputs: int) -> Work:
    """Estimates a short body whose rows omit inputs, as each row still fills the model's width."""
    values = body.count(b"{", 0, 2 * MB) * inputs
    return Work(8 * values, values / 1e8, is_prediction=True)


def answer(model: ServedModel, rows: int, options: Options) -> Work:
    row_bytes = model.row_cost(options).answer_bytes
    seconds = prediction_nanoseconds(model, rows, options) / 1e9
    return Work(2 * rows * row_bytes, seconds, is_prediction=True)


def file(size: int, head: bytes, *, uses_storage: bool) -> Work:
    """Estimates an upload or a file to score. A binary file is known by a NUL in its `head`."""
    size *= COMPRESSION_RATIO if b"\0" in head else 1
    return Work(min(10 * size, STREAMED_MEMORY), size / (50 * MB), uses_storage=uses_storage)


def scan(cells: int) -> Work:
    """Returns the cost of a pass over this many stored cells."""
    return Work(min(40 * cells, STREAMED_MEMORY), cells / 2e7, uses_storage=True)


def page_of_rows(cells: int) -> Work:
    return Work(100 * cells, cells / 2e6, uses_storage=True)


def model_document(size: int) -> Work:
    """Estimates reading or writing a model whose JSON has this size."""
    return Work(10 * size, size / (50 * MB))


def effects(model: ServedModel, limit: int | None) -> Work:
    """Estimates drawing effects one at a time. The widest needs a square matrix of its features."""
    outputs, width = model.predictor.coefficients.shape
    count = min(outputs * len(model.explanation("inputs").names), limit or math.inf)
    values = min(width**2, MAX_VALUES)
    return Work(int(min(100_000 * count, 50 * MB)) + 32 * values, count / 500 + values / 4e6)


def combined_effect(model: ServedModel) -> Work:
    """Estimates a sum of effects, which is also computed on a sample of the model's dataset."""
    memory = 64 * MB + 32 * min(8_192 * model.predictor.coefficients.shape[1], MAX_VALUES)
    return Work(memory, 0.2, uses_storage=True)


def evaluation(model_bytes: int, cells: int, rows: int) -> Work:
    """Estimates an evaluation, whose segments and weak spots hold about a dozen numbers a row."""
    memory = 50 * model_bytes + min(16 * cells + 100 * rows, STREAMED_MEMORY)
    return Work(memory, model_bytes / (15 * MB) + cells / 2e7, uses_storage=True)
