"""Finds whether a date states its time zone. Each pattern suits both Python's `re` and RE2."""

import re

from app.core.reading import Zone
from app.tables.arrays import Array, among, examples, matches, string_bytes
from app.tables.parsing.dates import NO_YEAR
from app.tables.parsing.spaces import with_any_space

ZONES: tuple[Zone, ...] = ("offset", "utc", "none", "no_year")

_CLOCK = with_any_space(r"(?i)\d(?:t|,? +)\d[\d:.,]*(?: ?[ap]\.?m\.?)? ?")
_ZONED = _CLOCK + r"(?:z|utc|gmt|(?:z|utc|gmt)?[+-]\d\d(?::?\d\d)?)$"
_UTC = r"(?i)(?:z|utc|gmt|[+-]00(?::?00)?)$"
_zoned, _utc = re.compile(_ZONED).search, re.compile(_UTC).search
_no_year = re.compile(NO_YEAR).search


def zone_of(date: str) -> Zone:
    if _no_year(date):
        return "no_year"
    return "none" if not _zoned(date) else "utc" if _utc(date) else "offset"


def zones_in(dates: Array) -> dict[str, str]:
    """Returns each kind of zone among these dates, with a cell that has it."""
    data = string_bytes(dates)[0]
    if len(data) and data.max() <= ord(":") and not among(data, b"+-").any():
        return {"none": dates[0].as_py()}
    zoned = matches(dates, _ZONED)
    utc = zoned & matches(dates, _UTC) if zoned.any() else zoned
    no_year = matches(dates, NO_YEAR)
    found = zip(ZONES, (zoned & ~utc, utc, ~zoned & ~no_year, no_year), strict=True)
    return {zone: examples(dates, where, 1)[0] for zone, where in found if where.any()}


def zone_named(name: str | None) -> Zone:
    """Returns the kind of zone of a typed column, from the zone's name in its Arrow type."""
    if not name:
        return "none"
    return "utc" if _utc(name) else "offset"
