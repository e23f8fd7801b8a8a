"""Parses numbers as people write them. Arrow's cast does the last step, and rounds correctly."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from app.core.table import Floats, Mask
from app.tables.arrays import (
    Array,
    from_mask,
    is_ascii,
    keep_bytes,
    matches,
    string_bytes,
    to_floats,
)
from app.tables.parsing.spaces import OTHER_SPACES

DECIMALS = (".", ",")

TYPOGRAPHY = {"−": "-", "–": "-", **dict.fromkeys(OTHER_SPACES, " "), "’": "'"}
FULL_WIDTH = dict(zip("０１２３４５６７８９．，＋－％＄￥", "0123456789.,+-%$¥", strict=True))
SIGNS = (
    *"%€£¥₹₩₽₺₪₫₱฿$",
    *(f"{country}$" for country in ("US", "CA", "AU", "NZ", "HK", *"ACRS")),
    *("USD", "EUR", "GBP", "CHF", "JPY", "CAD", "AUD", "INR", "zł", "Kč", "kr"),
)
_SIGN = f"(?:{'|'.join(map(re.escape, SIGNS))})"
_NON_SIGN_BYTES = b"0123456789., '()+-"


def _bare(decimal: str) -> str:
    return rf"(?i)^[+-]?(?:(?:\d+[{decimal}]?\d*|[{decimal}]\d+)(?:e[+-]?\d+)?|inf(?:inity)?)$"


def _decorated(decimal: str) -> str:
    """Returns the pattern of numbers with separators, a currency, a per cent sign or brackets."""
    groups = [rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in "., '" if mark != decimal]
    if decimal == ".":
        groups.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # 12,34,567, as in India
    number = rf"(?:(?:{'|'.join(groups)}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    amount = rf"(?:(?:{_SIGN} *)?{number}|{number} ?{_SIGN})"
    return rf"^(?:[+-]?{amount}|{amount}-|\({amount}\)|{_SIGN} *(?:-{number}|\({number}\)))$"


_BARE = {decimal: _bare(decimal) for decimal in DECIMALS}
_DECORATED = {decimal: _decorated(decimal) for decimal in DECIMALS}
# Excel's accounting format shows zero as "$ -" or "- €".
_DASH_ZERO = rf"^(?:{_SIGN} *-|- *{_SIGN})$"
_ANY = re.compile(
    "|".join([*_BARE.values(), *_DECORATED.values(), _DASH_ZERO]).replace("(?i)", ""), re.I | re.A
)
_TO_ASCII = str.maketrans(TYPOGRAPHY | FULL_WIDTH)
# 192.168.100.200 would pass for a number with points between its thousands.
ADDRESS = "^" + r"\.".join([r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"] * 4) + "$"


@dataclass(frozen=True)
class Numbers:
    # `values` has an array for each decimal mark, with NaN for a cell that the mark cannot read.
    values: Mapping[str, Floats]
    # Each currency or per cent sign maps to a cell that has it. The key "" means no sign.
    signs: Mapping[str, str] = field(default_factory=dict)
    # `accounting` is a cell with an accountant's minus, such as (12) or 12-, if there is one.
    accounting: str | None = None
    # Numbers are formatted if, read with a decimal point, any has separators, signs or typography.
    is_formatted: bool = False


def looks_like_number(text: str) -> bool:
    plain = text if text.isascii() else text.translate(_TO_ASCII)
    return len(text) < 400 and _ANY.match(plain) is not None


def parse_number(text: str, decimal: str) -> float | None:
    """Reads one clean cell as `parse_numbers` would, or returns None if it is no number."""
    if not looks_like_number(text):
        return None
    text = text.translate(_TO_ASCII)
    if re.match(_DASH_ZERO, text):
        return 0.0
    if re.match(_BARE[decimal], text):
        return float(text.replace(",", "."))
    if not re.match(_DECORATED[decimal], text):
        return None
    size = float(re.sub(rf"[^0-9{decimal}]", "", text).replace(",", "."))
    return -size if re.search("[-(]", text) else size


def sign_of(text: str) -> str:
    """Returns a number's currency or per cent sign, or "" if it has none."""
    found = re.search(_SIGN, text.translate(_TO_ASCII))
    return found[0] if found else ""


def with_plain_digits(cells: Array) -> Array:
    """Replaces full-width digits and signs with ASCII, and an accountant's dash with 0."""
    if not is_ascii(cells) and matches(cells, "|".join(FULL_WIDTH)).any():
        cells = _replaced(cells, FULL_WIDTH)
    if not (string_bytes(cells)[0] == ord("-")).any():
        return cells
    dashes = matches(cells, _DASH_ZERO)
    if not dashes.any():
        return cells
    return pc.if_else(from_mask(dashes), pc.replace_substring(cells, "-", "0"), cells)


def parse_numbers(cells: Array) -> Numbers:
    """Reads clean cells with each of the two decimal marks."""
    is_formatted = not is_ascii(cells)
    if is_formatted:
        cells = _replaced(cells, TYPOGRAPHY)
    data = string_bytes(cells)[0]
    has_marks = bool(((data == ord(".")) | (data == ord(","))).any())
    values = {decimal: np.full(len(cells), np.nan) for decimal in DECIMALS}
    is_bare = np.zeros(len(cells), np.bool_)
    is_decorated = is_bare.copy()
    for decimal in DECIMALS if has_marks else ".":
        bare = matches(cells, _BARE[decimal])
        values[decimal][bare] = _cast(cells.filter(bare), decimal)
        is_bare |= bare
        if not bare.all():
            decorated = ~bare
            decorated[decorated] = matches(cells.filter(decorated), _DECORATED[decimal])
            values[decimal][decorated] = _parse_decorated(cells.filter(decorated), decimal)
            is_decorated |= decorated
            is_formatted |= decimal == "." and bool(decorated.any())
    if not has_marks:
        values[","] = values["."]
    is_decorated &= ~is_bare
    signs, accounting = (
        _signs_and_accounting(cells.filter(is_decorated)) if is_decorated.any() else ({}, None)
    )
    unsigned = is_bare & (values["."] != 0) & (values[","] != 0)
    if unsigned.any():
        signs[""] = cells[int(unsigned.argmax())].as_py()[:100]
    return Numbers(values, signs, accounting, is_formatted)


def either(values: Mapping[str, Floats]) -> Floats:
    """Returns the values with a decimal point or, where that does not fit, with a comma."""
    return np.where(np.isnan(values["."]), values[","], values["."])


def _replaced(cells: Array, replacements: Mapping[str, str]) -> Array:
    for old, new in replacements.items():
        cells = pc.replace_substring(cells, old, new)
    return cells


def _cast(cells: Array, decimal: str) -> Floats:
    return to_floats(cells if decimal == "." else pc.replace_substring(cells, ",", "."))


def _parse_decorated(cells: Array, decimal: str) -> Floats:
    if len(cells) == 0:
        return np.empty(0)
    sizes = _cast(keep_bytes(cells, b"0123456789" + decimal.encode()), decimal)
    return np.where(matches(cells, r"[-(]"), -sizes, sizes)


def _signs_and_accounting(cells: Array) -> tuple[dict[str, str], str | None]:
    signs = keep_bytes(cells, bytes(set(range(256)) - set(_NON_SIGN_BYTES)))
    found = {
        sign.as_py(): cells[pc.index(signs, sign).as_py()].as_py()[:100] for sign in signs.unique()
    }
    accounting = matches(cells, r"[-)]$")
    return found, cells[int(accounting.argmax())].as_py()[:100] if accounting.any() else None


def have_leading_zeros(cells: Array) -> Mask:
    data, offsets = string_bytes(cells)
    if not len(data):
        return np.zeros(len(cells), np.bool_)
    starts = offsets[:-1]
    padded: Mask = (np.take(data, starts, mode="clip") == ord("0")) & (np.diff(offsets) > 1)
    if padded.any():
        second = np.take(data, starts + 1, mode="clip")
        padded &= (second >= ord("0")) & (second <= ord("9"))
    return padded
