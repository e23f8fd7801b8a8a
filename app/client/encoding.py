"""Python's, numpy's and pandas' values as the JSON that the service reads."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import msgspec

from .bodies import ArrowTable, is_table
from .errors import UsageError

Inputs: TypeAlias = Mapping[str, Any] | Iterable[Mapping[str, Any]] | ArrowTable

_SIMPLE = {float, int, bool, str, type(None)}
_INFINITIES = {math.inf, -math.inf}


def request_json(request: Mapping[str, Any]) -> bytes:
    """A NaN stays NaN for the service to refuse. As null, it would mean "the default"."""
    return json.dumps(request, default=_plain).encode()


def prediction_json(inputs: Any, options: Mapping[str, Any]) -> bytes:
    """`inputs` is one row, rows, columns or a table. NaN, NaT and NA become null, a gap."""
    shape, values = _shaped(inputs)
    try:
        text = _encode(values)
    except (TypeError, RecursionError):
        detail = "Inputs should be plain values, under names that are text."
        raise UsageError("unsupported_data", detail) from None
    # msgspec writes an infinity as null too, and a model that imputes would take it for a gap.
    if b"null" in text:
        text = _encode(_spell_infinities(values))
    return b'%b, "%b": %b}' % (request_json(options)[:-1], shape, text)


def _shaped(inputs: Any) -> tuple[bytes, Any]:
    if type(inputs).__name__ == "Series" and hasattr(inputs, "iloc"):
        inputs = dict(inputs)  # A row of a DataFrame.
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
    if getattr(getattr(values, "dtype", None), "kind", "") == "M" or not hasattr(values, "tolist"):
        return values if isinstance(values, list) else list(values)
    return values.tolist()


def _spell_infinities(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _spell_infinities(each) for name, each in value.items()}
    if isinstance(value, list):
        if set(map(type, value)) <= _SIMPLE and _INFINITIES.isdisjoint(value):
            return value
        return [_spell_infinities(each) for each in value]
    return str(value) if isinstance(value, Real) and value in _INFINITIES else value


def _plain(value: Any) -> Any:
    """For a value that JSON has no form of."""
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if kind == "datetime64":
        return value.astype("datetime64[us]").item()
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


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
