"""Converts stored values to another type, to derive a dataset or to evaluate a model."""

import numpy as np

from app.core.formula.expressions import spell_number
from app.core.numeric_dates import to_numbers
from app.core.reading import Reading
from app.core.table import Floats, Labels, Values, numbered
from app.tables.parsing import meaning
from app.tables.parsing.missing import without_missing


def as_written(reading: Reading) -> Reading:
    """Returns the reading of the numbers in the file, if a column's dates were stored so."""
    if reading.type != "timestamp" or not reading.format:
        return reading
    codes = np.array(meaning.missing_codes(reading))
    named = map(spell_number, to_numbers(codes, reading.format).tolist())
    return Reading(type="number", gaps=reading.gaps, missing=(*reading.missing, *named))


def written_values(values: Floats, reading: Reading) -> Floats:
    """Returns the values that go with `as_written(reading)`."""
    is_numeric_date = reading.type == "timestamp" and reading.format
    return to_numbers(values, reading.format or "") if is_numeric_date else values


def spelled(values: Floats, reading: Reading) -> Labels:
    """Returns values as text, spelled in the standard way. A gap has the level ""."""
    distinct, codes = numbered(values)
    return Labels(
        codes, [meaning.spell_value(one, reading) for one in np.asarray(distinct).tolist()]
    )


def read_as(values: Values, own: Reading, wanted: Reading) -> Values:
    """Returns values that were read with `own` as `wanted` would have read their cells.

    A cell that `wanted` refuses is infinite.
    """
    if not isinstance(values, Labels) and own.type != wanted.type:
        values, own = written_values(values, own), as_written(own)
        if wanted.type == "text":
            levels = spelled(values, own)
            return meaning.read_levels(levels, wanted.model_copy(update={"parsed_as": None}))
        if wanted.type == "timestamp" and wanted.format:
            values = meaning.read_typed_numbers(values, wanted)
    if not isinstance(values, Labels):
        return without_missing(values, wanted.missing, wanted.type)
    if wanted.type == "text":
        is_spelled = own.parsed_as is not None
        update = {"parsed_as": None} if is_spelled else {}
        return meaning.read_levels(values, wanted.model_copy(update=update))
    read = [meaning.read_value(level, wanted) for level in values.levels]
    return np.array([*(np.inf if one is None else one for one in read), np.nan]).take(values.codes)
