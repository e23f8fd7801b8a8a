"""Names the feature and the rows at fault when a pass has met a value that is not finite."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.block import Block
from app.core.design.design import Design
from app.core.errors import InvalidError, listed
from app.core.formula.terms import Term, feature_names, unshifted
from app.core.table import Floats


def check_finite(terms: Sequence[Term], rows: Rows) -> None:
    design = Design(terms)

    def is_finite(batch: Batch) -> bool:
        return all(np.isfinite(block.dense).all() for block, _ in design.blocks(batch))

    if terms and not all(rows.map(is_finite)):
        raise non_finite(terms, rows)


def non_finite(terms: Sequence[Term], rows: Rows) -> InvalidError:
    design = Design(unshifted(terms))

    def faults(block: Block, batch: Batch) -> Floats:
        """Returns each feature's number of non-finite rows, and the position of its first one."""
        values = [*block.dense, *(one.values for one in block.coded if one.values is not None)]
        tally = np.array([np.zeros(design.width), np.full(design.width, np.inf)])
        for suspects in batch.take(np.flatnonzero(~np.isfinite(values).all(axis=0))).split(500):
            bad = ~np.isfinite(design.matrix(suspects, suspects.size))
            tally[0] += bad.sum(axis=1)
            tally[1] = np.fmin(
                tally[1], np.where(bad, suspects.positions, np.inf).min(axis=1, initial=np.inf)
            )
        return tally

    by_block = np.array(rows.flat_map(lambda batch: [*starmap(faults, design.blocks(batch))]))
    counts, firsts = by_block[:, 0].sum(axis=0), by_block[:, 1].min(axis=0)
    names = feature_names(terms)
    causes = [
        f"{names[j]} is not finite in {counts[j]:,.0f} row{'s' * int(counts[j] > 1)} "
        f"(the first is row {firsts[j]:.0f}, counting from 0)"
        for j in np.flatnonzero(counts)
    ]
    if not causes:
        return InvalidError(
            "non_finite_feature",
            "Some values are so large that their squares are not finite. Change their units, or "
            "leave the outlying rows out with `filter`.",
        )
    return InvalidError(
        "non_finite_feature",
        f"{listed(causes, 5)}. Leave those rows out with `filter`, or change the feature.",
    )


def out_of_range() -> InvalidError:
    return InvalidError(
        "non_finite_feature",
        "The target, a feature or `initial` is so large or so small that the cost cannot be held "
        "in a floating-point number. Change the units.",
    )
