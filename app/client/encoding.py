"""Encodes Python's, numpy's and pandas' values as the JSON that the service reads."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import msgspec

from .bodies import Table, is_table
from .errors import UsageError

Inputs: TypeAlias = Mapping[str, Any] | Iterable[Mapping[str, Any]] | Table

_SIMPLE = {float, int, bool, str, type(None)}
_INFINITIES = {math.inf, -math.inf}


def request_json(request: Mapping[str, Any]) -> bytes:
    """Keeps a NaN for the service to refuse. As null, it would select the option's default."""
    return json.dumps(request, default=_plain).encode()


def prediction_json(inputs: Any, options: Mapping[str, Any]) -> bytes:
    """Encodes one row, rows, columns or a table. NaN, NaT and NA become null, which is a gap."""
    shape, values = _shaped(inputs)
    try:
        text = _encode(values)
    except (TypeError, RecursionError):
        detail = "Inputs must be plain values, and their names must be text."
        raise UsageError("unsupported_data", detail) from None
    # msgspec writes an infinity as null too, which a model that imputes would take for a gap, and a
    # duration as "P1D", where an upload holds seconds.
    if b"null" in text or b'"P' in text or b'"-P' in text:
        text = _encode(_respelled(values))
    return b'%b, "%b": %b}' % (request_json(options)[:-1], shape, text)


def _shaped(inputs: Any) -> tuple[bytes, Any]:
    if type(inputs).__name__ == "Series" and hasattr(inputs, "iloc"):
        inputs = dict(inputs)  # A Series is one row of a DataFrame.
    if is_table(inputs):
        from .frames import table_columns

        return b"columns", table_columns(inputs)
    if isinstance(inputs, Mapping):
        if inputs and all(map(_is_column, inputs.values())):
            return b"columns", {name: _listed(column) for name, column in inputs.items()}
        return b"rows", [inputs]
    if not _is_column(inputs):
        detail = (
            f"Give a row, rows, columns or a DataFrame, not {type(inputs).__name__}."
            " A file goes to `predict_file`."
        )
        raise UsageError("unsupported_data", detail)
    return b"rows", _listed(inputs)


def _is_column(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _listed(values: Any) -> Any:
    # numpy's `tolist` turns a time in nanoseconds into a bare integer.
    if getattr(getattr(values, "dtype", None), "kind", "") in ("M", "m") or not hasattr(
        values, "tolist"
    ):
        return values if isinstance(values, list) else list(values)
    return values.tolist()


def _respelled(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _respelled(each) for name, each in value.items()}
    if isinstance(value, list):
        if set(map(type, value)) <= _SIMPLE and _INFINITIES.isdisjoint(value):
            return value
        return [_respelled(each) for each in value]
    if type(value) is timedelta:
        return value.total_seconds()
    is_infinite = isinstance(value, Real | Decimal) and value in _INFINITIES
    return str(value) if is_infinite else value


def _plain(value: Any) -> Any:
    """Converts a value that JSON has no form for."""
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if kind == "datetime64":
        return value.astype("datetime64[us]").item()
    if kind == "timedelta64":
        return float(value / type(value)(1, "s"))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if kind in ("Period", "Interval"):
        return value.start_time.isoformat() if kind == "Period" else str(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal) or kind == "longdouble":
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "as_py"):
        return value.as_py()
    if hasattr(value, "tolist"):
        return value.tolist()
    if _is_column(value):
        return list(value)
    raise UsageError("unsupported_data", f"A value of type {kind} cannot be sent.")


def _number(value: Decimal) -> int | float:
    """Avoids text, as a model trained on decimal commas would read its point as thousands."""
    return int(value) if value.is_finite() and value == int(value) else float(value)


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format=_number).encode
