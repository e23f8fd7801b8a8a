"""Restores the leading zeros that codes have lost in an appended file."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from app.tables.arrays import Array
from app.tables.columns.notes import Finding
from app.tables.parsing import meaning
from app.tables.storage.folder import Storage
from app.tables.storage.scan import scan
from app.tables.storage.stored import Stored


class ZeroPadder:
    """Pads a short code if the dataset already has its padded form."""

    def __init__(self, base: Stored, storage: Storage) -> None:
        self._readings = {name: one for name, one in base.readings.items() if one.digits}
        self._levels: dict[str, set[str]] = defaultdict(set)
        # `_short` keeps one example for the notes, by column and by whether it was padded. Several
        # threads add to it.
        self._short: dict[tuple[bool, str], str] = {}
        for batch in scan(storage, base.parts if self._readings else ()):
            for name in self._readings:
                column: Array = batch.column(name)
                padded = column.dictionary.filter(pc.starts_with(column.dictionary, "0"))
                self._levels[name].update(padded.to_pylist())

    def restored(self, name: str, array: Array) -> Array:
        if name not in self._readings:
            return array
        levels = array.dictionary.to_pylist()
        for place, level in enumerate(levels):
            if (padded := meaning.read_level(level, self._readings[name]) or level) != level:
                is_found = padded in self._levels[name] or not padded.startswith("0")
                self._short.setdefault((is_found, name), level)
                levels[place] = padded if is_found else level
        distinct = pa.array(levels, pa.string()).dictionary_encode()
        codes = distinct.indices.take(array.indices)
        return pa.DictionaryArray.from_arrays(codes, distinct.dictionary)

    def findings(self) -> Iterator[Finding]:
        for (is_found, name), code in sorted(self._short.items()):
            yield Finding("zeros_restored" if is_found else "short_codes", name, [code])
