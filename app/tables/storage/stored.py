"""What the database keeps about a dataset. This is a stored format: add to it, with defaults."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from app.core.errors import Note
from app.core.reading import Reading
from app.core.table import Column, match_name
from app.tables.options import ReadOptions
from app.tables.parsing.meaning import largest_of
from app.tables.parsing.strings import clean


class StoredPart(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    rows: int


class Outline(BaseModel):
    """What can be told of a dataset without listing its parts."""

    model_config = ConfigDict(frozen=True)

    rows: int
    columns: list[Column]
    notes: list[Note]


class Stored(Outline):
    parts: list[StoredPart]
    # What a file that is appended falls back on.
    options: ReadOptions = ReadOptions()

    @property
    def readings(self) -> dict[str, Reading]:
        return {one.name: one.reading or Reading(type=one.type) for one in self.columns}

    @model_validator(mode="before")
    @classmethod
    def _from_first_release(cls, stored: Any) -> Any:
        """It kept a shorter reading of each column, beside the columns."""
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
