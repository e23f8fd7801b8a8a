"""A model as one SELECT, written from the same terms and weights that /predict uses.

    SELECT input.*, (
        SELECT (SELECT <the weighted sum of the terms> FROM (SELECT <each factor's value>))
        FROM (SELECT <each input, as it is read>) AS cells WHERE <the inputs are sound>
    ) AS prediction FROM input

The factors stay shifted, as raw powers would lose digits.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from app.core.formula.expressions import Name
from app.core.formula.factors import Network
from app.core.formula.terms import INTERCEPT, networks_in, single
from app.core.model.distributions import numeric_names
from app.core.model.explain import Explaining, contribution_columns
from app.core.model.predictor import Predictor
from app.core.table import Floats
from app.serving.inputs import served_inputs
from app.serving.sql.answers import answer_stages, contribution_names, score_names, select_answer
from app.serving.sql.cells import read_cell
from app.serving.sql.dialects import (
    DOUBLE,
    SQLITE,
    Dialect,
    identifier,
    not_expressible,
    number_literal,
)
from app.serving.sql.expressions import ExpressionWriter, chain
from app.serving.sql.levels import check_level_count, level_effect, level_effects
from app.serving.sql.terms import TermWriter
from app.tables.parsing.meaning import plain_reading

# PostgreSQL takes 1,664 columns in a SELECT, and SQLite 2,000.
MAX_COLUMNS = 1_600
MAX_WEIGHTS = 300_000


def export_sql(
    predictor: Predictor,
    dialect: Dialect,
    table: str,
    probabilities: bool = False,
    explaining: Explaining | None = None,
) -> str:
    """With `explaining`, the query adds a column for the baseline and for each effect."""
    _check_expressible(predictor, dialect, 2 if explaining else 1)
    contributions = []
    if explaining:
        contributions = contribution_columns(
            explaining.contribution_names, predictor.response.label_names
        )
    expressions = ExpressionWriter(dialect, [one.name for one in predictor.inputs])
    with np.errstate(all="ignore"):
        stages = _stages(predictor, expressions, explaining)
    stages += answer_stages(predictor, dialect, probabilities, len(contributions))
    select = ""
    for number, columns in enumerate(stages):
        if len(columns) > MAX_COLUMNS:
            raise not_expressible(f"it needs more than {MAX_COLUMNS:,} columns in one SELECT")
        source = f"\n  FROM ({select} {dialect.fence}) AS stage_{number}" if select else ""
        select = "SELECT\n    " + ",\n    ".join(columns or ["0 AS unused"]) + source
    answer = (
        f"(SELECT ({select}\n)\nFROM {_cells(predictor, expressions)}\n"
        f"WHERE {_valid_inputs_condition(predictor, expressions)}\n)"
    )
    sql = select_answer(answer, predictor, dialect, table, probabilities, contributions)
    if dialect is SQLITE:
        _check_sqlite_parses(sql)
    return sql


def _stages(
    predictor: Predictor, expressions: ExpressionWriter, explaining: Explaining | None
) -> list[list[str]]:
    """Lists of columns, each computed from the list before it.

    The last list has the scores and any contributions.
    """
    terms, weights = predictor.terms, predictor.shifted_coefficients
    effect_sum: Callable[[Floats], str]
    if networks := networks_in(terms):
        stages, units = _network_stages(predictor, networks[0], expressions)
        effect_sum = partial(_linear, values=["1.0"] * predictor.intercept + units)
        scores = [*map(effect_sum, weights)]
    else:
        identities = predictor.identities.combinations if predictor.identities else weights[:0]
        writer = TermWriter(predictor, terms, np.vstack([weights, identities]), expressions)
        stages, scores = [writer.columns], [writer.weighted_sum(row) for row in weights]
        effect_sum = partial(writer.weighted_sum, sparse=True)
        if estimable := [*map(writer.satisfies, identities)]:
            scores[0] = f"CASE WHEN {chain(estimable, ' AND ')} THEN {scores[0]} END"
    for place, table in enumerate(predictor.level_effects):
        stages[-1].append(f"{expressions.write(table.of)} AS level_{place}")
    if predictor.level_effects:
        scores[0] += f"\n      + {level_effects(predictor, expressions.dialect)}"
    if offset := predictor.response.predicted_offset:
        # A stage sees only the stage before it and the row's cells, which the offset reads.
        scores = [f"{scores[0]} + {expressions.write(offset)}"]
    contributions = _contributions(explaining, effect_sum, expressions) if explaining else []
    names = [*score_names(predictor), *contribution_names(len(contributions))]
    values = zip([*scores, *contributions], names, strict=True)
    return [*stages, [f"{value} AS {name}" for value, name in values]]


def _contributions(
    explaining: Explaining, weighted_sum: Callable[[Floats], str], expressions: ExpressionWriter
) -> list[str]:
    """The baseline, each effect and any offset, class by class where there are more than two."""
    predictor, decomposition = explaining.predictor, explaining.decomposition
    offset, values = predictor.response.predicted_offset, []
    for baseline, effects in explaining.by_class():
        values.append(number_literal(baseline))
        for place, group in enumerate(decomposition.groups):
            weights = effects[:, [place]].toarray().ravel()
            parts = [weighted_sum(weights), number_literal(-decomposition.means @ weights)]
            parts += [level_effect(predictor, one, expressions.dialect) for one in group.tables]
            values.append(" + ".join(parts))
        values += [expressions.write(offset)] if offset else []
    return [f"CAST({value} AS {DOUBLE})" for value in values]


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
    """The subquery `cells`, which reads each input once."""
    dialect, columns, float32 = expressions.dialect, [], _float32_inputs(predictor)
    for one in served_inputs(predictor):
        # The column is qualified, as SQLite would read a quoted name that no column has as text.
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


def _valid_inputs_condition(predictor: Predictor, expressions: ExpressionWriter) -> str:
    conditions, required = [], set(predictor.required)
    for one in predictor.inputs:
        value = expressions.write(Name(one.name))
        if one.type != "text":
            value = value if one.name in required else f"COALESCE({value}, 0)"
            conditions.append(expressions.dialect.is_finite.format(value))
        elif one.name in required:
            conditions.append(f"{value} IS NOT NULL")
    return chain(conditions or ["TRUE"], "\n  AND ")


def _check_expressible(predictor: Predictor, dialect: Dialect, copies: int) -> None:
    """`copies` is the number of times that the query holds each weight."""
    networks = networks_in(predictor.terms)
    if networks and [len(term.factors) for term in predictor.terms[predictor.intercept :]] != [1]:
        raise not_expressible("it mixes a network with other features")
    count = predictor.shifted_coefficients.size + sum(
        layer.size for one in networks for layer in one.layers
    )
    count += int(np.count_nonzero(predictor.identities.combinations)) if predictor.identities else 0
    unwritten = sum(smooth.nodes - smooth.width for smooth, _ in predictor.design.smooths)
    count += unwritten * len(predictor.shifted_coefficients)
    if copies * count > MAX_WEIGHTS:
        raise not_expressible(f"it has more than {MAX_WEIGHTS:,} weights")
    if len(predictor.inputs) > MAX_COLUMNS:
        raise not_expressible(f"it has more than {MAX_COLUMNS:,} inputs")
    check_level_count(predictor, dialect, copies)
    folded = {one.name.encode().lower() for one in predictor.inputs}
    if dialect is SQLITE and len(folded) < len(predictor.inputs):
        raise not_expressible("SQLite cannot tell apart inputs whose names differ only by case")


def _check_sqlite_parses(sql: str) -> None:
    """SQLite's parser limits a query's depth, and reports that before it looks for the table."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute(f"EXPLAIN {sql}")
        except sqlite3.Error as error:
            if not str(error).startswith("no such "):
                raise not_expressible(f"it is nested too deeply for SQLite ({error})") from None
