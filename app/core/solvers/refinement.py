"""Least squares to the last digit, by iterative refinement."""

import math

import numpy as np

from app.core.data.batches import Batch
from app.core.design.block import Block, Coded
from app.core.formula.expressions import numbers
from app.core.linalg.compensated import MOST_ADDED, bound_of, high_part, two_sum
from app.core.linalg.matrices import length, lengths_of
from app.core.problem.problem import Problem
from app.core.solvers.closed_form import least_squares
from app.core.table import Floats

_EPSILON = float(np.finfo(float).eps)
_MAX_REFINEMENTS = 4


def refined_least_squares(problem: Problem) -> tuple[Floats, Floats]:
    """The shifted and the named coefficients, corrected until no digit is in doubt.

    A correction solves the same equations for the residuals, which are summed almost exactly.
    """
    summary, inverse, unit_errors = problem.summary, problem.summary.inverse, problem.unit_errors
    shifted, remainders = least_squares(summary), np.zeros(len(inverse))
    if not np.isfinite(shifted).all():
        return shifted, shifted
    sizes = lengths_of(summary.r, 0)
    # A solve is off by about this share of the terms that it adds up.
    accuracy = 2 * _EPSILON * (sizes * lengths_of(inverse, 1)).max()
    start = int(problem.intercept)
    scale = length(np.append((sizes * shifted)[start:], summary.rest))
    doubt = accuracy * scale
    # On a large table a pass is spent only if a coefficient is in doubt past both 1e-10 of its
    # own size and 1e-9 of its standard error.
    slack = 0 if summary.small else 10 * unit_errors * summary.rest / summary.rows**0.5
    tolerance = 1e-15 if summary.small else 1e-10
    unit = float(np.ldexp(1.0, np.frexp(summary.spread(centred=False))[1]))
    for _ in range(_MAX_REFINEMENTS):
        wanted = tolerance * np.maximum(np.abs(problem.basis.to_named @ shifted), slack)
        if doubt <= 1e-22 * scale or (doubt * unit_errors <= wanted).all():
            break
        rotated = _normal_residual(problem, shifted, remainders, unit) @ inverse * unit
        correction = inverse @ rotated
        shifted, remainders = two_sum(shifted, remainders + correction)
        # Orthogonalizing left no direction in which terms cancel by more than a thousandfold.
        doubt = accuracy * min(length(sizes * correction), 1e3 * length(rotated))
    return shifted, problem.basis.named(shifted, remainders)


def _normal_residual(problem: Problem, shifted: Floats, remainders: Floats, unit: float) -> Floats:
    """Hᵀ·V·(y − H·w) / `unit`, for w = `shifted` + `remainders` and V the rows' weights.

    It is summed to about 22 digits. `unit` is a power of two near the size of y, which keeps the
    products in range.
    """
    design, response = problem.design, problem.response
    main, small = design.to_slots(np.array([shifted, remainders]) / unit)

    def measure(batch: Batch) -> Floats:
        high, low, bounds = _split_block(design.block(batch, batch.size))
        w_high = high_part(main, bound_of(main * bounds) / bounds)
        exact, rest = high.times(np.array([w_high, main - w_high + small]))
        rest += low.times(main[None])[0]
        errors, lost = two_sum(numbers(response.less_offset, batch) / unit, -exact)
        errors, lost = two_sum(errors, lost - rest)
        if (precision := response.weights_of(batch)) is not None:
            errors, lost = errors * precision, lost * precision
        e_high = high_part(errors, bound_of(errors))
        sums = high.transposed_times(np.array([e_high, errors - e_high + lost]))
        return np.vstack([sums, low.transposed_times(errors[None])])

    most = min(design.block_rows, MOST_ADDED)
    pieces = np.vstack(
        problem.rows.flat_map(lambda batch: [measure(one) for one in batch.split(most) if one.size])
    )
    return design.to_features(np.array([*map(math.fsum, pieces.T.tolist())]))


def _split_block(block: Block) -> tuple[Block, Block, Floats]:
    """The high and low parts, and each slot's bound."""
    bound = bound_of(block.dense)
    cut = high_part(block.dense, bound)
    high, low, bounds = Block(cut, []), Block(block.dense - cut, []), [bound[:, 0]]
    for coded in block.coded:
        values = np.ones(block.size) if coded.values is None else coded.values
        bound = bound_of(values)
        cut = high_part(values, bound)
        high.coded.append(Coded(coded.slots, coded.codes, cut))
        low.coded.append(Coded(coded.slots, coded.codes, values - cut))
        bounds.append(bound.repeat(coded.size))
    return high, low, np.concatenate(bounds)
