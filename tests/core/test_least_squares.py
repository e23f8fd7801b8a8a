"""Seeded properties of the closed form, against exact fractions and statsmodels."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import jarque_bera

from app.core.data import chunks
from app.core.design import design, r_factor
from app.core.errors import InvalidError
from app.core.model.predict import Predicting
from tests.core.in_process import column, exact_least_squares, fitted, frame_of


def table(seed, rows=120):
    random = np.random.default_rng(seed)
    a, b = random.normal(50, 3, rows), random.normal(-2, 1, rows)
    g = random.choice(["p", "q", "r"], rows).tolist()
    h = [f"h{row % 30:02}" for row in random.permutation(rows)]
    y = 4 + a - 2 * b + (np.array(g) == "q") + random.normal(0, 1 + np.abs(b), rows)
    return {"a": a, "b": b, "g": g, "h": h, "w": random.uniform(0.2, 5, rows), "y": y}


def custom(*features):
    return {"kind": "custom", "features": list(features)}


def predictions(outcome, columns, **options):
    size = len(next(iter(columns.values())))
    return Predicting(outcome.model.predictor).predict(frame_of(columns), size, **options)


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    """Large tables spend fewer passes, so each property is held on that path too."""
    if request.param == "large":
        monkeypatch.setattr(r_factor, "SMALL_VALUES", 0)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("errors", ["classical", "hc3"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.usefixtures("either_size")
def test_the_table_and_intervals_match_statsmodels(weights, errors, intercept):
    data = table(1)
    frame = pd.DataFrame(data)
    exog = pd.get_dummies(frame[["a", "b", "g", "h"]], drop_first=True, dtype=float)
    if intercept:
        exog = sm.add_constant(exog)
    else:
        exog.insert(2, "g_p", (frame.g == "p") * 1.0)
    peer = sm.WLS(frame.y, exog, weights=frame.w if weights else 1, hasconst=intercept)
    plain, right = (
        peer.fit(),
        peer.fit(cov_type="HC3" if errors == "hc3" else "nonrobust", use_t=True),
    )
    ours = fitted(
        data,
        inputs=["a", "b", "g", "h"],
        weights=weights,
        standard_errors=errors,
        intercept=intercept,
    )
    assert column(ours) == pytest.approx(right.params.to_numpy(), rel=1e-9)
    assert column(ours, "std_error") == pytest.approx(right.bse.to_numpy(), rel=1e-9)
    assert column(ours, "p_value") == pytest.approx(right.pvalues.to_numpy(), rel=1e-7)
    assert column(ours, "ci_lower") == pytest.approx(right.conf_int()[0].to_numpy(), rel=1e-8)
    metrics = ours.model.report.metrics
    assert (metrics.r2, metrics.adjusted_r2, metrics.rss) == pytest.approx(
        (plain.rsquared, plain.rsquared_adj, plain.ssr)
    )
    if errors == "classical":
        assert (metrics.f_statistic, metrics.f_p_value) == pytest.approx(
            (plain.fvalue, plain.f_pvalue)
        )
    band = plain.get_prediction(exog, weights=frame.w if weights else 1).conf_int(
        obs=True, alpha=0.1
    )
    answer = predictions(ours, data, interval=0.9)
    assert answer.values == pytest.approx(plain.fittedvalues.to_numpy(), rel=1e-10)
    assert np.column_stack([answer.lower, answer.upper]) == pytest.approx(band, rel=1e-9)


@pytest.mark.parametrize("features", [["a", "id", "b"], ["a", "id", "twin", "b*id"], ["id"]])
def test_intervals_with_hundreds_of_levels_are_right_and_small_to_store(features):
    data = table(15, rows=1500)
    data["id"] = [f"{row % 150:03}" for row in range(1500)]
    data["twin"] = (np.arange(1500) % 150 < 3) * 1.0
    ours = fitted(
        data, featurizer=custom(*features), intercept=len(features) > 1, intervals="classical"
    )
    predictor = ours.model.predictor
    h = predictor.named_design.matrix(frame_of(data), 1500).T[:, ~np.isnan(column(ours))]
    band = sm.OLS(data["y"], h).fit().get_prediction(h).conf_int(obs=True)
    assert predictions(ours, data, interval=0.95).upper == pytest.approx(band[:, 1], rel=1e-9)
    assert np.count_nonzero(predictor.uncertainty.root) <= 150 + h.shape[1] * (h.shape[1] - 149)


@pytest.mark.parametrize(
    ("features", "formula"),
    [
        (["a", "g", "a*g"], "a*g"),
        (["a", "h", "a*category(h)"], "a*h"),
        (["a*category(h)"], "a:h"),
        (["g", "category(floor(b/2))", "b*(a > 50)"], "g + C(np.floor(b/2)) + I(b*(a > 50))"),
        (["g", "poly(a, 2)", "poly(a, 2)*g"], "g*(a + I(a**2))"),
        (["spline(a, 6)", "b"], "bs(a, df=6) + b"),
        (["h", "spline(a, 4)", "g", "spline(a, 4)*g"], "h + bs(a, df=4)*g"),
        (["fourier(a, 7, 1)"], "np.sin(2*np.pi*a/7) + np.cos(2*np.pi*a/7)"),
        (["g", "h", "g*h"], "g*h"),
    ],
)
def test_features_span_what_a_formula_does(features, formula):
    data = table(2, rows=900)
    right = smf.ols(f"y ~ {formula}", pd.DataFrame(data)).fit()
    ours = fitted(data, featurizer=custom(*features))
    assert len(column(ours)) == len(right.params)
    assert predictions(ours, data).values == pytest.approx(right.fittedvalues.to_numpy(), rel=1e-8)
    shares = Predicting(ours.model.predictor).contributions(frame_of(data), 900)
    assert shares[0].sum(axis=0) == pytest.approx(right.fittedvalues.to_numpy(), rel=1e-8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("either_size")
def test_order_blocks_and_threads_change_nothing(seed, monkeypatch):
    data = table(seed, rows=700)
    spec = {"featurizer": {"kind": "polynomial", "degree": 3}, "weights": "w", "filter": "b < -1"}
    whole = fitted(data, **spec)
    order = np.random.default_rng(seed).permutation(700)
    shuffled = {name: [values[row] for row in order] for name, values in data.items()}
    monkeypatch.setattr(chunks, "CHUNK_ROWS", (7 + 40 * seed,) * 2)
    monkeypatch.setattr(design, "MAX_DENSE_LEVELS", 1 + 100 * (seed % 2))
    pieces = fitted(shuffled, part_rows=97, threads=1 + seed, **spec)
    assert column(pieces) == pytest.approx(column(whole), rel=1e-9)
    assert column(pieces, "std_error") == pytest.approx(column(whole, "std_error"), rel=1e-9)


@pytest.mark.parametrize("unit", [1e-250, 1e-150, 1e-9, 1e9, 1e150, 1e250])
@pytest.mark.parametrize("scaled", ["a", "y"])
def test_units_change_only_the_coefficients_units(unit, scaled):
    data = table(3)
    data["twin"] = data["a"] * 1.8 + 32
    plain = fitted(data, inputs=["a", "b", "twin"])
    other = fitted(data | {scaled: data[scaled] * unit}, inputs=["a", "b", "twin"])
    factors = np.array([1, 1 / unit, 1] if scaled == "a" else [unit] * 3)
    assert column(other)[:3] / factors == pytest.approx(column(plain)[:3], rel=1e-11)
    assert column(other, "statistic")[:3] == pytest.approx(
        column(plain, "statistic")[:3], rel=1e-11
    )
    assert other.model.report.metrics.r2 == pytest.approx(plain.model.report.metrics.r2, rel=1e-12)
    assert np.isnan(column(other)[3])


@pytest.mark.parametrize("offset", [0, 2000, 1_790_000_000, 10**15])
@pytest.mark.parametrize("degree", [1, 3, 6])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.usefixtures("either_size")
def test_polynomials_far_from_zero_match_exact_fractions(offset, degree, intercept):
    steps = np.arange(40)
    x = (offset + steps).tolist()
    y = np.sin(steps / 9) + np.random.default_rng(degree).normal(0, 0.05, 40)
    powers = [[value**power for value in x] for power in range(not intercept, degree + 1)]
    right = exact_least_squares(powers, y)
    ours = fitted(
        {"x": x, "y": y}, featurizer={"kind": "polynomial", "degree": degree}, intercept=intercept
    )
    assert column(ours) == pytest.approx([float(b) for b in right], rel=1e-10, abs=0)
    values = [
        float(sum(b * power[row] for b, power in zip(right, powers, strict=True))) for row in steps
    ]
    assert predictions(ours, {"x": x}).values == pytest.approx(values, abs=1e-12)


@pytest.mark.parametrize("closeness", [1e-4, 1e-7, 1e-10])
@pytest.mark.usefixtures("either_size")
def test_a_hard_problem_of_full_rank_is_kept_whole(closeness):
    random = np.random.default_rng(5)
    a, noise = random.uniform(64, 128, 60), random.normal(size=(3, 60))
    b, c = a + closeness * 20 * noise[0], a + closeness * 20 * noise[1]
    data = {"a": a, "b": b, "c": c, "y": a + noise[2]}
    right = exact_least_squares([np.ones(60), a, b, c], data["y"])
    assert column(fitted(data)) == pytest.approx([float(b) for b in right], rel=1e-9)


@pytest.mark.usefixtures("either_size")
def test_redundant_features_are_the_later_ones():
    data = table(6)
    data |= {
        "flat": [0.3, 0.1 + 0.2] * 60,
        "far": data["a"] + 1e9,
        "sum": data["a"] * 1e-9 + data["b"] * 1e-7,
        "same": ["x"] * 120,
        "nested": [level[:2] for level in data["h"]],
    }
    ours = fitted(data, inputs=["flat", "a", "far", "b", "sum", "same", "h", "nested"])
    left_out = [one.name for one in ours.model.report.coefficients if one.estimate is None]
    assert left_out == ["flat", "far", "sum", "same=x", "nested=h1", "nested=h2"]
    assert [note.detail.split()[0] for note in ours.model.report.warnings] == left_out
    clean = fitted(data, inputs=["a", "b", "h"])
    assert column(ours)[~np.isnan(column(ours))] == pytest.approx(column(clean), rel=1e-9)
    assert predictions(ours, data).values == pytest.approx(predictions(clean, data).values)


def test_a_product_stays_right_when_its_lower_term_is_redundant():
    data = table(7)
    data["c"] = 2 * data["a"]
    ours = column(fitted(data, featurizer=custom("c", "a", "b", "a*b")))
    product = [Fraction(a) * Fraction(b) for a, b in zip(data["a"], data["b"], strict=True)]
    right = exact_least_squares([np.ones(120), data["c"], data["b"], product], data["y"])
    assert np.isnan(ours[2])
    assert ours[[0, 1, 3, 4]] == pytest.approx([float(b) for b in right], rel=1e-10)


@pytest.mark.parametrize("solver", ["auto", "gradient_descent"])
@pytest.mark.parametrize(
    "data",
    [
        {"x": [3.0], "y": [7.0]},
        {"x": [1, 2, 4], "z": [5, 1, 2], "u": [9, 9, 1], "v": [1, 7, 3], "y": [2.5, 3, 9]},
        {"x": [1, 2, 3, 4], "y": [0.1] * 4},
        {"x": [1, 2, 3, 4], "y": [0.0] * 4},
        {"x": [1, 2, 3, 4], "y": [0.3, 0.5, 0.7, 0.9]},
    ],
    ids=["one row", "wide", "constant", "zero", "perfect"],
)
def test_degenerate_tables_are_fitted_exactly(data, solver):
    ours = fitted(data, solver={"kind": solver})
    assert ours.converged
    assert 0 <= ours.cost < 1e-24
    assert predictions(ours, data).values == pytest.approx(data["y"], abs=1e-12)
    assert "NaN" not in ours.model.report.model_dump_json()


@pytest.mark.parametrize(("start", "step"), [(1e12, 0.5), (1.79e18, 1024), (1e15, 0.25)])
def test_small_noise_far_from_zero_is_still_noise(start, step):
    steps = np.arange(50.0)
    y = 3 + steps / 2 + np.random.default_rng(0).normal(0, 0.005, 50)
    far, near = fitted({"x": start + step * steps, "y": y}), fitted({"x": step * steps, "y": y})
    assert far.cost == pytest.approx(near.cost, rel=1e-9)
    assert column(far, "std_error")[1] == pytest.approx(column(near, "std_error")[1], rel=1e-9)


def test_features_never_share_a_name():
    data = {
        name: table(16)[own]
        for name, own in {"a": "a", "a^2": "b", "intercept": "w", "y": "y"}.items()
    }
    names = fitted(
        data, featurizer={"kind": "polynomial", "interactions": "none"}
    ).model.predictor.names
    assert names == ["intercept", "a", "a^2", "intercept (2)", "a^2 (2)", "a^2^2", "intercept^2"]


def test_rows_that_must_not_count_do_not():
    data = table(8)
    spoilt = {name: list(values) for name, values in data.items()}
    for extra in (
        {"w": 0, "g": "only here"},
        {"b": np.nan},
        {"y": np.nan},
        {"w": np.nan},
        {"a": -1},
    ):
        row = {"a": 1e30, "b": 1e30, "g": "p", "h": "h00", "w": 1, "y": -1e30} | extra
        for name, value in row.items():
            spoilt[name].insert(7, value)
    spec = {"featurizer": custom("log(a)", "b", "g"), "weights": "w", "filter": "a > 0"}
    clean, ours = fitted(data, **spec).model.report, fitted(spoilt, **spec).model.report
    assert ours.inputs == clean.inputs
    assert ours.coefficients == clean.coefficients
    [warning] = ours.warnings
    assert warning.code == "rows_dropped"
    assert all(part in warning.detail for part in ("4 of 124", "'b' (1)", "'y' (1)", "weight of 0"))


def test_imputation_is_the_mean_or_a_level():
    data = table(9)
    holed = data | {
        "a": np.where(np.arange(120) % 7, data["a"], np.nan),
        "g": [None, None, *data["g"][2:]],
    }
    filled = holed | {
        "a": np.nan_to_num(holed["a"], nan=np.nanmean(holed["a"])),
        "g": ["z", "z", *data["g"][2:]],
    }
    featurizer = custom("a", "log(a)*b", "g", "b*(g == 'q')")
    ours, right = (
        fitted(holed, featurizer=featurizer, missing="impute"),
        fitted(filled, featurizer=featurizer),
    )
    assert ours.model.report.coefficients[-2].name == "g=(missing)"
    assert column(ours) == pytest.approx(column(right), rel=1e-9)
    assert predictions(ours, holed).values == pytest.approx(predictions(right, filled).values)


@pytest.mark.parametrize("name", ["g", "h"])
def test_an_unknown_level_scores_as_the_average(name):
    data = table(10)
    ours = fitted(data, featurizer=custom("a", name, f"a*{name}"), unknown_category="average")
    everyone = predictions(ours, {"a": [51.0] * 120, name: data[name]}).values
    answer = predictions(ours, {"a": [51.0], name: ["new"]})
    assert not answer.bad.any()
    assert answer.values == pytest.approx([everyone.mean()])


def test_hc3_is_undefined_only_where_a_row_stands_alone():
    data = table(11)
    data["g"][0] = "s"
    errors = column(fitted(data, inputs=["a", "g"], standard_errors="hc3"), "std_error")
    others = {name: values[1:] for name, values in data.items()}
    assert np.isnan(errors[-1])
    assert errors[:-1] == pytest.approx(
        column(fitted(others, inputs=["a", "g"], standard_errors="hc3"), "std_error")
    )


def test_a_log_target_answers_in_its_own_units():
    data = table(12)
    ours = fitted(data, inputs=["a", "b"], target_transform="log")
    right = fitted(data | {"y": np.log(data["y"])}, inputs=["a", "b"])
    unlogged = {"bias", "gini", "in_target_units"}
    own, expected = (one.model.report.metrics.model_dump(exclude=unlogged) for one in (ours, right))
    assert own == expected
    assert predictions(ours, data, interval=0.95).upper == pytest.approx(
        np.exp(predictions(right, data, interval=0.95).upper)
    )
    with pytest.raises(InvalidError, match=r"log\(b\) is not finite in 11\d rows"):
        fitted(data, target="b", inputs=["a"], target_transform="log")


def test_diagnostics_match_statsmodels():
    data = table(13, rows=400)
    right = smf.ols("y ~ a + b", pd.DataFrame(data)).fit()
    ours = fitted(data, inputs=["a", "b"]).model.diagnostics
    assert ours.residuals == pytest.approx(right.resid.tolist())
    assert ours.standardized_residuals == pytest.approx(
        right.get_influence().resid_studentized_internal
    )
    assert np.array_equal(
        np.argsort(ours.normal_quantiles), np.argsort(ours.standardized_residuals)
    )
    normal, constant = ours.tests
    assert (normal.statistic, normal.p_value) == pytest.approx(jarque_bera(right.resid)[:2])
    assert (constant.statistic, constant.p_value) == pytest.approx(
        het_breuschpagan(right.resid, right.model.exog)[:2]
    )


def test_diagnostics_are_a_bounded_sample_of_the_rows():
    data = table(14, rows=5000)
    ours = fitted(data, inputs=["a"], part_rows=1200, filter="b < -2").model.diagnostics
    assert len(set(ours.rows)) == 1000
    assert ours.actual == data["y"][ours.rows].tolist()
    assert (data["b"][ours.rows] < -2).all()
    assert max(ours.rows) > 4900
