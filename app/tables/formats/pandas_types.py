"""Reads what pandas adds to Parquet and Arrow: periods, intervals and the index.

The functions raise ValueError, KeyError or TypeError if pandas' description of a type is damaged.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import listed, quoted
from app.core.table import match_name
from app.tables.arrays import Array, to_mask
from app.tables.formats.source import Source
from app.tables.limits import MAX_NAME_LENGTH
from app.tables.parsing.strings import clean

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# fastparquet names such levels as `reset_index()` does.
_RESET_INDEX = re.compile(r"index|level_\d+")
_FREQUENCY = re.compile(r"\d*([A-Za-z]+)(?:-([A-Z]{3}))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
# Each frequency maps to numpy's unit under two names, as pandas 2.2 renamed them.
_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def read_index(
    names: Sequence[str], schema: pa.Schema, count_rows: Callable[[], int], source: Source
) -> tuple[set[str], dict[str, range]]:
    """Returns the columns to leave out and the columns to add.

    An index level with no name only labels the rows, so it is left out. A named level of evenly
    spaced integers, such as years, is stored as a range in the metadata and must be added.
    """
    unnamed = [name for name in names if _UNNAMED_INDEX.fullmatch(name)]
    ranges: dict[str, range] = {}
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        described = json.loads((schema.metadata or {})[b"pandas"])
        levels = described["index_columns"]
        for level in levels:
            if type(level) is dict and level["name"] is not None:
                ranges[clean(str(level["name"]))] = range(
                    level["start"], level["stop"], level["step"]
                )
        if described["creator"]["library"] == "fastparquet":
            unnamed += [name for name in names if name in levels and _RESET_INDEX.fullmatch(name)]
    rows = count_rows() if ranges else 0
    added = {name: one for name, one in ranges.items() if _is_usable(name, one, rows, source)}
    lost = [name for name in (*unnamed, *ranges) if name not in added and name.isprintable()]
    if lost:
        source.note(
            "index_column",
            f"The pandas index, {listed([*map(quoted, lost)])}, is left out. To keep it, call "
            "`reset_index()` before saving.",
        )
    return set(unnamed), {name: one for name, one in added.items() if name not in names}


def _is_usable(name: str, index: range, rows: int, source: Source) -> bool:
    """Tells whether a range describes these rows. A tool that drops rows leaves it out of date."""
    if max(map(abs, (index.start, index.stop, index.step))) >= 2**62 or len(index) != rows:
        return False
    # An append must not bring a column that the dataset lacks.
    is_wanted = source.dataset_columns is None or match_name(name, source.dataset_columns)
    return bool(is_wanted) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()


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
        weeks, weekday = np.divmod(counts + 3, 5)  # 1970 began on a Thursday.
        starts = (weeks * 7 + weekday - 3).astype("M8[D]")
    else:
        starts = counts.astype(f"M8[{_UNITS[unit]}]")
    return pa.array(starts.astype("M8[us]"), mask=to_mask(ordinals.is_null()))


def interval_labels(bounds: Array, parameters: bytes) -> Array:
    """Spells intervals as pandas shows them, such as `(0, 5]`."""
    closed = json.loads(parameters)["closed"]
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    left, right = map(_shown, bounds.flatten())
    return pc.call_function("binary_join_element_wise", [opening, left, ", ", right, closing, ""])


def _shown(values: Array) -> Array:
    distinct = values.dictionary_encode()
    labels = pa.array([str(value) for value in distinct.dictionary.to_pylist()], pa.string())
    return labels.take(distinct.indices)
