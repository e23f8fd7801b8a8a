"""Defines the limits of an upload, and the size of the pieces that it is read in."""

from app.core.errors import TooLargeError, quoted

MIB = 1 << 20

MAX_COLUMNS = 20_000
MAX_NAME_LENGTH = 1_000
MAX_CELL_BYTES = MIB
MAX_ROW_BYTES = 16 * MIB
MAX_JSON_DEPTH = 64

# A JSON document and a workbook cannot be streamed, so each has a limit of its own, which counts
# bytes after decompression.
MAX_JSON_BYTES = 256 * MIB
MAX_WORKBOOK_BYTES = 512 * MIB
WORKBOOK_MEMORY_BYTES = 2048 * MIB

# Parquet and Arrow are unpacked in blocks (a page, a buffer), one for each column at a time.
MAX_BLOCK_BYTES = 256 * MIB
MAX_UNPACKED_BYTES = 1024 * MIB

PART_BYTES = 8 * MIB
_FEW_ROWS = 4096


def rows_per_part(columns: int) -> int:
    """Each column of each part has a fixed cost, so wide tables get up to 4 times the size."""
    rows = max(1, PART_BYTES // (8 * max(1, columns)))
    return max(rows, min(4 * rows, _FEW_ROWS))


def rows_per_batch(columns: int) -> int:
    """Rows that are being scored keep their text in memory, so fewer are read at a time."""
    rows = rows_per_part(columns)
    return max(rows // 4, min(rows, _FEW_ROWS))


def check_size(size: int, limit: int, what: str = "The file", advice: str = "") -> None:
    if size > limit:
        advice = advice or "Send it in several pieces, joined with `extends`."
        raise TooLargeError(
            "too_large", f"{what} is over the limit of {limit:,} bytes, uncompressed. {advice}"
        )


def check_unpacked(block: int, at_once: int) -> None:
    advice = "Write the file in smaller batches or row groups."
    check_size(block, MAX_BLOCK_BYTES, "A compressed block", advice)
    check_size(at_once, MAX_UNPACKED_BYTES, "A compressed batch", advice)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLargeError(
            "too_many_columns",
            f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Leave out those that the model does not need.",
        )


def check_cell(size: int, column: str) -> None:
    if size > MAX_CELL_BYTES:
        raise TooLargeError(
            "cell_too_long",
            f"A cell of column {quoted(column)} has {size:,} bytes, and the limit is "
            f"{MAX_CELL_BYTES:,}. Shorten it, or leave the column out.",
        )


def check_cell_count(cells: int, max_bytes: int) -> None:
    """Counts each cell as at least a byte, as a tiny sparse file could otherwise fill the disk."""
    check_size(cells, max_bytes, "The table")
