"""What the database keeps about a dataset. This is a stored format: add to it, with defaults."""

from pydantic import BaseModel, ConfigDict

from app.core.errors import Note
from app.core.table import Column, ColumnType
from app.tables.options import ReadOptions


class Reading(BaseModel):
    """How the cells of one column become values."""

    model_config = ConfigDict(frozen=True)

    type: ColumnType
    # The decimal mark ("." or ",") or the date order ("dmy" or "mdy"), where it makes a difference.
    style: str | None = None
    # Numbers only: the currency or per cent sign that was dropped.
    sign: str | None = None
    # Text only: the missing marks that are gaps here, and those that are levels.
    gaps: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()


class StoredPart(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    rows: int


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)

    rows: int
    columns: list[Column]
    notes: list[Note]
    parts: list[StoredPart]
    # An extension is read in the same way. `readings` is by column name.
    options: ReadOptions = ReadOptions()
    readings: dict[str, Reading] = {}
