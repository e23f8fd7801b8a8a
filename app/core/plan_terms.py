"""A run's inputs and featurizer as blank terms, checked against the table's columns."""

import math
from collections.abc import Sequence

from app.core.default_inputs import DefaultInputs, as_levels, default_inputs
from app.core.errors import InvalidError, Note, blaming, quoted
from app.core.formula import featurizers
from app.core.formula.binding import Columns, find_column, refuse_strays
from app.core.formula.expressions import Name, column_names, spell
from app.core.formula.factors import Category
from app.core.formula.terms import (
    Term,
    categories,
    input_names,
    smooth_of,
    with_named_references,
)
from app.core.plan_response import target_as_input
from app.core.spec import (
    Automatic,
    Custom,
    Learned,
    Polynomial,
    RunSpec,
)
from app.core.table import Column, Table, match_name


def plan_terms(
    request: RunSpec, target: str, table: Table, max_features: int
) -> tuple[list[Term], list[str] | None, list[Note]]:
    """With the inputs, which a custom featurizer does not list, and the warnings about them."""
    columns = {column.name: column for column in table.columns}
    warnings: list[Note] = []
    if isinstance(request.featurizer, Custom):
        inputs = None
        terms = _custom_terms(request, request.featurizer, columns, max_features)
    else:
        with blaming("inputs"):
            chosen, warnings = _inputs(request, table, max_features)
        inputs = [column.name for column in chosen]
        with blaming("featurizer"):
            terms = _generated_terms(request, chosen, max_features)
    if target in input_names(terms):
        raise target_as_input(target, "featurizer.features" if inputs is None else "inputs")
    if not terms and not request.intercept:
        raise InvalidError(
            "no_features", "With no inputs and no intercept, nothing is left to fit.", "inputs"
        )
    _check_width([term for term in terms if not smooth_of(term)], columns, request, max_features)
    return terms, inputs, warnings


def plan_inputs(request: RunSpec, table: Table, max_features: int) -> DefaultInputs:
    """What the request gets if it lists no `inputs`."""
    columns = {column.name: column for column in table.columns}
    named = [request.target, request.weights, request.cluster, *(request.absorb or ())]
    if request.offset is not None:
        with blaming("offset"):
            named += column_names(featurizers.expression_of(request.offset, columns))
    taken = {match_name(name, columns) for name in named if name}
    others = [column for column in table.columns if column.name not in taken]
    # A smooth's levels are not features.
    most = math.inf if isinstance(request.featurizer, Automatic) else max_features
    return default_inputs(others, table, request.imputes, most)


def _inputs(request: RunSpec, table: Table, max_features: int) -> tuple[list[Column], list[Note]]:
    if request.inputs is None:
        found = plan_inputs(request, table, max_features)
        chosen, warnings = found.inputs, found.warnings
    else:
        columns = {column.name: column for column in table.columns}
        chosen, warnings = [find_column(name, columns) for name in request.inputs], []
        if isinstance(request.featurizer, Automatic):
            # It has no place to write `category(x)`, so it reads them as it would by default.
            chosen = [as_levels(column, table.rows) for column in chosen]
    seen: set[str] = set()
    for column in chosen:
        refuse_strays(column)
        if column.name in seen:
            raise InvalidError(
                "repeated_input", f"The input {quoted(column.name)} is listed twice."
            )
        seen.add(column.name)
    return chosen, warnings


def _custom_terms(request: RunSpec, featurizer: Custom, columns: Columns, limit: int) -> list[Term]:
    if request.inputs is not None:
        raise InvalidError(
            "invalid_combination",
            "A custom featurizer names its own inputs: leave `inputs` out, and list a plain "
            "column in `features`.",
            "inputs",
        )
    # A feature that is listed twice, or again within `poly`, is one feature.
    terms: dict[object, Term] = {}
    for place, feature in enumerate(featurizer.features):
        with blaming(f"featurizer.features.{place}"):
            for term in featurizers.custom(feature, columns, limit):
                terms.setdefault((term.labels, frozenset(term.factors)), term)
            featurizers.check_feature_count(len(terms), limit)
    return with_named_references(list(terms.values()))


def _generated_terms(request: RunSpec, inputs: Sequence[Column], limit: int) -> list[Term]:
    match request.featurizer:
        case Polynomial(degree=degree, interactions=interactions):
            highest = max(degree) if isinstance(degree, list) else degree
            return featurizers.polynomial(inputs, highest, interactions, limit)
        case Learned(hidden=hidden) if inputs:
            return featurizers.learned(inputs, hidden)
        case Automatic():
            return featurizers.automatic(inputs)
    return featurizers.linear(inputs)


def _check_width(terms: list[Term], columns: Columns, request: RunSpec, limit: int) -> None:
    """The least that the count can be; training checks again once it knows the levels."""

    def levels(category: Category) -> int:
        known = isinstance(category.of, Name) and request.filter is None
        return (columns[column_names(category.of)[0]].distinct or 1) if known else 1

    count = sum(
        math.prod(
            max(levels(f) - 1, 1) if isinstance(f, Category) else f.width for f in term.factors
        )
        for term in terms
    )
    widest = max(categories(terms), key=levels, default=None)
    cause = ""
    if widest is not None and 2 * levels(widest) > count:
        cause = f", as {spell(widest.of)} has {levels(widest):,} levels"
    with blaming("featurizer"):
        featurizers.check_feature_count(count, limit, cause)
