"""Spreadsheets. They are opened in a process of their own, which `workbook_process` explains."""

import json
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from app.core.errors import InvalidError, TooLargeError, listed, quoted
from app.tables.formats.footer import data_rows
from app.tables.formats.layout import HEAD_ROWS, find_layout
from app.tables.formats.source import Piece, Source, as_text, from_python, usable_names
from app.tables.limits import (
    MAX_ROW_BYTES,
    MAX_WORKBOOK_BYTES,
    PART_BYTES,
    WORKBOOK_MEMORY_BYTES,
    check_size,
    check_width,
)

_ADVICE = "Save the sheet as CSV, which is streamed."


def read_workbook(source: Source) -> Iterator[Piece]:
    source.is_localised = True
    limit = min(MAX_WORKBOOK_BYTES, source.upload.max_bytes)
    file = source.upload.file(limit, "The workbook")
    _check_archive(file, limit)
    with closing(_messages(file, source)) as messages:
        sheet, sheets = next(messages)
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
        layout = find_layout([[*map(as_text, row)] for row in rows[:HEAD_ROWS]], source)
        header = layout.header or [f"column_{index + 1}" for index in range(len(rows[0]))]
        names = usable_names(header, source)
        rows = rows[layout.start :]
        for index, following in enumerate(chain(messages, [None])):
            yield partial(_load, rows, names, source, index == 0, following is None)
            rows = following


def _check_archive(file: IO[bytes], limit: int) -> None:
    if file.read(2) != b"PK":
        return  # the older binary format, which is not compressed
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
        raise _unreadable(str(error)) from None
    check_size(sum(member.file_size for member in members), limit, "The workbook", _ADVICE)
    if not any(member.filename.lower().endswith((".xml", ".bin")) for member in members):
        raise InvalidError(
            "unsupported_format",
            "The file is a zip archive, not a workbook. Unzip it, and send the table inside.",
        )


def _messages(file: IO[bytes], source: Source) -> Generator[Any, None, None]:
    """The chosen sheet's name with all the names, and then lists of its rows."""
    options = source.options
    sizes = [PART_BYTES // 8, MAX_ROW_BYTES, WORKBOOK_MEMORY_BYTES]
    request = [options.sheet, options.skip_rows or 0, *sizes]
    script = Path(__file__).with_name("workbook_process.py")
    command = [sys.executable, "-P", str(script), json.dumps(request)]
    with subprocess.Popen(
        command, stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout is not None
        try:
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
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    table = pa.table([from_python(column) for column in columns], names)
    return data_rows(table, source, is_first=is_first, is_last=is_last)


def _unreadable(reason: str) -> InvalidError:
    return InvalidError(
        "unreadable_file",
        f"The workbook cannot be opened ({reason[:200]}). Save it again, with no password, as xlsx "
        "or CSV.",
    )
