"""Defines what the database keeps about a dataset. It is stored, so new fields need defaults."""

from dataclasses import dataclass, field
from operator import not_
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.core.errors import Note
from app.core.reading import Reading
from app.core.table import Column, match_name
from app.tables.options import ColumnChanges, ReadOptions
from app.tables.parsing.meaning import largest_of
from app.tables.parsing.strings import clean


@dataclass(frozen=True)
class DatasetNote(Note):
    """A decision of the reader that was not obvious.

    `columns` has the columns that it concerns, each with what was found there. `remedy` is a body
    for `POST /datasets/{id}/derive` that makes the other choice.
    """

    columns: Annotated[dict[str, str], Field(exclude_if=not_)] = field(
        default_factory=dict, compare=False
    )
    remedy: Annotated[ColumnChanges | None, Field(exclude_if=not_)] = field(
        default=None, compare=False
    )


class StoredPart(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    rows: int


class Outline(BaseModel):
    """The description of a dataset, without its list of parts."""

    model_config = ConfigDict(frozen=True)

    rows: int
    columns: list[Column]
    notes: list[DatasetNote]


class Stored(Outline):
    parts: list[StoredPart]
    # An appended file falls back on the options of the earlier uploads.
    options: ReadOptions = ReadOptions()
    # The file's delimiter and locale settle a column of `1,400` that is later derived as numbers.
    delimiter: str | None = None
    is_localised: bool = False
    # `derived_from` is the id of the dataset that `derive` made this one from.
    derived_from: str | None = None

    @property
    def readings(self) -> dict[str, Reading]:
        return {one.name: one.reading or Reading(type=one.type) for one in self.columns}

    @model_validator(mode="before")
    @classmethod
    def _from_first_release(cls, stored: Any) -> Any:
        """Release 0.1 kept a shorter reading of each column, in a field of its own."""
        if not isinstance(stored, dict) or "readings" not in stored:
            return stored
        options, readings = ReadOptions(**stored.get("options", {})), stored["readings"]
        as_written = {match_name(name, readings) for name in options.text}
        for column in stored["columns"]:
            reading = column["reading"] = readings[column["name"]]
            style, reading["verbatim"] = reading.pop("style"), column["name"] in as_written
            reading["missing"] = [] if reading["verbatim"] else [*map(clean, options.missing)]
            if column["type"] == "number":
                reading.update(decimal=style, formatted=style == "," or bool(reading["sign"]))
                if style == "," or reading["sign"] == "%":
                    reading["largest"] = largest_of([column["min"], column["max"]])
            elif column["type"] == "timestamp":
                reading["date_order"] = style
        return stored
