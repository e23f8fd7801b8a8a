"""A row so far out that the others vanish beside it, and a feature seems collinear."""

import numpy as np

from app.core.data.batches import Batch
from app.core.errors import InvalidError
from app.core.linalg.matrices import lengths_of
from app.core.problem.problem import Problem
from app.core.problem.summarize import summarize
from app.core.table import Mask

_FAR = 1e4


def check_far_rows(problem: Problem) -> None:
    summary, design, sample = problem.summary, problem.design, problem.sample
    if summary.kept.all() or summary.kept.sum() >= summary.rows:
        return
    left_out = np.flatnonzero(~summary.kept)[:100]
    picks = design.to_slots(np.equal.outer(left_out, np.arange(design.width)).astype(float))
    usual = np.quantile(np.abs(design.block(sample.frame, sample.rows).times(picks)), 0.8, axis=1)
    suspect = (usual > 0) & (
        lengths_of(summary.r[:, left_out], 0) > _FAR * usual * summary.weight**0.5
    )
    if not suspect.any():
        return
    picks, bounds = picks[suspect], _FAR * usual[suspect, None]

    def is_far(batch: Batch) -> Mask:
        sizes = [np.abs(block.times(picks)) for block, _ in design.blocks(batch)]
        return np.asarray((np.hstack(sizes) > bounds).any(axis=0))

    near = problem.rows.where(lambda batch: batch.where(~is_far(batch)))
    kept = summarize(problem.basis, problem.response, near, sample).whole.kept
    if len(regained := np.flatnonzero(kept & ~summary.kept)):
        far = np.hstack(problem.rows.map(lambda batch: batch.positions[is_far(batch)]))
        others = f", like {len(far) - 1:,} more," if len(far) > 1 else ""
        raise InvalidError(
            "extreme_row",
            f"Row {far[0]:,} (from 0){others} lies so far out that, beside it, the other rows' "
            f"values of {problem.names[regained[0]]} are lost in rounding. Correct it, leave it "
            "out with `filter`, or take logs.",
        )
