"""A row so far out that the others vanish beside it, and seem collinear or separated."""

from collections.abc import Callable

import numpy as np

from app.core.data.batches import Batch
from app.core.design.r_factor import summarize
from app.core.errors import InvalidError
from app.core.linalg.matrices import lengths_of
from app.core.problem.problem import Problem, pose
from app.core.table import Ints, Mask

_FAR = 1e4
_IsFar = Callable[[Batch], Mask]


def check_far_rows(problem: Problem) -> None:
    summary = problem.summary
    if summary.kept.all() or summary.kept.sum() >= summary.rows:
        return
    if not (found := _far_rows(problem, np.flatnonzero(~summary.kept)[:100])):
        return
    is_far = found[0]
    near = problem.rows.where(lambda batch: batch.where(~is_far(batch)))
    kept = summarize(problem.basis, problem.response, near, problem.sample).whole.kept
    if len(regained := np.flatnonzero(kept & ~summary.kept)):
        raise _extreme_row(problem, is_far, regained[0])


def check_far_separation(problem: Problem, fit: Callable[[Problem], object]) -> None:
    """For a problem that seems separated: raises if the rows that are not far out can be `fit`."""
    if not (found := _far_rows(problem, np.flatnonzero(problem.summary.kept))):
        return
    is_far, feature = found
    near = problem.rows.subset(lambda batch: batch.where(~is_far(batch)))
    try:
        fit(pose(problem.basis.terms, problem.response, near, problem.seed, shrinks=False)[0])
    except InvalidError:
        return
    raise _extreme_row(problem, is_far, feature)


def _far_rows(problem: Problem, features: Ints) -> tuple[_IsFar, int] | None:
    """The test for a row that is far out in any of the features, and the last that has one."""
    summary, design, sample = problem.summary, problem.design, problem.sample
    picks = design.to_slots(np.equal.outer(features, np.arange(design.width)).astype(float))
    usual = np.quantile(np.abs(design.block(sample.frame, sample.rows).times(picks)), 0.8, axis=1)
    suspect = (usual > 0) & (
        lengths_of(summary.r[:, features], 0) > _FAR * usual * summary.weight**0.5
    )
    if not suspect.any():
        return None
    picks, bounds = picks[suspect], _FAR * usual[suspect, None]

    def is_far(batch: Batch) -> Mask:
        sizes = [np.abs(block.times(picks)) for block, _ in design.blocks(batch)]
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
