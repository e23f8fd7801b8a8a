"""The R factors of wide tables, against answers from a singular value decomposition."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from app.core.linalg.cholesky_qr import ROUNDING, eliminate
from tests.core.in_process import column, columns, fitted


def ridge(x, y, weights, strength, intercept):
    share = weights / weights.sum()
    centres, middle = (share @ x, share @ y) if intercept else (0 * x[0], 0)
    scales = np.sqrt(share @ (x - centres) ** 2)
    root = np.sqrt(share)
    left, singular, right = np.linalg.svd((x - centres) / scales * root[:, None], False)
    along = left.T @ ((y - middle) * root)
    slopes = right.T @ (singular / (singular**2 + strength) * along) / scales
    return np.append([middle - centres @ slopes] * intercept, slopes)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "weighted", "walks", "twin rows", "twin columns"])
def test_ridge_with_fewer_rows_than_features_keeps_its_digits(kind, intercept):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(60, 400)), random.normal(size=60)
    weights = random.uniform(0.1, 5, 60) if kind == "weighted" else np.ones(60)
    if kind == "walks":
        x = x.cumsum(axis=1).cumsum(axis=1)
    if kind == "twin rows":
        x[7] = x[3]
    if kind == "twin columns":
        x[:, 7] = x[:, 3]
    spec = {"weights": "w", "intercept": intercept, "penalty": {"strength": 0.1}}
    ours = column(fitted(columns(x, y, w=weights), part_rows=25, **spec))
    right = ridge(x, y, weights, 0.1, intercept)
    assert ours == pytest.approx(right, rel=0, abs=1e-12 * np.abs(right).max())


@pytest.mark.parametrize("rows", [60, 600])
@pytest.mark.parametrize("digits", [8, 17])
@pytest.mark.parametrize("validation", [None, {"folds": 3}])
def test_ridge_on_smooth_spectra(rows, digits, validation):
    """Neighbouring wavelengths explain each other, but only with coefficients of 1e10 and more."""
    random = np.random.default_rng(0)
    x = np.exp(-50 * (np.linspace(0, 1, 150) - random.random((rows, 1))) ** 2).round(digits)
    y = x[:, 100] + random.normal(size=rows)
    ours = fitted(columns(x, y), part_rows=250, penalty={"strength": 0.1}, validation=validation)
    right = ridge(x, y, np.ones(rows), 0.1, True)
    assert column(ours) == pytest.approx(right, rel=0, abs=1e-10 * np.abs(right).max())


@pytest.mark.parametrize("rows", [60, 600])
def test_logistic_ridge_on_smooth_spectra(rows):
    random = np.random.default_rng(0)
    x = np.exp(-50 * (np.linspace(0, 1, 150) - random.random((rows, 1))) ** 2)
    y = (3 * x[:, 100] + random.logistic(size=rows) > 1) * 1.0
    peer = LogisticRegression(C=1 / (0.1 * rows), solver="newton-cholesky", tol=1e-12)
    peer.fit((x - x.mean(axis=0)) / x.std(axis=0), y)
    ours = column(fitted(columns(x, y), penalty={"strength": 0.1}))
    assert ours[1:] * x.std(axis=0) == pytest.approx(peer.coef_[0], abs=1e-8)


@pytest.mark.parametrize("rows", [60, 600])
def test_ridge_on_smooth_spectra_beside_absorbed_levels(rows):
    random = np.random.default_rng(0)
    x = np.exp(-50 * (np.linspace(0, 1, 150) - random.random((rows, 1))) ** 2)
    y, batch = x[:, 100] + random.normal(size=rows), np.arange(rows) % 5
    data = columns(x, y, batch=[f"b{one}" for one in batch])
    ours = column(fitted(data, absorb=["batch"], penalty={"strength": 0.1}))
    within = x - np.array([x[batch == one].mean(axis=0) for one in range(5)])[batch]
    peer = Ridge(0.1 * rows, solver="svd").fit(within / x.std(axis=0), y)
    assert ours[1:] * x.std(axis=0) == pytest.approx(peer.coef_, abs=1e-8)


@pytest.mark.parametrize("threads", [1, 2])
def test_short_parts_give_the_same_fit_when_they_are_joined(threads):
    random = np.random.default_rng(0)
    x, y, w = random.normal(size=(500, 60)), random.normal(size=500), random.uniform(1, 2, 500)
    # Each part has other levels, and the filter leaves the first part empty.
    group, at = np.arange(500) // 45, np.arange(500.0)
    data = columns(x, y, w=w, at=at, g=[f"g{one:02}" for one in group])
    ours = column(fitted(data, part_rows=20, threads=threads, weights="w", filter="at >= 20"))
    named = np.column_stack([np.ones(500), x, at, group[:, None] == np.arange(1, 12)])
    root = np.sqrt(w) * (at >= 20)
    assert ours == pytest.approx(np.linalg.lstsq(named * root[:, None], y * root)[0], abs=1e-10)


def test_blocks_are_halved_around_redundant_columns():
    x = np.random.default_rng(0).normal(size=(400, 150))
    aliased = [0, 37, 38, 75, 148]
    x[:, aliased] = 0
    for j in aliased[1:]:
        x[:, j] = x[:, j - 20] - 3 * x[:, 1]
    noise = np.tile(1e8 * ROUNDING * np.linalg.norm(x, axis=0), (2, 1))
    found = eliminate(x.T @ x, noise, np.zeros(150, np.bool_), len(x))
    assert np.flatnonzero(found.redundant).tolist() == aliased
    assert (found.kept == ~found.redundant).all()
    assert found.r.T @ found.r == pytest.approx(x.T @ x, abs=1e-10)
    assert found.r @ found.inverse() == pytest.approx(np.diag(found.kept * 1.0), abs=1e-12)
