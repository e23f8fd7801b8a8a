"""The options that settle what a file leaves ambiguous."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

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
                # Unlike `codecs.lookup`, this refuses codecs that are not for text, such as zlib.
                b"\0\0\0\0".decode(value, "replace")
            except (LookupError, ValueError):
                raise ValueError("give a text encoding, such as utf-8, utf-16 or cp1252") from None
        return value
