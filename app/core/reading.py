"""A reading describes how a column's cells became values.

It is stored with the dataset and with each model trained on it, so that every later cell, in a
request, a file, an append or SQL, gets the same meaning.
"""

from operator import not_
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

ColumnType: TypeAlias = Literal["number", "text", "boolean", "timestamp"]
Zone: TypeAlias = Literal["offset", "utc", "none", "no_year"]
NumericDateFormat: TypeAlias = Literal[
    "yyyymmddhhmmss",
    "yyyymmddhhmm",
    "yyyymmddhh",
    "yyyymmdd",
    "yyyymm",
    "yyyy",
    "spreadsheet_days",
    "unix_seconds",
    "unix_milliseconds",
    "unix_microseconds",
    "unix_nanoseconds",
]
CellFormat: TypeAlias = Literal["time_of_day", "duration", "yes_no", NumericDateFormat]


def _unless_empty(default: object, **limits: Any) -> Any:
    """Declares a field that is left out of the JSON while it is empty."""
    return Field(default=default, exclude_if=not_, **limits)


class Reading(BaseModel):
    """How the cells of a column were read. Fields that do not apply are left out."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )

    type: ColumnType
    format: CellFormat | None = _unless_empty(None)
    """A special way of writing the values. A time of day is read as hours since midnight, and a
    duration as seconds. Apart from `yes_no`, the other formats are dates stored as numbers."""
    inferred: bool = _unless_empty(False)
    """Whether numbers were taken for dates without being stated as such. A run that uses such a
    column only as a number gets the numbers that the file holds."""
    date_format: NumericDateFormat | None = _unless_empty(None)
    """For such numbers, their format. It lets `/predict` take a date in quotes as well."""
    missing: tuple[str, ...] = _unless_empty(())
    """The values that the user named as missing."""
    gaps: tuple[str, ...] = _unless_empty(())
    """The usual marks, such as `NA`, that stood for gaps."""
    coerced: bool = _unless_empty(False)
    """Whether a cell that does not fit the type is a gap, and not an error."""

    decimal: Literal[".", ","] | None = _unless_empty(None)
    sign: str | None = _unless_empty(None, max_length=3)
    """The currency or per cent sign that was dropped."""
    unit: str | None = _unless_empty(None, max_length=20)
    """The unit that was dropped, such as `kg`."""
    other_units: tuple[str, ...] = _unless_empty((), max_length=50)
    """The units of the cells that became gaps. A unit that is not listed is refused."""
    formatted: bool = _unless_empty(False)
    """Whether numbers had a sign, a decimal comma, thousands separators or brackets."""
    largest: float | None = _unless_empty(None)
    """The largest absolute value, kept if the column had a decimal comma or a per cent sign."""
    infinities: bool = _unless_empty(False)
    """Whether infinite values stood for gaps."""

    date_order: Literal["dmy", "mdy"] | None = _unless_empty(None)
    zone: Zone | None = _unless_empty(None)
    """Whether times had offsets from UTC, were marked as UTC, had no zone, or had no year."""
    latest_year: int | None = _unless_empty(None, ge=2000, le=2068)
    """The latest year that two digits stand for, if it is not 2068."""

    kept: tuple[str, ...] = _unless_empty(())
    """The usual marks that were levels of text."""
    verbatim: bool = _unless_empty(False)
    """Whether the user asked for text, so that the usual marks are not gaps."""
    digits: int | None = _unless_empty(None, ge=2, le=100)
    """The length of codes that have leading zeros, or of numbers that a workbook shows so."""
    parsed_as: "Reading | None" = _unless_empty(None)
    """For text that was derived from another type, the reading of that type. A cell is parsed
    with it and then spelled in the standard way, so that `1.50` finds the level `1.5`."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        """An imported model brings its own readings, so they are checked."""
        if self.parsed_as and (self.type != "text" or self.parsed_as.type == "text"):
            raise ValueError("only text can be parsed as another type")
        types = {"time_of_day": ["number"], "duration": ["number"], "yes_no": ["boolean", "number"]}
        if self.format and self.type not in types.get(self.format, ["timestamp"]):
            raise ValueError("the format does not suit the type")
        if self.unit and (self.format or self.type != "number"):
            raise ValueError("only plain numbers can have a unit")
        return self
