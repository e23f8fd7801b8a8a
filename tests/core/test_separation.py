"""Whether a logistic fit has a minimum: on small, long and wide tables."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import linprog

from app.core.errors import InvalidError
from tests.core.in_process import column, columns, fitted


@pytest.mark.parametrize("seed", [*range(40), 231, 1519, 2604])
def test_separation_is_found_just_where_a_linear_program_finds_it(seed):
    random = np.random.default_rng(seed)
    rows, width = random.choice([12, 16, 25, 50, 120]), random.integers(1, 4)
    x = random.normal(size=(rows, width)) * 10.0 ** random.uniform(-2, 2, width)
    g, h = (random.integers(0, random.integers(1, most), rows) for most in (5, 4))
    scores = x / x.std(axis=0) @ random.normal(size=width) * random.choice([1, 3, 8])
    y = (scores + random.logistic(size=rows) > 0) * 1.0
    signed = np.column_stack([x / x.std(axis=0), np.eye(5)[g], np.eye(5)[h]]) * (2 * y - 1)[:, None]
    # The most that the rows' margins can gain while none loses.
    gain = -linprog(-signed.sum(axis=0), -signed, np.zeros(rows), bounds=(-1, 1)).fun
    data = columns(x, y, g=[f"g{n}" for n in g], h=[f"h{n}" for n in h])
    if gain > 1e-7:
        with pytest.raises(InvalidError, match="separated"):
            fitted(data)
    else:
        assert fitted(data).converged


def with_rare_level(seed, classes, having, name):
    """A long table, whose sample is likely to miss the level or some of its classes."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(30_000, 2))
    y = (x @ random.normal(size=(2, classes)) + random.gumbel(size=(len(x), classes))).argmax(
        axis=1
    )
    g = random.choice(["m", "n"], len(x))
    for one in having:
        g[np.flatnonzero(y == one)[: random.integers(1, 4)]] = name
    return x, y, g


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["a", "z"])
@pytest.mark.parametrize(("classes", "having"), [(2, [0]), (3, [1]), (3, [1, 2])], ids=str)
def test_a_rare_level_that_lacks_a_class_separates(seed, name, classes, having):
    x, y, g = with_rare_level(seed, classes, having, name)
    with pytest.raises(InvalidError, match="separated"):
        fitted(columns(x, y, g=g.tolist()), task="classification")


@pytest.mark.parametrize("seed", range(8))
def test_a_rare_level_with_every_class_is_fitted(seed):
    x, y, g = with_rare_level(seed, 3, range(3), "z")
    right = sm.MNLogit(y, sm.add_constant(np.column_stack([x, g == "n", g == "z"]))).fit(disp=0)
    ours = fitted(columns(x, y, g=g.tolist()), task="classification")
    assert ours.converged
    assert column(ours) == pytest.approx(right.params.T.ravel(), abs=1e-6)
    assert column(ours, "std_error") == pytest.approx(right.bse.T.ravel(), rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("rows", "width"), [(2_000, 2), (24_000, 2), (2_500, 305)])
def test_a_difference_of_two_columns_separates(seed, rows, width):
    random = np.random.default_rng(seed)
    x, a = random.normal(size=(rows, width)), np.rint(random.normal(0, 4, rows))
    y = (x[:, 0] + random.logistic(size=rows) > 0) * 1.0
    b = a + (np.arange(rows) == y.argmax())
    with pytest.raises(InvalidError, match=r"separated.* by (a, b|b, a),"):
        fitted(columns(x, y, a=a, b=b))
