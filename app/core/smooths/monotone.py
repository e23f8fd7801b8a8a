"""Monotone constraints on a fit with smooths.

The search for terms works on the unconstrained model. The final fits are constrained, and REML
updates their penalties from the constrained coefficients.
"""

from collections.abc import Sequence

from scipy import sparse

from app.core.errors import InvalidError
from app.core.fit.constraint import Constraint
from app.core.fit.problem import Problem
from app.core.request.monotone import constraints_of
from app.core.request.spec import RunSpec
from app.core.smooths.terms import SmoothTerm
from app.core.table import Floats


def constraint_on(
    spec: RunSpec,
    problem: Problem,
    to_shifted: Floats,
    dense: Sequence[SmoothTerm],
    wide: Sequence[SmoothTerm],
) -> Constraint | None:
    """The run's monotone constraints on a fit's columns, or None if it has none.

    `to_shifted` maps the parametric columns. A `wide` category cannot be constrained.
    """
    if not spec.monotone:
        return None
    for term in wide:
        if spec.signs.keys() & term.term().inputs:
            detail = f"{term.label} has too many levels to keep in order. Use `smooth` or `cut`."
            raise InvalidError("invalid_combination", detail, "monotone")
    monotone = constraints_of(spec, [*problem.basis.terms, *(term.term() for term in dense)])
    identity = sparse.eye_array(sum(len(term.used) for term in dense))
    return (
        Constraint(monotone, sparse.block_diag([to_shifted, identity], "csr")) if monotone else None
    )
