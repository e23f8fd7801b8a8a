"""Cross-products under weights that depend on a model, as Hessians and HC3 errors need them."""

from collections.abc import Callable, Iterable

import numpy as np

from app.core.algebra.matrices import compact
from app.core.algebra.problem import Problem
from app.core.batches import Batch
from app.core.features.block import Block
from app.core.passes import Rows
from app.core.table import Floats


def weighted_grams(
    problem: Problem,
    rows: Rows,
    coordinates: Floats,
    model: Floats,
    weigh: Callable[[Block, Floats, Batch], Iterable[Floats]],
) -> tuple[list[Floats], float]:
    """Σ u·v·x·xᵀ for each u that `weigh` gives, and Σ v: x = h·`coordinates`, v the row's weight.

    `weigh` is given the rows of `model` as weights on the block's slots. The pass runs on the
    straightened features, so that nearly collinear ones lose no more digits here than in the fit.
    """
    goal, mix = problem.goal, problem.summary.mix
    design = problem.straight_design
    by_slot = design.to_slots(mix.solve(model.T).T)

    def measure(block: Block, batch: Batch) -> list[Floats]:
        weights = goal.row_weights(batch)
        weight = np.array(block.size if weights is None else weights.sum(), float)
        each = (own if weights is None else own * weights for own in weigh(block, by_slot, batch))
        return [weight, *block.each_cross_products(each)]

    weight, *pieces = rows.total(design, measure)
    change = compact(mix.solve(coordinates))
    return [change.T @ (gram.T @ change) for gram in design.grams(pieces)], float(weight)
