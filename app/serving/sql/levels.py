"""Writes tables of level effects as SQL that finds a row's level in a few steps."""

import json
import struct
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from app.core.data.batches import even_slices
from app.core.formula.expressions import Name
from app.core.formula.level_effects import Components, LevelEffects
from app.core.model.predictor import Predictor
from app.core.table import Floats
from app.serving.sql.dialects import (
    DOUBLE,
    POSTGRESQL,
    SQLITE,
    Dialect,
    not_expressible,
    number_literal,
    text_literal,
)
from app.serving.sql.expressions import chain

# The time that SQLite takes to prepare a query grows with the square of its constants.
MAX_SQLITE_LEVELS = 20_000
MAX_POSTGRESQL_LEVELS = 300_000
_BRANCHES = 16


def spellings(level: str | float) -> list[str | float]:
    """The forms in which a database may hold the level: text may be in NFC or in NFD."""
    if not isinstance(level, str):
        return [level]
    return [*dict.fromkeys([level, unicodedata.normalize("NFD", level)])]


def level_literal(level: str | float, dialect: Dialect) -> str:
    return text_literal(level, dialect) if isinstance(level, str) else number_literal(level)


def check_level_count(predictor: Predictor, dialect: Dialect, copies: int) -> None:
    """`copies` is the number of times that the query holds each table of effects."""
    count = copies * sum(len(table.levels) for table in predictor.level_effects)
    count += sum(len(labels) for one in predictor.components for labels in one.labels)
    limit = MAX_SQLITE_LEVELS if dialect is SQLITE else MAX_POSTGRESQL_LEVELS
    if count > limit:
        raise not_expressible(f"it looks up {count:,} levels, and this dialect takes {limit:,}")


def level_effects(predictor: Predictor, dialect: Dialect) -> str:
    """The sum of all tables' effects, or NULL for levels that no training rows link."""
    tables = predictor.level_effects

    def linked(one: Components) -> str:
        pairs = zip(one.tables, one.labels, strict=True)
        first, second = (_by_level(tables[place], place, own, dialect) for place, own in pairs)
        return f"COALESCE({first} = {second}, TRUE)"

    total = chain([level_effect(predictor, table, dialect) for table in tables], "\n      + ")
    if not predictor.components:
        return total
    return f"CASE WHEN {chain([*map(linked, predictor.components)], ' AND ')} THEN {total} END"


def level_effect(predictor: Predictor, table: LevelEffects, dialect: Dialect) -> str:
    """One table's effect. It reads the row's level from the column `level_N`."""
    place = predictor.level_effects.index(table)
    name, value = f"level_{place}", _by_level(table, place, table.by_code, dialect)
    conditions = []
    if table.takes_any or predictor.unknown_category == "average":
        conditions.append(
            f"{name} IS NOT NULL" if table.type == "text" else f"abs({name}) < 1.79e308"
        )
    if predictor.imputes and isinstance(table.of, Name):
        conditions.append(f"{name} IS NULL")
    averaged = f"CASE WHEN {' OR '.join(conditions)} THEN {number_literal(table.otherwise)} END"
    return f"COALESCE({value}, {averaged})" if conditions else value


def _by_level(table: LevelEffects, place: int, by_code: Floats, dialect: Dialect) -> str:
    """The entry of `by_code` for the row's level, or NULL for an unknown level."""
    name, count = f"level_{place}", len(table.levels)
    pairs = zip(table.first_levels(count), by_code.tolist(), strict=False)
    values = {form: value for level, value in pairs for form in spellings(level)}
    if dialect is SQLITE:
        known = _search(name, sorted(values.items()))
    else:
        known = _look_up(name, values, table.type == "text")
    if table.gap is None:
        return known
    return f"CASE WHEN {name} IS NULL THEN {number_literal(by_code[count])} ELSE {known} END"


def _search(name: str, effects: Sequence[tuple[str | float, float]]) -> str:
    """A search tree of nested CASEs over the sorted levels. Any other level gives NULL."""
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
    """Looks the level up in one JSON constant.

    PostgreSQL would take minutes to compile so many CASEs. A number's key is its bytes, since its
    text depends on the session's settings.
    """
    if not is_text:
        effects = {struct.pack(">d", level + 0.0).hex(): one for level, one in effects.items()}
        name = f"encode(float8send({name} + 0), 'hex')"
    elif any("\0" in level for level in effects):
        raise not_expressible("a level holds a NUL character")
    document = text_literal(json.dumps(effects, ensure_ascii=False), POSTGRESQL)
    return f"CAST(CAST({document} AS jsonb) ->> {name} AS {DOUBLE})"
