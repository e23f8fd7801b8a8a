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

    def separates(*features):
        """Whether the rows' margins can gain while none loses."""
        signed = np.column_stack([x / x.std(axis=0), *features]) * (2 * y - 1)[:, None]
        return -linprog(-signed.sum(axis=0), -signed, np.zeros(rows), bounds=(-1, 1)).fun > 1e-7

    data = columns(x, y, g=[f"g{n}" for n in g], h=[f"h{n}" for n in h])
    if separates(np.ones(rows)):
        with pytest.raises(InvalidError, match="separated"):
            fitted(data)
    else:
        ours = fitted(data)
        assert ours.converged
        assert bool(separation_warnings(ours)) == separates(np.eye(5)[g], np.eye(5)[h])


def separation_warnings(outcome):
    return [one.detail for one in outcome.model.report.warnings if one.code == "separation"]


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


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["a", "z"])
@pytest.mark.parametrize(("classes", "having"), [(2, [0]), (3, [1]), (3, [1, 2])], ids=str)
def test_a_rare_level_that_lacks_a_class_gets_a_modest_effect(seed, name, classes, having):
    x, y, g = with_rare_level(seed, classes, having, name)
    ours = fitted(columns(x, y, g=g.tolist()), task="classification")
    [detail] = separation_warnings(ours)
    assert f"by g={name}," in detail
    table = ours.model.report.coefficients
    rare = np.array([one.name == f"g={name}" for one in table])
    assert rare.sum() == classes - 1
    assert np.abs(column(ours)[rare]).max() < 5
    assert np.isnan(column(ours, "p_value")).tolist() == rare.tolist()
    others = fitted(columns(x[g != name], y[g != name], g=g[g != name]), task="classification")
    assert column(ours)[~rare] == pytest.approx(column(others), abs=2e-3)
    assert column(ours, "std_error")[~rare] == pytest.approx(column(others, "std_error"), rel=1e-3)


@pytest.mark.parametrize("kind", ["poisson", "negative_binomial", "tweedie"])
@pytest.mark.parametrize("solver", ["auto", "gradient_descent"])
def test_a_level_of_zeros_gets_a_modest_effect(kind, solver):
    random = np.random.default_rng(0)
    x, g = random.normal(size=300), np.array(["a"] * 2 + ["b", "c"] * 149)
    y = random.poisson(np.exp(1 + x / 2) * random.gamma(3, 1 / 3, 300)) * (g != "a")
    features = {"kind": "custom", "features": ["x", "g", "x*g"]}
    spec = {"family": {"kind": kind}, "solver": {"kind": solver}, "featurizer": features}
    ours = fitted({"x": x, "g": g, "y": y}, **spec)
    assert ours.converged
    assert "zeros of y are separated by g=a," in separation_warnings(ours)[0]
    untested = {one.name: one.estimate for one in ours.model.report.coefficients if not one.p_value}
    assert untested.keys() == {"g=a", "x*g=a"}
    assert -6 < untested["g=a"] < 0


def test_a_rare_flag_is_a_level_too():
    x, y, g = with_rare_level(0, 2, [0], "z")
    ours = fitted(columns(x, y, flag=(g == "z") * 1.0))
    assert "by flag," in separation_warnings(ours)[0]
    assert -5 < column(ours)[-1] < 0


def test_a_class_that_a_fold_lacks_does_not_ruin_the_validation():
    random = np.random.default_rng(0)
    y = np.append(2, random.integers(0, 2, 99))
    for spec in ({}, {"penalty": {"strength": 0.01}}):
        data = {"x": np.append(0, random.normal(size=99)), "y": y}
        ours = fitted(data, task="classification", validation={"folds": 5}, **spec)
        assert ours.model.report.validation_metrics.log_loss < 0.85
        assert "validation fits" in separation_warnings(ours)[0]


@pytest.mark.parametrize("weights", [0.985 ** np.arange(5_000), np.append(1e-30, np.ones(4_999))])
def test_small_weights_are_not_separation(weights):
    random = np.random.default_rng(0)
    x = random.normal(size=(5_000, 2))
    y = (x[:, 0] + random.logistic(size=len(x)) > 0) * 1.0
    right = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), var_weights=weights).fit(
        tol=1e-13
    )
    ours = fitted(columns(x, y, w=weights), weights="w")
    assert ours.converged
    assert column(ours) == pytest.approx(right.params, rel=1e-6)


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
