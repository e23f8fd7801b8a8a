"""Reads delimited text, by cutting it between rows into pieces that are parsed separately."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from statistics import multimode

import pyarrow as pa
from pyarrow import csv

from app.core.errors import InvalidError, TooLargeError, quoted
from app.tables.arrays import count
from app.tables.cells.matrix import is_mostly_plain
from app.tables.formats.dialect import find_delimiter, split_rows, with_whole_titles
from app.tables.formats.footer import data_rows, is_remark, note_footnotes
from app.tables.formats.layout import HEAD_ROWS, Layout, Row, find_layout
from app.tables.formats.quoting import find_quotes, last_row_end, runaway_quote
from app.tables.formats.source import ROW_FAULT, Piece, Source, usable_names
from app.tables.formats.wide import FEWEST_COLUMNS, WidePiece
from app.tables.limits import MAX_ROW_BYTES, MIB, check_width, rows_per_batch, rows_per_part
from app.tables.parsing.strings import PADDING, clean

# Each pair is a number of bytes and of lines that suffices to show a table's layout.
_ENOUGH_HEAD = ((0, 2 * HEAD_ROWS), (MIB // 4, 12), (2 * MIB, 10), (MAX_ROW_BYTES + 1, 2))
# The end of the file is never cut into a short piece, so that a footer stays with its table.
_TAIL_BYTES = 1 << 16
# Long cells would make a full part's rows too large to hold, so such a piece has fewer rows.
_MOST_BYTES_A_CELL = 12


@dataclass(frozen=True)
class _Shape:
    names: Sequence[str]
    # A row may stop short of the blank names at the end of the header.
    fewest_cells: int
    delimiter: str
    # Arrow's parser cannot skip spaces before a quote, nor runs of them between cells.
    is_spaced: bool
    piece_bytes: int


def read_delimited(source: Source, chunks: Iterator[bytes]) -> Iterator[Piece]:
    skipped = source.options.skip_rows or 0
    head, lines = _read_head(chunks, skipped)
    delimiter = source.options.delimiter
    if declared := re.fullmatch(r'(?i)"?sep=([\t -/:-@|~^])"?[,;\t]*\s*', "".join(lines[:1])):
        delimiter, skipped = delimiter or declared[1].replace('"', ","), max(skipped, 1)
    source.delimiter = delimiter = delimiter or find_delimiter(lines[skipped:])
    source.is_localised = delimiter == ";"
    if delimiter == " ":  # A space stands for any run of spaces and tabs.
        head, lines = head.replace(b"\t", b" "), [line.replace("\t", " ") for line in lines]
        chunks = (chunk.replace(b"\t", b" ") for chunk in chunks)

    rows = list(islice(split_rows(lines[skipped:], delimiter), HEAD_ROWS))
    check_width(max((len(row) for row, _ in rows), default=0))
    grid = [row for row, _ in rows]
    layout = find_layout(with_whole_titles(grid) if delimiter == " " else grid, source)
    above = skipped + (rows[layout.start - 1][1] if layout.start else 0)
    shape = _find_shape(layout, grid[layout.start :], lines[above:], source)

    is_wide = len(shape.names) >= FEWEST_COLUMNS and not shape.is_spaced
    is_wide = is_wide and is_mostly_plain(grid[layout.start :])

    start = sum(len(line.encode()) for line in lines[:above])
    if (opening := _runaway_in_header(head[:start], lines[:skipped], delimiter)) is not None:
        raise _runaway_error(head, opening, 1)
    for data, line, is_last in _cut(chain([head[start:]], chunks), shape, above + 1):
        piece = partial(_load, data, line, shape, source, line == above + 1, is_last)
        yield WidePiece(piece, data, shape.names, source, is_last) if is_wide else piece


def _read_head(chunks: Iterator[bytes], skipped: int) -> tuple[bytes, list[str]]:
    """Returns some bytes from the start of the file, and the first whole lines among them."""
    head, size = b"", 1 << 14
    while True:
        while len(head) <= size and (chunk := next(chunks, None)) is not None:
            head += chunk
        lines = head[:size].splitlines(keepends=True)
        is_whole, found = len(head) <= size, len(lines) - skipped
        if size > MAX_ROW_BYTES and found < 3 and not is_whole:
            raise _long_row_error(len(lines))
        if is_whole or any(size >= least and found > rows for least, rows in _ENOUGH_HEAD):
            wanted = lines if is_whole else lines[:-1]
            return head, [line.decode() for line in wanted[: skipped + 2 * HEAD_ROWS]]
        size += min(size, MIB)


def _runaway_in_header(top: bytes, skipped: Sequence[str], delimiter: str) -> int | None:
    start = sum(len(line.encode()) for line in skipped)
    top = top[start:]
    opening = runaway_quote(top, find_quotes(top, delimiter), delimiter, len(top))
    return None if opening is None else start + opening


def _find_shape(
    layout: Layout, rows: Sequence[Row], lines: Sequence[str], source: Source
) -> _Shape:
    delimiter = source.delimiter or ","
    rows = [row for row in rows if any(map(clean, row))]
    usual = min(multimode(map(len, rows)), default=0)
    if layout.header is None:
        header = [f"column_{position + 1}" for position in range(usual)]
        while header and not any(clean("".join(row[len(header) - 1 :])) for row in rows):
            header.pop()
    else:
        header = list(layout.header)
    if usual > len(header):
        if not any(clean("".join(row[len(header) :])) for row in rows):
            header += [""] * (usual - len(header))  # A delimiter ends every row.
        elif usual == len(header) + 1 and _has_row_names(rows, lines):
            header.insert(0, "")
    named = max((index + 1 for index, name in enumerate(header) if clean(name)), default=0)
    text = "".join(lines)
    spaced_quote = ' "' in text and re.search(rf'{re.escape(delimiter)} +"[^"]', text)
    is_spaced = delimiter == " " or bool(spaced_quote)
    cell_bytes = min(len(text) / max(1, len(lines) * len(header)), _MOST_BYTES_A_CELL)
    rows_a_piece = (rows_per_batch if source.every_row else rows_per_part)(len(header))
    piece_bytes = int(rows_a_piece * len(header) * cell_bytes)
    return _Shape(
        usable_names(header, source),
        min(len(header), max(named, usual)) if named else len(header),
        delimiter,
        is_spaced,
        max(piece_bytes, MIB),
    )


def _has_row_names(rows: Sequence[Row], lines: Sequence[str]) -> bool:
    """R's write.table starts each row with its quoted name, for which the header has no cell."""
    is_quoted = all(line.startswith('"') for line in lines if line.strip())
    is_numbered = all(row[0].isdecimal() for row in rows)
    return is_quoted and is_numbered and len({row[0] for row in rows}) == len(rows)


def _cut(
    chunks: Iterator[bytes], shape: _Shape, line: int
) -> Iterator[tuple[memoryview, int, bool]]:
    """Yields runs of whole rows, each with its first line's number and whether it is the last."""
    held: list[bytes] = []
    size = 0
    for chunk in chain(chunks, [None]):
        if chunk is not None:
            held.append(chunk)
            size += len(chunk)
            if size < shape.piece_bytes + _TAIL_BYTES:
                continue
        data = b"".join(held)
        quotes = find_quotes(data, shape.delimiter)
        end = size if chunk is None else last_row_end(data, quotes, size - _TAIL_BYTES)
        if (opening := runaway_quote(data, quotes, shape.delimiter, end)) is not None:
            raise _runaway_error(data, opening, line)
        if size - end > MAX_ROW_BYTES + _TAIL_BYTES:
            raise _long_row_error(line + _count_lines(data, end))
        if end or chunk is None:
            yield memoryview(data)[:end], line, chunk is None
        if chunk is None:
            return
        line += _count_lines(data, end)
        held, size = [data[end:]], size - end


def _count_lines(data: bytes, end: int) -> int:
    return count(data, "\n", end) or count(data, "\r", end)


def _load(
    data: memoryview, line: int, shape: _Shape, source: Source, is_first: bool, is_last: bool
) -> pa.Table:
    data = _without_remarks(data, shape, source) if is_last else data
    table = None if shape.is_spaced else _parse_fast(data, shape)
    if table is None:
        table = _parse_row_by_row(data, line, shape, source.every_row)
    return data_rows(table, source, is_first=is_first, is_last=is_last)


def _without_remarks(data: memoryview, shape: _Shape, source: Source) -> memoryview:
    """Drops remarks at the end of the file, which would otherwise pass for ragged rows."""
    end, last = len(data), ""
    for line in reversed(bytes(data[-_TAIL_BYTES:]).splitlines(keepends=True)[1:]):
        text = clean(line.decode())
        is_row = text.count(shape.delimiter) + 1 == len(shape.names) or '"' in text
        if text and (is_row or not is_remark(text)):
            break
        end, last = end - len(line), last or text
    if not last:
        return data
    note_footnotes(last, source)
    return data[:end]


def _parse_fast(data: memoryview, shape: _Shape) -> pa.Table | None:
    """Returns all cells as strings, or None if a row's length differs from the header's."""
    try:
        return csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            csv.ReadOptions(
                column_names=list(shape.names),
                use_threads=False,
                # Each block has a fixed cost for each column, so wide tables get larger blocks.
                block_size=max(MIB, len(shape.names) * 4096),
            ),
            csv.ParseOptions(
                delimiter=shape.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(shape.names) > 1,
                invalid_row_handler=lambda row: (
                    "error" if _is_filled([row.text], shape) else "skip"
                ),
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(shape.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None


def _is_filled(row: Row, shape: _Shape) -> bool:
    return any(cell.strip(PADDING + shape.delimiter) for cell in row)


def _parse_row_by_row(data: memoryview, line: int, shape: _Shape, every_row: bool) -> pa.Table:
    schema = pa.schema(dict.fromkeys([*shape.names, *[ROW_FAULT] * every_row], pa.string()))
    rows, batches = _checked_rows(data, line, shape, every_row), []
    while some := list(islice(rows, max(100, 100_000 // len(schema)))):
        columns = [[cell or None for cell in column] for column in zip(*some, strict=True)]
        batches.append(pa.record_batch(columns, schema=schema))
    return pa.Table.from_batches(batches, schema)


def _checked_rows(
    data: memoryview, line: int, shape: _Shape, every_row: bool
) -> Iterator[list[str]]:
    """Yields padded rows. With `every_row`, an extra cell holds the error of a ragged row."""
    width, read = len(shape.names), 0
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    for row, end in split_rows(lines, shape.delimiter):
        if shape.fewest_cells <= len(row) <= width:
            yield row + [""] * (width + every_row - len(row))
        elif _is_filled(row, shape):
            fault = (
                f"Line {line + read} has {len(row)} cell{'s' * (len(row) != 1)}, but the table has "
                f"{width} column{'s' * (width != 1)}: {quoted(shape.delimiter.join(row))}. Correct "
                "or remove the line, quoting any cell that holds the delimiter, or set `delimiter` "
                "or `skip_rows`."
            )
            if not every_row:
                raise InvalidError("ragged_row", fault)
            yield [*row[:width], *[""] * (width - len(row)), fault]
        read = end


def _runaway_error(data: bytes, opening: int, line: int) -> InvalidError:
    text = data[opening : opening + 200].decode(errors="ignore").splitlines()[0]
    return InvalidError(
        "unclosed_quote",
        f"The quote that opens on line {line + _count_lines(data, opening)}, at {quoted(text)}, is "
        "not closed. Close it; a quote within a quoted cell is written twice.",
    )


def _long_row_error(line: int) -> TooLargeError:
    return TooLargeError(
        "row_too_long",
        f"The row on line {line} is over the limit of {MAX_ROW_BYTES:,} bytes. Shorten it, or "
        "close the quote that it leaves open.",
    )
