"""A model as one SELECT, written from the same terms and weights that /predict uses.

    SELECT input.*, (
        SELECT (SELECT <the weighted sum of the terms> FROM (SELECT <each factor's value>))
        FROM (SELECT <each input, as it is read>) AS cells WHERE <the inputs are sound>
    ) AS prediction FROM input

The factors stay shifted, as raw powers would lose digits.
"""

import sqlite3
from contextlib import closing
from typing import Any

import numpy as np

from app.core.formula.expressions import Name
from app.core.formula.factors import Network
from app.core.formula.terms import INTERCEPT, networks_in, single
from app.core.model.distributions import numeric_names
from app.core.model.predictor import Predictor
from app.core.table import Floats
from app.serving.inputs import served_inputs
from app.serving.sql.answers import answer_stages, score_names, select_answer
from app.serving.sql.cells import read_cell
from app.serving.sql.dialects import (
    SQLITE,
    Dialect,
    identifier,
    not_expressible,
    number_literal,
)
from app.serving.sql.expressions import ExpressionWriter, chain
from app.serving.sql.levels import check_level_count, level_effects
from app.serving.sql.terms import TermWriter
from app.tables.parsing.meaning import plain_reading

# PostgreSQL takes 1,664 columns in a SELECT, and SQLite 2,000.
MAX_COLUMNS = 1_600
MAX_WEIGHTS = 300_000


def export_sql(
    predictor: Predictor, dialect: Dialect, table: str, probabilities: bool = False
) -> str:
    _check_expressible(predictor, dialect)
    expressions = ExpressionWriter(dialect, {one.name: one.type for one in predictor.inputs})
    with np.errstate(all="ignore"):
        stages = _stages(predictor, expressions)
    stages += answer_stages(predictor, dialect, probabilities)
    select = ""
    for number, columns in enumerate(stages):
        if len(columns) > MAX_COLUMNS:
            raise not_expressible(f"it needs more than {MAX_COLUMNS:,} columns in one SELECT")
        source = f"\n  FROM ({select} {dialect.fence}) AS stage_{number}" if select else ""
        select = "SELECT\n    " + ",\n    ".join(columns or ["0 AS unused"]) + source
    answer = (
        f"(SELECT ({select}\n)\nFROM {_cells(predictor, expressions)}\n"
        f"WHERE {_soundness(predictor, expressions)}\n)"
    )
    sql = select_answer(answer, predictor, dialect, table, probabilities)
    if dialect is SQLITE:
        _check_sqlite_parses(sql)
    return sql


def _stages(predictor: Predictor, expressions: ExpressionWriter) -> list[list[str]]:
    """Lists of columns, each computed from the one before. The last has the scores."""
    terms, weights = predictor.terms, predictor.shifted_coefficients
    networks = networks_in(terms)
    if not networks:
        identities = predictor.identities.combinations if predictor.identities else weights[:0]
        writer = TermWriter(predictor, terms, np.vstack([weights, identities]), expressions)
        stages, scores = [writer.columns], [writer.weighted_sum(row) for row in weights]
        if estimable := [*map(writer.keeps_to, identities)]:
            scores[0] = f"CASE WHEN {chain(estimable, ' AND ')} THEN {scores[0]} END"
    else:
        stages, units = _network_stages(predictor, networks[0], expressions)
        constant = ["1.0"] if predictor.intercept else []
        scores = [_linear(row, constant + units) for row in weights]
    for place, table in enumerate(predictor.level_effects):
        stages[-1].append(f"{expressions.write(table.of)} AS level_{place}")
    if predictor.level_effects:
        scores[0] += f"\n      + {level_effects(predictor, expressions.dialect)}"
    if offset := predictor.response.offset:
        # Each stage sees only the one before, but for the row itself.
        scores = [f"{scores[0]} + {expressions.write(offset)}"]
    names = score_names(predictor)
    stages.append([f"{score} AS {name}" for score, name in zip(scores, names, strict=True)])
    return stages


def _network_stages(
    predictor: Predictor, network: Network, expressions: ExpressionWriter
) -> tuple[list[list[str]], list[str]]:
    """The stages up to the last hidden layer, and the names of that layer's units."""
    terms = [*(single(factor, "") for factor in network.inputs), INTERCEPT]
    writer = TermWriter(predictor, terms, network.layers[0], expressions)
    stages, units = [writer.columns], list[str]()
    for depth, layer in enumerate(network.layers):
        sums = [
            _linear(row, [*units, "1.0"]) if depth else writer.weighted_sum(row) for row in layer
        ]
        units = [f"hidden_{depth}_{place}" for place in range(len(sums))]
        stages.append([f"tanh({one}) AS {unit}" for one, unit in zip(sums, units, strict=True)])
    return stages, units


def _linear(weights: Floats, values: list[str]) -> str:
    pairs = zip(weights.tolist(), values, strict=True)
    return chain([f"{number_literal(weight)} * {value}" for weight, value in pairs], " + ")


def _cells(predictor: Predictor, expressions: ExpressionWriter) -> str:
    dialect, columns, float32 = expressions.dialect, [], _float32_inputs(predictor)
    for one in served_inputs(predictor):
        # With its table: SQLite would read a quoted name that no column has as text.
        column, reading = f"input.{identifier(one.name)}", one.reading or plain_reading(one.type)
        cell = read_cell(column, reading, dialect, as_float32=one.name in float32)
        columns.append(f"{cell} AS {expressions.columns[one.name]}")
    return "(SELECT\n    " + ",\n    ".join(columns or ["0"]) + f" {dialect.fence}) AS cells"


def _float32_inputs(predictor: Predictor) -> set[str]:
    """The inputs that were 32-bit floats in training, judged by the values that the model kept.

    Such an input has values like 0.10000000149011612, where one from a text file has 0.1.
    """
    seen: dict[str, list[Any]] = {
        one.name: [one.min, one.max, *(one.levels or ())]
        for one in predictor.inputs
        if one.type == "number"
    }
    for table in predictor.level_effects:
        if isinstance(table.of, Name) and table.of.name in seen:
            seen[table.of.name] += table.first_levels(100)
    if predictor.distributions:
        deciles = predictor.distributions.quantiles.tolist()
        for name, own in zip(numeric_names(predictor.inputs), deciles, strict=True):
            seen.get(name, []).extend(own)
    return {name for name, values in seen.items() if _are_float32(np.array(values, float))}


def _are_float32(values: Floats) -> bool:
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    decimals = rounded.astype(str).astype(float)
    return bool((rounded == values).all() and (decimals != values).any())


def _soundness(predictor: Predictor, expressions: ExpressionWriter) -> str:
    conditions, required = [], set(predictor.required)
    for one in predictor.inputs:
        value = expressions.write(Name(one.name))
        if one.type != "text":
            value = value if one.name in required else f"COALESCE({value}, 0)"
            conditions.append(expressions.dialect.is_finite.format(value))
        elif one.name in required:
            conditions.append(f"{value} IS NOT NULL")
    return chain(conditions or ["TRUE"], "\n  AND ")


def _check_expressible(predictor: Predictor, dialect: Dialect) -> None:
    networks = networks_in(predictor.terms)
    if networks and [len(term.factors) for term in predictor.terms[predictor.intercept :]] != [1]:
        raise not_expressible("it mixes a network with other features")
    count = predictor.shifted_coefficients.size + sum(
        layer.size for one in networks for layer in one.layers
    )
    count += int(np.count_nonzero(predictor.identities.combinations)) if predictor.identities else 0
    unwritten = sum(smooth.nodes - smooth.width for smooth, _ in predictor.design.smooths)
    count += unwritten * len(predictor.shifted_coefficients)
    if count > MAX_WEIGHTS:
        raise not_expressible(f"it has more than {MAX_WEIGHTS:,} weights")
    if len(predictor.inputs) > MAX_COLUMNS:
        raise not_expressible(f"it has more than {MAX_COLUMNS:,} inputs")
    check_level_count(predictor, dialect)
    folded = {one.name.encode().lower() for one in predictor.inputs}
    if dialect is SQLITE and len(folded) < len(predictor.inputs):
        raise not_expressible("SQLite cannot tell apart inputs whose names differ only by case")


def _check_sqlite_parses(sql: str) -> None:
    """Its parser has limits of depth, which it reports before it looks for the table."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute(f"EXPLAIN {sql}")
        except sqlite3.Error as error:
            if not str(error).startswith("no such "):
                raise not_expressible(f"it is too intricate for SQLite ({error})") from None
