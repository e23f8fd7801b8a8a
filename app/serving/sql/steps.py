"""Helpers for working on text in SQL, with only the functions that both dialects have."""

from collections.abc import Mapping, Sequence

from app.serving.sql.dialects import Dialect, text_literal

DIGITS = "'0123456789'"

Steps = list[dict[str, str]]


def steps(columns: Sequence[Mapping[str, str]], result: str, dialect: Dialect) -> str:
    """Computes one value in steps. A step names columns that later steps and `result` use."""
    tables = []
    for place, step in enumerate(columns):
        named = ", ".join(f"{value} AS {name}" for name, value in step.items())
        select = f"SELECT *, {named} FROM read_{place - 1}" if place else f"SELECT {named}"
        tables.append(f"read_{place} AS ({select} {dialect.fence})")
    return f"(WITH {', '.join(tables)} SELECT {result} FROM read_{len(tables) - 1})"


def before(text: str, rest: str) -> str:
    """Returns the start of `text`, given the `rest` that it ends with."""
    return f"substr({text}, 1, length({text}) - length({rest}))"


def whole(word: str) -> str:
    """Returns a word of up to six digits as an integer, and any other as NULL."""
    is_digits = f"length({word}) BETWEEN 1 AND 6 AND ltrim({word}, {DIGITS}) = ''"
    return f"CASE WHEN {is_digits} THEN CAST({word} AS integer) END"


def replaced(text: str, replacements: Mapping[str, str], dialect: Dialect) -> str:
    for old, new in replacements.items():
        if old != new:
            text = f"replace({text}, {text_literal(old, dialect)}, {text_literal(new, dialect)})"
    return text
