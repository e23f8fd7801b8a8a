"""Converts between Arrow and numpy arrays, and works on the raw bytes of strings."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.table import Floats, Ints, Mask

# A column's Arrow type is known only when it is read.
Array: TypeAlias = Any

# Short columns are processed together, in blocks of cells that fit the processor's cache.
BLOCK_CELLS = 1 << 17
_BLOCK = 1 << 18
_DOUBLE = pa.float64()
_CAST: Any = pc.get_function("cast")
_TO_DOUBLE = pc.CastOptions.unsafe(_DOUBLE)


def to_floats(numbers: Array) -> Floats:
    """Returns the nearest doubles, with NaN for a null."""
    doubles = numbers if numbers.type == _DOUBLE else _CAST.call([numbers], _TO_DOUBLE)
    return np.asarray(doubles.to_numpy(zero_copy_only=False), np.float64)


def to_mask(flags: Array) -> Mask:
    flags = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(flags.to_numpy(zero_copy_only=False), np.bool_)


def from_mask(mask: Mask) -> Array:
    return pa.array(mask, pa.bool_())


def matches(cells: Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(cells, pattern))


def string_bytes(cells: Array) -> tuple[NDArray[np.uint8], Ints]:
    """Returns a string array's bytes and offsets. Cell i is `data[offsets[i]:offsets[i + 1]]`."""
    _, offset_buffer, data_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return data, offsets - offsets[0] if offsets[0] else offsets


def keep_bytes(cells: Array, wanted: bytes) -> Array:
    """Deletes all other bytes from the strings, many times faster than a regular expression."""
    data, offsets = string_bytes(cells)
    kept = among(data, wanted)
    before = np.zeros(len(data) + 1, np.int32)
    np.cumsum(kept, out=before[1:])
    return strings_from(data[kept], before[offsets])


def among(codes: NDArray[np.uint8], wanted: bytes) -> Mask:
    is_wanted = np.zeros(256, np.bool_)
    is_wanted[list(wanted)] = True
    return np.take(is_wanted, codes)


def positions(data: bytes, character: str) -> Ints:
    found = [np.flatnonzero(mask) + start for start, mask in _search(data, character, len(data))]
    return np.concatenate(found)


def count(data: bytes, character: str, end: int) -> int:
    """Counts a character faster than `bytes.count` does, and lets other threads run meanwhile."""
    return sum(int(np.count_nonzero(mask)) for _, mask in _search(data, character, end))


def _search(data: bytes, character: str, end: int) -> Iterator[tuple[int, Mask]]:
    """Searches block by block, so that the masks stay in the processor's cache."""
    codes = np.frombuffer(data, np.uint8, end)
    for start in range(0, end + 1, _BLOCK):
        yield start, codes[start : start + _BLOCK] == ord(character)


def strings_from(data: NDArray[np.uint8], offsets: Ints, valid: Mask | None = None) -> Array:
    """Reverses `string_bytes` without a copy. A cell is null where `valid` is false."""
    bits = None if valid is None else np.packbits(valid, bitorder="little")
    buffers: list[Any] = [x if x is None else pa.py_buffer(x.data) for x in (bits, offsets, data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def swap_marks(cells: Array) -> Array:
    """Swaps commas and points, whose codes differ in one bit."""
    data, offsets = string_bytes(cells)
    bit = ord(",") ^ ord(".")
    is_mark = (data | bit) == ord(".")
    return strings_from(data ^ is_mark.view(np.uint8) * np.uint8(bit), offsets, validity(cells))


def validity(cells: Array) -> Mask | None:
    return to_mask(cells.is_valid()) if cells.null_count else None


def is_ascii(cells: Array) -> bool:
    return bool(string_bytes(cells)[0].max(initial=0) < 128)


def examples(cells: Array, where: Mask, most: int = 5) -> tuple[str, ...]:
    """Returns the first few cells where the mask is true, cut to 100 characters."""
    return tuple(cells[int(index)].as_py()[:100] for index in np.flatnonzero(where)[:most])


def finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)
