"""The table of coefficients, and the F test that they are all zero."""

import math

import numpy as np
from scipy import special

from app.core.fit.problem import Problem
from app.core.fit.result import Fit
from app.core.formula.factors import Category, Number
from app.core.formula.terms import Term, owners, smooth_of
from app.core.inference.covariance import Covariance
from app.core.inference.joint_test import f_test, joint_test
from app.core.linalg.matrices import length
from app.core.model.predictor import Predictor
from app.core.reports import Coefficient, Label, Metrics, RegressionMetrics, SmoothSummary
from app.core.table import Mask

CONFIDENCE = 0.95


def coefficient_table(fit: Fit, covariance: Covariance | None, tests: bool) -> list[Coefficient]:
    estimates = np.where(fit.used, fit.named + 0.0, np.nan)
    errors = np.where(fit.used, covariance.errors if covariance else np.nan, np.nan)
    degrees_of_freedom = np.array(covariance.degrees_of_freedom if covariance else math.inf)
    if covariance and (corrected := covariance.own_degrees) is not None:
        degrees_of_freedom = np.where(np.isnan(corrected), degrees_of_freedom, corrected)
    is_log = fit.family.link != "identity"
    ratios = np.where(_is_basis_weight(fit), np.nan, np.exp(estimates)) if is_log else np.nan
    statistics = estimates / errors if tests else np.full_like(errors, np.nan)
    half_width = special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * errors
    p_values = 2 * special.stdtr(degrees_of_freedom, -np.abs(statistics))
    columns = np.broadcast_arrays(
        estimates,
        errors,
        statistics,
        p_values,
        estimates - half_width,
        estimates + half_width,
        ratios,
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
        for label, rows in zip(_output_labels(fit.problem, len(estimates)), cells, strict=True)
        for name, (b, se, t, p, low, high, ratio) in zip(fit.names, rows, strict=True)
    ]


def _is_basis_weight(fit: Fit) -> Mask:
    """Which coefficients weigh a basis function, and so are not the effect of a unit or a level."""

    def has_basis(term: Term) -> bool:
        if smooth := smooth_of(term):
            return smooth.category is None
        return not all(isinstance(one, Number | Category) for one in term.factors)

    return np.array([*map(has_basis, fit.design.terms)])[owners(fit.design.terms)]


def smooth_summaries(fit: Fit) -> list[SmoothSummary] | None:
    if fit.edf is None:
        return None
    terms = fit.design.terms
    totals = np.bincount(owners(terms), fit.edf, len(terms)).clip(0).round(6)
    return [
        SmoothSummary(name=term.labels[0][0], edf=edf)
        for term, edf in zip(terms, totals.tolist(), strict=True)
        if smooth_of(term)
    ]


def untested_coefficients(predictor: Predictor, start: int) -> list[Coefficient]:
    """The rows of the features from `start` on, which a forecast has added."""
    if start == predictor.coefficients.shape[1]:
        return []
    blank = dict.fromkeys(Coefficient.model_fields)
    pairs = zip(predictor.names[start:], predictor.coefficients[0, start:].tolist(), strict=True)
    return [Coefficient.model_validate(blank | {"name": n, "estimate": b}) for n, b in pairs]


def with_f_test(metrics: Metrics, fit: Fit, covariance: Covariance, robust: bool) -> Metrics:
    """Adds the test that every coefficient but the intercept is zero."""
    assert isinstance(metrics, RegressionMetrics)
    slopes = fit.used & (np.arange(len(fit.used)) >= fit.problem.intercept)
    if not slopes.any() or metrics.r2 is None or metrics.r2 >= 1:
        return metrics
    if robust or fit.level_effects:
        if not (np.isfinite(covariance.errors[0, slopes]).all() and covariance.scale):
            return metrics
        inflation, degrees = covariance.correction_of(slopes)
        values = fit.shifted[0, slopes] / covariance.scale / inflation
        test = joint_test(values, covariance.root[0, slopes], degrees, covariance.clusters)
    else:
        # The R factor holds each feature's explained sum of squares, which gives the same test.
        explained = length(fit.problem.r_factor.z[slopes]) / covariance.scale
        test = f_test(np.float64(explained) ** 2, int(slopes.sum()), covariance.degrees_of_freedom)
    if test is None:
        return metrics
    return metrics.model_copy(update={"f_statistic": test.statistic, "f_p_value": test.p_value})


def _output_labels(problem: Problem, outputs: int) -> list[Label | None]:
    labels = problem.response.labels
    return [*labels[-outputs:]] if len(labels) > 2 else [None]
