"""Monotone constraints: they hold in every row, and the fit is the constrained minimum."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import linprog, lsq_linear, minimize
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Lasso

from app.core.errors import InvalidError
from app.core.smooths import tuning
from tests.core.in_process import column, fitted
from tests.core.test_bands import predictions
from tests.core.test_expressions import custom

BOTH = {"a": "increasing", "b": "decreasing"}
AUTO = {"featurizer": {"kind": "auto"}}
CUT = "cut(a, -1, -0.5, 0, 0.5, 1)"


def rows(size=500, gaps=False, seed=0):
    """The mean mostly rises with a and falls with b, but not in every part of the table."""
    generator = np.random.default_rng(seed)
    a, b, c, noise = generator.normal(size=(4, size))
    g, shop = generator.integers(3, size=size), generator.integers(size // 8, size=size)
    eta = 0.4 * a + 0.6 * np.sin(3 * a) + 0.5 * a * (c + g - 1) - 0.3 * b + 0.3 * b**2 + shop % 2
    if gaps:
        a[::17], c[::13] = np.nan, np.nan
    return {
        **{"a": a, "b": b, "c": c, "g": [f"g{one}" for one in g]},
        "shop": [f"s{one}" for one in shop],
        "y": eta + 0.3 * noise,
        "count": generator.poisson(np.exp(eta.clip(max=4) / 2)),
        "flag": (eta + noise > 0.5) * 1.0,
    }


def assert_monotone(outcome, directions):
    """Moves one input of random rows, among which are gaps, new levels and far values."""
    generator, size = np.random.default_rng(1), 4_000

    def numbers(gaps):
        values = generator.normal(size=size) * generator.choice([1, 1, 1, 3, 1e3], size)
        return np.where(generator.random(size) < gaps, np.nan, values)

    inputs = {name: numbers(0.1) for name in "abc"}
    inputs["g"] = [*generator.choice(["g0", "g1", "g2", "new", None], size)]
    inputs["shop"] = [f"s{one}" for one in generator.integers(70, size=size)]
    for name, way in directions.items():
        low = numbers(0)
        high = low + np.abs(numbers(0)) * generator.choice([0.01, 1], size)
        before, after = (predictions(outcome, **inputs | {name: x}) for x in (low, high))
        rises = (after - before) * (1 if way == "increasing" else -1)
        assert np.isfinite(rises).sum() > size / 4
        assert not (rises < -1e-12 * (1 + np.abs(before))).any()


SMOOTHS = ["smooth(a)", "smooth(b)", "smooth(c)", "smooth(a, c)", "smooth(a, b)", "smooth(a, c, g)"]
PLAIN = [CUT, "a", "b", "g", "a*g", f"{CUT}*g", "spline(b, 5)", "c"]
LENIENT = {"missing": "impute", "unknown_category": "average"}
INPUTS = {"inputs": ["a", "b", "c", "g"]}
POISSON = {"target": "count", "family": {"kind": "poisson"}}
MEDIAN = {"family": {"kind": "quantile", "quantile": 0.5}}
SPECS = {
    "auto": AUTO | INPUTS,
    "auto, counts": AUTO | INPUTS | POISSON,
    "auto, median": AUTO | INPUTS | MEDIAN,
    "auto, absorbed": AUTO | INPUTS | POISSON | {"absorb": ["shop"]},
    "bands": INPUTS | {"featurizer": {"kind": "auto", "bands": 5}},
    "bands in pairs": INPUTS | {"featurizer": {"kind": "auto", "bands": 5, "pairs": 3}},
    "smooths": custom(*SMOOTHS) | LENIENT,
    "a line beside a curve": custom("a", "smooth(a)", "-b", "smooth(exp(b/1000))") | LENIENT,
    "plain": custom(*PLAIN) | LENIENT,
    "plain, ridge": custom(*PLAIN) | LENIENT | {"penalty": {"strength": [0.01, 1]}},
    "plain, median": custom(*PLAIN) | LENIENT | MEDIAN,
    "plain, huber": custom(*PLAIN) | LENIENT | {"family": {"kind": "huber"}},
    "plain, absorbed": custom(*PLAIN) | LENIENT | {"absorb": ["shop"]},
    "plain, absorbed counts": custom(CUT, "b", "a*g") | LENIENT | POISSON | {"absorb": ["shop"]},
}


@pytest.mark.parametrize("kind", SPECS)
def test_no_row_runs_backwards(kind):
    outcome = fitted(rows(gaps=True), monotone=BOTH, **SPECS[kind])
    assert outcome.converged
    assert_monotone(outcome, BOTH)
    if kind in ("auto", "bands in pairs"):
        assert any(len(t.inputs) > 1 and "a" in t.inputs for t in outcome.model.predictor.terms)


def test_the_free_model_does_run_backwards():
    with pytest.raises(AssertionError):
        assert_monotone(fitted(rows(gaps=True), **SPECS["auto"]), BOTH)


@pytest.mark.parametrize("family", [{}, POISSON])
def test_it_holds_beyond_the_sample_and_beside_a_wide_category(monkeypatch, family):
    monkeypatch.setattr(tuning, "WHOLE_ROWS", 2_000)
    monkeypatch.setattr(tuning, "SAMPLE_ROWS", 2_000)
    spec = custom(*SMOOTHS[:4], "smooth(shop)") | LENIENT | family
    outcome = fitted(rows(5_000, gaps=True), monotone=BOTH, **spec)
    assert outcome.converged
    assert_monotone(outcome, BOTH)


def test_bands_are_the_isotonic_regression_and_pooled_ones_are_exactly_equal():
    data, centres = rows(), np.array([-2, -0.7, -0.2, 0.2, 0.7, 2])
    outcome = fitted(data, monotone={"a": "increasing"}, **custom(CUT))
    bands = np.digitize(data["a"], [-1, -0.5, 0, 0.5, 1])
    wanted = IsotonicRegression().fit(bands, data["y"]).predict(np.arange(6))
    found = predictions(outcome, a=centres)
    assert found == pytest.approx(wanted, abs=1e-12)
    assert 1 < len({*found}) == len({*wanted}) < 6


@pytest.mark.parametrize("errors", ["classical", "hc3"])
def test_a_held_coefficient_has_no_test_and_the_others_are_as_without_it(errors):
    data = rows()
    spec = {"standard_errors": errors, "inputs": ["a", "b", "c"]}
    outcome = fitted(data, monotone={"a": "increasing", "b": "increasing"}, **spec)
    x = sm.add_constant(np.column_stack([data["a"], data["c"]]))
    wanted = sm.OLS(data["y"], x).fit(cov_type="HC3" if errors == "hc3" else "nonrobust")
    held = outcome.model.report.coefficients[2]
    assert (held.estimate, held.std_error, held.p_value) == (0, None, None)
    assert column(outcome)[[0, 1, 3]] == pytest.approx(wanted.params, rel=1e-10)
    assert column(outcome, "std_error")[[0, 1, 3]] == pytest.approx(wanted.bse, rel=1e-9)
    assert outcome.model.report.metrics.r2 == pytest.approx(wanted.rsquared)


def test_constraints_that_the_fit_keeps_anyway_change_nothing():
    free, held = (fitted(rows(), **INPUTS, **more) for more in ({}, {"monotone": BOTH}))
    assert held.model.report.coefficients == free.model.report.coefficients


@pytest.mark.parametrize("factor", ["2", "-2"])
@pytest.mark.parametrize("way", ["increasing", "decreasing"])
def test_a_constant_factor_may_stand_on_either_side(factor, way):
    before, after = (
        fitted(rows(), monotone={"a": way}, **custom(feature))
        for feature in (f"{factor}*a", f"a*{factor}")
    )
    assert column(before) == pytest.approx(column(after))
    assert column(before)[1] * float(factor) * (1 if way == "increasing" else -1) >= 0


def correlated():
    generator = np.random.default_rng(2)
    x = generator.normal(size=(300, 6)) + generator.normal(size=(300, 1))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = x @ [1, -1, 0.5, -0.1, 0.05, 0.3] + generator.normal(size=300)
    inputs = {f"x{j}": own for j, own in enumerate(x.T)}
    return x, y, inputs, dict.fromkeys(inputs, "increasing")


def test_least_squares_ridge_and_lasso_reach_their_constrained_minima():
    x, y, inputs, monotone = correlated()

    def slopes(**spec):
        return column(fitted(inputs | {"y": y}, monotone=monotone, **spec))[1:]

    def ridge(strength):
        a = np.vstack([x, (300 * strength) ** 0.5 * np.eye(6)])
        return lsq_linear(a, np.pad(y, (0, 6)), (0, np.inf), "bvls").x

    assert slopes() == pytest.approx(ridge(0), abs=1e-10)
    assert slopes(penalty={"strength": 0.3}) == pytest.approx(ridge(0.3), abs=1e-10)
    lasso = Lasso(0.02, positive=True, tol=1e-12).fit(x, y).coef_
    assert slopes(penalty={"strength": 0.02, "l1_ratio": 1}) == pytest.approx(lasso, abs=1e-8)


def test_a_logistic_fit_reaches_its_constrained_minimum():
    x, y, inputs, monotone = correlated()
    outcome = fitted(inputs | {"y": (y > 0) * 1.0}, monotone=monotone)
    model, bounds = sm.Logit(y > 0, sm.add_constant(x)), [(None, None)] + [(0, None)] * 6

    def cost(w):
        return -model.loglike(w), -model.score(w)

    wanted = minimize(cost, np.zeros(7), jac=True, bounds=bounds, tol=1e-14).x
    assert column(outcome) == pytest.approx(wanted, abs=1e-6)
    assert (np.isnan(column(outcome, "p_value")) == (wanted == 0)).all()


def test_a_quantile_reaches_its_constrained_minimum():
    x, y, inputs, monotone = correlated()
    family = {"kind": "quantile", "quantile": 0.8}
    found = column(fitted(inputs | {"y": y}, monotone=monotone, family=family))
    costs = np.repeat([0, 0.8, 0.2], [7, 300, 300])
    sides = np.hstack([sm.add_constant(x), np.eye(300), -np.eye(300)])
    wanted = linprog(costs, A_eq=sides, b_eq=y, bounds=[(None, None)] + [(0, None)] * 606).x[:7]
    assert found == pytest.approx(wanted, abs=1e-7)
    assert ((found == 0) == (wanted == 0)).all()


def test_a_smooth_that_is_held_level_has_no_effect_and_no_degrees_of_freedom():
    x, y, inputs, _ = correlated()
    data = inputs | {"y": 3 * x[:, 0] + y / 10}
    outcome = fitted(data, monotone={"x0": "decreasing"}, **custom("smooth(x0)"))
    assert [one.edf for one in outcome.model.report.smooths] == [0]
    assert not column(outcome)[1:].any()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (custom("a", "a^2"), "more than one factor"),
        (custom("abs(a)"), "can rise and fall"),
        (custom("a^-1"), "can rise and fall"),
        (custom("not a"), "can rise and fall"),
        (custom("a > 0 and a < 1"), "can rise and fall"),
        (custom("2/a"), "can rise and fall"),
        (custom("exp(c*a)"), "can rise and fall"),
        (custom("a", "a*c"), "multiplies it by c"),
        (custom("a*sqrt(-1)"), "not finite"),
        (custom("c"), "not an input"),
        (custom("c") | {"absorb": ["a"]}, "it is absorbed"),
        (custom("a") | {"offset": "-a"}, "offset"),
        (custom("smooth(category(floor(a)))"), "out of order"),
        (custom(CUT) | {"penalty": {"strength": 0.1, "l1_ratio": 1}}, "L1 penalty"),
        (INPUTS | {"featurizer": {"kind": "learned"}}, "network"),
        (INPUTS | {"solver": {"kind": "gradient_descent"}}, "Use the solver `auto`"),
        (INPUTS | {"monotone": {"g": "increasing"}}, "no order"),
        (INPUTS | {"monotone": {"aa": "increasing"}}, "aa"),
        ({"inputs": ["a"], "target": "g"}, "for two classes"),
    ],
)
def test_what_cannot_be_promised_is_refused(spec, words):
    with pytest.raises(InvalidError, match=words):
        fitted(rows(), **{"monotone": {"a": "increasing"}} | spec)
