"""Tells numbers that label things, such as zip codes, from numbers that measure them.

Only a label may be read as a category. The values of a measurement also repeat, for example in the
rows of one household. A table of their effects would only memorize those households, and its
prediction would jump with one more dollar of income.
"""

import numpy as np

from app.core.formula.smooth import MAX_SMOOTH_LEVELS
from app.core.formula.trends import counts_time
from app.core.table import Column, Floats, words_of

_CODE_WORDS = {"zip", "zipcode", "postcode", "postalcode", "code", "id", "fips", "sku"}
_MEASURES = frozenset(
    "acres age altitude amount amt area assets avg balance budget capacity cost count days debt "  # noqa: SIM905
    "depth dist distance duration earnings elevation employees fare fee height hours inc income kg "
    "km length limit max mean median mileage miles min minutes pay payment pop population premium "
    "price qty quantity rate rent revenue salary sales score seconds size speed spend sqft sqm sum "
    "temp temperature tenure total turnover value volume wage wealth weight width years".split()
)


def is_named_as_code(name: str) -> bool:
    """Whether the name says that the column's numbers are labels, as `zip` and `storeId` do."""
    return not _CODE_WORDS.isdisjoint(words_of(name)[-1:])


def is_group_id(column: Column, rows: int, is_group: bool) -> bool:
    """Whether a column holds the ids of groups, unlike years or ages.

    Unless the run says that it `is_group`, it must be named as an id, and its values must repeat.
    """
    if column.type != "number" or not column.whole or counts_time(column):
        return False
    words, span = words_of(column.name), (column.max or 0) - (column.min or 0) + 1
    if min(rows, span) > MAX_SMOOTH_LEVELS:
        return False
    if not is_group:
        return words[-1:] == ["id"] and 2 * span <= rows
    return is_named_as_code(column.name) or _MEASURES.isdisjoint(words)


def is_code(column: Column, distinct: Floats) -> bool:
    """Whether a column with these sorted `distinct` values is a label. A date labels its day."""
    if column.type == "timestamp":
        return True
    if (distinct != np.rint(distinct)).any():
        return False
    if is_named_as_code(column.name):
        return True
    if distinct[0] < 0 or _MEASURES.intersection(words_of(column.name)):
        return False
    # Labels are serial numbers, or all have the same number of digits. Unlike amounts, they are
    # seldom round.
    is_serial = len(distinct) > 0.4 * (np.ptp(distinct) + 1)
    digits = np.floor(np.log10(np.maximum(distinct, 1)))
    return bool(is_serial or (digits[0] == digits[-1] >= 3 and (distinct % 10 == 0).mean() < 0.5))
