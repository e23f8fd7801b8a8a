"""Smooths and the `auto` featurizer, against known functions and a literal solve."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from app.core.design.gram import Gram
from app.core.errors import InvalidError
from app.core.fit.system import System
from app.core.inference.effects import effects_of
from app.core.model.checks import check_predictor
from app.core.model.explain import Explaining
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from app.core.smooths import tuning
from app.core.table import Table
from tests.core.in_process import Recorder, column, fitted, frame_of, table_of

AUTO = {"kind": "auto"}


def custom(*features):
    return {"kind": "custom", "features": list(features)}


def stored(outcome):
    predictor = Predictor.from_json(outcome.model.predictor.to_json())
    check_predictor(predictor)
    return predictor


def predicted(outcome, data):
    found = Predicting(stored(outcome)).predict(frame_of(data), len(next(iter(data.values()))))
    assert not found.bad.any()
    return found.values if found.probabilities is None else found.probabilities


def effects(outcome):
    found = effects_of(Explaining(stored(outcome))).effects
    return {", ".join(one.inputs): one for one in found}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def surface(rows, seed=0):
    """Two curves, a pair, a category and an input that does nothing."""
    rng = np.random.default_rng(seed)
    a, b, c, idle = rng.uniform(-1, 1, (4, rows))
    kind = rng.integers(0, 4, rows)
    eta = np.sin(3 * a) + b**2 + 1.5 * b * c + np.array([0, 0.5, -0.5, 0])[kind]
    return {"a": a, "b": b, "c": c, "idle": idle, "kind": [*np.array([*"pqrs"])[kind]]}, eta, rng


def test_auto_finds_the_terms_and_custom_takes_them():
    (data, eta, rng), (new, truth, _) = surface(1_500), surface(500, 1)
    data["y"] = eta + 0.3 * rng.normal(size=len(eta))
    outcome = fitted(data, featurizer=AUTO)
    features = outcome.model.report.features
    assert features == ["smooth(a)", "smooth(b)", "smooth(c)", "smooth(kind)", "smooth(b, c)"]
    assert rms(predicted(outcome, new) - truth) < 0.05
    again = fitted(data, featurizer=custom(*features))
    assert predicted(again, new) == pytest.approx(predicted(outcome, new), abs=0.05)
    additive = fitted(data, featurizer=AUTO | {"pairs": 0}).model.report.features
    assert not [one for one in additive if "," in one]

    shares = Explaining(stored(outcome)).contributions(frame_of(data), len(eta))[0]
    assert shares.sum(axis=0) == pytest.approx(predicted(outcome, data), abs=1e-10)
    assert shares[1:].mean(axis=1) == pytest.approx(0, abs=1e-10)
    assert effects(outcome)["b, c"].importance == pytest.approx(shares[-1].std())
    assert effects(outcome)["b, c"].importance == pytest.approx(0.5, abs=0.03)


def test_bands_cover_a_known_curve_and_an_idle_input_is_not_significant():
    covered, p_values = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, idle = rng.uniform(0, 6, (2, 400))
        data = {"x": x, "idle": idle, "y": np.sin(x) + 0.5 * rng.normal(size=400)}
        found = effects(fitted(data, featurizer=custom("smooth(x)", "smooth(idle)")))
        truth = np.sin(found["x"].grid[0]) - np.sin(x).mean()
        covered.append(np.mean((found["x"].lower <= truth) & (truth <= found["x"].upper)))
        assert np.median(np.subtract(found["x"].upper, found["x"].lower)) < 0.35
        assert found["x"].p_value < 1e-20
        assert found["idle"].importance < 0.08
        p_values.append(found["idle"].p_value)
    assert 0.92 < np.mean(covered) < 0.995
    assert np.mean(np.less(p_values, 0.05)) <= 0.1


@pytest.mark.parametrize("levels", [40, 2_000])
def test_levels_are_shrunk_as_in_a_balanced_random_effects_model(levels):
    rng = np.random.default_rng(1)
    y = 5 + rng.normal(size=(levels, 1)) + rng.normal(size=(levels, 4))
    names = [f"z{level:04}" for level in range(levels)]
    data = {"zip": np.repeat(names, 4).tolist(), "y": y.ravel()}
    outcome = fitted(data, featurizer=custom("smooth(zip)"))
    kept = 1 - y.var(axis=1, ddof=1).mean() / (4 * y.mean(axis=1).var(ddof=1))
    expected = y.mean() + kept * (y.mean(axis=1) - y.mean())
    assert predicted(outcome, {"zip": names}) == pytest.approx(expected, abs=0.02)
    assert predicted(outcome, {"zip": ["new"]}) == pytest.approx(column(outcome)[0], rel=1e-12)
    band = effects(outcome)["zip"]
    assert np.subtract(band.upper, band.effect) == pytest.approx(1.96 * (kept / 4) ** 0.5, rel=0.2)


def test_a_floor_area_is_a_curve_though_equal_areas_share_a_plan(reference):
    inputs = ["Gr Liv Area", "Overall Qual", "Neighborhood", "Year Built"]
    ames = pd.read_csv(reference / "real/ames_housing.tsv", sep="\t")
    data = {name: ames[name].tolist() for name in inputs} | {"y": np.log(ames.SalePrice.to_numpy())}
    features = fitted(data, featurizer=AUTO).model.report.features
    assert "smooth(`Gr Liv Area`)" in features
    assert not [feature for feature in features if "category(" in feature]


def test_codes_with_few_rows_each_are_found_and_other_repeats_are_not():
    rng = np.random.default_rng(6)
    code, age = np.arange(1_500) * 2 // 5, rng.integers(18, 90, 1_500)
    y = rng.normal(size=600)[code] + age / 30 + rng.standard_t(3, 1_500) / 2
    outcome = fitted({"code": code, "age": age, "y": y}, featurizer=AUTO)
    found = [one for one in outcome.model.report.features if "category" in one]
    assert found == ["smooth(category(code))"]


def test_a_plain_term_beside_a_smooth_keeps_its_test():
    rng = np.random.default_rng(2)
    age = rng.uniform(0, 3, 2_000)
    treated = 1.0 * (rng.random(2_000) < 0.5 + 0.3 * np.sin(3 * age))
    data = {"age": age, "treated": treated, "twice": 2 * treated}
    data["y"] = 1e6 + 0.5 * treated + 2 * np.sin(3 * age) + rng.normal(size=2_000)
    outcome = fitted(data, featurizer=custom("smooth(age)", "treated", "twice"))
    known = np.column_stack([np.ones(2_000), treated, np.sin(3 * age)])
    assert column(outcome)[1] == pytest.approx(np.linalg.lstsq(known, data["y"])[0][1], abs=0.015)
    error = np.linalg.inv(known.T @ known)[1, 1] ** 0.5
    assert column(outcome, "std_error")[1] == pytest.approx(error, rel=0.05)
    assert np.isnan(column(outcome, "std_error")[2:]).all()
    assert outcome.model.report.equation.endswith("*treated + smooth(age)")
    assert [note.code for note in outcome.model.report.warnings] == ["redundant_feature"]


def stores(count, rows, seed=0):
    """Each store has an effect of its own, and is treated or not as a whole."""
    rng = np.random.default_rng(seed)
    store = np.arange(count).repeat(rows)
    treated, x = 1.0 * (store % 2), rng.uniform(0, 3, len(store))
    eta = 0.5 * treated + np.sin(2 * x) + rng.normal(size=count)[store]
    return {"store": store, "treated": treated, "x": x}, eta, rng


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_clustered_errors_are_those_of_the_true_curve(task):
    data, eta, rng = stores(60, 40)
    y = eta + rng.logistic(size=len(eta))
    data["y"] = y if task == "regression" else y > 0
    smooth, true = (
        fitted(data, featurizer=custom("treated", curve), cluster="store", task=task)
        for curve in ("smooth(x)", "sin(2*x)")
    )
    assert smooth.model.report.clusters == 60
    assert column(smooth, "std_error")[1] == pytest.approx(column(true, "std_error")[1], rel=0.03)
    widths = [np.subtract((e := effects(one)["treated"]).upper, e.lower) for one in (smooth, true)]
    assert widths[0] == pytest.approx(widths[1], rel=0.05)


def test_hc3_errors_are_those_of_the_true_curve():
    data, eta, rng = stores(2, 1_000)
    data["treated"] = 1.0 * (rng.random(2_000) < 0.1)
    data["y"] = np.sin(2 * data["x"]) + rng.normal(size=len(eta)) * (1 + 3 * data["treated"])
    smooth, true, classical = (
        column(
            fitted(data, featurizer=custom("treated", curve), standard_errors=kind), "std_error"
        )[1]
        for curve, kind in [("smooth(x)", "hc3"), ("sin(2*x)", "hc3"), ("smooth(x)", "classical")]
    )
    assert smooth == pytest.approx(true, rel=0.02)
    assert smooth > 2 * classical


def test_an_input_that_is_constant_within_many_levels_has_the_error_of_their_means(monkeypatch):
    data, eta, rng = stores(400, 10)
    data["y"] = eta + 0.5 * rng.normal(size=len(eta))
    features = custom("treated", "smooth(x)", "smooth(category(store))")
    means = (data["y"] - np.sin(2 * data["x"])).reshape(200, 2, 10).mean(axis=2)
    error = (means.var(axis=0, ddof=1).sum() / 200) ** 0.5
    assert column(fitted(data, featurizer=features), "std_error")[1] == pytest.approx(
        error, rel=0.03
    )
    clustered = fitted(data, featurizer=features, cluster="store")
    assert "no_standard_errors" in [note.code for note in clustered.model.report.warnings]
    assert effects(clustered)["x"].lower is None
    monkeypatch.setattr(tuning, "WHOLE_ROWS", 2_000)
    monkeypatch.setattr(tuning, "SAMPLE_ROWS", 2_000)
    assert np.isnan(column(fitted(data, featurizer=features), "std_error")[1])


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_a_quantile_beside_many_levels_that_settle_their_rows(quantile):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, store = rng.uniform(size=1_500), rng.integers(0, 400, 1_500)
        data = {"x": x, "store": store, "y": np.maximum(x + rng.normal(size=400)[store] - 1, 0)}
        features = custom("x", "smooth(category(store))")
        family = {"kind": "quantile", "quantile": quantile}
        assert 0 < column(fitted(data, featurizer=features, family=family), "std_error")[1] < 0.5


def test_a_far_quantile_of_ten_rows_that_mostly_tie():
    data = {"x": np.arange(10.0), "y": np.array([0, 0, 0, 1, 0, 0, 0, 0, 7, 0.0])}
    outcome = fitted(data, featurizer=AUTO, family={"kind": "quantile", "quantile": 0.9})
    assert 0 < predicted(outcome, data).mean() < 7


def test_a_pair_is_found_among_many_inputs_that_do_nothing_alone():
    rng = np.random.default_rng(7)
    x = rng.uniform(-1, 1, (50, 800))
    data = {f"x{j}": one for j, one in enumerate(x)}
    outcome = fitted(data | {"y": x[0] + x[40] * x[49] + rng.normal(size=800) / 2}, featurizer=AUTO)
    assert "smooth(x40, x49)" in outcome.model.report.features


def test_idle_inputs_get_no_effect():
    kept = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (6, 2_000))
        data = {f"x{j}": one for j, one in enumerate(x)}
        kept += effects(fitted(data | {"y": x[0] + rng.normal(size=2_000)}, featurizer=AUTO))
    assert kept == ["x0"] * 6


def test_idle_inputs_stay_out_of_the_pairs_where_many_others_interact():
    rng = np.random.default_rng(2)
    a, b, c, d, e, *_ = x = rng.uniform(-1, 1, (8, 3_000))
    eta = a + b + c + d + e + 2 * (a * b + b * c + c * d + d * e + a * e)
    data = {f"x{j}": one for j, one in enumerate(x)} | {"y": eta + rng.logistic(size=3_000) > 0}
    found = effects(fitted(data, featurizer=AUTO))
    assert {name for one in found.values() for name in one.inputs} == {f"x{j}" for j in range(5)}


def test_effects_that_multiply_need_few_rows():
    rng = np.random.default_rng(8)
    city, x = rng.integers(0, 100, 1_800), rng.uniform(0, 1, 1_800)
    truth = rng.lognormal(size=100)[city] * (2 + np.sin(12 * x))
    data = {"city": [f"c{one}" for one in city], "x": x, "y": truth + rng.normal(size=1_800) / 4}
    training = {name: one[:1_500] for name, one in data.items()}
    paired, additive = (
        rms((predicted(fitted(training, featurizer=one), data) - truth)[1_500:])
        for one in (AUTO, AUTO | {"pairs": 0})
    )
    assert paired < additive / 3


def test_an_input_that_settles_the_class_of_its_rows_is_kept():
    data, eta, rng = surface(3_000)
    data["sent"] = 1.0 * (rng.random(3_000) < 0.3)
    data["y"] = (eta + rng.logistic(size=3_000) > 1) & (data["sent"] == 0)
    outcome = fitted(data, featurizer=AUTO)
    assert predicted(outcome, data)[1, data["sent"] == 1].mean() < 0.003
    assert effects(outcome)["sent"].p_value < 1e-6


def test_a_matrix_that_rounding_left_indefinite_is_still_factored():
    matrix = np.array([[1, 1 + 1e-4], [1 + 1e-4, 1]])
    [root] = System(Gram([matrix], rounding=3e-6), np.full(2, 1e-9)).roots
    assert np.linalg.inv(root @ root.T) == pytest.approx(matrix, 1e-3)


FAMILIES = {
    "poisson": (lambda rng, eta: rng.poisson(50 * np.exp(eta)), np.log(50), 0.04),
    "negative_binomial": (lambda rng, eta: rng.poisson(rng.gamma(4, np.exp(eta))), np.log(4), 0.12),
    "gamma": (lambda rng, eta: rng.gamma(4, np.exp(eta) * 1e8), np.log(4e8), 0.1),
    "tweedie": (
        lambda rng, eta: rng.gamma(rng.poisson(3 * np.exp(eta / 2)), np.exp(eta / 2)),
        np.log(3),
        0.15,
    ),
    "huber": (lambda rng, eta: eta + 0.2 * rng.standard_cauchy(len(eta)), 0, 0.08),
    "quantile": (lambda rng, eta: eta + 0.3 * rng.normal(size=len(eta)), 0.3 * 1.2816, 0.1),
}


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_recovers_its_linear_predictor(kind):
    (data, eta, rng), (new, truth, _) = surface(1_500), surface(500, 1)
    draw, shift, tolerance = FAMILIES[kind]
    family = {"kind": kind} | ({"quantile": 0.9} if kind == "quantile" else {})
    outcome = fitted(data | {"y": draw(rng, eta)}, featurizer=AUTO, family=family)
    found = predicted(outcome, new)
    found = found if kind in ("huber", "quantile") else np.log(found)
    assert rms(found - shift - truth) < tolerance
    assert outcome.model.report.family.keys() <= {"kind", "quantile", "theta", "scale", "power"}


@pytest.mark.parametrize("quantile", [0.01, 0.05, 0.9])
def test_a_far_quantile_of_a_short_table_has_its_share_of_new_rows_below_it(quantile):
    shares = []
    for seed in range(4):
        (data, eta, rng), (new, truth, _) = surface(300, seed), surface(2_000, 9)
        data["y"] = eta + 0.5 * rng.normal(size=len(eta))
        family = {"kind": "quantile", "quantile": quantile}
        found = predicted(fitted(data, featurizer=AUTO, family=family), new)
        shares.append(np.mean(truth + 0.5 * rng.normal(size=len(truth)) < found))
    assert np.mean(shares) == pytest.approx(quantile, abs=0.02)


@pytest.mark.parametrize("rows", [12, 100])
@pytest.mark.parametrize("quantile", [0.001, 0.01])
def test_a_quantile_beyond_the_rows_stays_near_them(rows, quantile):
    for seed in range(4):
        data, eta, rng = surface(rows, seed)
        y, family = eta + rng.normal(size=rows), {"kind": "quantile", "quantile": quantile}
        found = predicted(fitted(data | {"y": y}, featurizer=AUTO, family=family), data)
        assert y.min() - np.ptp(y) < found.min()
        assert found.mean() < np.median(y)


@pytest.mark.parametrize("kind", ["quantile", "huber"])
def test_wild_targets_do_not_move_a_robust_fit(kind):
    (data, eta, rng), (new, truth, _) = surface(1_500), surface(500, 1)
    data["y"] = np.where(np.arange(1_500) < 15, 1e7, eta + 0.3 * rng.normal(size=len(eta)))
    assert rms(predicted(fitted(data, featurizer=AUTO, family={"kind": kind}), new) - truth) < 0.07


@pytest.mark.parametrize("kind", ["poisson", "tweedie"])
def test_a_clean_edge_of_zeros_does_not_explode(kind):
    """A card's balance, which is a plane cut off at zero."""
    rng = np.random.default_rng(0)
    limit, spending, idle = rng.normal(size=(3, 1_300))
    data = {"limit": limit, "income": limit + spending, "idle": idle}
    y = np.maximum(np.round(400 + 400 * limit - 250 * spending + rng.normal(0, 10, 1_300)), 0)
    short = {name: values[:300] for name, values in (data | {"y": y}).items()}
    outcome = fitted(short, featurizer=AUTO, family={"kind": kind})
    assert rms((predicted(outcome, data) - y)[300:]) < 0.5 * y.std()


def test_a_few_heavy_rows_do_not_hide_the_noise():
    (data, eta, rng), (new, truth, _) = surface(1_500), surface(500, 1)
    data["w"] = np.exp(3.5 * rng.normal(size=len(eta)))
    data["y"] = eta + rng.normal(size=len(eta)) / np.sqrt(data["w"])
    assert rms(predicted(fitted(data, featurizer=AUTO, weights="w"), new) - truth) < 0.03


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_get_their_probabilities(classes):
    def scores(data, eta):
        return np.array([0 * eta, 2 * eta, 3 * np.abs(data["a"]) - 1][:classes])

    (data, eta, rng), (new, truth, _) = surface(2_500), surface(500, 1)
    y = (scores(data, eta) + rng.gumbel(size=(classes, len(eta)))).argmax(axis=0)
    outcome = fitted(data | {"y": y}, featurizer=AUTO, task="classification")
    odds = np.exp(scores(new, truth))
    assert rms(predicted(outcome, new) - odds / odds.sum(axis=0)) < 0.05
    assert "smooth(b, c)" in outcome.model.report.features


def test_an_offset_and_weights_of_any_scale():
    data, eta, rng = surface(1_000)
    data |= {"time": rng.uniform(1, 30, 1_000), "w": rng.uniform(1, 3, 1_000)}
    data["y"] = rng.poisson(data["time"] * np.exp(eta))
    spec = {"family": {"kind": "poisson"}, "offset": "log(time)", "weights": "w"}
    found = predicted(fitted(data, featurizer=AUTO, **spec), data)
    assert rms(np.log(found / data["time"]) - eta) < 0.07
    scaled = fitted(data | {"w": 1e6 * data["w"]}, featurizer=AUTO, **spec)
    assert predicted(scaled, data) == pytest.approx(found, rel=1e-2)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_long_table_is_finished_on_all_its_rows(monkeypatch, task):
    data, eta, rng = surface(12_000)
    shop = rng.integers(0, 600, len(eta))
    eta += rng.normal(size=600)[shop]
    noise = rng.normal(size=len(eta)) if task == "regression" else rng.logistic(size=len(eta))
    y = eta + noise if task == "regression" else eta + noise > 0
    data |= {"shop": 1000 + shop, "y": y}
    whole = fitted(data, featurizer=AUTO, task=task)
    monkeypatch.setattr(tuning, "WHOLE_ROWS", 3_000)
    monkeypatch.setattr(tuning, "SAMPLE_ROWS", 3_000)
    spec = {"featurizer": AUTO, "task": task, "part_rows": 5_000}
    sampled = fitted(data, threads=2, **spec)
    assert "smooth(category(shop))" in sampled.model.report.features
    assert sampled.converged
    errors = [
        rms(Explaining(stored(one)).contributions(frame_of(data), len(eta))[0].sum(axis=0) - eta)
        for one in (whole, sampled)
    ]
    assert errors[1] < 1.08 * errors[0]
    assert np.array_equal(column(fitted(data, **spec)), column(sampled))


def test_a_gap_has_its_own_effect_and_outliers_do_no_harm():
    rng = np.random.default_rng(3)
    x = rng.normal(size=600)
    y = 2 * x + 0.2 * rng.normal(size=600)
    x[:60], y[:60] = np.nan, 7 + 0.2 * rng.normal(size=60)
    x[60:62] = 1e200, -1e9
    outcome = fitted({"x": x, "y": y}, featurizer=AUTO)
    new = [np.nan, -1, 0, 1.5, 1e300, -1e300]
    found = predicted(outcome, {"x": new})
    assert found[:4] == pytest.approx([7, -2, 0, 3], abs=0.2)
    assert np.abs(found[4:]).max() < 7
    assert [predicted(outcome, {"x": [one]})[0] for one in new] == pytest.approx(found, rel=1e-12)


def test_intervals_hold_their_level_with_many_levels():
    data, eta, rng = surface(6_000)
    shop = rng.integers(0, 700, len(eta))
    y = eta + rng.normal(size=700)[shop] + rng.normal(size=len(eta))
    data["shop"] = [f"shop {one}" for one in shop]
    outcome = fitted(
        {name: one[:2_000] for name, one in data.items()} | {"y": y[:2_000]}, featurizer=AUTO
    )
    found = Predicting(stored(outcome)).predict(frame_of(data), len(y), interval=0.9)
    assert np.mean(((found.lower < y) & (y < found.upper))[2_000:]) == pytest.approx(0.9, abs=0.02)


def test_a_listed_input_of_a_few_numbers_and_a_word_is_levels():
    table = table_of(
        {"grade": ["9", "10", "other"] * 20, "y": np.arange(60) % 3 + np.arange(60) / 600}
    )
    grade, y = table.columns
    table = Table([replace(grade, strays=("other",)), y], table.parts)
    outcome = fitted(table, featurizer=AUTO, inputs=["grade"])
    assert predicted(outcome, {"grade": ["other"]}) == pytest.approx(2.05, abs=0.01)


def test_few_rows_and_many_inputs():
    rng = np.random.default_rng(4)
    x, new = rng.normal(size=(2, 300, 50))
    data, later = ({f"x{j}": one for j, one in enumerate(own)} for own in (x, new))
    outcome = fitted(data | {"y": 3 * x[7] + rng.normal(size=50)}, featurizer=AUTO)
    assert rms(predicted(outcome, later) - 3 * new[7]) < 1.5


@pytest.mark.parametrize("y", [[2.0] * 6, [1, 3, 5, 7, 9, 11], [1e-30, 3e-30, 2e-30] * 2])
def test_targets_without_noise_or_size(y):
    outcome = fitted({"x": range(6), "same": [1] * 6, "y": y}, featurizer=AUTO)
    found = predicted(outcome, {"x": range(6), "same": [1] * 6})
    assert rms(found - y) <= (np.std(y) * 1.001 if y[0] < 1 else 1e-4)


@pytest.mark.parametrize("validation", [{"holdout": 0.25}, {"folds": 3}])
def test_the_judging_rows_are_not_seen(validation):
    rng = np.random.default_rng(5)
    data = {f"x{j}": rng.normal(size=60) for j in range(12)} | {"y": rng.normal(size=60)}
    recorder = Recorder()
    outcome = fitted(data, featurizer=AUTO, validation=validation, observer=recorder)
    assert outcome.model.report.validation_metrics.r2 < 0.05
    assert len(recorder.points) > 2
    assert recorder.points[-1]["cost"] == outcome.cost
    if "holdout" in validation:
        cost = outcome.model.report.validation_metrics.cost
        assert recorder.points[-1]["validation_cost"] == pytest.approx(cost)


@pytest.mark.parametrize(
    ("spec", "code", "said"),
    [
        ({"featurizer": AUTO, "penalty": {"strength": 1}}, "invalid_combination", "`penalty`"),
        ({"featurizer": AUTO, "intercept": False}, "invalid_combination", "`intercept`"),
        ({"featurizer": custom("smooth(a)*b")}, "invalid_expression", "multiplied"),
        ({"featurizer": custom("smooth(a, a)")}, "invalid_expression", "different"),
        ({"featurizer": custom("smooth(spline(a, 4))")}, "invalid_expression", "should read"),
        ({"featurizer": custom("smooth(a, 5)")}, "invalid_expression", "names no column"),
        ({"featurizer": custom("log(smooth(a))")}, "invalid_expression", "smooth"),
        ({"featurizer": custom("smooth(log(a))")}, "non_finite_feature", "log(a)"),
    ],
)
def test_what_is_refused(spec, code, said):
    data, eta, _ = surface(30)
    with pytest.raises(InvalidError) as refusal:
        fitted(data | {"y": eta}, **spec)
    assert refusal.value.code == code
    assert said in refusal.value.detail


def test_plain_coefficients_beside_many_shrunk_levels_are_those_of_a_mixed_model():
    random = np.random.default_rng(0)
    codes, effects = (random.random(100_000) ** 4 * 1_500).astype(int), random.normal(size=1_500)
    x, z = random.normal(size=len(codes)) + effects[codes], random.normal(size=1_500)[codes]
    y = effects[codes] + x + z + random.normal(size=len(codes))
    data = {"x": x, "z": z, "g": [f"g{code}" for code in codes], "y": y}
    outcome = fitted(data, featurizer=custom("x", "z", "smooth(g)"))

    # This is generalized least squares at the true variances, which are both 1.
    both = np.column_stack([np.ones(len(y)), x, z, y])
    sums = np.array([np.bincount(codes, one) for one in both.T])
    products = both.T @ both - sums / (1 + np.bincount(codes)) @ sums.T
    covariance = np.linalg.inv(products[:3, :3])
    expected, errors = covariance @ products[:3, 3], np.sqrt(covariance.diagonal())
    assert (np.abs(column(outcome)[:3] - expected) < errors)[1:].all()


@pytest.mark.parametrize("errors", ["classical", "hc1"])
def test_a_rare_indicator_beside_a_smooth_has_the_error_of_all_the_rows(errors):
    random = np.random.default_rng(1)
    a, rare = random.random(120_000), (random.random(120_000) < 2e-4) * 1.0
    y = (rare + np.sin(5 * a) + random.logistic(size=len(a)) > 0) * 1.0
    spec = {"featurizer": custom("rare", "smooth(a)"), "standard_errors": errors}
    outcome = fitted({"a": a, "rare": rare, "y": y}, **spec)
    features = np.column_stack([rare, np.polynomial.legendre.legvander(2 * a - 1, 9)])
    expected = sm.Logit(y, features).fit(disp=0, cov_type="HC1" if errors == "hc1" else "nonrobust")
    assert column(outcome)[1] == pytest.approx(expected.params[0], abs=0.02 * expected.bse[0])
    assert column(outcome, "std_error")[1] == pytest.approx(expected.bse[0], rel=0.01)
