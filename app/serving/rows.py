"""A request's `rows` or `columns`, read as a model's inputs.

The `strict_` methods are the fast path. They decode well-typed JSON straight into the inputs'
types, and return None for anything else. `json_rows` and `json_columns` are lenient: they convert
value by value, match names loosely, and say what is wrong with a request that they refuse.
"""

import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import starmap, zip_longest
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import astuple

from app.core.errors import InvalidError, TooLargeError, listed, quoted, suggestion
from app.core.formula.scalars import Row
from app.core.model.faults import missing_input
from app.core.reports import Input
from app.core.table import Floats, Frame, Labels, Values, clean_text, join_values
from app.serving.cells import CellError, InputReader
from app.serving.json_text import array_pieces, decode, is_array

MAX_ROWS = 1_000_000
MAX_CELLS = 32_000_000

# A column's values come in consecutive pieces.
Pieces: TypeAlias = Iterable[Sequence[Any]]


class Rows:
    """A request's inputs as columns. `first` is the first row, for the single-row path."""

    def __init__(self, frame: Frame, size: int) -> None:
        self.frame = frame
        self.size = size

    @cached_property
    def first(self) -> Row:
        return {name: _first(values) for name, values in self.frame.items()}


class _OneRow(Rows):
    """Most single rows are answered from `first`, and never need a `frame`."""

    size = 1

    def __init__(self, row: Row) -> None:
        self.first = row

    @cached_property
    def frame(self) -> Frame:  # type: ignore[override]
        return {name: as_column(value) for name, value in self.first.items()}


def _first(values: Values) -> float | str | None:
    if isinstance(values, Labels):
        return values.levels[values.codes[0]] if values.codes[0] >= 0 else None
    return values.item(0)


def as_column(value: float | str | None) -> Values:
    if isinstance(value, float):
        return np.array([value])
    return Labels(np.array([0 if value else -1]), [value] if value else [])


class Reader:
    """Reads requests for one list of inputs. Numbers are sorted first, to form one matrix."""

    def __init__(self, inputs: Sequence[Input], *, allows_gaps: bool) -> None:
        self.inputs = sorted(inputs, key=lambda one: one.type != "number")
        self.readers = [*map(InputReader, self.inputs)]
        self._names = [one.name for one in self.inputs]
        self._numbers = sum(one.type == "number" for one in inputs)
        # Array k of `_codes` has each numeric input's k-th missing code, or NaN if it has fewer, so
        # that one comparison covers all the inputs.
        codes = zip_longest(*(one.codes for one in self.readers[: self._numbers]), fillvalue=np.nan)
        self._codes = [np.array(some)[:, None] for some in codes]
        self._by_name = [*zip(self._names, self.readers, strict=True)]
        self._needing_conversion = [
            (name, one) for name, one in self._by_name if one.input.type != "number" or one.codes
        ]
        self._allows_gaps = allows_gaps
        # A model of fitline 0.1, which has no readings, still answers a row that has none of its
        # inputs.
        self._needs_an_input = any(one.reading for one in inputs)
        self._max_rows = min(MAX_ROWS, MAX_CELLS // max(len(inputs), 1))
        self._rows_decoder, self._columns_decoder = _decoders(self.inputs, allows_gaps)

    def strict_rows(self, rows: bytes | msgspec.Raw, first_row: int = 0) -> Rows | None:
        """Reads well-typed rows quickly, or returns None.

        Each row must have every input under its exact name, and each numeric input as a JSON
        number. Errors count rows from `first_row`.
        """
        try:
            decoded = self._rows_decoder.decode(rows)
        except (ValueError, RecursionError):
            return None
        if not decoded:
            return None
        if len(decoded) == 1:
            row = dict(zip(self._names, astuple(decoded[0]), strict=True))
            has_nulls = self._allows_gaps and None in row.values()
            for name, one in self._by_name if has_nulls else self._needing_conversion:
                row[name] = one.read_one(row[name], first_row)
            return _OneRow(row)
        size, values = len(decoded), map(astuple, decoded)
        if self._numbers < len(self.inputs):
            return self._from_decoded_columns([*zip(*values, strict=True)], size, first_row)
        floats = self._matrix(values, size, self._numbers).T
        floats = self._without_codes(np.ascontiguousarray(floats))
        return Rows(dict(zip(self._names, floats, strict=False)), size)

    def strict_rows_in_pieces(self, rows: msgspec.Raw) -> Rows | None:
        """Does what `strict_rows` does, a piece at a time."""
        return self._concatenated(array_pieces(rows, checked=False), self.strict_rows)

    def strict_columns(self, columns: msgspec.Raw) -> Rows | None:
        """Does for `columns` what `strict_rows` does. Any column that is no input gives None."""
        try:
            decoded = astuple(self._columns_decoder.decode(columns))
        except (ValueError, RecursionError):
            return None
        sizes = set(map(len, decoded))
        return self._from_decoded_columns(decoded, sizes.pop(), 0) if len(sizes) == 1 else None

    def _from_decoded_columns(
        self, columns: Sequence[Sequence[Any]], size: int, first_row: int
    ) -> Rows:
        count = self._numbers
        floats = self._without_codes(self._matrix(columns[:count], count, size))
        frame: dict[str, Values] = dict(zip(self._names, floats, strict=False))
        for one, values in zip(self.readers[count:], columns[count:], strict=True):
            frame[one.input.name] = one.read(values, first_row)
        return Rows(frame, size)

    def _matrix(self, rows: Iterable[Sequence[float | None]], height: int, width: int) -> Floats:
        rows = list(rows) if self._allows_gaps else rows
        try:
            # Packing is several times quicker than `np.array`, which looks at each value twice.
            packed = b"".join(starmap(struct.Struct(f"{width}d").pack, rows))
        except struct.error:  # A null cannot be packed, but numpy reads it as NaN.
            return np.array(rows, np.float64)
        return np.ndarray((height, width), np.float64, packed)

    def _without_codes(self, floats: Floats) -> Floats:
        for codes in self._codes:
            floats = np.where(floats == codes, np.nan, floats)
        return floats

    def json_rows(self, rows: msgspec.Raw) -> Rows:
        """Reads any rows, and raises an error that names the first fault."""
        if not is_array(rows):
            raise _wrong_shape("rows", 'a list of objects, such as [{"sqft": 1650}]')
        stacked = self._concatenated(array_pieces(rows), self._strict_or_lenient_rows)
        assert stacked is not None
        return stacked

    def _strict_or_lenient_rows(self, rows: bytes, first_row: int) -> Rows:
        return self.strict_rows(rows, first_row) or self._lenient_rows(decode(rows), first_row)

    def _lenient_rows(self, rows: list[Any], first_row: int) -> Rows:
        self._check_size(first_row + len(rows))
        keys_by_spelling: dict[tuple[str, ...], list[str | None]] = {}
        cells = []
        for number, row in enumerate(rows, first_row):
            if type(row) is not dict:
                detail = f"In `rows`, row {number} should be an object of inputs by name."
                raise InvalidError("invalid_request", detail, f"rows.{number}")
            spelling = tuple(row)
            if spelling not in keys_by_spelling:
                keys_by_spelling[spelling] = self._keys(row, number)
            cells.append([*map(row.get, keys_by_spelling[spelling])])
        if len(cells) == 1:
            pairs = zip(self._by_name, cells[0], strict=True)
            return _OneRow({name: one.read_one(cell, first_row) for (name, one), cell in pairs})
        frame = {
            one.input.name: one.read([row[place] for row in cells], first_row)
            for place, one in enumerate(self.readers)
        }
        return Rows(frame, len(rows))

    def json_columns(self, columns: msgspec.Raw) -> Rows:
        """Reads any columns, and raises an error that names the first fault."""
        shape = 'an object of lists, such as {"sqft": [1650, 2100]}'
        try:
            arrays = msgspec.json.decode(columns, type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            raise _wrong_shape("columns", shape) from None
        if not all(map(is_array, arrays.values())):
            raise _wrong_shape("columns", shape)
        return self.columns({key: map(decode, array_pieces(one)) for key, one in arrays.items()})

    def columns(self, columns: Mapping[str, Pieces]) -> Rows:
        """Reads the inputs' columns. Other columns are only checked for their length."""
        keys = self._keys(columns, 0) if columns else []
        inputs = dict(zip(keys, self.readers, strict=False))
        frame, sizes = {}, {}
        for key, pieces in columns.items():
            wanted, size, read = inputs.get(key), 0, []
            for values in pieces:
                if wanted:
                    read.append(wanted.read(values, size))
                size += len(values)
                self._check_size(size)
            sizes[size] = key
            if wanted:
                frame[wanted.input.name] = join_values(read or [wanted.read([], 0)])
        if len(sizes) > 1:
            lengths = listed([f"{quoted(key)} has {size:,}" for size, key in sizes.items()])
            detail = f"Every column needs one value for each row, but {lengths}."
            raise InvalidError("unequal_columns", detail)
        return self.with_gaps(frame, next(iter(sizes), 0))

    def with_gaps(self, frame: Frame, size: int) -> Rows:
        """Completes the frame, with a column of gaps for each input that it lacks."""
        whole = dict(frame)
        for wanted in self.inputs:
            if wanted.name not in whole:
                is_text = wanted.type == "text"
                gaps = Labels(np.full(size, -1), []) if is_text else np.full(size, np.nan)
                whole[wanted.name] = gaps
        return Rows(whole, size)

    def _keys(self, sent: Collection[str], row: int) -> list[str | None]:
        """Returns each input's key: its exact name, or else the only key that loosely matches."""
        unclaimed = set(sent).difference(self._names)
        by_spelling: dict[str, list[str]] = {}
        for key in sorted(unclaimed):
            by_spelling.setdefault(clean_text(key).casefold(), []).append(key)
        keys: list[str | None] = []
        for name in self._names:
            alike = [key for key in by_spelling.get(name.casefold(), ()) if key in unclaimed]
            fitting = [name] if name in sent else [k for k in alike if clean_text(k) == name]
            fitting = fitting or alike
            if len(fitting) > 1:
                detail = f"{listed([*map(quoted, fitting)])} could each be the input {quoted(name)}"
                raise CellError("ambiguous_input", f"{detail}. Send just one.", row, name)
            if not fitting and not self._allows_gaps:
                raise _missing(name, unclaimed, row)
            keys.append(fitting[0] if fitting else None)
            unclaimed.difference_update(fitting)
        if self._needs_an_input and all(key is None for key in keys):
            raise _no_input(self._names, sent, row)
        return keys

    def _concatenated(
        self, texts: Iterable[bytes], read: Callable[[bytes, int], Rows | None]
    ) -> Rows | None:
        """Reads each piece of an array and joins the rows, or returns None if `read` does."""
        pieces, size = [], 0
        for text in texts:
            if (piece := read(text, size)) is None:
                return None
            pieces.append(piece)
            size += piece.size
            self._check_size(size)
        if len(pieces) == 1:
            return pieces[0]
        frame = {name: join_values([piece.frame[name] for piece in pieces]) for name in self._names}
        return Rows(frame, size)

    def _check_size(self, size: int) -> None:
        if size > self._max_rows:
            raise TooLargeError(
                "too_many_rows",
                f"A request to this model holds at most {self._max_rows:,} rows. Send fewer at a "
                "time, or send a file to /predict/file.",
            )


def _decoders(
    inputs: Sequence[Input], allows_gaps: bool
) -> tuple[msgspec.json.Decoder[Any], msgspec.json.Decoder[Any]]:
    """Returns the strict decoders of `rows` and of `columns`."""
    number = float | None if allows_gaps else float
    kinds: list[Any] = [number if one.type == "number" else Any for one in inputs]
    names = {f"input_{place}": one.name for place, one in enumerate(inputs)}
    lists = [list[kind] for kind in kinds]  # type: ignore[valid-type]
    try:
        row: Any = msgspec.defstruct("Row", zip(names, kinds, strict=True), rename=names, gc=False)
        columns = msgspec.defstruct(
            "Columns", zip(names, lists, strict=True), rename=names, forbid_unknown_fields=True
        )
    except ValueError:
        # msgspec takes no name with a quote or a backslash, so such a model always reads leniently.
        refusing = msgspec.json.Decoder(type(None))
        return refusing, refusing
    return msgspec.json.Decoder(list[row]), msgspec.json.Decoder(columns)


def _missing(name: str, other_keys: Collection[str], row: int) -> CellError:
    misspelt = [key for key in sorted(other_keys)[:100] if suggestion(key, [name])]
    hint = f" Is {quoted(misspelt[0])} meant to be it?" if misspelt else ""
    note = missing_input(name)
    return CellError(note.code, f"{note.detail}.{hint}", row, name)


def _no_input(names: Sequence[str], keys: Collection[str], row: int) -> CellError:
    hint = next(filter(None, (suggestion(key, names[:100]) for key in sorted(keys)[:10])), "")
    detail = f"none of the model's inputs is given: {listed([*map(quoted, names)], 10)}.{hint}"
    return CellError("missing_input", detail, row, names[0])


def _wrong_shape(field: str, shape: str) -> InvalidError:
    return InvalidError("invalid_request", f"`{field}` should be {shape}.", field)
