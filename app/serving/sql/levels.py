"""The effects of many levels as SQL, in forms that find a row's level in a few steps."""

import json
import struct
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from app.core.data.batches import even_slices
from app.core.formula.expressions import Name
from app.core.formula.level_effects import LevelEffects
from app.core.model.predictor import Predictor
from app.serving.sql.dialects import (
    DOUBLE,
    POSTGRESQL,
    SQLITE,
    Dialect,
    not_expressible,
    number_literal,
    text_literal,
)

# The time that SQLite takes to prepare a query grows with the square of its constants.
MAX_SQLITE_LEVELS = 20_000
MAX_POSTGRESQL_LEVELS = 300_000
_BRANCHES = 16


def spellings(level: str | float) -> list[str | float]:
    """Each form that a database may hold the level in."""
    if not isinstance(level, str):
        return [level]
    return [*dict.fromkeys([level, unicodedata.normalize("NFD", level)])]


def level_literal(level: str | float, dialect: Dialect) -> str:
    return text_literal(level, dialect) if isinstance(level, str) else number_literal(level)


def check_level_count(tables: Sequence[LevelEffects], dialect: Dialect) -> None:
    count = sum(len(table.levels) for table in tables)
    limit = MAX_SQLITE_LEVELS if dialect is SQLITE else MAX_POSTGRESQL_LEVELS
    if count > limit:
        raise not_expressible(
            f"it has effects for {count:,} levels, and this dialect takes {limit:,}"
        )


def level_effect(table: LevelEffects, name: str, predictor: Predictor, dialect: Dialect) -> str:
    """`name` is the column that holds the level."""
    pairs = zip(table.first_levels(len(table.levels)), table.effects.tolist(), strict=True)
    effects = {form: effect for level, effect in pairs for form in spellings(level)}
    is_text = table.type == "text"
    if dialect is SQLITE:
        value = _search(name, sorted(effects.items()))
    else:
        value = _look_up(name, effects, is_text)
    if table.takes_any or predictor.unknown_category == "average":
        is_finite = "TRUE" if is_text else f"abs({name}) < 1.79e308"
        value = f"COALESCE({value}, CASE WHEN {is_finite} THEN 0.0 END)"
    fills = predictor.imputes and isinstance(table.of, Name)
    gap = number_literal(table.gap or 0.0) if fills else "NULL"
    return f"CASE WHEN {name} IS NULL THEN {gap} ELSE {value} END"


def _search(name: str, effects: Sequence[tuple[str | float, float]]) -> str:
    """Nested CASEs over the sorted levels. Any other level gives NULL."""
    if len(effects) <= _BRANCHES:
        cases = [f"WHEN {level_literal(a, SQLITE)} THEN {number_literal(b)}" for a, b in effects]
        return f"CASE {name} {' '.join(cases)} END" if cases else "NULL"
    size = _BRANCHES
    while size * _BRANCHES < len(effects):
        size *= _BRANCHES
    groups = [effects[some] for some in even_slices(len(effects), size)]
    cases = [
        f"WHEN {name} <= {level_literal(group[-1][0], SQLITE)} THEN {_search(name, group)}"
        for group in groups
    ]
    return "CASE " + "\n".join(cases) + " END"


def _look_up(name: str, effects: Mapping[Any, float], is_text: bool) -> str:
    """In one constant, as PostgreSQL would take minutes to compile so many CASEs.

    A number's key is its bytes, since its text depends on the session's settings.
    """
    if not is_text:
        effects = {struct.pack(">d", level + 0.0).hex(): one for level, one in effects.items()}
        name = f"encode(float8send({name} + 0), 'hex')"
    elif any("\0" in level for level in effects):
        raise not_expressible("a level holds a NUL character")
    document = text_literal(json.dumps(effects, ensure_ascii=False), POSTGRESQL)
    return f"CAST(CAST({document} AS jsonb) ->> {name} AS {DOUBLE})"
