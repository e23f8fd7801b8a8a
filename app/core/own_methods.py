"""The fits that have a method of their own, and so take no penalty, solver or search."""

from collections.abc import Callable
from typing import TypeAlias

from app.core.absorb.fit import estimate_absorbed
from app.core.data.rows import Rows
from app.core.design.response import Response
from app.core.estimate import Estimate
from app.core.problem.problem import Problem
from app.core.request.plan import Plan
from app.core.smoothing.estimate import estimate_smooths
from app.core.solvers.history import History

# From the training rows, and any rows whose cost is to be recorded beside theirs.
OwnMethod: TypeAlias = Callable[
    [Plan, Response, Rows, History, Rows | None], tuple[Problem, Estimate]
]


def own_method(plan: Plan) -> OwnMethod | None:
    if plan.spec.absorb:
        return estimate_absorbed
    return estimate_smooths if plan.smooths else None
