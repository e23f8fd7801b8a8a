"""Checks a request against a table's columns and fills in its defaults, without reading a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from app.core.design.response import Response, label_number
from app.core.errors import InvalidError, Note, blaming, quoted
from app.core.families.binomial import Binomial
from app.core.families.gaussian import Gaussian
from app.core.formula import featurizers
from app.core.formula.binding import (
    Columns,
    bind,
    bind_number,
    find_column,
    refuse_non_numeric_cells,
)
from app.core.formula.codes import is_group_id
from app.core.formula.expressions import Name, column_names, spell
from app.core.formula.factors import Category
from app.core.formula.parser import parse
from app.core.formula.terms import (
    INTERCEPT,
    Term,
    categories,
    feature_names,
    input_names,
    smooth_of,
    with_named_references,
    with_reference_levels,
)
from app.core.formula.trends import time_of, timestamp_of_trend
from app.core.reports import RowRange, Task
from app.core.request.default_inputs import (
    DefaultInputs,
    as_levels,
    default_inputs,
    has_many_numbers,
    numbers_as_text,
)
from app.core.request.monotone import check_directions, named_directions
from app.core.request.rules import check_combinations, check_initial, check_smooths
from app.core.request.spec import (
    Automatic,
    Custom,
    GradientDescent,
    Learned,
    Polynomial,
    RunSpec,
    Validation,
)
from app.core.request.usable_rows import Filter, check_column, match_columns
from app.core.table import Column, Table, match_name

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Plan:
    """A request that has been checked against the table's columns, with its blank terms."""

    # The request is what the user gave, and the spec has its defaults filled in.
    request: RunSpec
    spec: RunSpec
    response: Response
    filter: Filter | None
    # The terms are blank: their levels, knots and reference levels are set later, from the rows of
    # each fit. They go up to the highest degree that a search will try.
    terms: list[Term]
    inputs: list[Column]
    warnings: list[Note]
    max_features: int
    # `groupings` are the columns of clusters and of validation splits, which only training reads.
    groupings: list[Column]
    # `time` is the input along which a regression forecasts, if it has one.
    time: str | None = None
    # A nightly run leaves out the `suspect_rows`, which the live version has found to be corrupt.
    suspect_rows: tuple[RowRange, ...] = ()

    @property
    def imputes(self) -> bool:
        return self.spec.imputes

    @property
    def has_smooths(self) -> bool:
        return any(map(smooth_of, self.terms))

    @property
    def has_only_smooths(self) -> bool:
        return self.has_smooths and all(smooth_of(term) or term == INTERCEPT for term in self.terms)

    @property
    def can_memorize(self) -> bool:
        """Whether the model's flexibility is learned from the rows, so that copies mislead it."""
        return self.has_smooths or isinstance(self.spec.featurizer, Learned)

    def shrinks(self, strength: float | None) -> bool:
        """Whether every coefficient is penalized at this strength."""
        return bool(strength) if self.spec.penalty else isinstance(self.spec.featurizer, Learned)

    def blank_terms(self, degree: int | None, penalized: bool) -> list[Term]:
        terms = [term for term in self.terms if degree is None or len(term.factors) <= degree]
        return with_reference_levels(terms, only_named=penalized)


def plan_run(
    request: RunSpec, table: Table, validation_table: Table | None, max_features: int
) -> Plan:
    columns = {column.name: column for column in table.columns}
    request = _with_groupings(request, columns)
    request = request.model_copy(update={"monotone": named_directions(request, columns)})
    response = plan_response(request, columns)
    row_filter = filter_of(request.filter, columns)
    terms, inputs, warnings = plan_terms(request, response.target, table, max_features)
    plain = [term for term in terms if not smooth_of(term)]
    if len(plain) < len(terms):
        check_smooths(request)
    shrunk = isinstance(request.featurizer, Automatic) or (
        categories(terms) and not categories(plain)
    )
    if shrunk and "unknown_category" not in request.model_fields_set:
        request = request.model_copy(update={"unknown_category": "average"})

    validation, notes = plan_validation(request, terms, columns)
    spec = _with_defaults(request, response, inputs).model_copy(update={"validation": validation})
    check_combinations(spec, table.rows)
    check_directions(spec, terms, response, columns)
    terms = [INTERCEPT] * spec.intercept + terms
    if isinstance(spec.solver, GradientDescent) and not categories(terms):
        check_initial(spec.solver.initial or {}, feature_names(terms))
    used = dict.fromkeys([*input_names(terms), *(spec.absorb or ()), *response.offset_inputs])
    typed = [columns[name] for name in used]
    if validation_table is not None:
        with blaming("validation.dataset"):
            match_columns(response, typed, row_filter, validation_table)
    groupings = [columns[name] for name in spec.clusters]
    if validation and validation.by and validation.by not in used:
        groupings.append(columns[validation.by])
    warnings += notes
    named_time = validation.time if validation else None
    time = None if response.classes else time_of(terms, columns, named_time)
    return Plan(
        request, spec, response, row_filter, terms, typed, warnings, max_features, groupings, time
    )


def _with_groupings(request: RunSpec, columns: Columns) -> RunSpec:
    """The request with its `cluster` and `absorb` columns spelled as the table spells them."""
    with blaming("cluster"):
        clusters = [*dict.fromkeys(find_column(name, columns).name for name in request.clusters)]
    cluster = clusters if len(clusters) > 1 else next(iter(clusters), None)
    with blaming("absorb"):
        absorb = [find_column(name, columns).name for name in request.absorb or ()]
        if (target := match_name(request.target, columns)) in absorb:
            raise target_as_input(target)
    return request.model_copy(
        update={"cluster": cluster, "absorb": [*dict.fromkeys(absorb)] or None}
    )


@blaming("filter")
def filter_of(source: str | None, columns: Columns) -> Filter | None:
    if source is None:
        return None
    condition, kind = bind(parse(source), columns)
    if kind != "boolean":
        raise InvalidError(
            "invalid_expression",
            f"The filter {quoted(source)} is not a condition, such as `beds > 0`.",
        )
    used = dict.fromkeys(column_names(condition))
    return Filter(condition, tuple(columns[name] for name in used))


def _with_defaults(request: RunSpec, response: Response, inputs: list[str] | None) -> RunSpec:
    filled: dict[str, object] = {
        "target": response.target,
        "inputs": inputs,
        "weights": response.weights,
        "task": response.task,
        "missing": "impute" if request.imputes else "drop",
        "refit": request.promote == "if_better" if request.refit is None else request.refit,
    }
    if response.task == "regression":
        filled["family"] = response.family
    return request.model_copy(update=filled)


def plan_response(request: RunSpec, columns: Columns) -> Response:
    with blaming("target"):
        target = find_column(request.target, columns)
        if request.task != "classification":
            refuse_non_numeric_cells(target, '"task": "classification"')
    discrete = default_task(target) == "classification"
    if request.positive_class is not None:
        discrete |= label_number(request.positive_class) in (target.min, target.max)
    classifies = request.task == "classification" or (
        not (request.task or request.family) and discrete
    )
    if target.type == "text" and not classifies:
        raise InvalidError(
            "invalid_target",
            f'The target {quoted(target.name)} is text, so it needs "task": "classification", '
            "and no `family`.",
            "family" if request.family else "task",
        )
    response = Response(
        target.name,
        target.type,
        # A classifier is binomial until the rows show how many classes there are.
        Binomial() if classifies else request.family or Gaussian(),
        log=request.target_transform == "log",
        classes=Category(Name(target.name), target.type) if classifies else None,
        target_reading=target.reading,
    )
    if request.filter is None:
        check_column(response, target)
    if request.weights is not None:
        with blaming("weights"):
            weights = find_column(request.weights, columns)
            response = replace(
                response,
                weights=_weights(weights),
                weights_reading=weights.reading,
                weight_kind=request.weight_kind or "precision",
            )
    if request.offset is not None:
        with blaming("offset"):
            offset = bind_number(featurizers.expression_of(request.offset, columns), columns)
            response = replace(response, offset=offset)
            if target.name in response.offset_inputs:
                raise target_as_input(target.name)
    return response


def default_task(target: Column) -> Task:
    return "classification" if target.type == "text" or target.is_flag else "regression"


def target_as_input(target: str, field: str | None = None) -> InvalidError:
    detail = f"The target {quoted(target)} cannot be an input too."
    return InvalidError("target_as_input", detail, field)


def _weights(column: Column) -> str:
    refuse_non_numeric_cells(column)
    if column.type not in ("number", "boolean"):
        raise InvalidError(
            "invalid_weights",
            f"Weights must be numbers, but {quoted(column.name)} is {column.type}.",
        )
    return column.name


def plan_terms(
    request: RunSpec, target: str, table: Table, max_features: int
) -> tuple[list[Term], list[str] | None, list[Note]]:
    """Returns the terms, the inputs and the warnings. A custom featurizer lists no inputs."""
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
            terms = _generated_terms(request, chosen, table.rows, max_features)
    if target in input_names(terms):
        raise target_as_input(target, "featurizer.features" if inputs is None else "inputs")
    if not terms and not request.intercept:
        raise InvalidError(
            "no_features", "With no inputs and no intercept, nothing is left to fit.", "inputs"
        )
    _check_width([term for term in terms if not smooth_of(term)], columns, request, max_features)
    return terms, inputs, warnings


def plan_inputs(request: RunSpec, table: Table, max_features: int) -> DefaultInputs:
    """The inputs that a request gets if it lists none."""
    columns = {column.name: column for column in table.columns}
    named = [request.target, request.weights, *request.clusters, *(request.absorb or ())]
    if request.offset is not None:
        with blaming("offset"):
            named += column_names(featurizers.expression_of(request.offset, columns))
    taken = {match_name(name, columns) for name in named if name}
    others = [column for column in table.columns if column.name not in taken]
    # The levels of a smooth do not count towards the limit on features.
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
            # `auto` offers no way to write `category(x)`, so it treats such columns as by default.
            warnings = numbers_as_text([c for c in chosen if has_many_numbers(c, table.rows)])
            chosen = [as_levels(column, table.rows) for column in chosen]
    seen: set[str] = set()
    for column in chosen:
        refuse_non_numeric_cells(column)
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


def _generated_terms(
    request: RunSpec, inputs: Sequence[Column], rows: int, limit: int
) -> list[Term]:
    match request.featurizer:
        case Polynomial(degree=degree, interactions=interactions):
            highest = max(degree) if isinstance(degree, list) else degree
            return featurizers.polynomial(inputs, highest, interactions, limit)
        case Learned(hidden=hidden) if inputs:
            return featurizers.learned(inputs, hidden)
        case Automatic():
            return featurizers.automatic(
                inputs, request.signs, _group_labels(request, inputs, rows)
            )
    return featurizers.linear(inputs)


def _group_labels(request: RunSpec, inputs: Sequence[Column], rows: int) -> list[str]:
    """The inputs that only number groups. A curve in one would be extended to new groups."""
    if request.unknown_category == "error" and "unknown_category" in request.model_fields_set:
        return []
    group = request.validation.group if request.validation else None
    groups = {*request.clusters, group and match_name(group, [one.name for one in inputs])}
    free = (one for one in inputs if one.name not in request.signs)
    return [one.name for one in free if is_group_id(one, rows, one.name in groups)]


def _check_width(terms: list[Term], columns: Columns, request: RunSpec, limit: int) -> None:
    """Checks a lower bound on the number of features. Training checks the true number later."""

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


def plan_validation(
    request: RunSpec, terms: Sequence[Term], columns: Columns
) -> tuple[Validation | None, list[Note]]:
    """Returns the run's validation with its defaults, and any warning about a trend in time."""
    asked = request.validation
    if asked is None:
        if not request.searches:
            return None, []
        return Validation(folds=DEFAULT_FOLDS, time=timestamp_of_trend(terms, columns)), []
    if asked.by:
        way = "time" if asked.time else "group"
        return asked.model_copy(update={way: _split_column(asked.by, way, columns)}), []
    if asked.dataset is not None or (trend := timestamp_of_trend(terms, columns)) is None:
        return asked, []
    detail = (
        f"The model has a trend in {quoted(trend)}, and rows chosen at random judge it on times "
        "that lie among those it was fitted to. Its error on later rows can be far larger. Add "
        f'"time": "{trend}" to `validation`.'
    )
    return asked, [Note("random_folds_in_time", detail)]


def _split_column(name: str, way: str, columns: Columns) -> str:
    with blaming(f"validation.{way}"):
        column = find_column(name, columns)
        if way == "time" and column.type not in ("timestamp", "number"):
            refuse_non_numeric_cells(column)
            raise InvalidError(
                "wrong_type",
                f"`time` needs a timestamp or a number, but {quoted(column.name)} is "
                f"{column.type}. To keep the rows of each level together, use `group`.",
            )
    return column.name
