"""The coefficient table, the test of all its rows at once, and the model as an equation."""

import math
import re

import numpy as np
from scipy import special

from app.core.estimate import Estimate
from app.core.formula.expressions import BINARY, spell
from app.core.inference.covariance import Covariance
from app.core.inference.joint_test import f_test, joint_test
from app.core.linalg.matrices import length
from app.core.problem.problem import Problem
from app.core.reports import Coefficient, Label, Metrics, RegressionMetrics

CONFIDENCE = 0.95


def coefficient_table(
    problem: Problem, estimate: Estimate, covariance: Covariance | None
) -> list[Coefficient]:
    estimates = np.where(estimate.used, estimate.named + 0.0, np.nan)
    errors = np.where(estimate.used, covariance.errors if covariance else np.nan, np.nan)
    degrees_of_freedom = covariance.degrees_of_freedom if covariance else math.inf
    is_log = estimate.family.link != "identity"
    ratios = np.exp(estimates) if is_log else np.nan
    statistics = estimates / errors
    reach = special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * errors
    p_values = 2 * special.stdtr(degrees_of_freedom, -np.abs(statistics))
    columns = np.broadcast_arrays(
        estimates, errors, statistics, p_values, estimates - reach, estimates + reach, ratios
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
            ratio=ratio,
        )
        for label, rows in zip(_output_labels(problem, len(estimates)), cells, strict=True)
        for name, (b, se, t, p, low, high, ratio) in zip(problem.names, rows, strict=True)
    ]


def with_f_test(
    metrics: Metrics, problem: Problem, estimate: Estimate, covariance: Covariance, robust: bool
) -> Metrics:
    """The test that every coefficient but the intercept is zero."""
    assert isinstance(metrics, RegressionMetrics)
    slopes = estimate.used & (np.arange(len(estimate.used)) >= problem.intercept)
    if not slopes.any() or metrics.r2 is None or metrics.r2 >= 1:
        return metrics
    if robust:
        test = joint_test(covariance, estimate.shifted, slopes)
    else:
        # The same test, from the squares that the summary says each feature explains.
        explained = length(problem.summary.z[slopes]) / covariance.scale
        test = f_test(explained, int(slopes.sum()), covariance.degrees_of_freedom)
    if test is None:
        return metrics
    return metrics.model_copy(update={"f_statistic": test.statistic, "f_p_value": test.p_value})


def equation(problem: Problem, estimate: Estimate) -> str:
    response, labels = problem.response, problem.response.label_names
    if not labels:
        fitted = f"log({response.target})" if response.log else response.target
        sides = [f"log(mean({fitted}))" if estimate.family.link == "log" else fitted]
    elif len(estimate.named) == len(labels):
        sides = [f"score({response.target}={label})" for label in labels]
    else:
        reference = f"P({response.target}={labels[0]})"
        sides = [f"log(P({response.target}={label}) / {reference})" for label in labels[1:]]
    # Brackets keep `2*(a + b)` and `2*(frame=steel)` from reading as something else.
    factors = [
        f"*({name})" if re.search(r"[-+<>=]", name) else f"*{name}" for name in problem.names
    ]
    if problem.intercept:
        factors[0] = ""
    lines = []
    for side, row in zip(sides, estimate.named.tolist(), strict=True):
        terms = " + ".join(f"{b:.6g}{factor}" for b, factor in zip(row, factors, strict=True) if b)
        if response.offset:
            terms = " + ".join(filter(None, [terms, spell(response.offset, BINARY["*"])]))
        lines.append(f"{side} = {terms.replace(' + -', ' - ') or 0}")
    return "; ".join(lines)


def _output_labels(problem: Problem, outputs: int) -> list[Label | None]:
    labels = problem.response.labels
    return [*labels[-outputs:]] if len(labels) > 2 else [None]
