"""Long tables, which take their own ways to the same answers, in bounded memory."""

import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import average_precision_score, roc_auc_score

from app.core.data.batches import Sample
from app.core.design import model_matrix
from app.core.design.design import Design
from app.core.design.gram import Gram
from app.core.design.response import Response
from app.core.evaluate import rows_for
from app.core.families.multinomial import Multinomial
from app.core.fit import problem
from app.core.fit.convergence import run_to_minimum
from app.core.fit.irls import irls
from app.core.fit.objective import Objective, SquaredError
from app.core.fit.system import System
from app.core.formula.terms import INTERCEPT
from app.core.request.spec import Auto
from tests.core.in_process import column, fitted, table_of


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
    options |= {"weight_kind": "precision", "standard_errors": "classical"}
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


def test_equal_rows_tie_though_an_unused_column_s_gaps_change_their_rounding(monkeypatch):
    monkeypatch.setattr(problem, "is_small", lambda *_: False)
    random = np.random.default_rng(1)
    x = random.integers(0, 3, (4, 6_000)) + np.array([[0.1], [0.3], [7.7], [2.2]])
    y = [0.3, -0.2, 0.5, 0.13] @ (x - x.mean(1)[:, None]) + random.logistic(size=6_000) > 0
    x, y = x[:, y.argsort()], np.sort(y)
    data = {"a": x[0], "b": x[1], "unused": np.where(y, 1, np.nan), "c": x[2], "d": x[3], "y": y}
    outcome, clean = (
        fitted(one, inputs=[*"abcd"], part_rows=1_500) for one in (data, data | {"unused": y})
    )
    scores = sum(w * values for w, values in zip(column(outcome)[1:], x, strict=True))
    metrics = outcome.model.report.metrics
    assert metrics.auc == pytest.approx(roc_auc_score(y, scores), 1e-12)
    assert metrics.average_precision == pytest.approx(average_precision_score(y, scores), 1e-12)
    ours, known = (one.model.diagnostics.calibration for one in (outcome, clean))
    assert [(one.rows, one.observed) for one in ours] == [(one.rows, one.observed) for one in known]


def peak_bytes(data, **spec):
    tracemalloc.start()
    try:
        fitted(table_of(data), **spec)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_chunk_that_is_too_large_to_keep_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(model_matrix, "KEPT_VALUES", 100_000)
    monkeypatch.setattr("app.core.design.design.BLOCK_VALUES", 1)
    a, b, c, y = np.random.default_rng(0).normal(size=(4, 19_000))
    featurizer = {"kind": "polynomial", "degree": 5}
    peak = peak_bytes({"a": a, "b": b, "c": c, "y": y > 0}, featurizer=featurizer)
    assert peak < 8 * 56 * 19_000


def test_many_folds_are_not_all_scored_on_every_row():
    x, y = np.random.default_rng(0).normal(size=(2, 20_000))
    assert peak_bytes({"x": x, "y": y}, validation={"folds": 200}) < 8 * 200 * 20_000 / 4


def test_each_of_many_folds_is_scored_by_the_fit_without_it():
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    metrics = fitted({"x": x, "y": y}, validation={"folds": 40}).model.report.validation_metrics
    errors = sm.OLS(y, sm.add_constant(x)).fit().get_influence().resid_press
    assert metrics.mae == pytest.approx(np.abs(errors).mean(), 1e-12)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_a_weak_penalty_is_fitted_in_full_after_a_far_stronger_one(l1_ratio):
    x, noise = np.random.default_rng(0).normal(size=(2, 24_000))

    def fit(strength):
        penalty = {"strength": strength, "l1_ratio": l1_ratio}
        return fitted({"x": x, "y": x > noise}, penalty=penalty, validation={"holdout": 0.1})

    alone = fit(1e-6).model.report.validation_metrics.cost
    assert fit([1e18, 1e-6]).candidates[1].validation_cost == pytest.approx(alone, 1e-8)


def test_irls_does_not_stop_on_a_given_system_that_gives_no_step():
    objective, start = Objective(SquaredError(np.eye(2), np.ones(2), 1.0)), np.zeros(2)
    last = run_to_minimum(irls(objective, start, System(Gram([np.diag([1.0, -1.0])]))), Auto())
    assert last.theta == pytest.approx([1, 1])


def test_a_redundant_input_far_from_zero_costs_a_ridge_s_metrics_no_digits():
    random = np.random.default_rng(0)
    x, noise = random.integers(0, 100, 2_000), random.normal(size=2_000)
    near, far = (
        fitted({"a": x, "b": x + origin, "y": x + noise}, penalty={"strength": 0.01})
        for origin in (0, 10**12)
    )
    assert far.model.report.metrics.mae == pytest.approx(near.model.report.metrics.mae, 1e-11)


def test_many_classes_make_blocks_shorter():
    rows = Sample(["y"], np.zeros((1, 100_000)), {}, np.arange(100_000)).batch()
    response = Response("y", "number", Multinomial(classes=101))
    blocks = model_matrix.model_blocks(Design([INTERCEPT]), response, rows)
    assert [len(block.y) for block in blocks] == [5_000] * 20


def test_a_lasso_s_intercepts_add_up_to_zero_over_the_classes():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    data = {"x": x - x.mean(), "y": np.digitize(x + noise, [-1, 0])}
    outcome = fitted(data, task="classification", penalty={"strength": 0.01, "l1_ratio": 1})
    assert outcome.model.predictor.coefficients[:, 0].sum() == pytest.approx(0, abs=1e-12)


def test_many_classes_are_judged_in_shorter_chunks():
    x = np.random.default_rng(0).normal(size=20_000)
    few = {"x": x[:202], "y": np.arange(202) % 101}
    predictor = fitted(few, task="classification", penalty={"strength": 1}).model.predictor
    assert rows_for(predictor, table_of({"x": x}), None).counts == [5_000] * 4
