"""An estimate made into the model that users read and call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from app.core.design.finite import out_of_range
from app.core.errors import Note
from app.core.estimate import Estimate
from app.core.families import AnyFamily
from app.core.families.fitted import FittedValues, Squares
from app.core.formula.expressions import spell
from app.core.formula.terms import Term, categories
from app.core.inference.coefficients import coefficient_table, with_f_test
from app.core.inference.covariance import covariance_of, variance_root
from app.core.inference.diagnostics import diagnose
from app.core.inference.effect_statistics import effect_statistics, smooth_statistics
from app.core.inference.equation import equation
from app.core.inference.inputs import describe_inputs, distributions_of, identities_of
from app.core.inference.intervals import calibration_of
from app.core.inference.warnings import (
    loose_splines,
    perfect_fit,
    redundancies,
    similar_levels,
    two_values,
)
from app.core.model.lookup_shares import measure_shares
from app.core.model.predictor import FittedModel, Predictor, Uncertainty
from app.core.penalties import Regularizer
from app.core.problem.problem import Problem
from app.core.reports import AbsorbedColumn, Metrics, ModelReport, UsedPenalty
from app.core.request.plan import Plan
from app.core.request.spec import Automatic, Custom, Learned, RunSpec


def publish(
    plan: Plan,
    problem: Problem,
    estimate: Estimate,
    regularizer: Regularizer,
    validation_metrics: Metrics | None,
    judged: FittedValues | None,
    warnings: list[Note],
) -> FittedModel:
    spec, family = plan.spec, estimate.family
    if not (np.isfinite(estimate.shifted).all() and np.isfinite(estimate.named).all()):
        raise out_of_range()
    # Standard errors describe the unpenalized minimum, on features chosen without the target.
    testable = not (regularizer or estimate.not_converged or isinstance(spec.featurizer, Learned))
    scores = _scores(problem, estimate, testable)
    metrics, covariance, uncertainty = family.metrics(scores), None, None
    perfect = perfect_fit(problem, estimate, metrics)
    if testable:
        covariance = covariance_of(problem, estimate, scores, spec)
    if covariance and family.quadratic and scores.residual_df and not estimate.credibility:
        if not perfect:
            metrics = with_f_test(metrics, problem, estimate, covariance, spec.robust)
        if not problem.absorbed:
            sd = family.root_dispersion(scores)
            uncertainty = Uncertainty(variance_root(problem), sd, scores.residual_df)
    if problem.absorbed:
        within_r2 = problem.absorbed.within_r2 if family.quadratic else None
        metrics = metrics.model_copy(update={"within_r2": within_r2})
        warnings = [*warnings, *problem.absorbed.warnings]
    calibration = calibration_of(spec, problem, estimate, regularizer, scores, uncertainty, judged)

    response, terms = replace(problem.response, family=cast(AnyFamily, family)), problem.basis.terms
    inputs = describe_inputs(plan.inputs, terms, problem.rows)
    classical = uncertainty is not None and not (spec.robust or perfect)
    predictor = Predictor(
        response=response,
        inputs=tuple(inputs),
        terms=tuple(terms),
        shifted_coefficients=estimate.shifted,
        coefficients=estimate.named,
        uncertainty=uncertainty,
        calibration=calibration,
        unknown_category=spec.unknown_category,
        imputes=plan.imputes,
        level_effects=problem.level_effects,
        components=tuple(problem.absorbed.components()) if problem.absorbed else (),
        effects=smooth_statistics(
            problem, estimate, covariance, isinstance(spec.featurizer, Automatic)
        )
        if estimate.credibility
        else effect_statistics(problem, estimate, None if perfect else covariance, classical),
        distributions=distributions_of(problem, inputs, plan.imputes),
        identities=identities_of(problem, inputs, regularizer),
    )
    shares = measure_shares(predictor, problem.rows, spec.seed)
    predictor = predictor if shares is None else replace(predictor, table_shares=shares)
    alike = similar_levels([*categories(terms), *problem.level_effects, response.classes])
    warnings = [*warnings, *alike, *perfect]
    warnings += [*redundancies(problem.plain, estimate), *estimate.warnings]
    warnings += loose_splines(problem, regularizer)
    if not (plan.request.task or plan.request.family or response.classes):
        warnings += two_values(problem)
    if estimate.not_converged:
        warnings.append(estimate.not_converged)
    elif not spec.robust:
        warnings += family.doubts(scores)
    report = ModelReport(
        task=response.task,
        family=family.model_dump(),
        target=response.target,
        target_transform=spec.target_transform,
        weights=response.weights,
        offset=spell(response.offset) if response.offset else None,
        absorb=_absorbed(problem),
        cluster=spec.cluster,
        clusters=covariance.clusters if covariance else None,
        penalty=_penalty(spec, regularizer),
        intervals=predictor.intervals,
        inputs=inputs,
        classes=response.labels or None,
        positive_class=response.positive_class,
        threshold=response.threshold,
        features=_features(plan, terms),
        equation=equation(problem, estimate),
        coefficients=coefficient_table(problem, estimate, covariance, tests=not perfect),
        metrics=metrics,
        validation_metrics=validation_metrics,
        warnings=warnings,
    )
    return FittedModel(report, predictor, diagnose(problem, predictor, scores, judged))


def _scores(problem: Problem, estimate: Estimate, testable: bool) -> FittedValues:
    """The training rows, under the model that was fitted to them."""
    if problem.absorbed:
        return problem.absorbed.scores
    summary, outputs = problem.summary, len(estimate.shifted)
    if estimate.credibility:
        fitted = round(estimate.credibility.freedom.sum() / outputs)
        return replace(problem.scores(estimate.shifted), parameters=fitted).kept(outputs)
    fitted = int(summary.kept.sum())
    if not testable:
        fitted = min(fitted, int(np.count_nonzero(estimate.named)))
    scores = replace(problem.scores(estimate.shifted), parameters=fitted)
    if not estimate.family.quadratic:
        return scores.kept(outputs)
    error = summary.rest if estimate.exact else summary.error(estimate.shifted[0])
    return replace(scores, squares=Squares(error, summary.spread(problem.intercept)))


def _absorbed(problem: Problem) -> list[AbsorbedColumn] | None:
    columns = [AbsorbedColumn(name=one.name, levels=one.unknown) for one in problem.level_effects]
    return columns if problem.absorbed else None


def _features(plan: Plan, terms: Sequence[Term]) -> list[str] | None:
    """As a `custom` featurizer takes them."""
    featurizer = plan.spec.featurizer
    if isinstance(featurizer, Automatic):
        return [term.labels[0][0] for term in terms[plan.spec.intercept :]]
    return featurizer.features if isinstance(featurizer, Custom) else None


def _penalty(spec: RunSpec, regularizer: Regularizer) -> UsedPenalty | None:
    l1_ratio = spec.penalty.l1_ratio if spec.penalty else 0
    strength = float(f"{regularizer.l1 + regularizer.l2:.15g}")
    return UsedPenalty(strength=strength, l1_ratio=l1_ratio) if regularizer.shrinks else None
