"""A solution made into the model that users read and call."""

import math

import numpy as np

from app.core.algebra.problem import Problem
from app.core.errors import Note
from app.core.model import FittedModel, Predictor, Uncertainty
from app.core.plan import Plan
from app.core.reports import Metrics, ModelReport, UsedPenalty
from app.core.results.diagnostics import diagnose
from app.core.results.inference import (
    coefficient_table,
    equation,
    hc3_errors,
    logistic_errors,
    variance_root,
    with_f_test,
)
from app.core.results.inputs import describe_inputs, similar_levels
from app.core.results.scoring import metrics_of, regression_metrics, score
from app.core.solving.descent import out_of_range
from app.core.solving.formulation import Shrinkage
from app.core.solving.solve import Solution
from app.core.spec import Learned, RunSpec
from app.core.table import Floats

# Each redundant feature has a warning of its own, until there are too many to read.
_MAX_REDUNDANCY_WARNINGS = 50


def publish(
    plan: Plan,
    problem: Problem,
    solution: Solution,
    shrinkage: Shrinkage,
    validation_metrics: Metrics | None,
    warnings: list[Note],
) -> FittedModel:
    spec, goal = plan.spec, problem.goal
    if not (np.isfinite(solution.weights).all() and np.isfinite(solution.coefficients).all()):
        raise out_of_range()
    # Standard errors describe the unpenalized minimum, on features chosen without the target.
    testable = not (shrinkage or solution.not_converged or isinstance(spec.featurizer, Learned))
    metrics: Metrics
    uncertainty = None
    if goal.classes is None:
        metrics, errors, uncertainty = _regression(
            problem, solution, testable, spec.standard_errors
        )
    else:
        metrics = metrics_of(score(problem.design, [solution.weights], goal, problem.rows, True)[0])
        errors = logistic_errors(problem, solution) if testable else None

    terms = problem.basis.terms
    inputs = describe_inputs(plan.inputs, terms, problem.rows)
    predictor = Predictor(
        goal,
        tuple(inputs),
        tuple(terms),
        solution.weights,
        solution.coefficients,
        uncertainty,
        spec.unknown_category,
    )
    warnings = [*warnings, *similar_levels(terms), *_redundancies(problem, solution)]
    degrees_of_freedom = uncertainty.degrees_of_freedom if uncertainty else math.inf
    report = ModelReport(
        task="regression" if goal.classes is None else "classification",
        target=goal.target,
        target_transform=spec.target_transform,
        weights=goal.weights,
        penalty=_penalty(spec, shrinkage),
        inputs=inputs,
        classes=goal.labels or None,
        equation=equation(problem, solution),
        coefficients=coefficient_table(problem, solution, errors, degrees_of_freedom),
        metrics=metrics,
        validation_metrics=validation_metrics,
        warnings=[*warnings, solution.not_converged] if solution.not_converged else warnings,
    )
    return FittedModel(report, predictor, diagnose(problem, predictor))


def _penalty(spec: RunSpec, shrinkage: Shrinkage) -> UsedPenalty | None:
    l1_ratio = spec.penalty.l1_ratio if spec.penalty else 0
    strength = float(f"{shrinkage.l1 + shrinkage.l2:.15g}")
    return UsedPenalty(strength=strength, l1_ratio=l1_ratio) if shrinkage else None


def _regression(
    problem: Problem, solution: Solution, testable: bool, kind: str
) -> tuple[Metrics, Floats | None, Uncertainty | None]:
    summary, intercept = problem.summary, problem.intercept
    error = summary.rest if solution.exact else summary.error(solution.weights[0])
    fitted = int(summary.kept.sum())
    if not testable:
        fitted = min(fitted, int(np.count_nonzero(solution.coefficients)))
    metrics = regression_metrics(
        summary.rows, summary.weight, error, summary.spread(intercept), fitted, intercept
    )
    sd, spare = metrics.residual_sd, metrics.residual_df
    if not testable or sd is None or not spare:
        return metrics, None, None
    uncertainty = Uncertainty(variance_root(problem), sd, spare)
    if kind == "hc3":
        return metrics, hc3_errors(problem, solution.weights, sd), uncertainty
    return with_f_test(metrics, fitted - intercept), sd * problem.unit_errors[None], uncertainty


def _redundancies(problem: Problem, solution: Solution) -> list[Note]:
    left_out = np.flatnonzero(~solution.used)
    if not len(left_out):
        return []
    summary, names, varies = problem.summary, problem.names, problem.varies
    details = []
    for j in left_out[:_MAX_REDUNDANCY_WARNINGS]:
        if summary.kept.sum() >= summary.rows and varies[j]:
            why = f"is more than {summary.rows:,} rows can determine"
        else:
            why = "is collinear with earlier features" if varies[j] else "is constant"
        details.append(f"{names[j]} {why}, so it is left out.")
    if others := [names[j] for j in left_out[_MAX_REDUNDANCY_WARNINGS:]]:
        details.append(f"Also left out, as constant or collinear: {', '.join(others)}.")
    return [Note("redundant_feature", detail) for detail in details]
