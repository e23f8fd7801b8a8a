"""A script that reads a request on standard input, and writes one sheet's rows as pickles.

calamine allocates a sheet's whole rectangle, and aborts the process if it cannot. A small workbook
with one cell far from the rest would so end the service, but here it ends only this script. To
start quickly, the script imports nothing of the application.
"""

import os
import pickle
import re
import resource
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import BufferedReader
from itertools import islice
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

CPU_SECONDS = 120
# A column's number format is judged by this many of the sheet's first cells.
SAMPLED_CELLS = 20_000
# A locale, a margin such as `_)` and the sections after `;` leave the zeros as they are.
ZEROS = r"(?:\[\$-[^]]*])?(0+)(?:_.)?(?:;.*)?"
OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

# A range is its first and last cell, each as a row and a column.
Range = tuple[tuple[int, int], tuple[int, int]]


def send(message: object) -> None:
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def send_rows(rows: Sequence[object], row_bytes: int) -> None:
    """Sends rows in messages of a bounded size. For a single row past the bound, sends its size."""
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
    """Tells a table from a cover or a page of notes, which has one column or hardly any numbers."""
    rows = sheet.to_python(nrows=100)
    with_numbers = sum(any(type(cell) in (int, float) for cell in row) for row in rows)
    return sheet.width > 1 and with_numbers >= 3


def choose(book: CalamineWorkbook, wanted: str | None, merged: bool) -> CalamineSheet | None:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [sheet.name for sheet in sheets]
        by_key = {str(position): name for position, name in enumerate(names, 1)}
        by_key |= {name.strip().casefold(): name for name in names}
        name = by_key.get(wanted.strip().casefold())
        return None if name is None else book.get_sheet_by_name(name, load_merged_cells=merged)
    largest = None
    for visible in [each for each in sheets if each.visible == SheetVisibleEnum.Visible] or sheets:
        sheet = book.get_sheet_by_name(visible.name, load_merged_cells=merged)
        if looks_like_table(sheet):
            return sheet
        if largest is None or sheet.height * sheet.width > largest.height * largest.width:
            largest = sheet
    return largest


def is_ods(file: BufferedReader) -> bool:
    import zipfile

    return zipfile.is_zipfile(file) and "content.xml" in zipfile.ZipFile(file).namelist()


def ods_cells(file: BufferedReader, sheet: str) -> Iterator[tuple[int, int, Any]]:
    """Yields the row, the column and the XML element of each cell of an OpenDocument sheet."""
    import zipfile
    from xml.etree.ElementTree import iterparse

    name, row = None, 0
    content = zipfile.Path(file, "content.xml").open("rb")
    for event, element in iterparse(content, ["start", "end"]):
        if event == "start" and element.tag == TABLE + "table":
            name, row = element.get(TABLE + "name"), 0
        elif event == "end" and element.tag == TABLE + "table-row":
            column = 0
            for cell in element if name == sheet else ():
                yield row, column, cell
                column += int(cell.get(TABLE + "number-columns-repeated", 1))
            row += int(element.get(TABLE + "number-rows-repeated", 1))
            element.clear()


def ods_ranges(file: BufferedReader, sheet: str) -> Iterator[Range]:
    """Yields an OpenDocument sheet's merged cells, which calamine does not give."""
    for row, column, cell in ods_cells(file, sheet):
        down = int(cell.get(TABLE + "number-rows-spanned", 1)) - 1
        across = int(cell.get(TABLE + "number-columns-spanned", 1)) - 1
        if down or across:
            yield (row, column), (row + down, column + across)


def xlsx_widths(file: BufferedReader, sheet: str) -> Iterator[tuple[int, int]]:
    """Yields each cell's column and width.

    The width is 5 for a number in the format `00000`, 0 for other numbers and -1 for other cells.
    """
    import zipfile
    from xml.etree.ElementTree import iterparse, parse

    archive = zipfile.ZipFile(file)
    paths = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    book, links, styles = (
        parse(archive.open(paths[f"xl/{name}"]))
        for name in ("workbook.xml", "_rels/workbook.xml.rels", "styles.xml")
    )
    codes = {
        one.get("numFmtId"): one.get("formatCode", "") for one in styles.iterfind(".//{*}numFmt")
    }
    used = [codes.get(one.get("numFmtId"), "") for one in styles.iterfind("{*}cellXfs/{*}xf")]
    widths = [len(found[1]) if (found := re.fullmatch(ZEROS, code)) else 0 for code in used]
    entry = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = next(one.get("Target", "") for one in links.getroot() if one.get("Id") == link)
    for _, row in iterparse(archive.open(paths["xl/" + target.lower().removeprefix("/xl/")])):
        if row.tag.endswith("}row"):
            for place, cell in enumerate(row):
                letters = cell.get("r", "").rstrip("0123456789")
                column = sum((ord(one) - 64) * 26**n for n, one in enumerate(reversed(letters))) - 1
                is_number = cell.get("t", "n") == "n" and len(cell)
                yield (
                    (column if letters else place),
                    widths[int(cell.get("s", 0))] if is_number else -1,
                )
            row.clear()


def ods_widths(file: BufferedReader, sheet: str) -> Iterator[tuple[int, int]]:
    """Does what `xlsx_widths` does, from the text that OpenDocument keeps beside each number."""
    for _, column, cell in ods_cells(file, sheet):
        shown = "".join(cell.itertext())
        is_padded = cell.get(OFFICE + "value") and shown.isdecimal() and shown.startswith("0")
        yield column, len(shown) if is_padded and len(shown) > 1 else -1


def padded_columns(file: BufferedReader, sheet: CalamineSheet) -> dict[int, int]:
    """Returns the digits of each column whose first numbers are shown with leading zeros."""
    from collections import Counter

    cells = (ods_widths if is_ods(file) else xlsx_widths)(file, sheet.name)
    counts = Counter[tuple[int, int]]()
    with suppress(KeyError, IndexError, ValueError, RuntimeError):  # The styles are damaged.
        counts.update(islice(cells, SAMPLED_CELLS))
    start = sheet.start[1] if sheet.start else 0
    commonest = {column: width for (column, width), _ in counts.most_common()[::-1] if width >= 0}
    return {column - start: width for column, width in commonest.items() if 2 <= width <= 100}


def as_sent(ranges: Iterable[Range], sheet: CalamineSheet, skip_rows: int) -> list[tuple[int, ...]]:
    """Returns each range's top, left, exclusive bottom and right, counted in the rows sent."""
    start = sheet.start[1] if sheet.start else 0
    return sorted(
        (top - skip_rows, left - start, bottom + 1 - skip_rows, min(right + 1 - start, sheet.width))
        for (top, left), (bottom, right) in ranges
        if skip_rows <= top <= bottom and start <= left <= right and left < start + sheet.width
    )


def main(
    descriptor: int,
    wanted: str | None,
    skip_rows: int,
    is_merged: bool,
    has_padding: bool,
    piece_cells: int,
    row_bytes: int,
    memory: int,
) -> None:
    limits = {resource.RLIMIT_AS: memory, resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with suppress(ValueError):  # The limit is lower already, or the system has none.
            resource.setrlimit(kind, (limit, limit))
    try:
        file = os.fdopen(descriptor, "rb")
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        is_merged_ods = is_merged and is_ods(file)
        sheet = choose(book, wanted, is_merged and not is_merged_ods)
        ranges = []
        if sheet is not None and is_merged:
            found = ods_ranges(file, sheet.name) if is_merged_ods else sheet.merged_cell_ranges
            ranges = as_sent(found, sheet, skip_rows)
        padded = padded_columns(file, sheet) if sheet is not None and has_padding else {}
        send((sheet and sheet.name, book.sheet_names, ranges, padded))
        if sheet is not None and sheet.start is not None:
            rows = islice(sheet.iter_rows(empty_as_none=True), skip_rows, None)
            while some := list(islice(rows, max(100, piece_cells // sheet.width))):
                send_rows(some, row_bytes)
    except MemoryError:
        raise
    except BaseException as error:  # A panic in Rust is not an Exception.
        if "limit exceeded" in str(error):
            raise
        send(str(error) or type(error).__name__)
    send(None)


if __name__ == "__main__":
    main(*pickle.load(sys.stdin.buffer))
