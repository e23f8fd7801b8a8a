"""Computes the residuals of a sample of the rows, and tests the family's assumptions on them."""

from dataclasses import replace

import numpy as np
from scipy import special

from app.core.data.batches import Sample
from app.core.design.model_matrix import model_block
from app.core.families.binomial import Binomial
from app.core.families.fitted import FittedValues
from app.core.fit.result import Fit
from app.core.inference.thresholds import class_tables
from app.core.model.predictor import Predictor
from app.core.reports import Diagnostics, Label, finite
from app.core.table import Floats, Labels, Values

MAX_SHOWN_INPUTS = 3
_MAX_VARIANCE_REGRESSORS = 60


def diagnose(fit: Fit, predictor: Predictor, validated: FittedValues | None) -> Diagnostics:
    problem, sample, design, family = fit.problem, _fitted_sample(fit), fit.design, fit.family
    block = model_block(design, problem.response, sample.batch())
    rows = block.fitted(design.linear(fit.shifted))
    actual, fitted, standardized = family.residuals(rows)
    if family.quadratic and not problem.reduced.residual_norm:
        # The residuals of a perfect fit are only rounding, so they are not standardized.
        standardized = standardized * np.nan
    tests = []
    if sample.rows > problem.r_factor.kept.sum() + 2 and np.isfinite(standardized).all():
        few = design.width <= min(_MAX_VARIANCE_REGRESSORS, sample.rows / 2)
        regressors = design.picking(range(design.width))(block.features) if few else rows.eta
        if (cases := rows.case_rows()) is None:
            tests = family.tests(rows, regressors)
        else:
            tests = family.tests(replace(rows.take(cases), weights=None), regressors[:, cases])
    if (uncertainty := predictor.uncertainty) is not None:
        variances = design.linear(uncertainty.root).squared_norms(block.features)
        leverages = variances * rows.root_precisions**2
        one_minus_leverage = np.where(leverages < 1 - 1e-9, 1 - leverages, np.nan)
        standardized = (
            (actual - fitted) * rows.root_precisions / uncertainty.sd / np.sqrt(one_minus_leverage)
        )
    ordered = np.where(np.isfinite(standardized), standardized, 0).argsort(kind="stable")
    # The normal quantiles are at Blom's plotting positions, (i − 3/8)/(n + 1/4) for the rank i.
    plotting_positions = (ordered.argsort() + 0.625) / (sample.rows + 0.25)
    shown_inputs = predictor.inputs if len(predictor.inputs) <= MAX_SHOWN_INPUTS else ()
    tables = {}
    if isinstance(family, Binomial):
        tables = class_tables(family, validated or fit.fitted)
        tables["judged_on"] = "validation" if validated else "training"
    return Diagnostics(
        rows=sample.positions.tolist(),
        actual=_listed(actual),
        fitted=_listed(fitted),
        residuals=_listed(actual - fitted),
        standardized_residuals=_listed(standardized),
        normal_quantiles=special.ndtri(plotting_positions).tolist(),
        inputs={one.name: _cells(sample.frame[one.name]) for one in shown_inputs},
        tests=tests,
        **tables,
    )


def _fitted_sample(fit: Fit) -> Sample:
    """The sample without singletons and separated levels, which absorbed effects fit exactly."""
    sample, absorption = fit.problem.sample, fit.problem.absorption
    if absorption is None:
        return sample
    each = [absorption.source.is_fitted(one)[one.codes(sample.frame)] for one in fit.level_effects]
    rows = sample.batch().where(np.logical_and.reduce(each))
    return Sample.of(rows, sample.names, [*sample.texts]) if rows.size else sample


def _listed(values: Floats) -> list[float | None]:
    numbers: list[float | None] = values.tolist()
    return numbers if np.isfinite(values).all() else [finite(value) for value in values]


def _cells(values: Values) -> list[Label | None]:
    if isinstance(values, Labels):
        return [values.levels[code] if code >= 0 else None for code in values.codes.tolist()]
    return [*_listed(values)]
