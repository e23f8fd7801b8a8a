"""Cross-products under weights that depend on a model, as Hessians and HC3 errors need them."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.linalg import solve_triangular

from app.core.algebra.matrices import product
from app.core.algebra.problem import Problem
from app.core.algebra.triangle import as_mixes
from app.core.batches import Batch
from app.core.features.block import Block
from app.core.features.design import Design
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
    goal, design = problem.goal, problem.design
    mix = problem.summary.mix
    if mix is not None and (mixes := as_mixes(mix)) is not None:
        design = Design(problem.basis.terms, mixes)
        coordinates = solve_triangular(mix, coordinates, unit_diagonal=True)
        model = solve_triangular(mix, model.T, unit_diagonal=True).T
    by_slot = design.to_slots(model)

    def measure(block: Block, batch: Batch) -> list[Floats]:
        weights = goal.row_weights(batch)
        pieces = [np.array(block.size if weights is None else weights.sum(), float)]
        for own in weigh(block, by_slot, batch):
            pieces += block.cross_products(own if weights is None else own * weights)
        return pieces

    weight, *pieces = rows.total(design, measure)
    grams = design.grams(pieces)
    return [product(product(gram.T, coordinates).T, coordinates) for gram in grams], float(weight)
