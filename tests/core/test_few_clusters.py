"""Tests that rest on few clusters, against R's clubSandwich and by their size under the null."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from app.core.inference import few_clusters
from app.core.inference.effects import effects_of
from app.core.model.explain import Explaining
from app.core.model.predict import Predicting
from tests.core.in_process import column, columns, fitted, frame_of
from tests.core.panels import states

POISSON = {"target": "count", "family": {"kind": "poisson"}}
PANEL = {"absorb": ["state", "year"], "cluster": "state"}


def codes(outcome):
    return [one.code for one in outcome.model.report.warnings]


def panel(rng, count, treated, years=8):
    state, year = np.repeat(np.arange(count), years), np.tile(np.arange(years), count)
    y = rng.normal(size=(count, years)).cumsum(axis=1).ravel()
    policy = 1.0 * (state < treated) * (year >= years / 2)
    return {"state": state, "year": year, "policy": policy, "y": y}


@pytest.mark.parametrize(
    ("spec", "error", "p_value", "tolerance"),
    [
        ({}, 0.1628429127, 0.1208955722, 1e-8),
        ({"absorb": ["state", "year"]}, 0.3317078866, 0.5739439741, 1e-8),
        ({"absorb": ["year"]}, 0.2182135151, 0.3645599042, 1e-8),
        # With uneven IRLS weights, clubSandwich takes another square root that is as unbiased.
        (POISSON, 0.4796382519, 0.4728996926, 0.015),
        (POISSON | {"absorb": ["state", "year"]}, 0.3447687126, 0.9045601488, 0.015),
    ],
)
def test_agreement_with_clubsandwich(spec, error, p_value, tolerance):
    outcome = fitted(states(), inputs=["policy", "x"], cluster="state", **spec)
    assert column(outcome, "std_error")[1] == pytest.approx(error, rel=tolerance)
    assert column(outcome, "p_value")[1] == pytest.approx(p_value, rel=tolerance)
    assert codes(outcome) == ["few_clusters"]
    effects = {
        one.inputs[0]: one for one in effects_of(Explaining(outcome.model.predictor)).effects
    }
    assert effects["policy"].p_value == pytest.approx(p_value, rel=tolerance)


@pytest.mark.parametrize("columns", [400, 0], ids=["hat matrix", "shares"])
@pytest.mark.parametrize(
    "spec",
    [
        {"absorb": ["state", "year"]},
        {"absorb": ["state", "year"], "cluster": ["state", "year"]},
        {"featurizer": {"kind": "custom", "features": ["policy", "state", "category(year)"]}},
    ],
)
def test_one_treated_cluster_has_no_test(spec, columns, monkeypatch):
    monkeypatch.setattr(few_clusters, "_MAX_COLUMNS", columns)
    table = pd.read_csv(Path(__file__).parent / "traps" / "one-treated-cluster.csv")
    report = fitted(table.to_dict("list"), **{"cluster": "state"} | spec).model.report
    [policy] = [one for one in report.coefficients if one.name == "policy"]
    assert policy.estimate == pytest.approx(-4.161, abs=1e-3)
    assert (policy.std_error, policy.p_value, report.metrics.f_p_value) == (None, None, None)
    [warning] = report.warnings
    assert (warning.code, "no standard error or test" in warning.detail) == ("few_clusters", True)


def test_the_approximation_for_large_problems_is_close(monkeypatch):
    data = panel(np.random.default_rng(0), 40, 4)
    exact = fitted(data, **PANEL)
    monkeypatch.setattr(few_clusters, "_MAX_COLUMNS", 0)
    for name in ("std_error", "ci_upper"):
        assert column(fitted(data, **PANEL), name)[1] == pytest.approx(column(exact, name)[1], 0.05)


@pytest.mark.parametrize(("count", "treated"), [(40, 3), (5, 2)])
def test_a_five_percent_test_keeps_its_size(count, treated):
    rng = np.random.default_rng(0)
    p_values = [
        column(fitted(panel(rng, count, treated), **PANEL), "p_value")[1] for _ in range(150)
    ]
    assert 0 < np.mean(np.less(p_values, 0.05)) <= 0.08


def test_the_joint_test_keeps_its_size():
    rng, shop, p_values = np.random.default_rng(0), np.arange(200) % 25, []
    for _ in range(150):
        data = columns(rng.normal(size=(200, 8)), rng.normal(size=200), shop=shop)
        p_values.append(fitted(data, cluster="shop").model.report.metrics.f_p_value)
    assert 0 < np.mean(np.less(p_values, 0.05)) <= 0.08


@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson, sm.Logit])
def test_many_even_clusters_keep_the_usual_figures(model):
    rng, shop = np.random.default_rng(0), np.arange(1_200) % 60
    x = rng.normal(size=60)[shop] + rng.normal(size=1_200)
    y = rng.poisson(np.exp(x / 4 + rng.normal(size=60)[shop] / 3))
    y = 1 * (y > 0) if model is sm.Logit else y
    options = {"use_t": True} if model is sm.OLS else {"disp": 0}
    right = model(y, sm.add_constant(x)).fit(
        cov_type="cluster", cov_kwds={"groups": shop}, **options
    )
    family = {"kind": "poisson"} if model is sm.Poisson else None
    outcome = fitted({"x": x, "y": y, "shop": shop}, cluster="shop", family=family)
    assert column(outcome, "std_error") == pytest.approx(right.bse, rel=1e-6)
    assert column(outcome, "p_value") == pytest.approx(right.pvalues, rel=1e-4)
    assert not codes(outcome)


def test_clusters_with_indicators_of_their_own_keep_narrow_intervals_beside_a_smooth():
    features = {"kind": "custom", "features": ["smooth(x)", "category(state)"]}
    predictor = fitted(states(), featurizer=features, cluster="state", **POISSON).model.predictor
    found = Predicting(predictor).predict(frame_of(states()), len(states()["x"]), 0.9)
    assert 0.85 < found.covers(states()["count"]).mean() < 0.98
