"""A request's values as a model's input types. Null and blank text are gaps."""

import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from app.core.errors import InvalidError, quoted
from app.core.features.expressions import spell_number
from app.core.reports import Input
from app.core.table import Floats, Labels, clean_text
from app.tables import parse_timestamp

# Python's `float` would also take "nan", "1_000" and other scripts' digits.
_DECIMAL = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, 1: 1.0, 0: 0.0}
_TEXT_TYPES = {str, type(None)}


class CellError(InvalidError):
    """One input of one row is at fault. `field` is its place in a request of `rows`."""

    def __init__(self, code: str, detail: str, row: int, column: str) -> None:
        super().__init__(code, f"In row {row}, {detail}", f"rows.{row}.{column}")
        self.field_in_columns = f"columns.{column}.{row}"


def _number(value: Any) -> float | None:
    if type(value) in (float, int) or (type(value) is str and _DECIMAL.fullmatch(value.strip())):
        with suppress(OverflowError):
            number = float(value.strip() if type(value) is str else value)
            return number if math.isfinite(number) else None
    return None


def _boolean(value: Any) -> float | None:
    if isinstance(value, list | dict):
        return None
    return _BOOLEANS.get(value.strip().lower() if type(value) is str else value)


def _timestamp(value: Any) -> float | None:
    return parse_timestamp(value) if type(value) is str else None


_READERS: dict[str, Callable[[Any], float | None]] = {
    "number": _number,
    "boolean": _boolean,
    "timestamp": _timestamp,
}
_EXPECTED = {
    "number": "a finite number",
    "boolean": "true or false",
    "timestamp": 'a date such as "2024-01-31" or "2024-01-31T08:00:00Z"',
    "text": "text in quotes",
}


def read_floats(wanted: Input, values: Sequence[Any], first_row: int) -> Floats:
    if wanted.type == "number" and set(map(type, values)) <= {float, int}:
        with suppress(OverflowError):
            floats = np.array(values, np.float64)
            if np.isfinite(floats).all():
                return floats
    # Dates are slow to parse, and a batch has few distinct ones.
    is_repetitive = wanted.type == "timestamp" and len(values) > 1
    read = cache(_timestamp) if is_repetitive and set(map(type, values)) <= _TEXT_TYPES else None
    numbers = list(map(read or _READERS[wanted.type], values))
    if None in numbers:
        for row, (value, number) in enumerate(zip(values, numbers, strict=True), first_row):
            if number is None and value is not None and (type(value) is not str or value.strip()):
                raise _wrong_type(wanted, value, row)
    return np.array(numbers, np.float64)


def read_labels(wanted: Input, values: Sequence[Any], first_row: int) -> Labels:
    if not set(map(type, values)) <= _TEXT_TYPES:
        known = set(wanted.levels or ())
        values = [_text(wanted, known, value, row) for row, value in enumerate(values, first_row)]
    levels: list[str] = []
    code_of = dict.fromkeys(values, -1)
    for value in code_of:
        if value and (level := clean_text(value)):
            code_of[value] = len(levels)
            levels.append(level)
    return Labels(np.fromiter(map(code_of.__getitem__, values), np.intp, len(values)), levels)


def _text(wanted: Input, known: set[Any], value: Any, row: int) -> Any:
    """A code that lost its quotes passes only if it spells a level: 417 is not "00417"."""
    if type(value) in _TEXT_TYPES:
        return value
    number = _number(value)
    spelling = spell_number(value) if type(value) is float else str(value)
    if number is not None and spelling in known:
        return spelling
    raise _wrong_type(wanted, value, row)


def _wrong_type(wanted: Input, value: Any, row: int) -> CellError:
    if isinstance(value, list | dict):
        shown = "a list" if isinstance(value, list) else "an object"
    elif isinstance(value, float) and not math.isfinite(value):
        shown = "NaN, infinite or too large (a gap is written null)"
    else:
        shown = json.dumps(value, ensure_ascii=False)
        shown = shown if len(shown) <= 80 else f"{shown[:80]}…"
    detail = f"{quoted(wanted.name)} should be {_EXPECTED[wanted.type]}, but it is {shown}."
    return CellError("wrong_type", detail, row, wanted.name)
