"""Penalized iteratively reweighted least squares (IRLS; Nelder and Wedderburn, 1972).

With W the rows' curvatures at the present θ, each step solves

    (XᵀWX + S)·δ = −∇J(θ)

and moves along δ as far as a line search allows. That is Newton's method on J. It is also the
weighted least-squares fit of the working response z = η − slope/curvature, which gives the method
its name. Solving for the step δ, and not for θ itself, lets an approximate XᵀWX reach the exact
minimum, since only the gradient decides where the steps end.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from app.core.fit.lasso import proximal_newton_step
from app.core.fit.objective import Objective
from app.core.fit.steps import Stall, Step, Steps, line_search
from app.core.fit.system import Secant, System, solve_with_secants, updated_by_secants
from app.core.table import Floats

_MAX_SECANTS = 20
# Separated rows leave J with no minimum. A `MinimumProof` takes θ, the step δ and the system, and
# says whether a minimum is now sure to exist.
MinimumProof: TypeAlias = Callable[[Floats, Floats, System], bool]


def irls(
    objective: Objective,
    theta: Floats,
    system: System | None = None,
    secants: Sequence[Secant] = (),
    *,
    reweights: bool = True,
    has_minimum: MinimumProof | None = None,
    precision: float = 0.0,
) -> Steps:
    """Yields each iterate θ, with its Newton step δ and its gap.

    The gap −∇Jᵀδ/2 is half the squared Newton decrement, and estimates how far the cost is above
    its minimum. The caller stops when the gap is small enough.

    By default, every step computes XᵀWX anew. That is expensive on a large table, so the caller may
    give a `system` to start with. It is then reused, with BFGS corrections from the `secants`,
    until progress slows. If `reweights` is false, it is reused to the end.

    The gap is reported as infinite until `has_minimum` has proved that a minimum exists. That proof
    needs a new system, which is computed at the latest when the gap falls to `precision` times the
    cost.
    """
    reuses_system = system is not None
    minimum_exists, has_final_system = has_minimum is None, False
    if objective.constraint and len(objective.constraint.violated(theta)):
        theta = theta + objective.constraint.correction(theta, system or objective.system(theta))
    cost, gradient = objective.evaluate(theta)
    last_gap, stalled = math.inf, Stall(40)
    while True:
        negligible = max(precision * cost, objective.rounding)
        if system is not None:
            # The earlier system is tried first, as that takes no pass over the rows.
            step, gap = _newton_step(objective, theta, gradient, system, secants)
            needs_proof = not minimum_exists and gap <= negligible
            if reweights and (needs_proof or _is_slow(gap, last_gap, system)):
                system = None
        if system is None:
            # The rows are reweighted: W, and with it XᵀWX + S, is computed at the present θ.
            system, secants = objective.system(theta), ()
            step, gap = _newton_step(objective, theta, gradient, system, secants)
            if has_minimum is not None and not minimum_exists:
                minimum_exists = has_minimum(theta, step, system)
            has_final_system = gap <= negligible

        norm, last_gap = objective.gradient_norm(theta, gradient), gap
        reported_gap = math.inf
        if minimum_exists:
            reported_gap = gap if gap > objective.rounding else 0.0
        yield Step(theta, cost, norm, reported_gap, step, system, secants, has_final_system)

        moved = None if stalled(cost, gap) else line_search(objective, theta, cost, step, -gap)
        if moved is None:
            return
        secant = Secant(moved.theta - theta, moved.gradient - gradient)
        theta, cost, gradient = moved
        if not reuses_system:
            system = None
        elif secant.curvature > 0 and not has_final_system:
            secants = (*secants, secant)[-_MAX_SECANTS:]


def _newton_step(
    objective: Objective, theta: Floats, gradient: Floats, system: System, secants: Sequence[Secant]
) -> tuple[Floats, float]:
    """The step δ = −(XᵀWX + S)⁻¹·∇J, and the fall in J that its quadratic model predicts.

    A monotone constraint projects the step back onto the feasible set. Under an L1 penalty, the
    step is that of the proximal Newton method.
    """
    if objective.lasso is None:
        step = -solve_with_secants(system.solve, secants, gradient)
        if constraint := objective.constraint:
            step += constraint.correction(theta + step, system, secants)
            gradient = gradient - constraint.active_gradient
        return step, -float(gradient @ step) / 2
    if (demeaning := system.gram.demeaning) is None:
        hessian = updated_by_secants(system.matrix, secants)
        return proximal_newton_step(objective, theta, gradient, hessian)
    # The L1 penalty is on the dense columns alone, so absorbed levels are eliminated around it.
    dense, level_gradient = slice(system.columns), gradient[system.columns :]
    reduced_gradient = gradient[dense] - demeaning.tables @ level_gradient
    dense_objective = replace(objective, lasso=objective.lasso[dense])
    step, gap = proximal_newton_step(dense_objective, theta[dense], reduced_gradient, system.matrix)
    level_step = -demeaning.solve(level_gradient)
    return np.append(step, level_step - step @ demeaning.tables), gap - float(
        level_gradient @ level_step
    ) / 2


def _is_slow(gap: float, last_gap: float, system: System) -> bool:
    """Whether a reused system must be computed anew, as its steps gain little or nothing.

    A wide system costs more gradients to compute, and so is given longer. Both shares are below the
    1/e by which the gap falls in each step when the rows are separated.
    """
    return not 0 < gap <= (0.02 if system.columns < 100 else 0.25) * last_gap
