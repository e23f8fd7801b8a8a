"""The JSON that `/predict` answers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.core.errors import TooLargeError
from app.core.model.predict import Predictions
from app.serving.explanations import Explanation
from app.serving.json_text import PIECE_VALUES, encoded_array
from app.serving.model import Options, ServedModel
from app.serving.row_warnings import Tally, notes, tally
from app.serving.rows import Rows

MAX_ANSWER_BYTES = 512 * 2**20


def json_answer(model: ServedModel, rows: Rows, options: Options) -> tuple[bytes, Tally]:
    check_answer_size(model, rows.size, options)
    result = model.predict(rows, options)
    answer: dict[str, Any] = {"model": model.ref}
    if result.probabilities is None:
        answer["predictions"] = json_values(result.values)
    else:
        answer["predictions"] = json_values(chosen_labels(model, result))
        answer["classes"] = model.labels
        answer["probabilities"] = json_values(result.probabilities.T)
    if result.lower is not None and result.upper is not None:
        answer["lower"], answer["upper"] = json_values(result.lower), json_values(result.upper)
    if options.explain:
        explanation = model.explanation(options.explain)
        objects = partial(explanation.as_objects, rows)
        answer["contributions"] = _by_row(rows, objects, model, explanation)
    if most := options.reasons:
        effects = model.explanation("inputs")
        reasons = partial(effects.named_reasons, rows, result.values, most)
        answer["reasons"] = _by_row(rows, reasons, model, effects)
    if findings := model.findings(rows, options):
        answer["warnings"] = notes(findings)
    return msgspec.json.encode(answer), tally(findings, rows.size)


def _by_row(
    rows: Rows, items: Callable[[slice], list[Any]], model: ServedModel, explanation: Explanation
) -> Any:
    if rows.size == 1:
        return items(slice(0, 1))
    width = len(model.predictor.coefficients) * len(explanation.names)
    return encoded_array(rows.size, items, width)


def check_answer_size(model: ServedModel, size: int, options: Options) -> None:
    row_bytes = model.row_cost(options).answer_bytes
    if size * row_bytes > MAX_ANSWER_BYTES:
        raise TooLargeError(
            "answer_too_large",
            f"The answer would be over {MAX_ANSWER_BYTES:,} bytes. Send at most "
            f"{MAX_ANSWER_BYTES // row_bytes:,} rows at a time.",
        )


def chosen_labels(model: ServedModel, result: Predictions) -> NDArray[Any]:
    return model.label_array.take(result.values.astype(np.intp, copy=False))


def json_values(values: NDArray[Any]) -> Any:
    """A value that msgspec encodes as the array. A large array is encoded in pieces."""
    if values.size <= PIECE_VALUES:
        return values.tolist()
    return encoded_array(len(values), lambda some: values[some].tolist(), values[:1].size)
