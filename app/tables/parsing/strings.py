"""Cleans text, by trimming its outer spaces and putting it in Unicode form NFC."""

import unicodedata

import pyarrow.compute as pc

from app.tables.arrays import Array, is_ascii

# Padding is what `str.strip` removes, and the NUL, Ctrl-Z and byte order mark that fixed-width and
# DOS exports leave.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\ufeff"

_ASCII_PADDING = "".join(filter(str.isascii, PADDING))
_NFC = pc.Utf8NormalizeOptions("NFC")


def clean(text: str) -> str:
    if text.isascii():
        return text.strip(_ASCII_PADDING)
    return unicodedata.normalize("NFC", text.strip(PADDING))


def clean_all(cells: Array) -> Array:
    cells = pc.utf8_trim(cells, PADDING)
    return cells if is_ascii(cells) else pc.call_function("utf8_normalize", [cells], _NFC)
