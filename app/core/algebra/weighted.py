"""Cross-products under weights that depend on a model, as Hessians and HC3 errors need them."""

from collections.abc import Callable, Iterable

import numpy as np

from app.core.algebra.matrices import Matrix
from app.core.algebra.problem import Problem
from app.core.batches import Batch
from app.core.features.block import Block
from app.core.passes import Rows
from app.core.table import Floats


def weighted_grams(
    problem: Problem,
    rows: Rows,
    coordinates: Matrix,
    weigh: Callable[[Block, Batch], Iterable[Floats]],
) -> tuple[list[Floats], float]:
    """Σ u·v·x·xᵀ for each u that `weigh` gives, and Σ v: x = h·`coordinates`, v the row's weight.

    The blocks h are of the straightened features, so that nearly collinear ones lose no more
    digits here than in the fit; `Problem.straightened` gives such `coordinates`.
    """
    goal, design = problem.goal, problem.straight_design
    # Few coordinates are quicker to form first.
    few = 2 * coordinates.shape[1] <= design.width and isinstance(coordinates, np.ndarray)
    by_slot = design.to_slots(coordinates.T) if few else None

    def measure(block: Block, batch: Batch) -> list[Floats]:
        weights = goal.row_weights(batch)
        weight = np.array(block.size if weights is None else weights.sum(), float)
        each = (own if weights is None else own * weights for own in weigh(block, batch))
        x = block if by_slot is None else Block(block.times(by_slot), [])
        return [weight, *x.each_cross_products(each)]

    weight, *pieces = rows.total(design, measure)
    if not few:
        pieces = [coordinates.T @ (gram.T @ coordinates) for gram in design.grams(pieces)]
    return pieces, float(weight)
