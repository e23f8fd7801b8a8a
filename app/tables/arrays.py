"""Small bridges between Arrow and numpy."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.table import Floats, Ints, Mask

# A column's Arrow type is known only when it is read.
Array: TypeAlias = Any


def to_floats(numbers: Array) -> Floats:
    """The nearest doubles, with NaN for a null."""
    doubles = numbers.cast(pa.float64(), safe=False)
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
