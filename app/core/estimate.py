"""One fit: from a problem, a solver and a regularizer to the coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from app.core.design.finite import out_of_range
from app.core.errors import InvalidError, Note
from app.core.families.family import Family
from app.core.linalg.matrices import length, solve_damped
from app.core.penalties import Regularizer, level_priors
from app.core.problem.problem import Problem
from app.core.problem.separated import Separated, every_level
from app.core.reports import Point
from app.core.request.spec import Auto, ClosedForm, GradientDescent, IterativeSolver, Solver
from app.core.solvers.choice import choose, is_least_squares
from app.core.solvers.closed_form import least_squares, ridge, ridge_path
from app.core.solvers.convergence import Minimum, check_divergence, descend, settle, shortfall
from app.core.solvers.history import History
from app.core.solvers.method import Method
from app.core.solvers.parameter import with_parameter
from app.core.solvers.refinement import refined_least_squares
from app.core.solvers.step import Guess, Step
from app.core.solvers.warm_start import warm_start
from app.core.table import Floats, Mask

MAX_TRACED_COEFFICIENTS = 3
# The validation cost, under a family, of some coefficients on the shifted basis.
Judge = Callable[[Family, Floats], float]


@dataclass(frozen=True)
class Credibility:
    """The posterior of a model with smooths, on the shifted basis."""

    # (outputs × features × anything): root·rootᵀ is an output's own covariance. It leaves out the
    # last features, those of categories with many levels, which have only their `level_errors`.
    root: Floats
    level_errors: Floats
    # `root` takes those levels as known, and this does not. None if the table is too long for it.
    marginal_root: Floats | None
    # The first output's root, with each feature in units of its prior's spread.
    prior_root: Floats
    # Each feature's effective degrees of freedom.
    freedom: Floats
    # The covariance is this over the summed Hessian; and the mean of a row's curvature in that.
    dispersion: float
    curvature: float


@dataclass(frozen=True)
class Estimate:
    """The coefficients on the shifted basis and of the named features: a row for each output."""

    family: Family
    shifted: Floats
    named: Floats
    used: Mask
    # With the penalty.
    cost: float
    # Whether they are the summary's own minimum, with nothing left for rounding to add.
    exact: bool = False
    not_converged: Note | None = None
    # J's Hessian in Newton's coordinates, if the solver has it.
    hessian: Floats | None = None
    # That of a ridge in closed form, whose coordinates are dear to find again.
    method: Method | None = None
    # The levels that were given a prior.
    separated: Separated = field(default_factory=Separated)
    credibility: Credibility | None = None
    warnings: Sequence[Note] = ()


def estimate(
    problem: Problem,
    solver: Solver,
    regularizer: Regularizer,
    history: History | None = None,
    judge: Judge | None = None,
) -> Estimate:
    history = history or History()
    try:
        return _with_priors(problem, solver, regularizer, history, judge)
    except InvalidError as error:
        levels = every_level(problem.basis.terms, problem.rows.columns, problem.sample)
        if error.code != "separation" or not levels:
            raise
    # Only numbers can separate the rows once every level has a prior.
    levels = replace(levels, terms=levels.terms | problem.separated.terms)
    return _with_priors(replace(problem, separated=levels), solver, regularizer, history, judge)


def _with_priors(
    problem: Problem,
    solver: Solver,
    regularizer: Regularizer,
    history: History,
    judge: Judge | None,
) -> Estimate:
    regularizer = _plus_priors(problem, regularizer)
    if is_least_squares(problem, solver, regularizer):
        found, gradient_norm = _least_squares(problem)
    elif (method := choose(problem, solver, regularizer)).algorithm is None:
        found, gradient_norm = _ridge(method)
    else:
        assert not isinstance(solver, ClosedForm)
        return replace(_iterate(method, solver, history, judge), separated=problem.separated)
    point = _point(found.cost, gradient_norm, found.named, found.used)
    if judge is not None:
        point["validation_cost"] = judge(found.family, found.shifted)
    history.add(lambda: point)
    history.flush()
    return found


def estimate_path(
    problem: Problem, solver: Solver, regularizers: Sequence[Regularizer]
) -> list[tuple[Family, Floats]]:
    """The shifted coefficients under each regularizer, strongest first, sharing their work."""
    shrinking = [
        one for one in regularizers if one.shrinks and isinstance(solver, Auto | ClosedForm)
    ]
    shrinking = [_plus_priors(problem, one) for one in shrinking]
    path = _path(choose(problem, solver, shrinking[0]), solver, shrinking) if shrinking else []
    for regularizer in regularizers[len(path) :]:
        if is_least_squares(problem, solver, regularizer):
            path.append((problem.family, least_squares(problem.summary)[None]))
        else:
            found = estimate(problem, solver, regularizer)
            path.append((found.family, found.shifted))
    return path


def _plus_priors(problem: Problem, regularizer: Regularizer) -> Regularizer:
    return replace(regularizer, terms=regularizer.terms + level_priors(problem, problem.separated))


def _path(
    method: Method, solver: Solver, regularizers: Sequence[Regularizer]
) -> list[tuple[Family, Floats]]:
    if method.algorithm is None and method.regularizer.terms:
        return [(method.family, _ridge(method.under(one))[0].shifted) for one in regularizers]
    if method.algorithm is None:
        strengths = [one.l2 for one in regularizers]
        thetas = ridge_path(method.squared_error, method.problem.intercept, strengths)
        return [(method.family, method.shifted(theta)) for theta in thetas]
    assert isinstance(solver, Auto)
    path, theta = [], method.null()
    if not method.family.quadratic and method.family.smooth:
        method = replace(method, guess=warm_start(method, theta))
    for regularizer in regularizers:
        method = _estimating(method.under(regularizer), theta, solver)
        last = settle(method.steps(theta), solver)
        theta = last.theta
        if method.guess and last.hessian is not None:
            method = method.guessing(Guess(theta, last.hessian))
        path.append((method.family, method.shifted(theta)))
    return path


def _least_squares(problem: Problem) -> tuple[Estimate, float]:
    summary = problem.summary
    shifted, named = refined_least_squares(problem)
    gradient_norm = length(summary.r @ shifted - summary.z) / summary.weight**0.5
    found = Estimate(problem.family, shifted[None], named[None], summary.kept, summary.least_cost)
    return replace(found, exact=True), gradient_norm


def _ridge(method: Method) -> tuple[Estimate, float]:
    theta = ridge(method.squared_error, method.ridge_rows)
    cost, gradient = method.objective.evaluate(theta)
    return replace(_estimate(method, theta, cost), method=method), length(gradient)


def _iterate(
    method: Method, solver: IterativeSolver, history: History, judge: Judge | None
) -> Estimate:
    problem, regularizer = method.problem, method.regularizer
    if 0 < problem.summary.spread(centred=False) < 1e-140:
        raise out_of_range()

    @cache
    def exact() -> Method:
        own = method if isinstance(solver, Auto) else choose(problem, Auto(), regularizer)
        return _estimating(own, own.null(), Auto())

    minimum = cache(lambda: _minimum(problem, regularizer, exact))
    if isinstance(solver, Auto):
        method = exact()
    elif problem.response.family.estimates:
        method = replace(method, family=exact().family)
    if not isinstance(solver, Auto) and method.family.separable and not regularizer.shrinks:
        # Any other solver would chase separated rows for ever, so Newton looks for a minimum first.
        minimum()
    steps = method.steps(method.start(solver))
    descent = descend(steps, solver, history, _describing(method, judge))
    if isinstance(solver, GradientDescent):
        check_divergence(method, solver, descent, minimum)
    last = descent.last
    # A solver that reckons its gap has met that too. Of the others, the cost is checked.
    if descent.met_tolerance and last.gap is not None:
        return _polished(method, last)
    note = shortfall(method, solver, descent, minimum)
    return replace(_estimate(method, last.theta, last.cost), not_converged=note)


def _estimating(method: Method, theta: Floats, solver: Auto) -> Method:
    if not method.problem.response.family.estimates:
        return method
    return with_parameter(method, theta, solver.precision)


def _minimum(problem: Problem, regularizer: Regularizer, exact: Callable[[], Method]) -> Minimum:
    if is_least_squares(problem, Auto(), regularizer):
        return Minimum(problem.summary.least_cost, least_squares(problem.summary)[None])
    if (method := exact()).algorithm is None:
        found = _ridge(method)[0]
        return Minimum(found.cost, found.shifted)
    last = settle(method.steps(method.null()), Auto())
    return Minimum(last.cost, method.shifted(last.theta))


def _polished(method: Method, last: Step) -> Estimate:
    """With a Hessian in hand, one more step costs nothing.

    It no longer shows in the cost, but gives coefficients near zero their last digits.
    """
    theta = last.theta
    if last.hessian is not None and not method.regularizer.l1 and last.is_within(1e-15):
        assert last.gradient is not None
        theta = theta - solve_damped(last.hessian, last.gradient)
    hessian = last.hessian if last.true_hessian else None
    return replace(_estimate(method, method.balanced(theta), last.cost), hessian=hessian)


def _estimate(method: Method, theta: Floats, cost: float) -> Estimate:
    used = method.coordinates.used
    return Estimate(method.family, method.shifted(theta), method.named(theta), used, cost)


def _describing(method: Method, judge: Judge | None) -> Callable[[Step], Point]:
    used = method.coordinates.used
    traced = method.outputs * len(used) <= MAX_TRACED_COEFFICIENTS

    def describe(step: Step) -> Point:
        named = method.named(step.theta) if traced else None
        point = _point(step.cost, step.gradient_norm, named, used)
        if judge is not None:
            point["validation_cost"] = judge(method.family, method.shifted(step.theta))
        return point

    return describe


def _point(cost: float, gradient_norm: float, named: Floats | None, used: Mask) -> Point:
    point: Point = {"iteration": 0, "cost": cost, "gradient_norm": gradient_norm}
    if named is not None and named.size <= MAX_TRACED_COEFFICIENTS:
        point["coefficients"] = [
            value if own else None
            for row in named.tolist()
            for value, own in zip(row, used, strict=True)
        ]
    return point
