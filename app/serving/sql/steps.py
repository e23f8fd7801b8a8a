"""Working on text in SQL, with only what both dialects have."""

from collections.abc import Mapping, Sequence

from app.serving.sql.dialects import Dialect, text_literal


def steps(columns: Sequence[Mapping[str, str]], result: str, dialect: Dialect) -> str:
    """One value. Each step names some columns, which the later ones and the result may use."""
    tables = []
    for place, step in enumerate(columns):
        named = ", ".join(f"{value} AS {name}" for name, value in step.items())
        select = f"SELECT *, {named} FROM read_{place - 1}" if place else f"SELECT {named}"
        tables.append(f"read_{place} AS ({select} {dialect.fence})")
    return f"(WITH {', '.join(tables)} SELECT {result} FROM read_{len(tables) - 1})"


def replaced(text: str, replacements: Mapping[str, str], dialect: Dialect) -> str:
    for old, new in replacements.items():
        if old != new:
            text = f"replace({text}, {text_literal(old, dialect)}, {text_literal(new, dialect)})"
    return text
