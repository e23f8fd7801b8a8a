"""The meat of a sandwich covariance whose rows are independent: M = Σ s·sᵀ over the cases.

A case's score is s = weight·slope·x. Its squared slope is estimated in one of three ways:

    hc1        slope²·n/(n − p), for n cases and p parameters (Hinkley, 1977)
    hc3        (slope/(1 − leverage))² (MacKinnon and White, 1985)
    constant   1, for a model-based covariance whose slopes all have one variance
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np

from app.core.design.dense_matrix import DenseMatrix, cross_products
from app.core.design.model_matrix import ModelBlock
from app.core.fit.result import Fit
from app.core.fit.working_model import WorkingModel
from app.core.inference.leverage import Leverage
from app.core.table import Floats


class RowMeat(NamedTuple):
    """Both matrices are in the coordinates of the working model's root, as rootᵀ·M·root."""

    matrix: Floats
    # A row of leverage 1 always has a residual of 0, so the meat misses its noise. The part of XᵀWX
    # that comes from such rows shows which coefficients have no valid standard error.
    unit_leverage: Floats


def row_meat(
    fit: Fit, working: WorkingModel, unit: float, kind: Literal["hc1", "hc3", "constant"]
) -> RowMeat:
    """Computes the meat of this `kind`. The slopes are divided by `unit`, to avoid overflow."""
    family, linear, outputs = fit.family, fit.linear, len(working.root)
    leverage, curvatures = Leverage.of(working) if kind == "hc3" else None, working.curvatures
    pairs, matrix = [*combinations_with_replacement(range(outputs), 2)], working.matrix

    def products(block: ModelBlock) -> Iterator[Floats]:
        """Yields each row's factor u in Σ weight·u·x·xᵀ, for both matrices of `RowMeat` in turn."""
        rows = block.fitted(linear)
        row_curvatures = curvatures(rows)
        slopes = family.for_rows(rows).slopes(rows.y, rows.eta) / unit
        raw_slopes = slopes = np.ones_like(slopes) if kind == "constant" else slopes
        has_unit_leverage = np.zeros(len(rows.y))
        if leverage:
            slopes, has_unit_leverage = leverage.leave_one_out_slopes(block, slopes, row_curvatures)
        # A quantile's slopes do not shrink as the fit nears a row, so HC3 would overcorrect them.
        second_factor = slopes if family.smooth else raw_slopes
        yield from (block.case_weighted(slopes[k] * second_factor[other]) for k, other in pairs)
        yield from (has_unit_leverage * curvature for curvature in row_curvatures)

    weight, cases = fit.fitted.total_weight, fit.fitted.cases
    if isinstance(matrix, DenseMatrix):
        whiten, columns = matrix.linear(working.root[0].T), working.columns

        def measure(block: ModelBlock) -> list[Floats]:
            whitened = whiten(columns(block))
            return [cross_products(whitened, block.weighted(u) / weight) for u in products(block)]

        meat, unit_leverage = matrix.total(measure)
    elif outputs == 1:
        # The root whitens the columns, so that nearly collinear ones lose no digits.
        meat, unit_leverage = matrix.over(working.root[0]).cross_products(products)
    else:
        root = np.vstack([*working.root])
        meat, unit_leverage = (
            root.T @ one @ root for one in matrix.cross_products(products, outputs)
        )
    if kind == "hc1":
        meat = meat * cases / (max(cases - outputs * fit.parameters(), 0) or np.nan)
    return RowMeat(meat * weight, unit_leverage * weight)
