"""A script that reads a workbook on standard input and writes one sheet's rows as pickles.

calamine allocates a sheet's whole rectangle, and aborts the process if it cannot: a small workbook
with one cell far from the rest would end the service. Here it meets a limit and ends only this
script. To start quickly, the script imports nothing of the application.
"""

import json
import pickle
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

CPU_SECONDS = 120


def send(message: object) -> None:
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def send_rows(rows: Sequence[object], row_bytes: int) -> None:
    """In messages of a bounded size, however long the cells. A row past the bound is its size."""
    message = pickle.dumps(rows)
    if len(message) <= row_bytes:
        sys.stdout.buffer.write(message)
    elif len(rows) == 1:
        send(len(message))
    else:
        del message
        send_rows(rows[: len(rows) // 2], row_bytes)
        send_rows(rows[len(rows) // 2 :], row_bytes)


def looks_like_table(sheet: CalamineSheet) -> bool:
    """A cover or a page of notes has one column, or hardly any numbers."""
    rows = sheet.to_python(nrows=100)
    with_numbers = sum(any(type(cell) in (int, float) for cell in row) for row in rows)
    return sheet.width > 1 and with_numbers >= 3


def choose(book: CalamineWorkbook, wanted: str | None) -> CalamineSheet | None:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [sheet.name for sheet in sheets]
        by_key = {str(position): name for position, name in enumerate(names, 1)}
        by_key |= {name.strip().casefold(): name for name in names}
        name = by_key.get(wanted.strip().casefold())
        return None if name is None else book.get_sheet_by_name(name, load_merged_cells=False)
    largest = None
    for visible in [each for each in sheets if each.visible == SheetVisibleEnum.Visible] or sheets:
        sheet = book.get_sheet_by_name(visible.name, load_merged_cells=False)
        if looks_like_table(sheet):
            return sheet
        if largest is None or sheet.height * sheet.width > largest.height * largest.width:
            largest = sheet
    return largest


def main(wanted: str | None, skip_rows: int, piece_cells: int, row_bytes: int, memory: int) -> None:
    limits = {resource.RLIMIT_AS: memory, resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with suppress(ValueError):  # the limit is lower already, or the system has none
            resource.setrlimit(kind, (limit, limit))
    try:
        sys.stdin.buffer.seek(0)
        book = CalamineWorkbook.from_filelike(sys.stdin.buffer)
        sheet = choose(book, wanted)
        send((sheet and sheet.name, book.sheet_names))
        if sheet is not None and sheet.start is not None:
            rows = islice(sheet.iter_rows(empty_as_none=True), skip_rows, None)
            while some := list(islice(rows, max(100, piece_cells // sheet.width))):
                send_rows(some, row_bytes)
    except MemoryError:
        raise
    except BaseException as error:  # a panic in Rust is not an Exception
        if "limit exceeded" in str(error):
            raise
        send(str(error) or type(error).__name__)
    send(None)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
