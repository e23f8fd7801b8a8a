"""A request checked against a table's columns, with its defaults filled in. No row is read."""

from dataclasses import dataclass

from app.core.errors import InvalidError, Note, blaming, quoted
from app.core.formula.binding import Columns, bind, find_column
from app.core.formula.expressions import column_names
from app.core.formula.parser import parse
from app.core.formula.terms import (
    INTERCEPT,
    Term,
    categories,
    feature_names,
    input_names,
    smooth_of,
    with_reference_levels,
)
from app.core.plan_response import plan_response, target_as_input
from app.core.plan_terms import plan_terms
from app.core.plan_validation import plan_validation
from app.core.problem.population import Filter, match_columns
from app.core.problem.response import Response
from app.core.reports import Input
from app.core.rules import check_combinations, check_initial, check_smooths
from app.core.spec import Automatic, GradientDescent, Learned, RunSpec
from app.core.table import Column, Table, match_name


@dataclass(frozen=True)
class Plan:
    # As `spec`, before its task, inputs and validation were given their defaults.
    request: RunSpec
    spec: RunSpec
    response: Response
    filter: Filter | None
    # Blank, with every level of every category, and of the highest degree that is asked for.
    terms: list[Term]
    inputs: list[Input]
    warnings: list[Note]
    max_features: int
    # Columns that only training reads, to tell which rows belong together.
    groupings: list[Input]

    @property
    def imputes(self) -> bool:
        return self.spec.imputes

    @property
    def smooths(self) -> bool:
        return any(map(smooth_of, self.terms))

    def shrinks(self, strength: float | None) -> bool:
        """Whether every coefficient is penalized at this strength."""
        return bool(strength) if self.spec.penalty else isinstance(self.spec.featurizer, Learned)

    def blank_terms(self, degree: int | None, penalized: bool) -> list[Term]:
        terms = [term for term in self.terms if degree is None or len(term.factors) <= degree]
        return terms if penalized else with_reference_levels(terms)


def plan_run(request: RunSpec, table: Table, validation: Table | None, max_features: int) -> Plan:
    columns = {column.name: column for column in table.columns}
    request = _with_groupings(request, columns)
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

    judging, notes = plan_validation(request, terms, columns)
    spec = _with_defaults(request, response, inputs).model_copy(update={"validation": judging})
    check_combinations(spec, table.rows)
    terms = [INTERCEPT] * spec.intercept + terms
    if isinstance(spec.solver, GradientDescent) and not categories(terms):
        check_initial(spec.solver.initial or {}, feature_names(terms))
    used = dict.fromkeys([*input_names(terms), *(spec.absorb or ()), *response.offset_inputs])
    typed = [_input(columns[name]) for name in used]
    if validation is not None:
        with blaming("validation.dataset"):
            match_columns(response, typed, row_filter, validation)
    groupings = [] if spec.cluster is None else [_input(columns[spec.cluster])]
    if judging and judging.by and judging.by not in used:
        groupings.append(_input(columns[judging.by]))
    warnings += notes
    return Plan(
        request, spec, response, row_filter, terms, typed, warnings, max_features, groupings
    )


def _with_groupings(request: RunSpec, columns: Columns) -> RunSpec:
    """With their names as the table spells them."""
    with blaming("cluster"):
        cluster = None if request.cluster is None else find_column(request.cluster, columns).name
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
    return Filter(condition, tuple(_input(columns[name]) for name in used))


def _input(column: Column) -> Input:
    return Input(name=column.name, type=column.type, reading=column.reading)


def _with_defaults(request: RunSpec, response: Response, inputs: list[str] | None) -> RunSpec:
    filled: dict[str, object] = {
        "target": response.target,
        "inputs": inputs,
        "weights": response.weights,
        "task": response.task,
        "missing": "impute" if request.imputes else "drop",
    }
    if response.task == "regression":
        filled["family"] = response.family
    return request.model_copy(update=filled)
