"""Finds a dataset's columns in a file that is appended to it.

The file's own layout comes first. The options of earlier uploads were about other files, so they
are tried only when it does not give those columns.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import combinations

from app.core.errors import InvalidError, listed, quoted
from app.tables.datasets.append import base_names
from app.tables.formats import read_pieces
from app.tables.formats.source import Source
from app.tables.options import ReadOptions
from app.tables.storage.stored import Stored

_LAYOUT = ("delimiter", "skip_rows", "header", "encoding")
# Every sheet is opened to look for the dataset's columns, so their number is limited.
_MOST_SHEETS = 12


def has_other_layouts(source: Source, base: Stored) -> bool:
    """Tells whether there are other sheets or options to try. Reading must have begun."""
    has_sheets = len(source.sheets) > 1 and source.options.sheet is None
    return has_sheets or len(list(_layouts(source.options, base))) > 1


def fitting_source(source: Source, base: Stored) -> Source:
    """Returns the first way to read the file that gives the dataset's columns, or else its own."""
    sheets = source.sheets if len(source.sheets) > 1 and source.options.sheet is None else []
    if len(sheets) > _MOST_SHEETS:
        raise which_sheet("has the sheets", sheets)
    fitting = {}
    choices: Sequence[str | None] = [*sheets] or [source.options.sheet]
    for sheet in choices:
        for options in _layouts(source.options.model_copy(update={"sheet": sheet}), base):
            if _fits(_with_options(source, options), base):
                fitting[sheet or ""] = options
                break
    if len(fitting) > 1:
        raise which_sheet("has the dataset's columns in the sheets", list(fitting))
    chosen = _with_options(source, next(iter(fitting.values()), source.options))
    if sheets and fitting:
        detail = f"Sheet {quoted(next(iter(fitting)))} is read, as it has the dataset's columns."
        chosen.note("sheet", detail)
    return chosen


def _layouts(options: ReadOptions, base: Stored) -> Iterator[ReadOptions]:
    """Yields the options with each subset of the earlier layout options, the smallest first."""
    earlier = [
        (name, value)
        for name in _LAYOUT
        if getattr(options, name) is None and (value := getattr(base.options, name)) is not None
    ]
    for count in range(len(earlier) + 1):
        for some in combinations(earlier, count):
            yield options.model_copy(update=dict(some))


def _with_options(source: Source, options: ReadOptions) -> Source:
    return Source(
        source.upload,
        options,
        usual_encoding=source.usual_encoding,
        dataset_columns=source.dataset_columns,
    )


def _fits(source: Source, base: Stored) -> bool:
    with suppress(InvalidError, StopIteration), closing(read_pieces(source)) as pieces:
        names, wanted = next(pieces)().column_names, base.readings.keys()
        return wanted <= set(base_names(names, base)) <= wanted | source.unnamed
    return False


def which_sheet(has: str, sheets: list[str]) -> InvalidError:
    return InvalidError(
        "ambiguous_sheet",
        f"The workbook {has} {listed([quoted(name) for name in sheets])}. Say which one holds the "
        "rows to add, with `sheet`.",
        "sheet",
    )
