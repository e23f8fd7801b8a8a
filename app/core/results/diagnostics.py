"""Residuals of a sample of the rows, and tests of the assumptions in y = Hw + ε."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack, solve_triangular

from app.core.algebra.matrices import length, lengths_of
from app.core.algebra.problem import Problem
from app.core.batches import Sample
from app.core.features.block import Block
from app.core.features.expressions import numbers
from app.core.features.factors import Category
from app.core.losses import class_probabilities
from app.core.model import Predictor, Uncertainty
from app.core.reports import Diagnostics, Label, NoiseTest, finite
from app.core.table import Floats, Labels, Values

MAX_SHOWN_INPUTS = 3
_MAX_VARIANCE_REGRESSORS = 60


class _Fit(NamedTuple):
    actual: Floats
    fitted: Floats
    standardized: Floats
    tests: list[NoiseTest]


def diagnose(problem: Problem, predictor: Predictor) -> Diagnostics:
    sample, design = problem.sample, problem.design
    block = design.block(sample.frame, sample.rows)
    scores = block.times(design.to_slots(predictor.weights))
    weights = problem.goal.row_weights(sample.frame)
    roots = np.ones(sample.rows) if weights is None else np.sqrt(weights)
    if problem.goal.classes is None:
        fit = _regression(problem, predictor.uncertainty, block, scores, roots)
    else:
        fit = _classification(problem.goal.classes, sample, scores, roots)
    ordered = np.where(np.isfinite(fit.standardized), fit.standardized, 0).argsort(kind="stable")
    shown_inputs = predictor.inputs if len(predictor.inputs) <= MAX_SHOWN_INPUTS else ()
    return Diagnostics(
        rows=sample.positions.tolist(),
        actual=_listed(fit.actual),
        fitted=_listed(fit.fitted),
        residuals=_listed(fit.actual - fit.fitted),
        standardized_residuals=_listed(fit.standardized),
        normal_quantiles=special.ndtri((ordered.argsort() + 0.625) / (sample.rows + 0.25)).tolist(),
        inputs={one.name: _cells(sample.frame[one.name]) for one in shown_inputs},
        tests=fit.tests,
    )


def _regression(
    problem: Problem, uncertainty: Uncertainty | None, block: Block, scores: Floats, roots: Floats
) -> _Fit:
    design, tests = problem.design, []
    actual = numbers(problem.goal.response, problem.sample.frame)
    scaled = (actual - scores[0]) * roots
    # A perfect fit leaves rounding, which is not noise.
    standardized = scaled / (length(scaled) / block.size**0.5 if problem.summary.rest else np.nan)
    if block.size > problem.summary.kept.sum() + 2 and np.isfinite(standardized).all():
        few = design.width <= min(_MAX_VARIANCE_REGRESSORS, block.size / 2)
        regressors = block.times(design.to_slots(np.eye(design.width))) if few else scores
        tests = [_jarque_bera(standardized), _breusch_pagan(standardized, regressors)]
    if uncertainty is not None:
        leverages = roots**2 * block.squared_lengths(design.to_slots(uncertainty.root))
        free = np.where(leverages < 1 - 1e-9, 1 - leverages, np.nan)
        standardized = scaled / uncertainty.sd / np.sqrt(free)
    return _Fit(actual, scores[0], standardized, tests)


def _classification(classes: Category, sample: Sample, scores: Floats, roots: Floats) -> _Fit:
    codes, count = classes.codes(sample.frame), len(classes.levels)
    shown = np.ones_like(codes) if count == 2 else codes
    actual = (codes == shown) * 1.0
    fitted = class_probabilities(scores, count)[shown, np.arange(sample.rows)]
    return _Fit(actual, fitted, (actual - fitted) * roots / np.sqrt(fitted * (1 - fitted)), [])


def _jarque_bera(residuals: Floats) -> NoiseTest:
    """Normal noise has no skew, and a kurtosis of 3."""
    unit = (residuals - residuals.mean()) / residuals.std()
    squares = unit * unit
    skew, kurtosis = (squares * unit).mean(), (squares * squares).mean()
    statistic = len(unit) / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
    return _chi_squared("jarque_bera", "the noise is normal", statistic, 2)


def _breusch_pagan(residuals: Floats, regressors: Floats) -> NoiseTest:
    """Koenker's form: n·R² of the squared residuals on the regressors."""
    centred = regressors - regressors.mean(axis=1, keepdims=True)
    sizes = lengths_of(centred, 1)
    unit = centred[sizes > 0] / sizes[sizes > 0, None]
    squares = residuals**2 - (residuals**2).mean()
    along = unit @ squares
    factor, order, rank, _ = (
        lapack.dpstrf(unit @ unit.T, tol=1e-12) if len(unit) else (unit, unit, 0, 0)
    )
    explained = (
        solve_triangular(factor[:rank, :rank], along[order[:rank] - 1], trans="T")
        if rank
        else along
    )
    statistic = len(squares) * (explained @ explained) / (squares @ squares)
    return _chi_squared("breusch_pagan", "the noise has constant variance", statistic, rank)


def _chi_squared(name: str, assumption: str, statistic: float, degrees: int) -> NoiseTest:
    p_value = finite(float(special.chdtrc(degrees, statistic))) if degrees else None
    return NoiseTest(name=name, assumption=assumption, statistic=finite(statistic), p_value=p_value)


def _listed(values: Floats) -> list[float | None]:
    numbers: list[float | None] = values.tolist()
    return numbers if np.isfinite(values).all() else [finite(value) for value in values]


def _cells(values: Values) -> list[Label | None]:
    if isinstance(values, Labels):
        return [values.levels[code] if code >= 0 else None for code in values.codes.tolist()]
    return [*_listed(values)]
