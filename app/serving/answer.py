"""The JSON that `/predict` answers."""

from itertools import starmap
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.core.data.batches import Batch
from app.core.errors import InvalidError, TooLargeError
from app.core.model.predict import Predictions
from app.core.table import Frame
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
        width = len(model.predictor.coefficients) * len(model.share_names)
        answer["contributions"] = encoded_array(
            rows.size, lambda some: _contributions(model, rows.frame, some), width
        )
    if findings := model.findings(rows, options):
        answer["warnings"] = notes(findings)
    return msgspec.json.encode(answer), tally(findings, rows.size)


def check_answer_size(model: ServedModel, size: int, options: Options) -> None:
    row_bytes = model.footprint.row_bytes + options.explain * model.footprint.explain_row_bytes
    if size * row_bytes > MAX_ANSWER_BYTES:
        raise TooLargeError(
            "answer_too_large",
            f"The answer would be over {MAX_ANSWER_BYTES:,} bytes. Send at most "
            f"{MAX_ANSWER_BYTES // row_bytes:,} rows at a time.",
        )


def chosen_labels(model: ServedModel, result: Predictions) -> NDArray[Any]:
    return model.label_array.take(result.values.astype(np.intp, copy=False))


def json_values(values: NDArray[Any]) -> Any:
    """What msgspec writes as the array."""
    if values.size <= PIECE_VALUES:
        return values.tolist()
    return encoded_array(len(values), lambda some: values[some].tolist(), values[:1].size)


def _contributions(model: ServedModel, frame: Frame, rows: slice) -> list[object]:
    """Each row's shares, by feature or by effect; with more than two classes, by class first."""
    size, names = rows.stop - rows.start, model.explaining.share_names
    shares = model.explaining.contributions(Batch(frame, rows), size)
    if not np.isfinite(shares).all():
        row, feature = np.argwhere(~np.isfinite(shares).all(axis=0).T)[0]
        detail = f"In row {rows.start + row}, the share of {names[feature]} is not finite."
        raise InvalidError("non_finite_feature", detail)
    # A model with no intercept has it as 0, and so has a first class with no output of its own.
    by_name = np.zeros((max(len(model.labels), 1), len(model.share_names), size))
    by_name[-len(shares) :, -shares.shape[1] :] = shares
    if len(model.labels) <= 2:
        linear = by_name[1] - by_name[0] if model.labels else by_name[0]
        return [*starmap(model.shares, linear.T.tolist())]
    return [
        dict(zip(model.label_names, starmap(model.shares, row), strict=True))
        for row in by_name.transpose(2, 0, 1).tolist()
    ]
