"""Converts Arrow's many types to the few that a piece may hold."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables.arrays import Array, to_floats, to_mask
from app.tables.formats.pandas_types import interval_labels, period_starts

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Databases write an infinite time as ±(2⁶³ − 1), and numpy writes NaT as −2⁶³.
_INFINITE = 2**63 - 1

# A converter takes the stored values and the type's parameters. Other extensions stay as stored.
_EXTENSIONS: dict[str, Callable[[Array, bytes], Array]] = {
    "arrow.uuid": lambda stored, _: _uuids(stored),
    "arrow.bool8": lambda stored, _: stored.cast(pa.bool_()),
    "pandas.period": period_starts,
    "pandas.interval": interval_labels,
}


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_category(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.DictionaryType) and is_text(kind.value_type)


def is_duration(kind: pa.DataType) -> bool:
    return pa.types.is_duration(kind) or pa.types.is_interval(kind)


def plain_column(column: Array, field: Any) -> Array:
    """Converts a chunked column to one array of a plain type."""
    if is_category(column.type):
        # Arrow can neither cast nor join dictionaries of string views, which Polars writes.
        return pa.concat_arrays([*map(_plain_category, column.chunks)])
    array = column.combine_chunks()
    # An extension type that this process has not registered is named in the field's metadata.
    about = field.metadata or {}
    if convert := _EXTENSIONS.get(about.get(b"ARROW:extension:name", b"").decode("latin-1")):
        stored = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if not isinstance(stored.type, pa.BaseExtensionType):
            return convert(stored, about.get(b"ARROW:extension:metadata", b""))
    return _plain(array)


def _plain_category(array: Array) -> Array:
    levels = array.dictionary.cast(pa.string())
    return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), levels)


def _plain(array: Array) -> Array:
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        if convert := _EXTENSIONS.get(kind.extension_name):
            return convert(array.storage, getattr(kind, "__arrow_ext_serialize__", bytes)())
        return _plain(array.storage)
    if types.is_run_end_encoded(kind):
        return _plain(pc.call_function("run_end_decode", [array]))
    if types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if types.is_decimal(kind):
        # The value goes through text, as Arrow's cast to a double can be off in the last digit.
        text = array.cast(pa.string())
        return text if kind.scale == 0 else text.cast(pa.float64())
    if is_text(kind) or types.is_time(kind):
        return array.cast(pa.string())
    if types.is_duration(kind):
        ticks = to_floats(array.cast(pa.int64()))
        seconds = np.where(abs(ticks) < _INFINITE, ticks / _PER_SECOND[kind.unit], np.nan)
        return pa.array(seconds, from_pandas=True)
    if kind == pa.month_day_nano_interval():
        return _interval_seconds(array)
    if types.is_timestamp(kind) and kind.unit == "ns":
        return _keep_infinite(array)
    if types.is_float16(kind):
        return array.cast(pa.float32())
    plain = (types.is_integer, types.is_floating, types.is_boolean, types.is_timestamp)
    if any(test(kind) for test in (*plain, types.is_date, types.is_null)):
        return array
    return pa.nulls(len(array), pa.list_(pa.null()))


def _uuids(stored: Array) -> Array:
    return pa.array([raw and str(UUID(bytes=raw)) for raw in stored.to_pylist()], pa.string())


def _interval_seconds(array: Array) -> Array:
    """Follows PostgreSQL's `extract(epoch …)`: a year has 365.25 days, and a further month 30."""
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    parts = np.frombuffer(array.buffers()[1] or b"", layout, len(array), 16 * array.offset)
    years = np.trunc(parts["months"] / 12)
    days = 365.25 * years + 30 * (parts["months"] - 12 * years) + parts["days"]
    return pa.array(days * 86_400 + parts["nanoseconds"] / 1e9, mask=to_mask(array.is_null()))


def _keep_infinite(moments: Array) -> Array:
    """Converts to microseconds if a time is infinite, as in nanoseconds it would fall in 2262."""
    ticks = moments.cast(pa.int64())
    counts = ticks.fill_null(0).to_numpy()
    is_infinite = (counts == _INFINITE) | (counts <= -_INFINITE)
    if not is_infinite.any():
        return moments
    microseconds: Array = pc.if_else(is_infinite, ticks, pc.divide(ticks, 1000))
    return microseconds.cast(pa.timestamp("us", moments.type.tz))
