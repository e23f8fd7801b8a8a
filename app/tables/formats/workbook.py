"""Reads spreadsheets, in a separate process for the reason that `workbook_process` gives."""

import pickle
import re
import subprocess
import sys
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime, time, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from app.core.errors import InvalidError, TooLargeError, listed, quoted
from app.core.table import match_name
from app.tables.formats.archives import DAMAGE, zip_members
from app.tables.formats.footer import data_rows
from app.tables.formats.layout import HEAD_ROWS, find_layout
from app.tables.formats.merged import MergedCells, merged_header
from app.tables.formats.source import (
    Piece,
    Source,
    as_text,
    from_python,
    note_durations,
    usable_names,
)
from app.tables.limits import (
    MAX_ROW_BYTES,
    MAX_WORKBOOK_BYTES,
    MIB,
    PART_BYTES,
    WORKBOOK_MEMORY_BYTES,
    check_size,
    check_width,
)
from app.tables.parsing.missing import MARKS
from app.tables.parsing.strings import clean

_ADVICE = "Save the sheet as CSV, which is streamed."
_SHEET = re.compile(r"(?i)content\.xml|xl/.*sheets/[^/]*")
_STYLES = re.compile(r"(?i)content\.xml|(xl/)?styles\.xml")
_PADDING = re.compile(
    rb'formatCode="(?:\[[^]"]{0,40}])?00+["_;]|min-integer-digits="(?:[2-9]|\d\d)"'
)


def read_workbook(source: Source) -> Iterator[Piece]:
    source.is_localised = True
    limit = min(MAX_WORKBOOK_BYTES, source.upload.max_bytes)
    file = source.upload.file(limit, "The workbook")
    with closing(_messages(file, limit, source)) as messages:
        sheet, sheets, ranges, padded = next(messages)
        source.sheets = sheets
        if sheet is None:
            raise InvalidError(
                "unknown_sheet",
                f"The workbook has no sheet {quoted(source.options.sheet or 'with cells')}. "
                f"Its sheets are {listed([quoted(name) for name in sheets])}.",
                "sheet",
            )
        if len(sheets) > 1 and source.options.sheet is None:
            others = listed([quoted(name) for name in sheets if name != sheet])
            source.note("sheet", f"Sheet {quoted(sheet)} is read. `sheet` picks another: {others}.")

        rows: Any = next(messages, [])
        check_width(len(rows[0]) if rows else 0)
        head = [[*map(as_text, row)] for row in rows[:HEAD_ROWS]]
        layout = merged_header(head, find_layout(head, source), ranges, source)
        header = layout.header or [f"column_{index + 1}" for index in range(len(rows[0]))]
        names = usable_names(header, source)
        source.zero_padded = {name: padded[n] for n, name in enumerate(names) if n in padded}
        merged = MergedCells(ranges, layout.start, header, limit)
        rows = rows[layout.start :]
        for index, following in enumerate(chain(messages, [None])):
            if merged.fill(rows):
                source.note("merged_cells", "A merged cell's value is read in each of its cells.")
            yield partial(_load, rows, names, source, index == 0, following is None)
            rows = following


def _inspect(file: IO[bytes], limit: int) -> tuple[bool, bool]:
    """Checks the size, and tells whether there may be merged cells, and formats like `00000`.

    Reading either would add half to the time of an ordinary workbook, which has neither.
    """
    if file.read(2) != b"PK":
        return True, False  # The older binary format, xls, is not a zip file.
    try:
        with zipfile.ZipFile(file) as archive:
            check_size(sum(m.file_size for m in archive.infolist()), limit, "The workbook", _ADVICE)
            members = zip_members(archive).items()
            sheets = [member.filename for path, member in members if _SHEET.fullmatch(path)]
            styles = [member for path, member in members if _STYLES.fullmatch(path)]
            return (
                any(name.endswith("bin") or _mentions_merging(archive, name) for name in sheets),
                any(_PADDING.search(archive.open(member).read(MIB)) for member in styles),
            )
    except DAMAGE as error:
        raise _unreadable(str(error)) from None


def _mentions_merging(archive: zipfile.ZipFile, name: str) -> bool:
    word, text = b"-spanned" if name == "content.xml" else b"mergeCell", b""
    with archive.open(name) as member:
        while chunk := member.read(MIB):
            if word in (text := text[-len(word) :] + chunk):
                return True
    return False


def _messages(file: IO[bytes], limit: int, source: Source) -> Generator[Any, None, None]:
    """Yields a description of the chosen sheet, and then lists of its rows."""
    options = source.options
    sizes = [PART_BYTES // 8, MAX_ROW_BYTES, WORKBOOK_MEMORY_BYTES]
    script = Path(__file__).with_name("workbook_process.py")
    with subprocess.Popen(
        [sys.executable, "-P", str(script)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[file.fileno()],
    ) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            # The process starts meanwhile, and leaves the file alone until it has the request.
            features = _inspect(file, limit)
            request = [file.fileno(), options.sheet, options.skip_rows or 0, *features, *sizes]
            pickle.dump(request, process.stdin)
            process.stdin.close()
            while (message := pickle.load(process.stdout)) is not None:
                if isinstance(message, str):
                    raise _unreadable(message)
                if isinstance(message, int):
                    check_size(message, MAX_ROW_BYTES, "A row", "Shorten its cells.")
                yield message
        except (EOFError, pickle.UnpicklingError):
            raise TooLargeError(
                "too_large",
                f"The workbook needs more than {WORKBOOK_MEMORY_BYTES:,} bytes of memory, or too "
                f"long, to open. A cell far outside the table can cause that. {_ADVICE}",
            ) from None
        finally:
            process.kill()


def _load(
    rows: Sequence[Sequence[object]],
    names: list[str],
    source: Source,
    is_first: bool,
    is_last: bool,
) -> pa.Table:
    columns: dict[str, Sequence[object]] = dict.fromkeys(names, ())
    columns.update(zip(names, zip(*rows, strict=True), strict=bool(rows)))
    durations = [name for name in names if timedelta in set(map(type, columns[name]))]
    note_durations(durations, source)
    columns |= {name: [*map(_as_seconds, columns[name])] for name in durations}
    for name, digits in source.zero_padded.items():
        if _is_text(name, columns[name], source):
            columns[name] = [_as_shown(cell, digits) for cell in columns[name]]
    arrays = [from_python(cells, source.options.decimal) for cells in columns.values()]
    table = pa.table(arrays, names)
    return data_rows(table, source, is_first=is_first, is_last=is_last)


def _is_text(name: str, cells: Sequence[object], source: Source) -> bool:
    known = source.dataset_columns or {}
    earlier = known.get(match_name(name, known) or "")
    kind = source.options.stated_types([name]).get(name) or (earlier and earlier.type)
    if kind:
        return kind == "text"
    return any(type(cell) is str and clean(cell).lower() not in ("", *MARKS) for cell in cells)


def _as_shown(cell: object, digits: int) -> object:
    text = as_text(cell)
    return text.zfill(digits) if type(cell) in (int, float) and text.isdecimal() else cell


def _as_seconds(cell: object) -> object:
    """Among durations, a cell that is formatted as a time of day is one too."""
    if isinstance(cell, time):
        cell = datetime.combine(datetime.min, cell) - datetime.min
    return cell.total_seconds() if isinstance(cell, timedelta) else cell


def _unreadable(reason: str) -> InvalidError:
    return InvalidError(
        "unreadable_file",
        f"The workbook cannot be opened ({reason[:200]}). Save it again, with no password, as xlsx "
        "or CSV.",
    )
