"""Converts cells to the arrays that are stored, once their reading is decided."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.reading import Reading
from app.core.table import Floats, Labels
from app.tables.arrays import Array, to_mask
from app.tables.cells.cells import Cells, Distinct
from app.tables.cells.notation import Hints
from app.tables.cells.read import read_cells
from app.tables.cells.survey import STYLES
from app.tables.columns.styles import style_of
from app.tables.parsing.meaning import read_levels, without_codes
from app.tables.storage.parts import as_labels


def convert(
    columns: Mapping[str, Cells], rows: int, readings: Mapping[str, Reading]
) -> dict[str, Array]:
    """Converts a piece. A column that it lacks, as a piece of JSON Lines may, becomes all gaps."""
    arrays = {}
    for name, reading in readings.items():
        cells = columns.get(name) or read_cells(pa.nulls(rows), Hints())
        if reading.type == "text":
            arrays[name] = to_labels(cells, (*reading.gaps, *reading.missing))
            if reading.parsed_as:
                arrays[name] = from_labels(read_levels(as_labels(arrays[name]), reading))
        elif cells.survey.plain:
            arrays[name] = cells.array
        else:
            arrays[name] = pa.array(to_numbers(cells, reading))
    return arrays


def to_numbers(cells: Cells, reading: Reading) -> Floats:
    values = cells.floats(style_of(reading) or STYLES[reading.type][0], reading.latest_year)
    return without_codes(values, reading) if reading.type == "timestamp" else values


def to_labels(cells: Cells, gaps: Collection[str]) -> Array:
    return _encoded(cells.text(), gaps)


def from_labels(labels: Labels) -> Array:
    """Returns a dictionary array, in which the level "" is a gap."""
    codes = np.where(labels.codes < 0, len(labels.levels), labels.codes)
    return _encoded(Distinct(pa.array([*labels.levels, ""], pa.string()), codes), ())


def without_unused_levels(array: Array) -> Array:
    if not pa.types.is_dictionary(array.type):
        return array
    codes = array.indices.cast(pa.int32()).fill_null(len(array.dictionary)).to_numpy()
    return _encoded(Distinct(pa.concat_arrays([array.dictionary, pa.array([""])]), codes), ())


def _encoded(text: Distinct, gaps: Collection[str]) -> Array:
    """Returns a dictionary array whose levels are distinct and all in use."""
    kept = ~to_mask(pc.is_in(text.levels, pa.array(["", *gaps])))
    kept &= np.bincount(text.codes, minlength=len(kept)) > 0
    # Cleaning can make two levels equal.
    merged = text.levels.filter(kept).dictionary_encode()
    renumbered = np.full(len(kept), -1, np.int32)
    renumbered[kept] = merged.indices.to_numpy()
    codes = np.take(renumbered, text.codes)
    indices: Array = pa.array(codes, mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, merged.dictionary)
