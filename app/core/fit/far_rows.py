"""Finds a row so far out that the others round away beside it, and seem collinear or separated."""

from collections.abc import Callable

import numpy as np

from app.core.data.batches import Batch
from app.core.design.r_factor import factorize
from app.core.errors import InvalidError
from app.core.fit.problem import Problem, build_problem
from app.core.linalg.matrices import lengths_of
from app.core.table import Ints, Mask

# A value is far out if it is this many times the size of four values in five.
_FAR = 1e4
_IsFar = Callable[[Batch], Mask]


def check_far_rows(problem: Problem) -> None:
    """Raises if a feature seems collinear only because of far rows."""
    r_factor = problem.r_factor
    if r_factor.kept.all() or r_factor.kept.sum() >= r_factor.rows:
        return
    if not (far := _far_rows(problem, np.flatnonzero(~r_factor.kept)[:100])):
        return
    is_far = far[0]
    near = problem.rows.where(lambda batch: batch.where(~is_far(batch)))
    kept = factorize(problem.basis, problem.response, near, problem.sample).whole.kept
    if len(regained := np.flatnonzero(kept & ~r_factor.kept)):
        raise _extreme_row(problem, is_far, regained[0])


def check_far_separation(problem: Problem, fit: Callable[[Problem], object]) -> None:
    """Raises if a problem that seems separated can be `fit` once its far rows are left out."""
    if not (far := _far_rows(problem, np.flatnonzero(problem.r_factor.kept))):
        return
    is_far, feature = far
    near = problem.rows.subset(lambda batch: batch.where(~is_far(batch)))
    try:
        terms, response = problem.basis.terms, problem.response
        without_far_rows, _ = build_problem(terms, response, near, problem.seed, shrinks=False)
        fit(without_far_rows)
    except InvalidError:
        return
    raise _extreme_row(problem, is_far, feature)


def _far_rows(problem: Problem, features: Ints) -> tuple[_IsFar, int] | None:
    """A test for rows that are far out in any of the features, and the last such feature."""
    r_factor, design, sample = problem.r_factor, problem.design, problem.sample
    values = design.picking(features)(design.block(sample.frame, sample.rows))
    usual = np.quantile(np.abs(values), 0.8, axis=1)
    suspect = (usual > 0) & (
        lengths_of(r_factor.r[:, features], 0) > _FAR * usual * r_factor.weight**0.5
    )
    if not suspect.any():
        return None
    picks, bounds = design.picking(features[suspect]), _FAR * usual[suspect, None]

    def is_far(batch: Batch) -> Mask:
        sizes = [np.abs(picks(block)) for block, _ in design.blocks(batch)]
        return np.asarray((np.hstack(sizes) > bounds).any(axis=0))

    return is_far, int(features[suspect][-1])


def _extreme_row(problem: Problem, is_far: _IsFar, feature: int) -> InvalidError:
    far = np.hstack(problem.rows.map(lambda batch: batch.positions[is_far(batch)]))
    others = f", like {len(far) - 1:,} more," if len(far) > 1 else ""
    return InvalidError(
        "extreme_row",
        f"Row {far[0]:,} (from 0){others} lies so far out that, beside it, the other rows' "
        f"values of {problem.names[feature]} are lost in rounding. Correct it, leave it "
        "out with `filter`, or take logs.",
    )
