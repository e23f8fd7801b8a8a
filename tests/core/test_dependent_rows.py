"""`auto` on rows that repeat or come in groups, against the generators' true means."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from app.core.model.predict import Predicting
from tests.core.in_process import fitted, frame_of

AUTO = {"kind": "auto"}
SHOP_INPUTS = ["size", "age", "income", "density", "promo"]


def trap(name):
    frame = pd.read_csv(Path(__file__).parent / "traps" / f"{name}.csv")
    return {name: cells.to_numpy() for name, cells in frame.items()}


def predicted(outcome, data, interval=None):
    size = len(next(iter(data.values())))
    return Predicting(outcome.model.predictor).predict(frame_of(data), size, interval)


def error(outcome, data):
    return np.sqrt(np.mean((predicted(outcome, data).values - data["truth"]) ** 2))


def coverage(outcome, data):
    return predicted(outcome, data, 0.9).covers(data["y"] * 1.0).mean()


def codes(outcome):
    return [one.code for one in outcome.model.report.warnings]


def rows_of(data, rows):
    return {name: cells[rows] for name, cells in data.items()}


def test_a_table_with_every_row_twice_is_as_accurate_as_its_distinct_rows():
    outcome, new = fitted(trap("duplicated-rows"), featurizer=AUTO), trap("duplicated-rows.test")
    assert error(outcome, new) < 0.45
    assert 0.85 < coverage(outcome, new) < 0.96
    assert codes(outcome) == ["duplicate_rows"]


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("most", [2, 12])
def test_uneven_copies_give_the_model_of_the_distinct_rows(classes, most):
    rng = np.random.default_rng(most)
    a, b = rng.normal(size=(2, 300)).round(3)
    y = np.sin(2 * a) + b + rng.normal(size=300)
    data = {"a": a, "b": b, "y": 1.0 * (y > 0) if classes else y}
    copied = rows_of(data, np.arange(300).repeat(rng.integers(1, most + 1, 300)))
    ours, right = (fitted(one, featurizer=AUTO).model.predictor for one in (copied, data))
    assert ours.coefficients == pytest.approx(right.coefficients)


def measured(rows, seed):
    rng = np.random.default_rng(seed)
    data = dict(zip("abcde", rng.normal(size=(5, rows)).round(3), strict=True))
    truth = np.sin(2 * data["a"]) + data["b"]
    return data | {"truth": truth, "y": truth + rng.normal(size=rows)}


@pytest.mark.parametrize("tags", [["source"], ["batch"], ["stamp"], ["source", "batch"]])
def test_copies_that_differ_in_a_tag_are_fitted_once(tags):
    def tagged(data):
        row = np.arange(len(data["y"]))
        source = np.array(["crm", "erp", "web"])[row % 3]
        stamp = np.random.default_rng(0).random(len(row))
        return data | {"source": source, "batch": 1.0 * (row % 3), "stamp": stamp}

    copied = tagged(rows_of(measured(400, 0), np.arange(400).repeat(3)))
    outcome, new = fitted(copied, inputs=[*"abcde", *tags], featurizer=AUTO), measured(2_000, 1)
    assert outcome.model.report.metrics.rows == 400
    assert all(f"`{tag}`" in outcome.model.report.warnings[0].detail for tag in tags)
    assert error(outcome, tagged(new)) < 0.3
    assert 0.85 < coverage(outcome, tagged(new)) < 0.95


@pytest.mark.parametrize("target", ["rare claim", "lasting state", "sticky price"])
def test_a_panel_whose_target_seldom_changes_keeps_every_row(target):
    rng = np.random.default_rng(0)
    data, period = rows_of(measured(300, 0), np.arange(300).repeat(6)), np.tile(np.arange(6.0), 300)
    has_changed = period >= rng.integers(-6, 12, 300).repeat(6)
    y = {
        "rare claim": rng.exponential(size=1_800) * (rng.random(1_800) < 0.03),
        "lasting state": 1.0 * has_changed,
        "sticky price": data["y"] + has_changed,
    }[target]
    outcome = fitted(
        data | {"period": period, "y": y}, inputs=[*"abcde", "period"], featurizer=AUTO
    )
    assert outcome.model.report.metrics.rows == 1_800


@pytest.mark.parametrize("target", ["class", "count", "price list"])
def test_natural_repeats_all_count(target):
    rng = np.random.default_rng(0)
    product, day = rng.integers(0, 40, 3_000), rng.integers(0, 3, 3_000)
    effect = rng.normal(size=40)[product]
    y = {
        "class": 1.0 * (3 * effect + rng.logistic(size=3_000) > 0),
        "count": rng.poisson(np.exp(effect)),
        "price list": effect,
    }[target]
    data = {"product": [f"p{one}" for one in product], "day": day, "weight": effect**2, "y": y}
    outcome = fitted(data, featurizer=AUTO)
    assert outcome.model.report.metrics.rows == 3_000
    assert "duplicate_rows" not in codes(outcome)


@pytest.mark.parametrize(
    "groups", [{"validation": {"folds": 4, "group": "shop"}}, {"cluster": "shop"}]
)
def test_inputs_that_are_constant_in_a_group_do_not_memorize_it(groups):
    outcome = fitted(trap("group-constant-inputs"), inputs=SHOP_INPUTS, featurizer=AUTO, **groups)
    new = trap("group-constant-inputs.test")
    assert error(outcome, new) < 0.5
    assert 0.85 <= coverage(outcome, new) <= 0.95


def test_no_seed_lets_a_chance_pair_of_group_inputs_in():
    data, new = trap("group-constant-inputs"), trap("group-constant-inputs.test")
    options = {"inputs": SHOP_INPUTS, "featurizer": AUTO, "cluster": "shop"}
    assert max(error(fitted(data, seed=seed, **options), new) for seed in range(12)) < 0.6


def shops(count, rows, seed, family="gaussian"):
    """A shop's effect follows its mean promotion, so that effects within and between differ."""
    rng = np.random.default_rng(seed)
    shop = np.arange(count).repeat(rows)
    size, usual, own = rng.normal(size=(3, count))[:, shop]
    promo = usual + 0.5 * rng.normal(size=len(shop))
    eta = size + np.sin(2 * promo) + own
    y = eta + 0.3 * rng.normal(size=len(shop))
    y = y if family == "gaussian" else rng.poisson(np.exp(1 + eta / 2))
    names = np.array([f"{seed}-{one}" for one in shop], object)
    return {"shop": names, "size": size, "promo": promo, "y": y, "truth": eta - own, "eta": eta}


@pytest.mark.parametrize(("count", "rows"), [(60, 30), (400, 6), (60, 1_000)])
def test_a_group_that_is_an_input_serves_known_groups_and_new_ones(count, rows):
    data, new = shops(count, rows, 0), shops(600, 2, 1)
    outcome = fitted(data, inputs=["size", "promo", "shop"], cluster="shop", featurizer=AUTO)
    assert error(outcome, new) < 0.4
    assert error(outcome, data | {"truth": data["eta"]}) < 0.25
    assert 0.85 <= coverage(outcome, new) <= 0.95
    known = predicted(outcome, rows_of(data, slice(200)), 0.9)
    assert np.mean(known.upper - known.lower) < 1.6


@pytest.mark.parametrize("cluster", [None, "shop"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_new_level_widens_its_interval_by_the_spread_of_the_levels(family, cluster):
    options = {"featurizer": AUTO, "family": {"kind": family}, "cluster": cluster}
    outcome = fitted(shops(150, 12, 0, family), inputs=["size", "promo", "shop"], **options)
    assert 0.85 <= coverage(outcome, shops(600, 2, 1, family)) <= 0.965


def test_the_group_may_be_the_only_input():
    data = shops(20, 10, 0)
    alone = fitted(data, inputs=["shop"], cluster="shop", featurizer=AUTO)
    means = pd.Series(data["y"]).groupby(data["shop"]).transform("mean")
    assert predicted(alone, data).values == pytest.approx(means, abs=0.25)


@pytest.mark.parametrize(
    ("name", "values", "is_code"),
    [
        ("zip", lambda rng: rng.choice(np.arange(501, 99_950), 80, replace=False), True),
        ("x", lambda rng: rng.choice(np.arange(10_000, 99_950), 80, replace=False), True),
        ("branch", lambda rng: np.arange(1, 81), True),
        ("linc", lambda rng: rng.normal(9, 1, 80), False),
        ("x", lambda rng: rng.lognormal(9, 1, 80).round(), False),
        ("income", lambda rng: rng.integers(20_000, 90_000, 80), False),
    ],
)
def test_only_a_label_becomes_a_table_of_levels(name, values, is_code):
    rng = np.random.default_rng(0)
    family = np.arange(80).repeat(10)
    y = rng.normal(size=80)[family] + 0.3 * rng.normal(size=800)
    features = fitted({name: values(rng)[family], "y": y}, featurizer=AUTO).model.report.features
    assert (f"smooth(category({name}))" in features) == is_code


def corner(seed=0):
    """Rows are never high in both inputs, and the corner where they are lies far outside."""
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, 3_000))
    kept = (a < 0.3) | (b < 0.3)
    return a[kept], b[kept], rng


def test_a_target_that_is_never_negative_gets_no_negative_prediction_or_bound():
    a, b, rng = corner()
    y = np.maximum(10 - 8 * a - 8 * b + rng.normal(size=len(a)), 0)
    outcome = fitted({"a": a, "b": b, "y": y}, featurizer=AUTO | {"pairs": 0})
    found = predicted(outcome, {"a": [1.0, 0.95, 0.0], "b": [1.0, 0.2, 0.0]}, 0.99)
    assert found.values[0] == found.lower[0] == found.lower[1] == 0
    assert (found.upper > 0).all()
    assert found.values[2] == pytest.approx(10, abs=0.5)


def test_limits_are_not_learned_from_held_out_rows():
    x = np.linspace(0, 1, 200)
    y = np.append(np.full(199, 5.0) + np.sin(9 * x[:-1]), -1)
    judged = {"holdout": 0.1, "time": "x"}
    outcome = fitted({"x": x, "y": y}, featurizer=AUTO, validation=judged)
    assert outcome.model.predictor.response.minimum == 0


def test_effects_that_multiply_stop_at_twice_the_largest_target():
    a, b, rng = corner()
    y = rng.poisson(np.exp(1 + 4 * a + 4 * b))
    outcome = fitted({"a": a, "b": b, "y": y}, featurizer=AUTO, family={"kind": "poisson"})
    assert predicted(outcome, {"a": [1.0], "b": [1.0]}).values == pytest.approx([2 * y.max()])


def test_a_forecast_may_grow_past_twice_the_largest_target():
    year = np.arange(2000, 2024)
    y = np.exp(0.5 * (year - 2000) + 0.02 * np.random.default_rng(0).normal(size=24))
    outcome = fitted({"year": year, "y": y}, featurizer=AUTO, target_transform="log")
    assert predicted(outcome, {"year": [2026]}).values[0] > 3 * y.max()
