"""The three kinds of weights, against repeated rows, rescaled weights, R and simulation."""

import numpy as np
import pytest
import statsmodels.api as sm

from app.core.errors import InvalidError
from app.core.model.predict import Predicting
from tests.core.in_process import column, columns, fitted, frame_of
from tests.core.panels import precise

FAMILIES = ["gaussian", "poisson", "negative_binomial", "gamma", "huber", "quantile", "classes"]


def table(kind, rows=240, seed=0):
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(size=rows), np.arange(rows) % 60
    y = {
        "classes": 1.0 * (x + rng.logistic(size=rows) > 0),
        "poisson": rng.poisson(np.exp(1 + x / 2)),
        "negative_binomial": rng.poisson(rng.gamma(2, np.exp(1 + x / 2))),
    }.get(kind, rng.gamma(4, np.exp(x / 2)))
    return {"x": x, "shop": shop, "w": rng.integers(1, 6, rows), "y": y}


def options(kind, **more):
    return {"inputs": ["x"], "family": None if kind == "classes" else {"kind": kind}, **more}


def codes(outcome):
    return [one.code for one in outcome.model.report.warnings]


def predictions(outcome, data, interval=None):
    frame = frame_of(data)
    return Predicting(outcome.model.predictor).predict(frame, len(frame["x"]), interval)


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize(
    "errors",
    [{"standard_errors": one} for one in ("classical", "hc1", "hc3")] + [{"cluster": "shop"}],
)
def test_frequency_weights_are_repeated_rows(kind, errors):
    data = table(kind)
    repeated = {name: np.repeat(values, data["w"]) for name, values in data.items()}
    ours = fitted(data, weights="w", weight_kind="frequency", **options(kind, **errors))
    right = fitted(repeated, **options(kind, **errors))
    # A quantile's bandwidth interpolates between unweighted rows.
    tolerance = 0.02 if kind == "quantile" else 1e-6
    for name in ("estimate", "std_error", "ci_upper"):
        assert column(ours, name) == pytest.approx(column(right, name), rel=tolerance)
    for name in ("residual_df", "residual_sd", "adjusted_r2", "f_statistic", "dispersion"):
        found, expected = (getattr(one.model.report.metrics, name, None) for one in (ours, right))
        assert (found or 0) == pytest.approx(expected or 0, rel=1e-6)
    if kind == "gaussian":
        found, expected = (predictions(one, {"x": [0, 3]}, 0.9).upper for one in (ours, right))
        assert found == pytest.approx(
            expected, rel=0.15 if ours.model.predictor.calibration else 1e-9
        )


@pytest.mark.parametrize("kind", FAMILIES)
def test_only_the_relative_size_of_sampling_weights_matters(kind):
    data, spec = table(kind), options(kind, weights="w", weight_kind="sampling")
    small, large = (fitted(data | {"w": data["w"] * scale}, **spec) for scale in (1e-3, 1e4))
    assert small.spec.standard_errors == "hc3"
    for name in ("estimate", "std_error"):
        assert column(small, name) == pytest.approx(column(large, name), rel=1e-6)
    if kind != "classes":
        first, second = (predictions(one, {"x": [0, 1]}, 0.9).upper for one in (small, large))
        assert first == pytest.approx(second, rel=1e-3)


@pytest.mark.parametrize("weight_kind", ["frequency", "sampling"])
def test_intervals_cover_the_population_and_need_no_weight(weight_kind):
    rng = np.random.default_rng(0)
    x, is_noisy = rng.uniform(size=3_000), rng.uniform(size=3_000) < 0.5
    w, y = np.where(is_noisy, 9, 1), x + rng.normal(size=3_000) * np.where(is_noisy, 3, 0.3)
    ours = fitted({"x": x, "w": w, "y": y}, weights="w", weight_kind=weight_kind)
    covered = predictions(ours, {"x": x}, 0.9).covers(y)
    assert np.average(covered, weights=w) == pytest.approx(0.9, abs=0.02)


def test_a_cross_tabulation_is_read_as_counts_even_beside_unused_columns():
    rng = np.random.default_rng(0)
    a, b, y = (one.ravel() for one in np.indices((3, 4, 2)))
    data = {"id": np.arange(24), "a": a, "b": b, "y": y, "n": rng.integers(0, 90, 24)}
    assert fitted(data, inputs=["a"], weights="n").spec.weight_kind == "frequency"
    # A survey with the same few inputs repeats whole rows.
    survey = {name: np.tile(values, 5) for name, values in data.items()} | {"id": np.arange(120)}
    assert fitted(survey, weights="n").spec.weight_kind == "sampling"


@pytest.mark.parametrize("kind", ["gaussian", "gamma", "negative_binomial", "classes"])
def test_survey_weights_give_valid_tests_by_default(kind):
    rejected = []
    for seed in range(40):
        rng = np.random.default_rng(seed + 100)
        w, noise = np.rint(1_000 * np.exp(rng.normal(size=500))), rng.normal(size=(500, 6))
        spec = options(kind, weights="w") | {"inputs": None}
        ours = fitted(columns(noise, table(kind, 500, seed)["y"], w=w), **spec)
        rejected += [*(column(ours, "p_value")[1:] < 0.05)]
    assert np.mean(rejected) < 0.09


@pytest.mark.parametrize(
    ("spec", "match"),
    [
        ({"weight_kind": "frequency"}, "Name their column"),
        ({"weights": "y", "weight_kind": "frequency"}, "not whole"),
        ({"weights": "w", "weight_kind": "sampling", "standard_errors": "classical"}, "robust"),
    ],
)
def test_refusals(spec, match):
    with pytest.raises(InvalidError, match=match):
        fitted(table("gaussian"), "shop", inputs=["x"], **spec)


def test_huber_with_precision_weights_agrees_with_rlm():
    ours = fitted(precise(), weights="w", family={"kind": "huber"})
    assert column(ours) == pytest.approx([0.98660024353, 1.93510270160], rel=1e-8)
    # R's correction for few rows divides one variance by n − 1, and Huber's by n.
    assert column(ours, "std_error") == pytest.approx([0.03032660369, 0.03626994074], rel=1e-5)
    assert ours.model.report.metrics.scale == pytest.approx(1.11807557226, rel=1e-7)


@pytest.mark.parametrize("kind", ["huber", "quantile"])
@pytest.mark.parametrize("errors", ["classical", "hc3"])
def test_robust_fits_cover_under_uneven_precision_weights(kind, errors):
    rng, covered = np.random.default_rng(0), []
    for _ in range(80):
        x, w = rng.normal(size=(300, 3)), np.exp(1.5 * rng.normal(size=300))
        data = columns(x, rng.normal(size=300) / w**0.5, w=w)
        ours = fitted(data, weights="w", family={"kind": kind}, standard_errors=errors)
        covered += [*(column(ours, "ci_lower") * column(ours, "ci_upper") < 0)]
    assert 0.92 < np.mean(covered) < 0.975


def test_overdispersed_counts_get_robust_errors_unless_others_are_stated():
    data, spec = table("negative_binomial"), options("poisson")
    default, robust, classical = (
        fitted(data, **spec, **more)
        for more in ({}, {"standard_errors": "hc3"}, {"standard_errors": "classical"})
    )
    assert column(default, "std_error") == pytest.approx(column(robust, "std_error"))
    assert default.spec.standard_errors == "hc3"
    assert "the robust ones" in default.model.report.warnings[0].detail
    model = sm.GLM(data["y"], sm.add_constant(data["x"]), sm.families.Poisson())
    assert column(classical, "std_error") == pytest.approx(model.fit().bse, rel=1e-5)
    assert codes(classical) == ["overdispersed"]

    absorbed = fitted(data, absorb=["shop"], **spec)
    h = np.column_stack([data["x"], np.eye(60)[data["shop"]]])
    sandwich = sm.GLM(data["y"], h, sm.families.Poisson()).fit(cov_type="HC0", tol=1e-12).bse[0]
    assert absorbed.spec.standard_errors == "hc1"
    assert column(absorbed, "std_error")[1] == pytest.approx(
        sandwich * (240 / 179) ** 0.5, rel=1e-5
    )


def test_counts_of_exact_copies_are_not_memorized():
    data, new = table("gaussian"), table("gaussian", seed=1)
    spec = options("gaussian", weights="w", weight_kind="frequency", featurizer={"kind": "auto"})
    ours = fitted(data, **spec)
    assert (ours.spec.weight_kind, codes(ours)) == ("sampling", ["duplicate_rows"])
    assert predictions(ours, new, 0.9).covers(new["y"]).mean() > 0.8


@pytest.mark.parametrize("kind", ["huber", "quantile"])
@pytest.mark.parametrize("weight_kind", ["precision", "frequency"])
def test_rows_that_share_a_robust_fit_share_an_interval(kind, weight_kind):
    data, spec = table(kind), options(kind, weights="w", weight_kind=weight_kind)
    ours = fitted(data, **spec | {"inputs": []})
    assert predictions(ours, data, 0.9).covers(data["y"]).mean() > 0.85


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_smooths_see_counted_rows_as_cases(kind):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 30, 20_000)
    y = rng.poisson(2 + 0.2 * np.sin(x / 3))
    (distinct_x, distinct_y), n = np.unique([x, y], axis=1, return_counts=True)
    spec = {"family": {"kind": kind}, "featurizer": {"kind": "auto"}}
    ours = fitted({"x": distinct_x, "y": distinct_y, "n": n}, weights="n", **spec)
    assert ours.spec.weight_kind == "frequency"
    grid = np.arange(30)
    errors = predictions(ours, {"x": grid}).values - (2 + 0.2 * np.sin(grid / 3))
    assert np.sqrt(np.mean(errors**2)) < 0.045
