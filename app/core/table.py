"""A table as the core sees it: profiled columns, and parts that load as numpy arrays."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
ColumnType: TypeAlias = Literal["number", "text", "boolean", "timestamp"]


@dataclass(frozen=True)
class Labels:
    """A text column: row i holds `levels[codes[i]]`, and code -1 is a gap."""

    codes: Ints
    levels: Sequence[str]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Labels":
        return Labels(self.codes[rows], self.levels)


# Numbers, booleans (0 or 1) and timestamps (days since 1970, UTC) are floats, with NaN for a gap.
Values: TypeAlias = Floats | Labels
Frame: TypeAlias = Mapping[str, Values]


@dataclass(frozen=True)
class Column:
    """A column's profile. `min`, `max` and `mean` are of its floats, and None for text."""

    name: str
    type: ColumnType
    missing: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    # Numbers only: no value has a fractional part.
    whole: bool = False
    # Text only: how many levels there are; an estimate when there are very many.
    distinct: int | None = None
    # Text only: a few of the cells that kept a column of numbers from being read as numbers.
    strays: tuple[str, ...] = ()


class Part(Protocol):
    """Consecutive rows of a table. It is small and picklable, and loads wherever it is sent."""

    @property
    def rows(self) -> int: ...

    def load(self, names: Sequence[str]) -> Frame: ...


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    parts: Sequence[Part]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


def gaps(values: Values) -> Mask:
    return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)


def clean_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def match_name(wanted: str, names: Collection[str]) -> str | None:
    """The name that is `wanted` exactly or, failing that, the only one that is so ignoring case."""
    wanted = clean_text(wanted)
    if wanted in names:
        return wanted
    matches = [name for name in names if clean_text(name).casefold() == wanted.casefold()]
    return matches[0] if len(matches) == 1 else None
