"""Where the quoted cells of delimited text lie, so that it can be cut between rows."""

import re
from dataclasses import dataclass

import numpy as np

from app.core.table import Ints, Mask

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
    """`data` starts at the start of a row."""
    if b'"' not in data:
        return Quotes(np.empty(0, np.int64), np.empty(0, np.int64))
    codes = np.frombuffer(data, np.uint8)
    marks = np.flatnonzero(codes == _QUOTE)
    before = codes[marks[2 if marks[0] == 0 else 0 :: 2] - 1]
    if _among(before, f'{delimiter}\r\n"').all():
        # Every other quote starts a cell or is doubled, so they simply pair off.
        return Quotes(marks[::2], np.append(marks[1::2], len(data))[: len(marks[::2])])
    # A quote within a cell, as in 5" pipe, is an ordinary character.
    start = rf"(?<![^{re.escape(delimiter)}\r\n]){'' if delimiter == ' ' else ' *+'}"
    cell = re.compile(rf'{start}("(?:[^"]++|"")*+)"?'.encode())
    spans = np.array([found.span(1) for found in cell.finditer(data)], np.int64).reshape(-1, 2)
    return Quotes(spans[:, 0], spans[:, 1])


def last_row_end(data: bytes, quotes: Quotes, before: int) -> int:
    """Where the last whole row that ends before this position does so; 0 if there is none."""
    while True:
        newline = data.rfind(b"\n", 0, before)
        end = max(newline, data.rfind(b"\r", newline + 1, before))
        opening = quotes.opening_around(end)
        if opening is None:
            return end + (2 if data[end : end + 2] == b"\r\n" else 1)
        before = opening


def runaway_quote(data: bytes, quotes: Quotes, delimiter: str, end: int) -> int | None:
    """Where a quote opens that swallows later rows: it never closes, or closes in mid-cell."""
    count = np.searchsorted(quotes.opens, end)
    opens, closes = quotes.opens[:count], quotes.closes[:count]
    if count and closes[-1] >= len(data):
        return int(opens[-1])
    after = np.take(np.frombuffer(data, np.uint8), closes + 1, mode="clip")
    odd = ~_among(after, f'{delimiter}\r\n" \t')
    for start, stop in zip(opens[odd].tolist(), closes[odd].tolist(), strict=True):
        if data.find(b"\n", start, stop) >= 0 or data.find(b"\r", start, stop) >= 0:
            return int(start)
    return None


def _among(codes: Ints, characters: str) -> Mask:
    wanted = np.zeros(256, np.bool_)
    wanted[list(characters.encode())] = True
    return np.take(wanted, codes)
