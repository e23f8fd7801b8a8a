"""How a column's cells became values. It is stored with the dataset, and with each model trained on
it, so that every later cell is given the same meaning."""

from operator import not_
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

ColumnType: TypeAlias = Literal["number", "text", "boolean", "timestamp"]
Zone: TypeAlias = Literal["offset", "utc", "none", "no_year"]


def _unless_empty(default: object, **limits: Any) -> Any:
    return Field(default=default, exclude_if=not_, **limits)


class Reading(BaseModel):
    """How the cells of a column were read. What does not apply is left out."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )

    type: ColumnType
    missing: tuple[str, ...] = _unless_empty(())
    """The values that the `missing` option named."""
    gaps: tuple[str, ...] = _unless_empty(())
    """The usual marks, such as `NA`, that stood for gaps."""

    decimal: Literal[".", ","] | None = _unless_empty(None)
    sign: str | None = _unless_empty(None, max_length=3)
    """The currency or per cent sign that was dropped."""
    formatted: bool = _unless_empty(False)
    """Whether numbers had a sign, a decimal comma, thousands separators or brackets."""
    largest: float | None = _unless_empty(None)
    """With a decimal comma or a per cent sign, the largest absolute value."""
    infinities: bool = _unless_empty(False)
    """Whether infinite values stood for gaps."""

    date_order: Literal["dmy", "mdy"] | None = _unless_empty(None)
    zone: Zone | None = _unless_empty(None)
    """Whether times had offsets from UTC, were marked as UTC, had no zone, or not even a year."""

    kept: tuple[str, ...] = _unless_empty(())
    """The usual marks that were levels of text."""
    verbatim: bool = _unless_empty(False)
    """Whether the `text` option named the column, so that only a blank cell is a gap."""
    digits: int | None = _unless_empty(None, ge=2, le=100)
    """The length of codes that have leading zeros."""
