"""Hᵀ(y − Hw) to about 22 digits, in ordinary doubles and at the speed of matrix products.

Numbers cut to 19 bits on a shared grid multiply and add without any rounding. So each matrix and
vector is split into such a high part and a small remainder: the product of the high parts is
exact, and the rounding in the rest is 2⁻¹⁹ of the usual.
"""

import math

import numpy as np

from app.core.algebra.problem import Problem
from app.core.batches import Batch
from app.core.features.block import Block, Coded
from app.core.features.expressions import numbers
from app.core.table import Floats

# Twice this, and 15 bits for the number of things added, fit in a double's 53.
_BITS = 19


def two_sum(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The rounded sum, and exactly what the rounding lost."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def normal_residual(problem: Problem, weights: Floats, remainders: Floats, unit: float) -> Floats:
    """Hᵀ·V·(y − H·w) / `unit`, for w = `weights` + `remainders` and V the rows' weights.

    `unit` is a power of two near the size of y, which keeps the products in range.
    """
    design, goal = problem.design, problem.goal
    main, small = design.to_slots(np.array([weights, remainders]) / unit)

    def measure(block: Block, batch: Batch) -> Floats:
        high, low, bounds = _split_block(block)
        w_high = _cut(main, _bound(main * bounds) / bounds)
        exact, rest = high.times(np.array([w_high, main - w_high + small]))
        rest += low.times(main[None])[0]
        errors, lost = two_sum(numbers(goal.response, batch) / unit, -exact)
        errors, lost = two_sum(errors, lost - rest)
        if (precision := goal.row_weights(batch)) is not None:
            errors, lost = errors * precision, lost * precision
        e_high = _cut(errors, _bound(errors))
        sums = high.transposed_times(np.array([e_high, errors - e_high + lost]))
        return np.vstack([sums, low.transposed_times(errors[None])])

    pieces = np.vstack(problem.rows.map_blocks(design, measure))
    return design.to_features(np.array([*map(math.fsum, pieces.T.tolist())]))


def _bound(values: Floats) -> Floats:
    """A power of two above each row's largest magnitude."""
    largest = np.maximum(values.max(axis=-1, keepdims=True), -values.min(axis=-1, keepdims=True))
    return np.asarray(np.ldexp(1.0, np.frexp(largest)[1]))


def _cut(values: Floats, bound: Floats) -> Floats:
    """Rounds to multiples of `bound`·2^−_BITS, by adding a number too large to hold finer ones."""
    large = bound * 1.5 * 2.0 ** (52 - _BITS)
    high = values + large
    high -= large
    return high


def _split_block(block: Block) -> tuple[Block, Block, Floats]:
    """The high and low parts, and each slot's bound."""
    bound = _bound(block.dense)
    cut = _cut(block.dense, bound)
    high, low, bounds = Block(cut, []), Block(block.dense - cut, []), [bound[:, 0]]
    for coded in block.coded:
        values = np.ones(block.size) if coded.values is None else coded.values
        bound = _bound(values)
        cut = _cut(values, bound)
        high.coded.append(Coded(coded.slots, coded.codes, cut))
        low.coded.append(Coded(coded.slots, coded.codes, values - cut))
        bounds.append(bound.repeat(coded.size))
    return high, low, np.concatenate(bounds)
