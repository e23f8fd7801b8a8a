"""The options that settle what a file leaves ambiguous."""

from collections.abc import Collection, Mapping
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from app.core.errors import InvalidError, quoted
from app.core.formula.expressions import spell_number
from app.core.table import ColumnType, match_name

# Each type has an option of the same name, which lists the columns to read as that type.
TYPE_OPTIONS: tuple[ColumnType, ...] = ("text", "number", "timestamp", "boolean")

_DELIMITER_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "bar": "|",
    "pipe": "|",
    "space": " ",
}


class ReadOptions(BaseModel):
    """How to read a file. Whatever is left out is found from the file itself."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    delimiter: str | None = Field(
        default=None,
        description="The character between cells, or `comma`, `semicolon`, `tab`, `bar`, `space`.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None,
        title="Decimal mark",
        description="The decimal mark. The other one then separates thousands.",
    )
    encoding: str | None = Field(
        default=None, description="The text encoding, such as `utf-8`, `cp1252` or `shift_jis`."
    )
    skip_rows: int | None = Field(
        default=None,
        ge=0,
        le=10_000,
        title="Lines above the table",
        description="How many lines lie above the table, blank ones included.",
    )
    header: bool | None = Field(
        default=None,
        description="Whether the first row names the columns. If not, they are `column_1` etc.",
    )
    sheet: str | None = Field(
        default=None, description="The sheet of a workbook: its name, or its position from 1."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        default=None, description="Whether `01/02/2024` has the day or the month first."
    )
    latest_year: int | None = Field(
        default=None,
        ge=2000,
        le=2068,
        title="Latest two-digit year",
        description="The latest year that two digits stand for. With 2030, `31` is 1931.",
    )
    missing: list[str] = Field(
        default=[],
        title="Marks for missing",
        description="Further values that mean missing, such as `-200`.",
    )
    text: list[str] = Field(
        default=[],
        title="Columns to keep as text",
        description="Columns whose cells stay text, as they are written.",
    )
    number: list[str] = Field(
        default=[],
        title="Columns to read as numbers",
        description="Columns to read as numbers. A cell that is no number becomes a gap.",
    )
    timestamp: list[str] = Field(
        default=[],
        title="Columns to read as timestamps",
        description="Columns to read as timestamps, also from numbers such as Unix times. A cell "
        "that is no date becomes a gap.",
    )
    boolean: list[str] = Field(
        default=[],
        title="Columns to read as booleans",
        description="Columns to read as booleans, also from yes and no or 1 and 0. Any other cell "
        "becomes a gap.",
    )

    def stated_types(self, names: Collection[str]) -> dict[str, ColumnType]:
        """Returns the types that these options give to any of the columns with these names."""
        stated: dict[str, ColumnType] = {}
        for kind in TYPE_OPTIONS:
            for wanted in getattr(self, kind):
                name = match_name(wanted, names)
                if name is not None and stated.setdefault(name, kind) != kind:
                    detail = (
                        f"Column {quoted(name)} is named by both `{stated[name]}` and `{kind}`."
                    )
                    raise InvalidError("invalid_combination", f"{detail} Choose one.", kind)
        return stated

    def with_types(self, types: Mapping[str, ColumnType]) -> "ReadOptions":
        """Returns these options with `types` in place of any other statement about its columns."""
        lists: dict[str, list[str]] = {
            kind: [name for name in getattr(self, kind) if match_name(name, types) is None]
            + [name for name in types if types[name] == kind]
            for kind in TYPE_OPTIONS
        }
        return self.model_copy(update=lists)

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is None:
            return None
        value = _DELIMITER_NAMES.get(value.lower(), value)
        if len(value) != 1 or not value.isascii() or value.isalnum() or value in '"\r\n\0':
            raise ValueError("give one punctuation mark, or comma, semicolon, tab, bar or space")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        if value is not None:
            try:
                # Unlike `codecs.lookup`, decoding refuses codecs that are not for text, such as
                # zlib.
                b"\0\0\0\0".decode(value, "replace")
            except (LookupError, ValueError):
                raise ValueError("give a text encoding, such as utf-8, utf-16 or cp1252") from None
        return value


def _as_text(code: Any) -> Any:
    return spell_number(code) if type(code) is float else str(code) if type(code) is int else code


MissingCode = Annotated[
    str, Field(max_length=1_000), BeforeValidator(_as_text, json_schema_input_type=str | float)
]


class ColumnChanges(BaseModel):
    """Changes to the way that some columns of a dataset are read."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    types: dict[str, ColumnType] = Field(default={}, exclude_if=not_)
    """The new type of each column. A cell that does not fit it becomes a gap."""
    missing: dict[str, Annotated[list[MissingCode], Field(max_length=1_000)]] = Field(
        default={}, exclude_if=not_
    )
    """For each column, the values that stand for a gap, such as 99."""


class Derivation(ColumnChanges):
    """How a new dataset differs from a stored one."""

    filter: str | None = Field(default=None, max_length=10_000)
    """The condition that a row must meet to be kept, such as `day >= '2025-01-01'`. It sees the new
    types and gaps."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of text that becomes numbers, if the cells leave it open."""
    date_order: Literal["dmy", "mdy"] | None = None
    """The order of day and month in text that becomes timestamps, if the cells leave it open."""
