"""Finds the quoted cells of delimited text, so that the text can be cut between rows."""

import re
from dataclasses import dataclass

import numpy as np

from app.core.table import Ints
from app.tables.arrays import among, positions

_QUOTE = ord('"')


@dataclass(frozen=True)
class Quotes:
    """Quoted stretches run from `opens[i]` to `closes[i]`, which is past the end if unclosed."""

    opens: Ints
    closes: Ints

    def opening_around(self, position: int) -> int | None:
        index = int(np.searchsorted(self.opens, position)) - 1
        return int(self.opens[index]) if index >= 0 and self.closes[index] > position else None


def find_quotes(data: bytes, delimiter: str) -> Quotes:
    """Finds at least the quoted stretches that hold a line end. `data` must start with a row."""
    skipped = _closed_lines_end(data, delimiter) if b'"' in data else len(data)
    opens, closes = _all_quotes(data[skipped:], delimiter)
    return Quotes(opens + skipped, closes + skipped)


def _closed_lines_end(data: bytes, delimiter: str) -> int:
    """Returns the start of the first line that might end within quotes.

    A line that ends as `…5"` cannot, as its last quote closes a cell or is an ordinary character.
    Looking only at line ends is several times faster than pairing off every quote.
    """
    codes = np.frombuffer(data, np.uint8)
    ends = positions(data, "\n")
    if b"\r" in data:
        ends = np.sort(np.r_[ends, positions(data, "\r")])
    last, before = (np.take(codes, ends - back, mode="clip") for back in (1, 2))
    is_closed = (last == _QUOTE) & ~among(before, f'{delimiter}\r\n" '.encode()) & (ends > 1)
    is_closed |= among(last, b"\r\n")
    closed = len(ends) if is_closed.all() else int(is_closed.argmin())
    return int(ends[closed - 1]) + 1 if closed else 0


def _all_quotes(data: bytes, delimiter: str) -> tuple[Ints, Ints]:
    if b'"' not in data:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    codes = np.frombuffer(data, np.uint8)
    marks = positions(data, '"')
    before = codes[marks[2 if marks[0] == 0 else 0 :: 2] - 1]
    if among(before, f'{delimiter}\r\n"'.encode()).all():
        # Every other quote starts a cell or is doubled, so they simply pair off.
        opens, closes = marks[::2], np.append(marks[1::2], len(data))[: len(marks[::2])]
        is_doubled = closes[:-1] + 1 == opens[1:]
        return opens[np.r_[True, ~is_doubled]], closes[np.r_[~is_doubled, True]]
    # A quote within a cell, as in 5" pipe, is an ordinary character.
    start = rf"(?<![^{re.escape(delimiter)}\r\n]){'' if delimiter == ' ' else ' *+'}"
    cell = re.compile(rf'{start}("(?:[^"]++|"")*+)"?'.encode())
    spans = np.array([found.span(1) for found in cell.finditer(data)], np.int64).reshape(-1, 2)
    return spans[:, 0], spans[:, 1]


def last_row_end(data: bytes, quotes: Quotes, before: int) -> int:
    """Returns the end of the last whole row before this position, or 0 if there is none."""
    while True:
        newline = data.rfind(b"\n", 0, before)
        end = max(newline, data.rfind(b"\r", newline + 1, before))
        opening = quotes.opening_around(end)
        if opening is None:
            return end + (2 if data[end : end + 2] == b"\r\n" else 1)
        before = opening


def runaway_quote(data: bytes, quotes: Quotes, delimiter: str, end: int) -> int | None:
    """Finds a quote that swallows later rows, because it never closes or closes in mid-cell."""
    count = np.searchsorted(quotes.opens, end)
    opens, closes = quotes.opens[:count], quotes.closes[:count]
    if count and closes[-1] >= len(data):
        return int(opens[-1])
    after = np.take(np.frombuffer(data, np.uint8), closes + 1, mode="clip")
    odd = ~among(after, f'{delimiter}\r\n" \t'.encode())
    for start, stop in zip(opens[odd].tolist(), closes[odd].tolist(), strict=True):
        if data.find(b"\n", start, stop) >= 0 or data.find(b"\r", start, stop) >= 0:
            return int(start)
    return None
