"""A table as the core sees it: profiled columns, and parts that load as numpy arrays."""

import re
import unicodedata
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, groupby, pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.reading import ColumnType as ColumnType
from app.core.reading import Reading

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


class LazyLevels(Sequence[str]):
    """Many levels, which are decoded only as far as they are read."""

    @abstractmethod
    def take(self, codes: Ints) -> Sequence[str]: ...

    @abstractmethod
    def coded(self, lists: Sequence[Sequence[str]]) -> "Labels":
        """Concatenates the lists, and returns their items as codes of the distinct values."""


@dataclass(frozen=True)
class Labels:
    """A text column: row i holds `levels[codes[i]]`, and code -1 is a gap."""

    codes: Ints
    levels: Sequence[str]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Labels":
        return Labels(self.codes[rows], self.levels)

    def used(self) -> "Labels":
        """Returns the column without the levels that no row holds."""
        codes, places = _numbered(self.codes)
        known, levels = codes[codes >= 0], self.levels
        if len(known) < len(levels):
            levels = (
                levels.take(known)
                if isinstance(levels, LazyLevels)
                else [levels[code] for code in known.tolist()]
            )
        return Labels(places - (len(codes) - len(known)), levels)


def join_labels(pieces: Sequence[Labels]) -> Labels:
    parts = []
    # The batches of one part share its levels.
    for _, (first, *others) in groupby(pieces, lambda piece: id(piece.levels)):
        own = Labels(np.concatenate([one.codes for one in (first, *others)]), first.levels)
        parts.append(own.used() if len(own.levels) > len(own) else own)
    each = [part.levels for part in parts]
    lazy = next((one for one in each if isinstance(one, LazyLevels)), None)
    joined = _coded(each) if lazy is None else lazy.coded(each)
    places = np.split(joined.codes, np.cumsum([*map(len, each)]))
    pairs = zip(places, parts, strict=False)
    codes = [np.append(own, np.int32(-1)).take(part.codes) for own, part in pairs]
    return Labels(np.concatenate(codes), joined.levels)


def _coded(lists: Sequence[Sequence[str]]) -> Labels:
    code_of: dict[str, int] = defaultdict(count().__next__)
    return Labels(np.fromiter(map(code_of.__getitem__, chain(*lists)), np.intp), list(code_of))


# Numbers, booleans (0 or 1) and timestamps (days since 1970, UTC) are floats, with NaN for a gap.
Values: TypeAlias = Floats | Labels
Frame: TypeAlias = Mapping[str, Values]


def join_values(pieces: Sequence[Any]) -> Values:
    if len(pieces) == 1:
        whole: Values = pieces[0]
        return whole
    return join_labels(pieces) if isinstance(pieces[0], Labels) else np.concatenate(pieces)


def numbered(values: Values) -> tuple[Values, Ints]:
    """Returns the distinct values, with numbers sorted and a gap last, and each row's index."""
    if isinstance(values, Labels):
        used = values.used()
        size, is_gap = len(used.levels), used.codes < 0
        codes = np.append(np.arange(size), -1)[: size + is_gap.any()]
        return Labels(codes, list(used.levels)), np.where(is_gap, size, used.codes)
    return _numbered(values)


def _numbered(values: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Works like `np.unique`, but does not sort whole numbers in a narrow range, such as ids."""
    low, high = (values.min(), values.max()) if len(values) else (np.nan, np.nan)
    if -(2.0**52) < low <= high < min(int(low) + 8 * len(values), 2.0**52):
        steps = values.astype(np.intp)
        if (steps == values).all():
            steps -= int(low)
            present = np.zeros(int(high) - int(low) + 1, np.bool_)
            present[steps] = True
            return np.flatnonzero(present) + low, (present.cumsum(dtype=np.int32) - 1).take(steps)
    distinct, places = np.unique(values + 0, return_inverse=True)
    return distinct, places.astype(np.int32)


class Span(NamedTuple):
    """A view of adjacent stored columns, of which those at `places` are the wanted ones."""

    view: Floats
    places: Ints


@dataclass(frozen=True, eq=False)
class Sheet(Frame):
    """Columns whose numbers all lie in one array, so that one numpy call can take many of them."""

    rows: int
    numbers: Floats
    # `starts` has the index in `numbers` at which each numeric column begins.
    starts: Mapping[str, int]
    texts: Mapping[str, Labels]

    def __getitem__(self, name: str) -> Values:
        start = self.starts.get(name)
        return self.texts[name] if start is None else self.numbers[start : start + self.rows]

    def __iter__(self) -> Iterator[str]:
        return iter((*self.starts, *self.texts))

    def __len__(self) -> int:
        return len(self.starts) + len(self.texts)

    def runs(self, names: Sequence[str], rows: slice) -> tuple[Ints, list[Floats], Span | None]:
        """Returns these columns' stored order, and views that hold these rows in that order.

        If few other columns lie between the views, it also returns one `Span` over all of them.
        """
        starts = self._starts_of(names)
        starts = starts[order := starts.argsort()]
        views, span = [view[:, rows] for view in self._views(starts)], None
        places, misaligned = np.divmod(starts - starts[0], self.rows)
        if len(views) > 1 and not misaligned.any() and places[-1] < len(names) + 2 * len(views):
            whole = self.numbers[starts[0] : starts[-1] + self.rows].reshape(-1, self.rows)
            span = Span(whole[:, rows], places)
        return order, views, span

    def stacked(self, names: Sequence[str]) -> list[Floats]:
        """Returns views whose rows are these numeric columns. Adjacent columns share a view."""
        return self._views(self._starts_of(names))

    def gathered(self, names: Sequence[str], rows: Ints) -> Floats:
        """Copies these rows of the numeric columns into a (columns × rows) matrix."""
        return self.numbers.take(self._starts_of(names)[:, None] + rows)

    def _starts_of(self, names: Sequence[str]) -> Ints:
        return np.fromiter(map(self.starts.__getitem__, names), np.intp, len(names))

    def _views(self, starts: Ints) -> list[Floats]:
        breaks = (starts[1:] != starts[:-1] + self.rows).nonzero()[0] + 1
        ends = [0, *breaks.tolist(), len(starts)] if len(starts) else []
        return [
            self.numbers[starts[first] :][: (stop - first) * self.rows].reshape(
                stop - first, self.rows
            )
            for first, stop in pairwise(ends)
        ]

    def renamed(self, spellings: Mapping[str, str]) -> "Sheet":
        """Renames the columns. `spellings` maps each new name to the column's present name."""
        starts = {
            name: self.starts[present]
            for name, present in spellings.items()
            if present in self.starts
        }
        texts = {
            name: self.texts[present]
            for name, present in spellings.items()
            if present in self.texts
        }
        return Sheet(self.rows, self.numbers, starts, texts)


@dataclass(frozen=True)
class Column:
    """A column's profile. `min`, `max` and `mean` are of its floats, and None for text."""

    name: str
    type: ColumnType
    missing: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    # A numeric column is `whole` if no value has a fractional part, as with counts and codes.
    whole: bool = False
    # `distinct` counts the levels of text. It is an estimate when there are very many.
    distinct: int | None = None
    # `strays` are a few non-numeric cells of text that is mostly numbers, for messages to quote.
    strays: tuple[str, ...] = ()
    reading: Reading | None = None

    @property
    def is_flag(self) -> bool:
        return self.type == "boolean" or (self.whole and (self.min, self.max) == (0, 1))


class Part(Protocol):
    """Consecutive rows of a table. It is small and picklable, and loads wherever it is sent."""

    @property
    def rows(self) -> int: ...

    def load(self, names: Sequence[str]) -> Sheet:
        """Loads these columns. The sheet may hold other columns too."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    parts: Sequence[Part]
    # `chunk_rows` shortens the chunks, for work on which the usual ones would take too much memory.
    chunk_rows: int | None = None

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


def gaps(values: Values) -> Mask:
    return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)


def clean_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def match_name(wanted: str, names: Collection[str]) -> str | None:
    """Returns the name that equals `wanted`, or else the only one that does so ignoring case."""
    wanted = clean_text(wanted)
    if wanted in names:
        return wanted
    matches = [name for name in names if clean_text(name).casefold() == wanted.casefold()]
    return matches[0] if len(matches) == 1 else None


def words_of(name: str) -> list[str]:
    """Splits a column's name into lower-case words, as `zipCode` into `zip` and `code`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name[-100:])]
