"""Standard errors, tests and confidence intervals, and the coefficient table that shows them."""

import re
from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.linalg import lapack

from app.core.algebra.matrices import compact, lengths_of
from app.core.algebra.problem import Problem
from app.core.algebra.weighted import weighted_grams
from app.core.batches import Batch
from app.core.features.block import Block
from app.core.features.expressions import numbers
from app.core.features.factors import Category, Number
from app.core.reports import Coefficient, Label, RegressionMetrics, finite
from app.core.solving import coordinates
from app.core.solving.logistic import LogLoss
from app.core.solving.solve import Solution
from app.core.table import Floats

CONFIDENCE = 0.95


def variance_root(problem: Problem) -> Floats:
    """A matrix F with FᵀF = (HᵀH)⁻¹ in the shifted basis, and few entries that are not zero.

    R⁻ᵀ is one, but for a category of 1,000 levels it has half a million. No row has two levels, so
    given the other weights, each level's is uncertain on its own: their part of F is diagonal.
    """
    summary, terms = problem.summary, problem.basis.terms
    disjoint = [
        term.width * all(isinstance(f, Number | Category) for f in term.factors) for term in terms
    ]
    widest = int(np.argmax(disjoint))
    if disjoint[widest] < 100:
        return summary.inverse.T
    levels = np.repeat(np.arange(len(terms)) == widest, [term.width for term in terms])
    others = np.linalg.qr(summary.inverse[summary.kept & ~levels].T)[0]
    places = np.flatnonzero(summary.kept & levels)
    root = np.zeros((np.count_nonzero(summary.kept), len(levels)))
    root[np.arange(len(places)), places] = 1 / lengths_of(summary.r, 0)[places]
    root[len(places) :] = (summary.inverse @ others).T
    return root


def hc3_errors(problem: Problem, weights: Floats, sd: float) -> Floats:
    """√diag of (HᵀH)⁻¹ · Σ h·hᵀ·(e / (1 − leverage))² · (HᵀH)⁻¹.

    A row of leverage 1, such as a level's only one, makes just the errors that rest on it NaN.
    """
    goal, inverse, unit = problem.goal, problem.summary.inverse, sd or 1.0
    model = problem.summary.mix.solve(np.column_stack([weights[0], inverse]))
    by_slot = problem.straight_design.to_slots(model.T)

    def spreads(block: Block, batch: Batch) -> Iterator[Floats]:
        own = goal.row_weights(batch)
        precision = 1.0 if own is None else own
        errors = (numbers(goal.response, batch) - block.times(by_slot[:1])[0]) / unit
        free = 1 - precision * block.squared_lengths(by_slot[1:])
        pinned = free < 1e-9
        yield np.where(pinned, 0, precision * (errors / free) ** 2)
        yield pinned.astype(float)

    (meat, pinned), _ = weighted_grams(problem, problem.rows, model[:, 1:], spreads)
    bread = problem.basis.to_named @ inverse / problem.unit_errors[:, None]
    variances, undefined = (np.einsum("ij,ij->i", bread @ gram, bread) for gram in (meat, pinned))
    errors = unit * problem.unit_errors * np.sqrt(np.maximum(variances, 0))
    return np.where(undefined > 1e-9, np.nan, errors)[None]


def logistic_errors(problem: Problem, solution: Solution) -> Floats | None:
    """√diag of the inverse of the information, which is the Hessian of the summed log loss."""
    summary, own = problem.summary, coordinates.for_newton(problem)
    weights, hessian = solution.weights, solution.hessian
    if hessian is None:
        loss = LogLoss(problem, problem.rows, own.weights, len(weights))
        hessian = loss.hessian(loss.theta(weights))
    factor, failed = lapack.dpotrf(hessian * summary.weight)
    if failed:
        return None
    roots = np.split(lapack.dtrtri(factor)[0], len(weights))
    return np.array([lengths_of(compact(own.coefficients) @ root, 1) for root in roots])


def coefficient_table(
    problem: Problem, solution: Solution, errors: Floats | None, degrees_of_freedom: float
) -> list[Coefficient]:
    """Student's t for a regression; with infinite degrees of freedom, the normal's z."""
    estimates = np.where(solution.used, solution.coefficients + 0.0, np.nan)
    errors = np.where(solution.used, np.nan if errors is None else errors, np.nan)
    statistics = estimates / errors
    reach = special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * errors
    p_values = 2 * special.stdtr(degrees_of_freedom, -np.abs(statistics))
    columns = np.broadcast_arrays(
        estimates, errors, statistics, p_values, estimates - reach, estimates + reach
    )
    table = np.stack(columns, axis=-1)
    cells = np.where(np.isfinite(table), table, None).tolist()  # type: ignore[call-overload]
    return [
        Coefficient(
            name=name,
            label=label,
            estimate=b,
            std_error=se,
            statistic=t,
            p_value=p,
            ci_lower=low,
            ci_upper=high,
        )
        for label, rows in zip(_output_labels(problem, len(estimates)), cells, strict=True)
        for name, (b, se, t, p, low, high) in zip(problem.names, rows, strict=True)
    ]


def with_f_test(metrics: RegressionMetrics, slopes: int) -> RegressionMetrics:
    """The test that every coefficient but the intercept is zero."""
    spare = metrics.residual_df
    if not slopes or not spare or metrics.r2 is None or metrics.r2 >= 1:
        return metrics
    statistic = max(metrics.r2, 0) / slopes / ((1 - metrics.r2) / spare)
    p_value = finite(float(special.fdtrc(slopes, spare, statistic)))
    return metrics.model_copy(update={"f_statistic": statistic, "f_p_value": p_value})


def equation(problem: Problem, solution: Solution) -> str:
    goal, labels = problem.goal, problem.goal.label_names
    if not labels:
        sides = [f"log({goal.target})" if goal.log else goal.target]
    elif len(solution.coefficients) == len(labels):
        sides = [f"score({goal.target}={label})" for label in labels]
    else:
        reference = f"P({goal.target}={labels[0]})"
        sides = [f"log(P({goal.target}={label}) / {reference})" for label in labels[1:]]
    # Brackets keep `2*(a + b)` and `2*(frame=steel)` from reading as something else.
    factors = [
        f"*({name})" if re.search(r"[-+<>=]", name) else f"*{name}" for name in problem.names
    ]
    if problem.intercept:
        factors[0] = ""
    lines = []
    for side, row in zip(sides, solution.coefficients.tolist(), strict=True):
        terms = " + ".join(f"{b:.6g}{factor}" for b, factor in zip(row, factors, strict=True) if b)
        lines.append(f"{side} = {terms.replace(' + -', ' - ') or 0}")
    return "; ".join(lines)


def _output_labels(problem: Problem, outputs: int) -> list[Label | None]:
    labels = problem.goal.labels
    return [*labels[-outputs:]] if len(labels) > 2 else [None]
