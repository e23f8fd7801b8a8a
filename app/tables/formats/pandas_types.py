"""What pandas adds to Parquet and Arrow: periods, intervals and the index.

The functions raise ValueError, KeyError or TypeError if pandas' description of a type is damaged.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import listed, quoted
from app.tables.arrays import Array, to_mask
from app.tables.formats.source import Source

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# fastparquet names such levels as `reset_index()` does.
_RESET_INDEX = re.compile(r"index|level_\d+")
_FREQUENCY = re.compile(r"\d*([A-Za-z]+)(?:-([A-Z]{3}))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
# numpy's unit for each frequency, by its present name and by that before pandas 2.2.
_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def index_columns(names: Sequence[str], schema: pa.Schema, source: Source) -> set[str]:
    """The levels of an index that have no name. They label rows, and are no inputs."""
    unnamed = [name for name in names if _UNNAMED_INDEX.fullmatch(name)]
    absent = []
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        described = json.loads((schema.metadata or {})[b"pandas"])
        levels = described["index_columns"]
        # Evenly spaced whole numbers, such as years, are stored as a range and not as a column.
        absent = [str(level["name"]) for level in levels if type(level) is dict and level["name"]]
        if described["creator"]["library"] == "fastparquet":
            unnamed += [name for name in names if name in levels and _RESET_INDEX.fullmatch(name)]
    if left_out := [quoted(name) for name in unnamed + absent if name.isprintable()]:
        source.note(
            "index_column",
            f"The pandas index, {listed(left_out)}, is left out. To keep it, call `reset_index()` "
            "before saving.",
        )
    return set(unnamed)


def timedelta_columns(schema: pa.Schema) -> set[str]:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        columns = json.loads((schema.metadata or {})[b"pandas"])["columns"]
        return {one["field_name"] for one in columns if "timedelta" in one["numpy_type"]}
    return set()


def period_starts(ordinals: Array, parameters: bytes) -> Array:
    """A period is stored as a count from 1970, and is read as the time when it starts."""
    frequency = _FREQUENCY.fullmatch(json.loads(parameters)["freq"])
    if frequency is None:
        raise ValueError("a period has no frequency")
    unit, end = frequency.groups()
    counts = ordinals.cast(pa.int64()).fill_null(0).to_numpy()
    if unit in _MONTHS_IN:
        starts = (counts * _MONTHS_IN[unit] + _MONTHS.index(end or "DEC") - 11).astype("M8[M]")
    elif unit == "W":
        starts = (counts * 7 + _WEEKDAYS.index(end or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        weeks, weekday = np.divmod(counts + 3, 5)  # 1970 began on a Thursday
        starts = (weeks * 7 + weekday - 3).astype("M8[D]")
    else:
        starts = counts.astype(f"M8[{_UNITS[unit]}]")
    return pa.array(starts.astype("M8[us]"), mask=to_mask(ordinals.is_null()))


def interval_labels(bounds: Array, parameters: bytes) -> Array:
    """As pandas shows them: `(0, 5]`."""
    closed = json.loads(parameters)["closed"]
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    left, right = map(_shown, bounds.flatten())
    return pc.call_function("binary_join_element_wise", [opening, left, ", ", right, closing, ""])


def _shown(values: Array) -> Array:
    distinct = values.dictionary_encode()
    labels = pa.array([str(value) for value in distinct.dictionary.to_pylist()], pa.string())
    return labels.take(distinct.indices)
