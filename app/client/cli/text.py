"""Formats text for a terminal or a pipe. Nothing is cut or wrapped, and controls are escaped."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

DIGITS = 7
# Control characters, line breaks and changes of direction are escaped, as a terminal obeys them.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_IN_LINES = re.compile(f"[{_CONTROLS}]")
_IN_ONE_LINE = re.compile(rf"[\t\n{_CONTROLS}]")


def one_line(text: str) -> str:
    return _IN_ONE_LINE.sub(_escape, text)


def escape_controls(lines: str) -> str:
    return _IN_LINES.sub(_escape, lines)


def _escape(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "true" if value else "false"
        case float():
            # Large numbers are printed in full, until their last digits would be rounding noise.
            return f"{value:.0f}" if 10**DIGITS <= abs(value) < 1e15 else f"{value:.{DIGITS}g}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return one_line(str(value))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lays out a table. A column whose heading starts with `>` is aligned to the right."""
    from rich.cells import cell_len

    lines = [[cell(heading.removeprefix(">")) for heading in headings]]
    lines += [[cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(text: str, heading: str, width: int) -> str:
        room = " " * (width - cell_len(text))
        return room + text if heading.startswith(">") else text + room

    return "\n".join("  ".join(map(padded, line, headings, widths)).rstrip() for line in lines)


def filled_columns(columns: dict[str, list[Any]]) -> str:
    filled = {name: cells for name, cells in columns.items() if cells.count(None) < len(cells)}
    return table(list(filled), zip(*filled.values(), strict=True))


def p_value(value: float | None) -> float | str | None:
    return "<1e-300" if value is not None and value < 1e-300 else rounded(value, 3)


def rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else float(f"{value:.{digits}g}")
