"""Recomputes, from its training rows, the statistics that a model of fitline 0.1 did not store."""

import math
from dataclasses import replace

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows, Workers
from app.core.design.basis import Basis
from app.core.design.model_matrix import ModelMatrix
from app.core.design.r_factor import factorize
from app.core.fit.estimate import fit_of
from app.core.fit.penalty import Penalty
from app.core.fit.problem import SAMPLE_ROWS, Problem
from app.core.fit.separated_levels import Separated
from app.core.formula.factors import Category
from app.core.inference.covariance import covariance_of
from app.core.inference.effect_statistics import effect_statistics
from app.core.inference.inputs import distributions_of
from app.core.model.predictor import Predictor
from app.core.progress import Progress
from app.core.reports import ModelReport
from app.core.request.plan import filter_of
from app.core.request.spec import RunSpec
from app.core.request.usable_rows import usable_rows
from app.core.table import Ints, Table

# Version 0.1 drew its holdouts by chunk, so its chunk length is needed to reproduce them.
_CHUNK_ROWS_OF_0_1 = 24_576


@np.errstate(all="ignore")
def restated(
    predictor: Predictor, report: ModelReport, spec: RunSpec | None, table: Table, workers: Workers
) -> Predictor | None:
    """Returns the predictor with its statistics, or None if the rows do not reproduce its cost.

    Without its run's `spec`, all rows are used, and the kind of covariance is unknown.
    """
    response, shifted = predictor.response, predictor.shifted_coefficients
    columns = {column.name: column for column in table.columns}
    rows, _ = usable_rows(
        response,
        predictor.inputs,
        replace(table, chunk_rows=_CHUNK_ROWS_OF_0_1),
        workers,
        Progress(),
        row_filter=filter_of(spec.filter, columns) if spec else None,
        imputes=predictor.imputes,
    )
    if spec and spec.validation and (share := spec.validation.holdout):
        rows = _not_held_out(rows, response.classes, spec.seed, share)
    if rows.size != report.metrics.rows:
        return None
    metrics, _ = ModelMatrix(predictor.design, response, rows).evaluate(response.family, shifted)
    sample, cost = rows.sample(SAMPLE_ROWS, 0), metrics.cost or 0
    # The stored terms are shifted already, and nothing here needs the way back to the named ones.
    basis = Basis(list(predictor.terms), shifted.shape[1])
    r_factor = factorize(basis, response, rows, sample).whole
    rounding = 1e-12 * r_factor.baseline_cost(centred=False)
    if not math.isclose(cost, report.metrics.cost or 0, rel_tol=1e-6, abs_tol=rounding):
        return None

    problem = Problem(response, rows, sample, basis, r_factor, 0, Separated())
    used = np.array([one.estimate is not None for one in report.coefficients[: basis.width]])
    fit = fit_of(problem, response.family, Penalty(), shifted, predictor.coefficients, used, cost)
    covariance = None
    was_tested = any(one.std_error is not None for one in report.coefficients)
    if spec and was_tested and (used == r_factor.kept).all():
        covariance = covariance_of(fit, spec)
    return replace(
        predictor,
        effects=effect_statistics(fit, covariance, classical=False),
        distributions=distributions_of(fit, predictor.inputs, predictor.imputes),
    )


def _not_held_out(rows: Rows, classes: Category | None, seed: int, share: float) -> Rows:
    """Reproduces the training rows of 0.1, which shuffled each class within each chunk."""
    count = len(classes.levels) if classes else 1

    def codes_of(batch: Batch) -> Ints:
        return classes.codes(batch) if classes else np.zeros(batch.size, np.intp)

    sizes = np.array(rows.map(lambda rows: np.bincount(codes_of(rows), minlength=count)))
    # `offsets[chunk, class]` turns a row's rank in its chunk, sorted by class, into its number.
    offsets = sizes.T.cumsum().reshape(sizes.T.shape).T - sizes.cumsum(axis=1)

    def fitted(batch: Batch) -> Batch:
        codes = codes_of(batch)
        order = np.random.default_rng([seed, batch.chunk]).permutation(batch.size)
        places = order[codes[order].argsort(kind="stable")].argsort() if classes else order
        numbers = places + offsets[batch.chunk, codes]
        return batch.where(np.floor((numbers + 1) * share + 0.5) == np.floor(numbers * share + 0.5))

    return rows.subset(fitted)
