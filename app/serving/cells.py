"""Reads a request's JSON values as a model's inputs, by the rules of the training file."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from app.core.errors import InvalidError, quoted
from app.core.formula.expressions import spell_number
from app.core.reports import Input
from app.core.table import Floats, Labels, Values
from app.tables.parsing import meaning
from app.tables.parsing.missing import missing_numbers, without_missing
from app.tables.parsing.strings import clean

_TEXT_TYPES = {str, type(None)}


class CellError(InvalidError):
    """One input of one row is at fault. `field` is its place in a request of `rows`."""

    def __init__(self, code: str, detail: str, row: int, column: str) -> None:
        super().__init__(code, f"In row {row}, {detail}", f"rows.{row}.{column}")
        self.field_in_columns = f"columns.{column}.{row}"


class InputReader:
    def __init__(self, wanted: Input) -> None:
        self.input = wanted
        self._reading = wanted.reading or meaning.plain_reading(wanted.type)
        # A missing code is a number that stands for a gap, such as -999.
        self.codes = missing_numbers(self._reading.missing) if wanted.type == "number" else []

    def read(self, values: Sequence[Any], first_row: int) -> Values:
        if self.input.type == "text":
            return self._labels(values, first_row)
        floats = self._floats(values, first_row)
        return without_missing(floats, self._reading.missing) if self.codes else floats

    def read_one(self, value: Any, row: int) -> float | str | None:
        """Reads one value into the form that a `Row` holds."""
        if self.input.type == "text":
            return self._level(self._spelled(value, row))
        if (number := self._value(value)) is None:
            raise self._wrong_type(value, row)
        return math.nan if number in self.codes else number

    def _floats(self, values: Sequence[Any], first_row: int) -> Floats:
        kinds = set(map(type, values))
        if self.input.type == "number" and kinds <= {float, int}:
            with suppress(OverflowError):
                floats = np.array(values, np.float64)
                if np.isfinite(floats).all():
                    return floats
        if len(values) > 1 and (kinds <= _TEXT_TYPES or kinds == {bool}):
            # Dates are slow to parse, and a batch has few distinct ones.
            read = {value: self._value(value) for value in set(values)}.__getitem__
        else:
            read = self._value
        numbers = list(map(read, values))
        if None in numbers:
            place = numbers.index(None)
            raise self._wrong_type(values[place], first_row + place)
        return np.array(numbers, np.float64)

    def _value(self, value: Any) -> float | None:
        """Returns NaN for a gap, and None for a value that the input does not take."""
        if type(value) is str:
            return meaning.read_value(value.strip(), self._reading)
        if value is None:
            return math.nan
        if self.input.type == "boolean":
            return float(value) if value in (0, 1) else None
        number = _finite(value)
        if self.input.type == "number" or number is None:
            return number
        return meaning.read_typed_number(number, self._reading) if self._reading.format else None

    def _labels(self, values: Sequence[Any], first_row: int) -> Labels:
        if not set(map(type, values)) <= _TEXT_TYPES:
            values = [self._spelled(value, row) for row, value in enumerate(values, first_row)]
        levels: list[str] = []
        code_of = dict.fromkeys(values, -1)
        for value in code_of:
            if level := self._level(value):
                code_of[value] = len(levels)
                levels.append(level)
        return Labels(np.fromiter(map(code_of.__getitem__, values), np.intp, len(values)), levels)

    def _level(self, text: str | None) -> str | None:
        return (text and meaning.read_level(clean(text), self._reading)) or None

    def _spelled(self, value: Any, row: int) -> Any:
        """Turns a number into text. If the input's levels are listed, it must be one of them."""
        if type(value) in _TEXT_TYPES:
            return value
        if (parsed_as := self._reading.parsed_as) and type(value) is bool:
            return json.dumps(value)
        if parsed_as and (number := _finite(value)) is not None:
            is_time = parsed_as.format == "time_of_day"
            spelling = meaning.spell_value(number, parsed_as) if is_time else spell_number(value)
            return spelling.replace(".", parsed_as.decimal or ".")
        if _finite(value) is not None:
            spelling = spell_number(value) if type(value) is float else str(value)
            level = meaning.read_level(spelling, self._reading)
            is_unlisted = self.input.reading and self.input.levels is None and level.isdecimal()
            if not level or level in self._levels or is_unlisted:
                return spelling
        raise self._wrong_type(value, row)

    @cached_property
    def _levels(self) -> frozenset[Any]:
        return frozenset(self.input.levels or ())

    def _wrong_type(self, value: Any, row: int) -> CellError:
        name = self.input.name
        if isinstance(value, list | dict):
            shown = "a list" if isinstance(value, list) else "an object"
        elif isinstance(value, float) and not math.isfinite(value):
            shown = "NaN, infinite or too large (a gap is written null)"
        else:
            shown = json.dumps(value, ensure_ascii=False)
            shown = shown if len(shown) <= 80 else f"{shown[:80]}…"
        detail = f"{quoted(name)} should be {meaning.expected(self._reading)}, but it is {shown}."
        is_cell = type(value) is str and len(value) < 100 and self.input.reading
        cell, reading = value.strip() if is_cell else "", self._reading
        if cause := meaning.conflict(cell, reading) or meaning.ambiguity(cell, reading):
            detail = f"{quoted(name)} is {shown}, which {cause}."
        return CellError("wrong_type", detail, row, name)


def _finite(value: Any) -> float | None:
    if type(value) is float:
        return value if math.isfinite(value) else None
    if type(value) is int:
        with suppress(OverflowError):
            return float(value)
    return None
