"""Checks a run's `monotone` against its columns, its features and its other options."""

from collections.abc import Sequence

from app.core.design.response import Response
from app.core.errors import InvalidError, blaming, quoted
from app.core.formula.binding import Columns, find_column, refuse_non_numeric_cells
from app.core.formula.directions import cannot_hold, check_monotone, direction
from app.core.formula.monotone import Monotone
from app.core.formula.terms import Term, input_names
from app.core.reports import Direction
from app.core.request.spec import RunSpec


@blaming("monotone")
def named_directions(request: RunSpec, columns: Columns) -> dict[str, Direction] | None:
    """The run's `monotone`, with the names as the table spells them."""
    directions: dict[str, Direction] = {}
    for name, wanted in (request.monotone or {}).items():
        refuse_non_numeric_cells(column := find_column(name, columns))
        if column.type == "text":
            detail = (
                f"`monotone` takes numbers, booleans and timestamps, but {quoted(column.name)} is "
                "text, whose levels have no order."
            )
            raise InvalidError("wrong_type", detail)
        if directions.setdefault(column.name, wanted) != wanted:
            raise InvalidError("invalid_combination", f"{quoted(name)} is given both directions.")
    return directions or None


def check_directions(
    spec: RunSpec, terms: Sequence[Term], response: Response, columns: Columns
) -> None:
    for name, sign in spec.signs.items():
        if name in (spec.absorb or ()):
            raise cannot_hold(name, "it is absorbed, and absorbed effects have no order")
        if name not in (*input_names(terms), *response.offset_inputs):
            detail = (
                f"`monotone` names {quoted(name)}, which is not an input of this model. Add it to "
                "`inputs` or to the `features`, or leave it out of `monotone`."
            )
            raise InvalidError("invalid_combination", detail, "monotone")
        if response.offset and direction(response.offset, name) not in (0, sign):
            raise cannot_hold(name, "the `offset` can move against it")
        check_monotone(terms, name, columns)
    if spec.signs and spec.solver.kind != "auto":
        detail = f"`{spec.solver.kind}` cannot keep to `monotone`. Use the solver `auto`."
        raise InvalidError("invalid_combination", detail, "solver.kind")


def constraints_of(spec: RunSpec, terms: Sequence[Term]) -> Monotone | None:
    """The run's constraints on these terms, which have learned their levels and knots."""
    if not spec.monotone:
        return None
    constraints = Monotone(terms, spec.signs, spec.unknown_category == "average")
    return constraints if len(constraints.features) else None
