"""A block's products, whichever way its rows are laid out, against plain matrices."""

import numpy as np
import pytest

from app.core.data.batches import Sample
from app.core.design.design import Design
from app.core.design.in_place import InPlaceBlock
from app.core.formula.expressions import Name
from app.core.formula.factors import Category, Number
from app.core.formula.parser import parse
from app.core.formula.terms import INTERCEPT, single

ROWS = 9_000


@pytest.mark.parametrize(
    "order", [range(6), range(5, -1, -1), [0, 2, 4, 6, 8, 10], [0, 1, 2, 4, 3, 5]], ids=str
)
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("unused", [0.0, np.nan])
def test_products_match_the_written_out_matrix(order, in_place, unused):
    random = np.random.default_rng(0)
    values, codes = random.normal(size=(11, ROWS)), random.integers(0, 40, ROWS)
    names = [*(f"x{row}" for row in range(11)), "g"]
    stored = np.vstack([values, codes])
    stored[[row for row in range(11) if row not in order], 5] = unused
    rows = Sample(names, stored, {}, np.arange(ROWS)).batch()
    numbers = [single(Number(Name(f"x{row}"), centre=row), f"x{row}") for row in order]
    levels = single(Category(Name("g"), "number", tuple(np.arange(40.0)), (0.025,) * 40), "g")
    square = single(Number(parse("x0^2")), "x0^2")
    other = square if in_place else levels.times(numbers[1])
    design = Design([INTERCEPT, *numbers[:2], levels, other, *numbers[2:]])

    shifted, indicators = [values[row] - row for row in order], np.eye(40)[:, codes]
    h = np.vstack(
        [
            np.ones(ROWS),
            *shifted[:2],
            indicators,
            values[0] ** 2 if in_place else indicators * shifted[1],
            *shifted[2:],
        ]
    )
    block, weights = design.block_in_place(rows), random.uniform(size=ROWS)
    assert isinstance(block, InPlaceBlock) == in_place
    [gram] = design.grams(block.cross_products(weights))
    np.testing.assert_allclose(gram, h * weights @ h.T, atol=1e-7)
    np.testing.assert_allclose(
        design.to_features(block.transposed_times(values)), values @ h.T, atol=1e-8
    )
    model = random.normal(size=(2, len(h)))
    np.testing.assert_allclose(block.times(design.to_slots(model)), model @ h, atol=1e-12)
