"""Which solver a run gets, and where it starts."""

from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from app.core.errors import InvalidError
from app.core.fit.convergence import run_to_minimum
from app.core.fit.descent import conjugate_descent, gradient_descent, lbfgs
from app.core.fit.irls import irls
from app.core.fit.lasso import lasso
from app.core.fit.minibatch import minibatch_descent, svrg
from app.core.fit.parametrization import Parametrization, uses_batches
from app.core.fit.penalty import Penalty
from app.core.fit.quantile import interior_point, monotone_interior_point
from app.core.fit.separation import SeparationCheck
from app.core.fit.steps import Stall, Step, Steps
from app.core.fit.warm_start import WarmStart, irls_from, warm_start
from app.core.linalg.matrices import dense
from app.core.linalg.subsystems import Subsystems
from app.core.request.rules import check_initial
from app.core.request.spec import Auto, GradientDescent
from app.core.table import Floats

_MAX_ALTERNATIONS = 1_000


@dataclass(frozen=True)
class ExactSolver:
    """The solver `auto`, for a cost with no closed form. One serves a whole path of penalties."""

    form: Parametrization
    options: Auto
    theta: Floats
    # IRLS starts here, on a table that is large enough to need a warm start.
    start: WarmStart | None = None
    systems: Subsystems = field(default_factory=Subsystems)

    @staticmethod
    def for_form(form: Parametrization, options: Auto) -> "ExactSolver":
        theta, family = form.null(), form.family
        start = warm_start(form, theta) if family.smooth and not family.quadratic else None
        return ExactSolver(form, options, theta, start).with_family_parameter()

    def steps(self) -> Steps:
        form, precision = self.form, self.options.precision**2
        if form.family.quadratic and form.constraint:
            return irls(form.objective, self.theta)
        if form.family.quadratic:
            return lasso(form.objective, self.theta, self.systems)
        if not form.family.smooth:
            solve = monotone_interior_point if form.constraint else interior_point
            return solve(form, self.theta)
        if form.penalty.shrinks or not form.family.separable or form.problem.absorption:
            return irls_from(form, self.start, self.theta, precision=precision)
        check = SeparationCheck(form)
        return check.over(irls_from(form, self.start, self.theta, check, precision))

    def minimum(self) -> Step:
        return run_to_minimum(self.steps(), self.options)

    def continued(self, last: Step, penalty: Penalty) -> "ExactSolver":
        """The solver for the next penalty of a path, which starts where the `last` step ended."""
        form = self.form.replaced(penalty=penalty)
        start = WarmStart.at(last).under(form.objective) if self.start and last.system else None
        return replace(self, form=form, theta=last.theta, start=start).with_family_parameter()

    def with_family_parameter(self) -> "ExactSolver":
        """Estimates the family's own parameter, such as Huber's scale, if the run left it out.

        The parameter and the coefficients are updated in turn until both have settled.
        """
        if not self.form.problem.response.family.estimates:
            return self
        form, start, value, stalled = self.form, self.start, None, Stall(20)
        precision = self.options.precision
        for _ in range(_MAX_ALTERNATIONS):
            # The minimum is about to move again, so most of the way there is enough.
            steps = irls_from(form, start, self.theta)
            first = last = next(steps)
            for last in islice(steps, 50):
                if last.is_within(precision**2) or (last.gap or 0) <= (first.gap or 0) / 100:
                    break
            start = WarmStart.at(last)
            fitted = form.matrix.fitted(form.mean_loss.linear(last.theta)).kept()
            previous, value = value, form.family.estimate(fitted, value)
            form = form.replaced(family=form.family.with_parameter(value))
            change = abs(value - (previous or 0))
            is_settled = last.is_within(precision**2) and change <= precision * value
            if is_settled or stalled(0, change or value):
                break
        return replace(self, form=form, start=start)


def descent_steps(form: Parametrization, solver: GradientDescent) -> Steps:
    """The steps of the solver `gradient_descent`. With no learning rate, it tunes its own."""
    theta, rate, size = _first_point(form, solver), solver.learning_rate, solver.batch_size or 0
    if uses_batches(form.problem, solver):
        return (
            svrg(form, theta, size) if rate is None else minibatch_descent(form, theta, size, rate)
        )
    if rate is not None:
        return gradient_descent(form.objective, theta, rate)
    if form.family.quadratic:
        least_curvature = min(form.penalty.l2, 1)
        return conjugate_descent(form.squared_error, form.ridge_rows, least_curvature, theta)
    return lbfgs(form.objective, theta)


def _first_point(form: Parametrization, solver: GradientDescent) -> Floats:
    """The user's `initial` coefficients, the textbook's zeros, or else the null model."""
    if not solver.initial:
        return form.null() if solver.learning_rate is None else form.zeros()
    if form.outputs > 1:
        raise InvalidError(
            "invalid_combination",
            "`initial` gives one value a feature, but more than two classes need one a class. "
            "Leave it out.",
            "solver.initial",
        )
    used = form.coordinates.used
    wanted = np.zeros(len(used))
    wanted[check_initial(solver.initial, form.problem.names)] = list(solver.initial.values())
    return np.asarray(np.linalg.solve(dense(form.coordinates.to_named)[used], wanted[used]))
