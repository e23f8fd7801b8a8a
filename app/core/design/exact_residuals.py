"""The residual of the normal equations, summed with almost no rounding."""

import math

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.block import Block, Coded
from app.core.design.design import Design
from app.core.design.response import Response
from app.core.formula.expressions import numbers
from app.core.linalg.compensated import MOST_ADDED, bound_of, high_part, two_sum
from app.core.table import Floats


def normal_residual(
    design: Design, response: Response, rows: Rows, parts: tuple[Floats, Floats], unit: float
) -> Floats:
    """Returns Hᵀ·V·(y − H·w) / `unit`. Here w is the sum of the `parts`, and V has the weights.

    Each factor is split into a high part, whose products are exact, and a small remainder (Ozaki's
    scheme), which gives about 22 digits. `unit` is a power of two near the size of y, which keeps
    the products in range.
    """
    main, small = design.to_slots(np.array(parts) / unit)

    def measure(batch: Batch) -> Floats:
        high, low, bounds = _split_block(design.block(batch, batch.size))
        w_high = high_part(main, bound_of(main * bounds) / bounds)
        exact, remainder = high.times(np.array([w_high, main - w_high + small]))
        remainder += low.times(main[None])[0]
        errors, lost = two_sum(numbers(response.less_offset, batch) / unit, -exact)
        errors, lost = two_sum(errors, lost - remainder)
        if (precision := response.weights_of(batch)) is not None:
            errors, lost = errors * precision, lost * precision
        e_high = high_part(errors, bound_of(errors))
        sums = high.transposed_times(np.array([e_high, errors - e_high + lost]))
        return np.vstack([sums, low.transposed_times(errors[None])])

    most = min(design.block_rows, MOST_ADDED)
    pieces = rows.flat_map(lambda batch: [measure(one) for one in batch.split(most) if one.size])
    return design.to_features(np.array([*map(math.fsum, np.vstack(pieces).T.tolist())]))


def _split_block(block: Block) -> tuple[Block, Block, Floats]:
    """Returns a block's high and low parts, and a bound on the values in each slot."""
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
