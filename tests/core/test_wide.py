"""Hundreds of coefficients, which take their own ways to the same answers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

from app.core.errors import InvalidError
from app.core.linalg.subsystems import Subsystems
from tests.core.in_process import column, columns, fitted

WIDTH = 320


def sample(rows):
    random = np.random.default_rng(rows)
    z = random.normal(size=(rows, WIDTH)) + 0.5 * random.normal(size=(rows, 1))
    return z * random.uniform(0.5, 2, WIDTH) + 3, z @ random.normal(0, 0.05, WIDTH), random


@pytest.mark.parametrize("rows", [100, 900])
@pytest.mark.parametrize(
    ("l1_ratio", "solver"), [(0, "auto"), (0, "gradient_descent"), (0.5, "auto")]
)
def test_penalized_regression(rows, l1_ratio, solver):
    x, scores, random = sample(rows)
    y = scores + random.normal(size=rows)
    peer = ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-14) if l1_ratio else Ridge(0.1 * rows)
    peer.fit(x / x.std(axis=0), y)
    penalty = {"strength": 0.1, "l1_ratio": l1_ratio}
    ours = fitted(columns(x, y), penalty=penalty, solver={"kind": solver})
    assert column(ours) == pytest.approx([peer.intercept_, *peer.coef_ / x.std(axis=0)], abs=1e-7)


@pytest.mark.parametrize("repeats", [None, "column", "row"])
def test_more_features_than_rows_keep_the_first_that_the_rows_determine(repeats):
    x, y, _ = sample(40)
    if repeats == "column":
        x[:, 5] = x[:, 1] - x[:, 2]
    if repeats == "row":
        x[7], y[7] = x[3], y[3]
    ours = column(fitted(columns(x, y)))
    kept = {None: range(40), "column": np.delete(range(41), 6), "row": range(39)}[repeats]
    assert np.flatnonzero(~np.isnan(ours)).tolist() == list(kept)
    right = np.linalg.lstsq(sm.add_constant(x)[:, kept], y)[0]
    assert ours[kept] == pytest.approx(right, rel=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_descent_that_fits_every_row_has_converged(intercept):
    x, y, _ = sample(200)
    assert fitted(columns(x, y), intercept=intercept, solver={"kind": "gradient_descent"}).converged


@pytest.mark.parametrize("classes", [2, 3])
def test_ridge_on_classes_with_few_rows(classes):
    x, scores, random = sample(60)
    y = np.digitize(scores + random.logistic(size=len(x)), [0, 1][: classes - 1])
    peer = LogisticRegression(C=1 / (0.1 * len(y)), solver="newton-cholesky", tol=1e-12)
    peer.fit((x - x.mean(axis=0)) / x.std(axis=0), y)
    ours = fitted(columns(x, y), task="classification", penalty={"strength": 0.1})
    slopes = column(ours).reshape(len(peer.coef_), -1)[:, 1:]
    assert slopes * x.std(axis=0) == pytest.approx(peer.coef_, abs=1e-7)


def test_a_kept_factor_solves_each_system_as_columns_come_and_go():
    x, _, random = sample(900)
    x[:, 1] = x[:, 0]
    systems, kept, grams = Subsystems(), np.arange(WIDTH) > 150, [x.T @ x, x[9:].T @ x[9:]]
    for step in range(60):
        kept = kept ^ (random.random(WIDTH) < 0.01 * (step % 3))
        kept[:2] = step % 5 == 0  # The twins make it singular.
        gram = grams[step // 30]
        vector = gram @ (kept * random.normal(size=WIDTH))
        found = systems.solve(gram, kept, vector)
        assert not found[~kept].any()
        assert (gram @ found)[kept] == pytest.approx(vector[kept], abs=1e-6)


@pytest.mark.parametrize("rows", [60, 250, 900])
def test_a_weak_lasso_meets_the_conditions_for_a_minimum(rows):
    x, y, random = sample(rows)
    x[:, 1], y = x[:, 0], y + random.normal(size=rows) * (rows > 60)
    ours = fitted(columns(x, y), penalty={"strength": 1e-5, "l1_ratio": 1})
    b, *w = column(ours)
    slopes = (y - b - x @ w) @ (x / x.std(axis=0)) / len(y) / 1e-5
    assert ours.converged
    assert slopes[np.nonzero(w)] == pytest.approx(np.sign(w)[np.nonzero(w)], abs=1e-6)
    assert np.abs(slopes).max() < 1 + 1e-6


@pytest.mark.parametrize("solver", ["auto", "gradient_descent"])
def test_logistic_estimates_and_errors(solver):
    x, scores, random = sample(2_000)
    y = (scores + random.logistic(size=len(x)) > 0) * 1.0
    right = sm.Logit(y, sm.add_constant(x)).fit(disp=0)
    ours = fitted(columns(x, y), solver={"kind": solver})
    assert ours.converged
    assert column(ours) == pytest.approx(right.params, abs=1e-6)
    assert column(ours, "std_error") == pytest.approx(right.bse, rel=1e-6)


def test_separable_classes_need_a_penalty():
    x, scores, random = sample(400)
    y = (scores + random.logistic(size=len(x)) > 0) * 1.0
    with pytest.raises(InvalidError, match="separated"):
        fitted(columns(x, y))
    peer = LogisticRegression(C=1 / (1e-3 * len(y)), solver="newton-cholesky", tol=1e-12)
    peer.fit(x / x.std(axis=0), y)
    ours = fitted(columns(x, y), penalty={"strength": 1e-3})
    assert column(ours)[1:] * x.std(axis=0) == pytest.approx(peer.coef_[0], abs=1e-6)


def test_ridge_on_levels_and_on_powers_typed_in_falling_order():
    random = np.random.default_rng(0)
    a, g = random.normal(5, 1, 2_000), [f"g{n:03}" for n in random.permutation(2_000) % WIDTH]
    named = np.column_stack([a**2, pd.get_dummies(g, dtype=float), a])
    y = named @ random.normal(size=WIDTH + 2) + random.normal(size=len(a))
    scales = np.array([(a**2).std(), *np.ones(WIDTH), a.std()])
    peer = Ridge(0.01 * len(y), solver="svd").fit(named / scales, y)
    featurizer = {"kind": "custom", "features": ["a^2", "g", "a"]}
    ours = fitted({"a": a, "g": g, "y": y}, featurizer=featurizer, penalty={"strength": 0.01})
    assert column(ours) == pytest.approx([peer.intercept_, *peer.coef_ / scales])
