"""A block's products, whichever way its rows are laid out, against plain matrices."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import average_precision_score, roc_auc_score

from app.core.data.batches import Sample
from app.core.design.design import Design
from app.core.design.in_place import InPlaceBlock
from app.core.formula.expressions import Name
from app.core.formula.factors import Category, Number
from app.core.formula.parser import parse
from app.core.formula.terms import INTERCEPT, single
from tests.core.in_process import column, fitted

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


@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_a_long_table_with_scattered_inputs_agrees_with_statsmodels(kind):
    random, rows = np.random.default_rng(0), 160_000
    x = random.normal(size=(12, rows)) + np.arange(12)[:, None]
    eta, weights = random.normal(0, 0.3, 12) @ (x - x.mean(1)[:, None]), random.uniform(1, 2, rows)
    y = eta + random.logistic(size=rows) > 0 if kind == "binomial" else random.poisson(np.exp(eta))
    data = {f"x{j}": x[j] for j in range(12)} | {"y": y * 1.0, "w": weights}
    data["unused"] = np.where(np.arange(rows) == rows - 5, np.nan, 1)
    data = {name: data[name] for name in random.permutation(list(data)).tolist()}
    options = {"family": {"kind": kind}} if kind == "poisson" else {}
    outcome = fitted(data, inputs=[f"x{j}" for j in range(12)], weights="w", **options)

    family = sm.families.Binomial() if kind == "binomial" else sm.families.Poisson()
    model = sm.GLM(y * 1.0, sm.add_constant(x.T), family, var_weights=weights)
    known = model.fit(column(outcome, "estimate"), tol=1e-12)
    assert column(outcome, "estimate") == pytest.approx(known.params, rel=1e-9)
    assert column(outcome, "std_error") == pytest.approx(known.bse, rel=1e-7)
    if kind == "binomial":
        metrics, scored = outcome.model.report.metrics, (y, known.fittedvalues)
        assert metrics.auc == pytest.approx(roc_auc_score(*scored, sample_weight=weights), 1e-9)
        precision = average_precision_score(*scored, sample_weight=weights)
        assert metrics.average_precision == pytest.approx(precision, 1e-9)
