"""Fits a model with smooths. A sample chooses the terms and penalties, and all rows fit them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.design.dense_matrix import AnyMatrix, DenseMatrix
from app.core.design.design import Design
from app.core.design.finite import check_finite
from app.core.design.model_matrix import ModelMatrix
from app.core.design.panel import Panel, read_panel
from app.core.errors import Note
from app.core.fit.penalty import Penalty
from app.core.fit.problem import Problem
from app.core.fit.result import Estimate, Fit
from app.core.fit.system import System
from app.core.fit.working_model import WorkingModel
from app.core.formula.expressions import Call, keeps_gaps, numbers, spell, without_imputation
from app.core.formula.factors import Number
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth
from app.core.formula.terms import simple_factors, single, smooth_of
from app.core.history import History
from app.core.reports import Point
from app.core.request.plan import Plan
from app.core.request.spec import Automatic
from app.core.smooths import tuning
from app.core.smooths.all_rows import (
    absorbed_matrix,
    to_shifted,
    with_absorbed_levels,
    with_exact_covariance,
    with_group_effects,
    with_sample_system,
)
from app.core.smooths.catalogue import Catalogue
from app.core.smooths.new_levels import level_spreads
from app.core.smooths.sample_fit import SampleFit, SampleFitter
from app.core.smooths.stages import sample_fits
from app.core.table import Floats

# The validation cost of every fit but the last is measured on at most this many rows.
_VALIDATION_ROWS = 10_000
# A date part is searched only if some rows are less than this many days apart.
_WIDEST_STEPS = {"minute": 0.04, "hour": 0.9, "weekday": 6, "day": 27, "yearday": 27}


def fit_smooths(plan: Plan, problem: Problem, history: History, validation: Rows | None) -> Fit:
    """Fits a generalized additive model, with its smoothing parameters chosen by REML.

    Each fit on the way adds a point to the `history`, with its cost on any `validation` rows.
    """
    progress, absorption = history.progress, problem.absorption
    problem = replace(problem, rows=problem.rows.during(progress.paused()))
    searches = isinstance(plan.spec.featurizer, Automatic)
    if not searches:
        _check_defined(problem)
    limit = min(plan.max_features, absorption.source.max_features if absorption else np.inf)
    fitter = SampleFitter(problem, *_sample(problem), int(limit), plan.spec)
    catalogue = Catalogue(problem.rows, fitter.sample)
    named = [smooth for smooth in map(smooth_of, problem.smooths) if smooth]
    if searches:
        named = [smooth for smooth in named if not _is_too_fine(smooth, fitter.sample)]
    validation_sample = validation
    if validation is not None and validation.size > _VALIDATION_ROWS:
        validation_sample = validation.over(validation.sample(_VALIDATION_ROWS, problem.seed))

    for done, fit in enumerate(sample_fits(plan.spec, fitter, catalogue, named), 1):
        _record(history, fitter, fit, validation_sample)
        progress(0.7 * min(done / (tuning.ROUNDS + 3), 1))

    design = Design([*problem.basis.terms, *(term.term() for term in fit.terms)])
    matrix: AnyMatrix
    passes: Iterator[SampleFit] = iter(())
    if absorption:
        passes = with_absorbed_levels(fitter, matrix := absorbed_matrix(fitter, absorption))
    else:
        matrix = ModelMatrix(design, problem.response, problem.rows)
        if fitter.sample.rows < problem.rows.size:
            passes = with_sample_system(fitter, matrix)
    for done, fit in enumerate(passes, 1):
        _record(history, fitter, fit, validation_sample)
        progress(1 - 0.3 / done)
    if fitter.postponed and isinstance(matrix, ModelMatrix):
        fit = with_group_effects(fitter, fit, matrix)
        _record(history, fitter, fit, validation_sample)
    if isinstance(matrix, ModelMatrix) and fitter.sample.rows < problem.rows.size:
        fit = with_exact_covariance(fitter, fit, matrix)
    if validation_sample is not validation:
        _record(history, fitter, fit, validation)
    history.flush()

    asked = [] if searches else [catalogue.term(smooth.margins) for smooth in named]
    constant = [f"{term.label} is constant, so it is left out." for term in asked if not term.parts]
    warnings = [Note("redundant_feature", detail) for detail in constant]
    return replace(_final_fit(fitter, fit, matrix), warnings=warnings)


def _is_too_fine(smooth: Smooth, sample: Sample) -> bool:
    """Whether the rows are too far apart for the smooth's date part, as months are for weekdays."""
    match without_imputation(smooth.margins[0].of):
        case Call(part, (time,)) if part in _WIDEST_STEPS:
            steps = np.diff(np.unique(numbers(time, sample.frame)))
            return bool(np.fmin.reduce(steps, initial=np.inf) >= _WIDEST_STEPS[part])
    return False


def _check_defined(problem: Problem) -> None:
    """Raises if an expression inside a smooth is not finite in some row."""
    knots = (one for one in simple_factors(problem.smooths) if isinstance(one, Knots))
    computed = [of for of in dict.fromkeys(one.of for one in knots) if not keeps_gaps(of)]
    check_finite([single(Number(of), spell(of)) for of in computed], problem.rows)


def _sample(problem: Problem) -> tuple[Sample, Panel]:
    """The rows that choose the terms and their penalties. A short table is its own sample."""
    rows, width = problem.rows, problem.basis.width
    most = tuning.WHOLE_ROWS if rows.size <= tuning.WHOLE_ROWS else tuning.SAMPLE_ROWS
    values_per_row = len(problem.basis.terms) + len(problem.smooths) + width
    most = max(min(most, tuning.SAMPLE_VALUES // values_per_row), 2 * width)
    if problem.absorption is None:
        sample = rows.sample(most, problem.seed)
        return sample, read_panel(rows.over(sample), problem.response)
    # Rows drawn one by one would mostly be alone in their levels, so whole levels are drawn, in
    # runs of at most 20 rows.
    panel = problem.absorption.source.fitted
    if (share := most / len(panel.y)) < 1:
        order = panel.groupings[problem.absorption.source.names[0]].codes.argsort(kind="stable")
        drawn = np.random.default_rng(problem.seed).random(len(order) // 20 + 1) < share
        kept = np.empty(len(order), np.bool_)
        kept[order] = drawn.repeat(20)[: len(order)]
        panel = panel.where(kept)
    return panel.rows.sample(len(panel.y), problem.seed), panel


def _record(
    history: History, fitter: SampleFitter, fit: SampleFit, validation: Rows | None
) -> None:
    # In whitened coordinates, where the Hessian is the identity, the gradient's norm is √(2·gap).
    point: Point = {"iteration": 0, "cost": fit.cost, "gradient_norm": (2 * max(fit.gap, 0)) ** 0.5}
    if validation is not None:
        estimate, problem = _estimate(fitter, fit), fitter.problem
        matrix = ModelMatrix(estimate.design_for(problem), problem.response, validation)
        point["validation_cost"] = matrix.cost(estimate.family, estimate.shifted)
    history.add(lambda: point)


def _estimate(fitter: SampleFitter, fit: SampleFit) -> Estimate:
    """Converts a fit's coefficients to the shifted basis, and any absorbed levels to tables."""
    problem, columns = fitter.problem, len(fit.posterior.prior)
    shifted: Floats = (to_shifted(fitter, columns) @ fit.coefficients[:, :columns].T).T
    if fitter.constraint:
        shifted = fitter.constraint.exactly(shifted)
    skipped = shifted.shape[1] - columns
    for term, term_columns in zip(fit.terms, fit.columns, strict=True):
        if term.category and term not in fitter.postponed:
            # The levels are centred, because an unknown level gets an effect of 0. Beside a
            # postponed term, the other terms are already the model of an unknown level.
            levels = shifted[:, skipped:][:, term_columns]
            mean = levels @ np.array(term.category.shares)
            levels -= mean[:, None]
            shifted[:, 0] += mean
    estimate = Estimate(fitter.family, shifted, tuple(term.term() for term in fit.terms))
    if problem.absorption is None:
        return estimate
    effects, design = fit.coefficients[0, columns:], estimate.design_for(problem)
    tables, shifted = problem.absorption.source.tables(effects, design, shifted)
    return replace(estimate, shifted=shifted, level_effects=tables)


def _final_fit(fitter: SampleFitter, fit: SampleFit, matrix: AnyMatrix) -> Fit:
    """Converts the last fit to the `Fit` that inference reads.

    The `matrix` has all the rows. A dense one has the fit's own columns, and not the features.
    """
    problem, estimate, posterior = fitter.problem, _estimate(fitter, fit), fit.posterior
    kept, (outputs, width) = problem.reduced.kept, estimate.shifted.shape
    named = estimate.shifted.copy()
    named[:, : len(kept)] = (problem.basis.to_named @ estimate.shifted[:, : len(kept)].T).T
    working = _working_model(fitter, fit, matrix)
    # A smooth's coefficients are shrunk, so they get no tests of their own.
    has_covariance = outputs == 1 and (
        working.marginal_root is not None or not working.is_approximate
    )
    untested = (np.arange(width) >= len(kept)) | (not has_covariance)
    untested[0] |= problem.absorption is not None
    edf = posterior.edf.copy()
    if fitter.constraint and len(fitter.constraint.active):
        untested[: len(kept)] |= fitter.constraint.held(problem.basis.from_named)
        edf[: posterior.system.columns] = fitter.constraint.edf(posterior.system)
    unfinished = Note("not_converged", "The cost was still falling after the last pass.")
    return Fit(
        **vars(estimate),
        problem=problem,
        penalty=Penalty(),
        named=named,
        used=np.pad(kept, (0, width - len(kept)), constant_values=True),
        cost=fit.cost,
        matrix=matrix,
        linear=matrix.linear(fit.coefficients if problem.absorption else estimate.shifted),
        untested=untested,
        posterior=working,
        edf=np.append(kept * float(outputs), edf[np.count_nonzero(kept) :]),
        dispersion=posterior.dispersion,
        level_spreads=level_spreads(fitter, fit),
        has_group_effects=bool(fitter.postponed),
        groups_left_out=None if fitter.out_of_fold is fitter.working else fitter.out_of_fold.rows,
        not_converged=None if fit.converged else unfinished,
    )


def _working_model(fitter: SampleFitter, fit: SampleFit, matrix: AnyMatrix) -> WorkingModel:
    """The weighted least-squares model at the last fit, which gives bands and leverages."""
    posterior, curvature = fit.posterior, fitter.row_information
    system, weight, outputs = posterior.system, posterior.weight, len(fit.coefficients)
    change = to_shifted(fitter, len(posterior.prior))
    dense = matrix if isinstance(matrix, DenseMatrix) else matrix.over(change[:, : system.columns])
    working = WorkingModel.of(system, dense, curvature, weight, outputs)
    assert system.ridge is not None
    working = replace(
        working,
        to_shifted=to_shifted(fitter, system.columns),
        penalty_root=np.sqrt(weight * system.ridge[: system.columns, None]) * working.root[0],
        is_singular=False,
    )
    wide = [columns for columns in fit.columns if columns.start >= system.columns]
    if not wide or outputs > 1 or isinstance(matrix, DenseMatrix):
        return working
    by_category = np.zeros((len(wide), len(posterior.prior)))
    for variances, columns in zip(by_category, wide, strict=True):
        variances[columns] = system.variances[0, columns] / weight
    working = replace(working, level_variances=matrix.linear((change @ by_category.T).T))
    if fitter.sample.rows < fitter.problem.rows.size:
        return working
    return replace(working, marginal_root=_marginal_root(fitter, system)[None] / weight**0.5)


def _marginal_root(fitter: SampleFitter, system: System) -> Floats:
    """A root of the dense columns' covariance that allows for the levels of wide categories.

    An input that is constant within levels has only as much information as there are levels. With H
    the system of the dense columns, Dₖ the diagonal of category k and Bₖ their cross-products, each
    category is eliminated by its Schur complement, and what they add is summed:

        V = H⁻¹ + Σₖ ((H − Bₖ·Dₖ⁻¹·Bₖᵀ)⁻¹ − H⁻¹)
    """
    [root], [gram], rows = system.roots, system.gram.dense, fitter.gram_rows
    growth = identity = np.eye(system.columns)
    weights = rows.curvatures[0] / rows.rows.weight
    [block] = fitter.matrix.map(lambda block: block.features)
    weighted = block.dense * weights.astype(block.dense.dtype)
    for coded in block.coded:
        shared = coded.sums_of(weighted) * np.sqrt(system.variances[0, coded.slots])
        rounding = np.diag(gram.diagonal() * system.gram.rounding)
        complement = replace(system.gram, dense=[gram + rounding - shared @ shared.T])
        wider = solve_triangular(root, System(complement, system.ridge).roots[0])
        growth = growth + wider @ wider.T - identity
    return np.asarray(root @ np.linalg.cholesky(growth))
