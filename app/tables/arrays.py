"""Small bridges between Arrow and numpy."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.table import Floats, Ints, Mask

# A column's Arrow type is known only when it is read.
Array: TypeAlias = Any

_DOUBLE = pa.float64()
_TO_DOUBLE = pc.CastOptions.unsafe(_DOUBLE)


def to_floats(numbers: Array) -> Floats:
    """The nearest doubles, with NaN for a null."""
    doubles = numbers if numbers.type == _DOUBLE else numbers.cast(options=_TO_DOUBLE)
    return np.asarray(doubles.to_numpy(zero_copy_only=False), np.float64)


def to_mask(flags: Array) -> Mask:
    flags = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(flags.to_numpy(zero_copy_only=False), np.bool_)


def matches(cells: Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(cells, pattern))


def string_bytes(cells: Array) -> tuple[NDArray[np.uint8], Ints]:
    """The bytes of a string array and its offsets: cell i is `data[offsets[i]:offsets[i + 1]]`."""
    _, offset_buffer, data_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return data, offsets - offsets[0] if offsets[0] else offsets


def keep_bytes(cells: Array, wanted: bytes) -> Array:
    """The strings with all other bytes taken out: many times faster than a regular expression."""
    data, offsets = string_bytes(cells)
    is_wanted = np.zeros(256, np.bool_)
    is_wanted[list(wanted)] = True
    kept = np.take(is_wanted, data)
    before = np.zeros(len(data) + 1, np.int32)
    np.cumsum(kept, out=before[1:])
    buffers: list[Any] = [None, pa.py_buffer(before[offsets].data), pa.py_buffer(data[kept].data)]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def swap_bytes(cells: Array, one: str, other: str) -> Array:
    validity, offsets, data = cells.buffers()
    table = bytes.maketrans((one + other).encode(), (other + one).encode())
    buffers = [validity, offsets, pa.py_buffer(data.to_pybytes().translate(table))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)


def is_ascii(cells: Array) -> bool:
    return bool(string_bytes(cells)[0].max(initial=0) < 128)


def examples(cells: Array, where: Mask, count: int = 5) -> tuple[str, ...]:
    """The first few cells where the mask holds, cut short."""
    return tuple(cells[int(index)].as_py()[:100] for index in np.flatnonzero(where)[:count])


def finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)
