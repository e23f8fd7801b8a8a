"""The family `binomial`, against statsmodels, single trials and the generator's means."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

from app.core.errors import InvalidError
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from tests.core.in_process import column, fitted, frame_of

BINOMIAL = {"family": {"kind": "binomial"}, "weights": "n"}


def shares(rows=400, seed=0, curve=lambda x: x - 1):
    rng = np.random.default_rng(seed)
    x, n, shop = rng.normal(size=rows), rng.integers(1, 80, rows), np.arange(rows) % 20
    mean = special.expit(curve(x))
    return {"x": x, "shop": shop, "n": n, "y": rng.binomial(n, mean) / n}, mean


def codes(outcome):
    return [one.code for one in outcome.model.report.warnings]


@pytest.mark.parametrize("solver", ["auto", "gradient_descent"])
def test_agreement_with_statsmodels(solver):
    data, _ = shares()
    given = {"var_weights": data["n"], "offset": data["shop"] / 500}
    right = sm.GLM(data["y"], sm.add_constant(data["x"]), sm.families.Binomial(), **given).fit()
    ours = fitted(data, inputs=["x"], offset="shop/500", solver={"kind": solver}, **BINOMIAL)
    assert column(ours) == pytest.approx(right.params, rel=1e-6)
    assert column(ours, "std_error") == pytest.approx(right.bse, rel=1e-5)
    report = ours.model.report
    assert (report.metrics.deviance, report.metrics.null_deviance) == pytest.approx(
        (right.deviance, right.null_deviance)
    )
    assert report.equation.startswith("logit(mean(y)) = ")
    assert not report.warnings
    stored = Predictor.from_json(ours.model.predictor.to_json())
    assert Predicting(stored).predict(frame_of(data), 400).values == pytest.approx(right.mu, 1e-5)


def test_shares_without_trials_get_robust_errors():
    data, _ = shares()
    ours = fitted(data, inputs=["x"], family={"kind": "binomial"})
    model = sm.GLM(data["y"], sm.add_constant(data["x"]), sm.families.Binomial())
    assert column(ours, "std_error") == pytest.approx(model.fit(cov_type="HC0").bse, rel=0.02)
    assert codes(ours) == ["unknown_trials"]


def test_overdispersed_shares_get_robust_errors():
    noise = np.random.default_rng(5).normal(size=400)
    ours = fitted(shares(curve=lambda x: x + noise)[0], inputs=["x"], **BINOMIAL)
    assert (codes(ours), ours.spec.standard_errors) == (["overdispersed"], "hc3")


def test_absorbed_levels_equal_indicators_and_levels_of_zeros_are_separated():
    data, _ = shares()
    indicators = {"featurizer": {"kind": "custom", "features": ["x", "category(shop)"]}}
    absorbed = fitted(data, inputs=["x"], absorb=["shop"], **BINOMIAL)
    explicit = fitted(data, **indicators, **BINOMIAL)
    for name in ("estimate", "std_error"):
        assert column(absorbed, name)[1] == pytest.approx(column(explicit, name)[1], rel=1e-6)
    data["y"][data["shop"] == 3], data["y"][data["shop"] == 4] = 0, 1
    for spec in (indicators, {"inputs": ["x"], "absorb": ["shop"]}):
        ours = fitted(data, **spec, **BINOMIAL)
        assert codes(ours) == ["separation"]
        assert column(ours)[1] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "spec",
    [
        {"featurizer": {"kind": "auto"}},
        {"featurizer": {"kind": "auto"}, "absorb": ["shop"]},
        {"featurizer": {"kind": "custom", "features": ["smooth(x)"]}, "validation": {"folds": 3}},
        {"featurizer": {"kind": "learned", "hidden": [6]}, "inputs": ["x"]},
        {
            "featurizer": {"kind": "polynomial", "degree": 7},
            "penalty": {"strength": "auto"},
            "inputs": ["x"],
        },
    ],
)
def test_curves_and_intervals(spec):
    (data, _), (new, mean) = (shares(1_200, seed, lambda x: 2 * np.sin(x) - 1) for seed in (0, 1))
    ours = fitted(data, **spec, **BINOMIAL)
    found = Predicting(ours.model.predictor).predict(frame_of(new), 1_200, 0.9)
    assert np.sqrt(np.mean((found.values - mean) ** 2)) < 0.025
    assert 0.87 < found.covers(new["y"]).mean() < 0.95
    assert 0 <= found.lower.min() < found.upper.max() <= 1


@pytest.mark.parametrize(
    ("y", "spec", "match"),
    [
        ([0.2, 0.5, 40, 0.1], {}, "between 0 and 1, but 'y' is 40"),
        ([0.2, 0.5, 40, 0.1], {"filter": "x > 0"}, "is 40 in row 2"),
        ([1, 1, 1, 1], {}, "is 1 in every row"),
        ([0, 0, 1, 1], {}, "separated"),
        ([0.2, 0.5, 0.4, 0.1], {"target_transform": "log"}, "target_transform"),
    ],
)
def test_refusals(y, spec, match):
    with pytest.raises(InvalidError, match=match):
        fitted({"x": [0, 1, 2, 3], "y": y}, family={"kind": "binomial"}, **spec)


@pytest.mark.parametrize(
    ("least", "most", "are_shares"),
    [
        (2e5, 4e5, True),
        (1e4, 3e6, True),
        (2e5, 4e5, False),
        (9.99e5, 1e6, False),
        (2e6, 9e6, False),
    ],
)
def test_large_weights_are_trials_only_if_the_rounded_shares_show_it(least, most, are_shares):
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=100), rng.integers(int(least), int(most), 100)
    chances = 1 / (1 + np.exp(-x))
    y = rng.binomial(trials, chances) / trials if are_shares else chances
    ours = fitted({"x": x, "n": trials, "y": y.round(6)}, inputs=["x"], weights="n")
    assert ours.spec.family.kind == ("binomial" if are_shares else "gaussian")
