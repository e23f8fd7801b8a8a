"""Turns a fit into a finished model: its report, its predictor and its diagnostics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from app.core.design.finite import out_of_range
from app.core.errors import Note
from app.core.families import AnyFamily
from app.core.families.fitted import FittedValues
from app.core.fit.penalty import Penalty
from app.core.fit.result import Fit
from app.core.formula.expressions import spell
from app.core.formula.terms import Term, categories
from app.core.inference.beyond import continued
from app.core.inference.coefficients import (
    coefficient_table,
    smooth_summaries,
    untested_coefficients,
    with_f_test,
)
from app.core.inference.covariance import covariance_of, variance_root
from app.core.inference.diagnostics import diagnose
from app.core.inference.effect_statistics import effect_statistics, smooth_statistics
from app.core.inference.equation import equation
from app.core.inference.forecast_chart import forecast_chart
from app.core.inference.inputs import describe_inputs, distributions_of, identities_of
from app.core.inference.intervals import calibration_of
from app.core.inference.plausibility import exposure_not_logged, implausible_fit
from app.core.inference.warnings import (
    few_clusters,
    loose_splines,
    perfect_fit,
    redundancies,
    similar_levels,
    two_values,
)
from app.core.model.lookup_shares import measure_shares
from app.core.model.predictor import FittedModel, Predictor, Uncertainty
from app.core.reports import AbsorbedColumn, Metrics, ModelReport, RegressionMetrics, UsedPenalty
from app.core.request.plan import Plan
from app.core.request.spec import Automatic, Custom, RunSpec

_NO_ROBUST_ERRORS = Note(
    "no_standard_errors",
    "The model has no bands or standard errors. Smooths have no clustered or robust errors with "
    "more than two classes, or beside a shrunk category of hundreds of levels. Leave that "
    "category out or absorb it, or use the default errors.",
)


def publish(
    plan: Plan,
    fit: Fit,
    penalty: Penalty,
    validation_metrics: Metrics | None,
    held_out: FittedValues | None,
    warnings: list[Note],
) -> FittedModel:
    """`penalty` is as the run states it, and `held_out` has any rows that validation held out."""
    spec, problem, family, fitted = plan.spec, fit.problem, fit.family, fit.fitted
    if not (np.isfinite(fit.shifted).all() and np.isfinite(fit.named).all()):
        raise out_of_range()
    metrics, uncertainty = family.metrics(fitted), None
    perfect = perfect_fit(fit, metrics)
    covariance = covariance_of(fit, spec) if fit.is_testable else None
    if covariance and family.quadratic and fitted.residual_df and not plan.has_smooths:
        if not (perfect or fit.constraint):
            metrics = with_f_test(metrics, fit, covariance, spec.robust)
        if not fit.level_effects:
            root = variance_root(fit)
            if fitted.weight_kind == "sampling":
                # The variance of the estimates is larger than (XᵀWX)⁻¹ by Kish's factor, Σw²/Σw.
                weight, squares = fitted.totals(lambda rows: [rows.weighted(np.ones(len(rows.y)))])
                root = root * (squares / weight) ** 0.5
            uncertainty = Uncertainty(root, fit.root_dispersion(), fitted.residual_df)
    absorbed = problem.absorption.source if problem.absorption else None
    if absorbed:
        metrics = _with_within_r2(metrics, fit)
        warnings = [*warnings, *absorbed.warnings()]
    if spec.robust and plan.has_smooths and not covariance and fit.is_testable:
        warnings = [*warnings, _NO_ROBUST_ERRORS]
    calibration = calibration_of(spec, fit, uncertainty, held_out)

    response, terms = replace(problem.response, family=cast(AnyFamily, family)), fit.design.terms
    inputs = describe_inputs(plan.inputs, fit.served.design_for(problem).terms, problem.rows)
    classical = uncertainty is not None and not (spec.robust or perfect)
    predictor = Predictor(
        response=response,
        inputs=tuple(inputs),
        terms=tuple(terms),
        shifted_coefficients=fit.shifted,
        coefficients=fit.named,
        uncertainty=uncertainty,
        calibration=calibration,
        unknown_category=spec.unknown_category,
        imputes=plan.imputes,
        level_effects=fit.level_effects,
        components=tuple(absorbed.components()) if absorbed else (),
        effects=smooth_statistics(fit, covariance, isinstance(spec.featurizer, Automatic))
        if plan.has_smooths
        else effect_statistics(fit, None if perfect else covariance, classical),
        distributions=distributions_of(fit, inputs, plan.imputes),
        identities=identities_of(fit, inputs),
        level_spreads={spell(one.of): spread for one, spread in fit.level_spreads.items()},
    )
    diagnostics = diagnose(fit, predictor, held_out)
    predictor = continued(predictor, fit, spec)
    if fit.later and predictor.intervals:
        forecast = forecast_chart(predictor, fit.later, problem.rows)
        diagnostics = diagnostics.model_copy(update={"forecast": forecast})
    shares = measure_shares(predictor, problem.rows, spec.seed)
    predictor = predictor if shares is None else replace(predictor, table_shares=shares)
    alike = similar_levels([*categories(terms), *fit.level_effects, response.classes])
    warnings = [*warnings, *alike, *perfect]
    warnings += [*redundancies(fit), *fit.warnings]
    warnings += [*loose_splines(fit), *few_clusters(fit, covariance)]
    warnings += [*exposure_not_logged(fit), *implausible_fit(fit)]
    if not (plan.request.task or plan.request.family or response.classes):
        warnings += two_values(problem)
    if fit.not_converged:
        warnings.append(fit.not_converged)
    report = ModelReport(
        task=response.task,
        family=family.model_dump(),
        target=response.target,
        target_transform=spec.target_transform,
        weights=response.weights,
        weight_kind=response.weight_kind if response.weights else None,
        offset=spell(response.offset) if response.offset else None,
        absorb=[AbsorbedColumn(name=one.name, levels=one.unknown) for one in fit.level_effects]
        or None,
        cluster=spec.cluster,
        clusters=covariance.clusters if covariance else None,
        penalty=_penalty(spec, penalty),
        intervals=predictor.intervals,
        inputs=inputs,
        classes=response.labels or None,
        positive_class=response.positive_class,
        threshold=response.threshold,
        features=_features(plan, terms),
        monotone=spec.monotone,
        smooths=smooth_summaries(fit),
        equation=equation(fit),
        coefficients=coefficient_table(fit, covariance, tests=not perfect)
        + untested_coefficients(predictor, len(fit.used)),
        metrics=metrics,
        validation_metrics=validation_metrics,
        dataset_rows=problem.rows.table.rows,
        suspect_rows=[*plan.suspect_rows] or None,
        warnings=warnings,
    )
    return FittedModel(report, predictor, diagnostics)


def _with_within_r2(metrics: Metrics, fit: Fit) -> Metrics:
    """Adds the share that least squares explains of what the absorbed levels leave."""
    spread = fit.problem.reduced.spread(centred=True)
    if not (fit.family.quadratic and spread and isinstance(metrics, RegressionMetrics)):
        return metrics
    return metrics.model_copy(update={"within_r2": 1 - (metrics.rss or 0) / spread / spread})


def _features(plan: Plan, terms: Sequence[Term]) -> list[str] | None:
    """The model's features, written as a `custom` featurizer would take them."""
    featurizer = plan.spec.featurizer
    if isinstance(featurizer, Automatic):
        return [term.labels[0][0] for term in terms[plan.spec.intercept :]]
    return featurizer.features if isinstance(featurizer, Custom) else None


def _penalty(spec: RunSpec, penalty: Penalty) -> UsedPenalty | None:
    l1_ratio = spec.penalty.l1_ratio if spec.penalty else 0
    strength = float(f"{penalty.l1 + penalty.l2:.15g}")
    return UsedPenalty(strength=strength, l1_ratio=l1_ratio) if penalty.shrinks else None
