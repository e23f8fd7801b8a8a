"""How the fields of a stored model that are not plain JSON are written and read."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np
from pybase64 import b64decode, b64encode_as_string
from pydantic import BaseModel, Field, GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import core_schema

from app.core.errors import InvalidError
from app.core.formula.expressions import Expression, spell
from app.core.formula.parser import parse
from app.core.table import Floats


class _Packed(BaseModel):
    """A matrix without its zeros, since most of the large ones are triangular or sparse."""

    shape: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]]
    # Both are in base64. `nonzero` has a bit for each entry, row by row, and `values` has the
    # nonzero entries as little-endian doubles.
    nonzero: str
    values: str


def _pack(matrix: Floats) -> _Packed:
    nonzero = matrix != 0
    return _Packed(
        shape=matrix.shape,
        nonzero=b64encode_as_string(np.packbits(nonzero).data),
        values=b64encode_as_string(matrix[nonzero].astype("<f8", copy=False).data),
    )


def _unpack(packed: _Packed) -> Floats:
    size = packed.shape[0] * packed.shape[1]
    bits = np.unpackbits(np.frombuffer(b64decode(packed.nonzero, validate=True), np.uint8))
    values = np.frombuffer(b64decode(packed.values, validate=True), "<f8")
    if not 0 <= len(bits) - size < 8 or np.count_nonzero(bits[:size]) != len(values):
        raise ValueError("the matrix's entries do not fit its shape")
    if not np.isfinite(values).all():
        raise ValueError("the matrix holds a number that is not finite")
    matrix = np.zeros(size)
    matrix[bits[:size].view(np.bool_)] = values
    return matrix.reshape(packed.shape)


def _read_levels(levels: list[str] | list[float]) -> tuple[str, ...] | Floats:
    texts: Any = levels
    return tuple(texts) if levels and isinstance(levels[0], str) else np.array(levels, float)


def _write_levels(levels: tuple[str, ...] | Floats) -> list[Any]:
    return list(levels) if isinstance(levels, tuple) else _write_numbers(levels)


def _write_numbers(values: Floats) -> list[Any]:
    """Writes ids and counts as integers, which are shorter and quicker to write."""
    whole = (np.abs(values) < 2**53).all() and (values == np.rint(values)).all()
    return list((values.astype(np.int64) if whole else values).tolist())


def _read_expression(source: str) -> Expression:
    try:
        return parse(source, stored=True)
    except InvalidError as error:
        raise ValueError(error.detail) from None


def _written_as(
    form: Any, read: Callable[[Any], Any], write: Callable[[Any], Any]
) -> GetPydanticSchema:
    def schema(_: object, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            read,
            handler.generate_schema(form),
            serialization=core_schema.plain_serializer_function_ser_schema(write),
        )

    return GetPydanticSchema(schema)


StoredMatrix: TypeAlias = Annotated[Floats, _written_as(_Packed, _unpack, _pack)]
# A list is refused at its first wrong item, because it may have millions.
_Numbers: TypeAlias = Annotated[list[float], Field(fail_fast=True)]
_Texts: TypeAlias = Annotated[list[str], Field(fail_fast=True)]
StoredVector: TypeAlias = Annotated[Floats, _written_as(_Numbers, np.array, _write_numbers)]
StoredLevels: TypeAlias = Annotated[
    tuple[str, ...] | Floats, _written_as(_Texts | _Numbers, _read_levels, _write_levels)
]
StoredExpression: TypeAlias = Annotated[Expression, _written_as(str, _read_expression, spell)]
