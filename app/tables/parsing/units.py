"""Numbers that are followed by a unit, such as `3.73kg`. Units are compared, never converted."""

import re
import string

import pyarrow as pa
import pyarrow.compute as pc

from app.tables.arrays import Array
from app.tables.parsing.dates import MONTHS
from app.tables.parsing.numbers import FULL_WIDTH, TYPOGRAPHY, sign_of
from app.tables.parsing.spaces import SPACES

# A cell's unit is whatever is left once the characters of a number are trimmed from its start.
NUMBER_CHARACTERS = "0123456789.,' +-" + "".join([*TYPOGRAPHY, *FULL_WIDTH][:-3])
# A multiplier scales its number, so a cell without one is on another scale.
MULTIPLIERS = {"k", "M", "B", "bn", "mn", "million", "billion", "lakh", "lac", "cr", "crore"}
# A unit may start with one of these symbols in place of a letter.
SYMBOLS = '°"″℃℉㎡‰/'

# The only digits in a unit are powers, as in `m3/h`, and round divisors, as in `L/100km`. So
# `1h 25m` and `12B7` have none.
_UNIT = re.compile(
    rf"(?!.{{21}})(?:[^\W\d_]|[{SYMBOLS}])"
    r"(?:[^\W\d_]|[°/·. -]|\^?[23](?=/)|/10{1,3}(?!\d)){0,15}(?:\^?[23])?"
)
_NOT_UNITS = {"st", "nd", "rd", "th", "am", "pm", "a.m", "p.m", "sept", "q2", "q3", "h2"}
_NOT_UNITS |= {*MONTHS, *(month[:3] for month in MONTHS)}
# Case matters where it tells milli from mega, or bits from bytes.
_CASE_MATTERS = re.compile(r"m(|w|wh|v|pa|hz|j)|[kmgt]?b(ps|/s)?")
_SHORT_WORDS = {"lb", "hr", "yr", "kg", "km", "mo", "wk", "yd", "pc"}
# SQLite's `lower` changes only ASCII letters, and the SQL export must agree with this module.
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def is_unit(suffix: str) -> bool:
    is_currency = sign_of(suffix) == suffix
    return bool(_UNIT.fullmatch(suffix)) and unit_key(suffix) not in _NOT_UNITS and not is_currency


def unit_of(cell: str) -> str | None:
    """Returns the unit as it is written, or None unless the cell is a number and a unit."""
    suffix = cell.lstrip(NUMBER_CHARACTERS)
    has_number = any(map(str.isdigit, cell.removesuffix(suffix)))
    return suffix if has_number and is_unit(suffix) else None


def is_case_sensitive(unit: str) -> bool:
    return _CASE_MATTERS.fullmatch(unit.rstrip(".").lower()) is not None


def unit_key(unit: str) -> str:
    """Returns one spelling for all those of a unit, so that `Yrs.` and `yr` compare equal."""
    if is_case_sensitive(unit):
        return unit.rstrip(".")
    lower = unit.rstrip(".").translate(_ASCII_LOWER)
    singular = lower.removesuffix("s")
    return singular if _has_plural(singular) else lower


def _has_plural(unit: str) -> bool:
    """A short unit has none, as `ms` is not the plural of `m`."""
    return unit in _SHORT_WORDS or (len(unit) > 2 and not unit.endswith(("/", "s")))


def unit_spellings(unit: str) -> list[str]:
    """Returns the spellings that mean this unit. They are in lower case, unless case matters."""
    key = unit_key(unit)
    words = [key, f"{key}s"] if _has_plural(key) and not is_case_sensitive(key) else [key]
    return [word + point for word in words for point in ("", ".")]


def without_unit(cell: str, unit: str) -> str:
    """Drops this unit, and leaves any other. A cell that holds only the unit becomes blank."""
    suffix = cell.lstrip(NUMBER_CHARACTERS)
    written = suffix if is_case_sensitive(unit) else suffix.translate(_ASCII_LOWER)
    return cell.removesuffix(suffix).rstrip(SPACES) if written in unit_spellings(unit) else cell


def suffixes(cells: Array) -> Array:
    return pc.utf8_ltrim(cells, NUMBER_CHARACTERS)


def without_units(cells: Array, unit: str) -> Array:
    """Applies `without_unit` to a column."""
    found = suffixes(cells)
    written = found if is_case_sensitive(unit) else pc.ascii_lower(found)
    has_unit = pc.is_in(written, pa.array(unit_spellings(unit)))
    numbers = cells
    for suffix in found.filter(has_unit).unique().to_pylist():
        shorter = pc.utf8_slice_codeunits(cells, 0, -len(suffix))
        numbers = pc.if_else(pc.equal(found, suffix), pc.utf8_rtrim(shorter, SPACES), numbers)
    return numbers
