"""Cells to the arrays that are stored, once their reading is decided."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.reading import Reading
from app.core.table import Floats
from app.tables.arrays import Array, to_mask
from app.tables.cells.cells import Cells
from app.tables.cells.read import read_cells
from app.tables.cells.survey import STYLES
from app.tables.columns.styles import style_of


def convert(
    columns: Mapping[str, Cells], rows: int, readings: Mapping[str, Reading]
) -> dict[str, Array]:
    """A column that this piece lacks, as a piece of JSON Lines may, is all gaps."""
    arrays = {}
    for name, reading in readings.items():
        cells = columns.get(name) or read_cells(name, pa.nulls(rows), None, ())
        if reading.type == "text":
            arrays[name] = to_labels(cells, (*reading.gaps, *reading.missing))
        elif cells.survey.plain:
            arrays[name] = cells.array
        else:
            arrays[name] = pa.array(to_numbers(cells, reading))
    return arrays


def to_numbers(cells: Cells, reading: Reading) -> Floats:
    return cells.floats(style_of(reading) or STYLES[reading.type][0])


def to_labels(cells: Cells, gaps: Collection[str]) -> Array:
    """A dictionary array whose levels are distinct and all in use."""
    text = cells.text()
    kept = ~to_mask(pc.is_in(text.levels, pa.array(["", *gaps])))
    kept &= np.bincount(text.codes, minlength=len(kept)) > 0
    # Cleaning can make two levels equal.
    merged = text.levels.filter(kept).dictionary_encode()
    renumbered = np.full(len(kept), -1, np.int32)
    renumbered[kept] = merged.indices.to_numpy()
    codes = np.take(renumbered, text.codes)
    indices: Array = pa.array(codes, mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, merged.dictionary)
