"""Decodes enough of Thrift's compact protocol to read Parquet's footer and page headers."""

import os
from typing import IO, Any, TypeAlias

# A struct maps field numbers to values. Only integers, lists and structs are decoded.
Struct: TypeAlias = dict[int, Any]

_BOOLEANS, _INTEGERS, _BYTES, _LIST, _STRUCT = (1, 2), (4, 5, 6), 8, 9, 12
_FIXED_SIZES = {1: 1, 2: 1, 3: 1, 7: 8}
_MAX_DEPTH = 16


def read_struct(file: IO[bytes], depth: int = 0) -> Struct:
    """Raises ValueError if the bytes are no struct."""
    fields, number = {}, 0
    while tag := _read_byte(file):
        step, kind = divmod(tag, 16)
        number = number + step if step else _read_signed(file)
        if kind not in _BOOLEANS:  # A boolean's value is in its tag.
            fields[number] = _read_value(file, kind, depth + 1)
    return fields


def _read_value(file: IO[bytes], kind: int, depth: int) -> Any:
    if kind in _INTEGERS:
        return _read_signed(file)
    if kind == _STRUCT and depth < _MAX_DEPTH:
        return read_struct(file, depth)
    if kind == _LIST and depth < _MAX_DEPTH:
        count, kind = divmod(_read_byte(file), 16)
        count = _read_unsigned(file) if count == 15 else count
        return [_read_value(file, kind, depth + 1) for _ in range(count)]
    if kind == _BYTES:
        file.seek(_read_unsigned(file), os.SEEK_CUR)
    elif kind in _FIXED_SIZES:
        for _ in range(_FIXED_SIZES[kind]):
            _read_byte(file)
    else:
        raise ValueError("a header is not valid")
    return None


def _read_signed(file: IO[bytes]) -> int:
    zigzag = _read_unsigned(file)
    return (zigzag >> 1) ^ -(zigzag & 1)


def _read_unsigned(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 63, 7):
        byte = _read_byte(file)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    return value | _read_byte(file) << 63


def _read_byte(file: IO[bytes]) -> int:
    if not (byte := file.read(1)):
        raise ValueError("a header is cut short")
    return byte[0]
