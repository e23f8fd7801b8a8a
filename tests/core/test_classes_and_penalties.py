"""Logistic regression against statsmodels, and penalties against scikit-learn."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.metrics import confusion_matrix, log_loss, roc_auc_score

from app.core.errors import InvalidError
from app.core.model.predict import Predicting
from tests.core.in_process import column, columns, fitted, frame_of


def sample(seed, rows=400, width=6, classes=2):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) @ (np.eye(width) + 0.4)
    slopes = random.normal(size=(width, max(classes, 1))) * (np.arange(width) % 3 > 0)[:, None] / 2
    y = (x @ slopes + random.gumbel(size=(rows, classes))).argmax(axis=1) if classes else None
    y = x @ slopes[:, 0] + random.normal(size=rows) if y is None else y
    return x * np.geomspace(1e-2, 1e2, width) + 3, y


@pytest.mark.parametrize(("rows", "classes"), [(300, 2), (500, 4), (40_000, 2), (30_000, 3)])
def test_estimates_and_errors_match_statsmodels(rows, classes):
    x, y = sample(rows, rows, classes=classes)
    right = sm.MNLogit(y, sm.add_constant(x)).fit(disp=0)
    ours = fitted(columns(x, y), task="classification", threads=2)
    assert ours.converged
    assert column(ours) == pytest.approx(right.params.T.ravel(), rel=1e-6)
    assert column(ours, "std_error") == pytest.approx(right.bse.T.ravel(), rel=1e-6)
    assert column(ours, "p_value") == pytest.approx(right.pvalues.T.ravel(), rel=1e-4, abs=1e-12)
    answer = Predicting(ours.model.predictor).predict(frame_of(columns(x, y)), rows)
    np.testing.assert_allclose(answer.probabilities.T, right.predict(), atol=1e-7)
    metrics = ours.model.report.metrics
    assert metrics.log_loss == pytest.approx(-right.llf / rows)
    assert metrics.confusion == right.pred_table().tolist()
    assert metrics.accuracy == (answer.values == y).mean()


def test_many_weighted_classes_match_statsmodels():
    random = np.random.default_rng(0)
    x, w = random.normal(size=(1_500, 3)), random.integers(1, 3, 1_500)
    y = (x @ random.normal(0, 0.3, (3, 18)) + random.gumbel(size=(len(x), 18))).argmax(axis=1)
    right = sm.MNLogit(y.repeat(w), sm.add_constant(x).repeat(w, axis=0)).fit(disp=0)
    ours = fitted(columns(x, y, w=w), task="classification", weights="w", weight_kind="precision")
    assert column(ours) == pytest.approx(right.params.T.ravel(), rel=1e-6)
    assert column(ours, "std_error") == pytest.approx(right.bse.T.ravel(), rel=1e-6)


def test_weights_and_tied_scores():
    x, y = sample(1, width=2)
    x, w = np.sign(x - 3), np.random.default_rng(1).uniform(0.2, 3, len(y))
    right = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), var_weights=w).fit(tol=1e-13)
    ours = fitted(columns(x, y, w=w), weights="w", weight_kind="precision")
    assert column(ours) == pytest.approx(right.params, rel=1e-6)
    assert column(ours, "std_error") == pytest.approx(right.bse, rel=1e-6)
    assert ours.model.report.metrics.auc == pytest.approx(
        roc_auc_score(y, right.mu, sample_weight=w)
    )
    assert ours.cost == pytest.approx(log_loss(y, right.mu, sample_weight=w))
    confusion = confusion_matrix(y, right.mu >= 0.5, sample_weight=w)
    np.testing.assert_allclose(ours.model.report.metrics.confusion, confusion)


def test_badly_scaled_and_nearly_collinear_inputs_need_no_tuning():
    x, y = sample(2, width=3)
    plain = fitted(columns(x, y))
    twisted = np.column_stack([(x[:, 0] + 1e4) * 1e-100, x[:, 1], x[:, 1] + 1e-9 * x[:, 2]])
    ours = fitted(columns(twisted, y))
    assert ours.cost == pytest.approx(plain.cost, rel=1e-7)
    assert column(ours, "statistic")[[1, 3]] == pytest.approx(
        column(plain, "statistic")[[1, 3]], rel=1e-5
    )


@pytest.mark.parametrize("size", [1e6, 1e9, 1e12])
def test_an_outlier_on_the_right_side_is_not_separation(size):
    x, y = sample(3, width=2)
    plain = fitted(columns(x, y))
    far = np.vstack([x, [3, size * np.sign(column(plain)[2])]])
    assert column(fitted(columns(far, np.append(y, 1)))) == pytest.approx(column(plain), rel=1e-5)


def test_newton_crosses_the_plateau_of_a_skewed_polynomial():
    random = np.random.default_rng(2)
    x = random.lognormal(0, 2, 500)
    data = {"x": x, "y": (np.log(x) + random.logistic(size=500) > 0) * 1}
    ours = fitted(data, featurizer={"kind": "polynomial", "degree": 3})
    # By Newton's method in 60-digit arithmetic.
    assert ours.cost == pytest.approx(0.47522, abs=1e-5)
    assert ours.converged


def test_a_light_weight_does_not_hide_separation():
    data = {"k": list("aaaab"), "w": [1, 1, 1, 1, 0.1], "y": [0, 1, 0, 1, 1]}
    [warning] = fitted(data, weights="w", weight_kind="sampling").model.report.warnings
    assert (warning.code, "by k=b," in warning.detail) == ("separation", True)


def test_a_measurement_is_not_taken_for_classes():
    with pytest.raises(InvalidError, match="300 classes in 300 rows"):
        fitted(columns(*sample(8, 300, classes=0)), task="classification")


@pytest.mark.parametrize("rows", [60, 30_000])
@pytest.mark.parametrize("kind", ["tie", "pair", "one of three"])
def test_separation_names_its_features(kind, rows):
    x, y = sample(4, rows, width=3)
    named = "x1"
    if kind == "tie":
        x[:, 1] = np.where(np.arange(rows) % 3, y * 2 - 1, 0) * np.abs(x[:, 1]) + 5
    elif kind == "pair":
        y, named = (x[:, 0] * 100 - x[:, 1] > 297) * 1, "x0, x1|x1, x0"
    else:
        y = np.where(x[:, 1] > 4, 2, y)
    with pytest.raises(InvalidError, match=f"by ({named}), so") as caught:
        fitted(columns(x, y), task="classification")
    assert caught.value.code == "separation"


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "width"), [(200, 8), (25, 60)])
def test_penalized_regression_matches_scikit_learn(l1_ratio, intercept, rows, width):
    x, y = sample(5, rows, width, classes=0)
    x -= 3 * (not intercept)
    spreads = x.std(axis=0) if intercept else np.sqrt((x**2).mean(axis=0))
    peer = (
        ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
        if l1_ratio
        else Ridge(0.1 * rows)
    )
    peer.set_params(fit_intercept=intercept).fit(x / spreads, y)
    ours = fitted(
        columns(x, y), penalty={"strength": 0.1, "l1_ratio": l1_ratio}, intercept=intercept
    )
    assert ours.converged
    assert column(ours)[intercept:] * spreads == pytest.approx(peer.coef_, abs=1e-8)
    assert np.array_equal(column(ours)[intercept:] == 0, peer.coef_ == 0)
    assert np.isnan(column(ours, "std_error")).all()
    answer = Predicting(ours.model.predictor).predict(frame_of(columns(x, y)), rows)
    assert answer.values == pytest.approx(peer.predict(x / spreads), abs=1e-6)


def test_a_penalty_is_on_the_named_features_and_keeps_every_level():
    random = np.random.default_rng(6)
    year, g = random.integers(1950, 2020, 150).astype(float), random.choice(["a", "b", "c"], 150)
    y = (year - 1980) ** 2 / 100 + (g == "b") + random.normal(size=150)
    named = np.column_stack([year, g == "a", g == "b", g == "c", year**2, year**3])
    spreads = np.where([0, 1, 1, 1, 0, 0], 1, named.std(axis=0))
    peer = Ridge(1e-6 * 150, solver="svd").fit(named / spreads, y)
    data = {"year": year, "g": g.tolist(), "flat": np.full(150, 7.7), "y": y}
    features = ["year", "g", "year^2", "year^3", "flat"]
    ours = fitted(
        data, featurizer={"kind": "custom", "features": features}, penalty={"strength": 1e-6}
    )
    assert column(ours)[:-1] == pytest.approx([peer.intercept_, *peer.coef_ / spreads], rel=1e-6)
    assert np.isnan(column(ours)[-1])


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("classes", [2, 3])
def test_penalized_classifiers_match_scikit_learn(l1_ratio, classes):
    x, y = sample(7, classes=classes)
    peer = LogisticRegression(
        C=1 / (0.02 * len(y)),
        l1_ratio=l1_ratio,
        solver="saga",
        tol=1e-11,
        max_iter=10**5,
        random_state=0,
    )
    peer.fit((x - x.mean(axis=0)) / x.std(axis=0), y)
    ours = fitted(
        columns(x, y), task="classification", penalty={"strength": 0.02, "l1_ratio": l1_ratio}
    )
    table = column(ours).reshape(len(peer.coef_), -1)
    assert ours.converged
    assert table[:, 1:] * x.std(axis=0) == pytest.approx(peer.coef_, abs=1e-6)
    assert np.array_equal(table[:, 1:] == 0, peer.coef_ == 0)
    assert table[:, 0] + table[:, 1:] @ x.mean(axis=0) == pytest.approx(peer.intercept_, abs=1e-6)
