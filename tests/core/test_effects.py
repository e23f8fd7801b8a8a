"""Effects against their definitions, and their tests and bands against statsmodels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from app.core.data.rows import Workers
from app.core.inference.effects import effects_of
from app.core.model.checks import check_predictor
from app.core.model.explain import Explaining
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from app.core.request.spec import RunSpec
from app.core.restate import restated
from tests.core.in_process import fitted, frame_of, table_of

ROWS = 400
_random = np.random.default_rng(5)
DATA = {
    "a": _random.normal(3, 1, ROWS),
    "b": _random.uniform(1, 4, ROWS),
    "day": 19_000 + _random.integers(0, 300, ROWS).astype(float),
    "far": _random.normal(1e9, 1, ROWS),
    "kind": _random.choice(["p", "q", "r"], ROWS, p=[0.2, 0.3, 0.5]).tolist(),
    "zip": [f"z{row % 30:02}" for row in _random.permutation(ROWS)],
    "w": _random.uniform(0.5, 3, ROWS),
    "shop": [f"s{row % 25}" for row in range(ROWS)],
}
DATA["y"] = DATA["a"] * DATA["b"] / 4 + (np.array(DATA["kind"]) == "q") + _random.normal(size=ROWS)
DATA["count"] = _random.poisson(np.exp(DATA["a"] / 3) * DATA["w"]).astype(float)
DATA["flag"] = (DATA["y"] > 2).astype(float)
DATA["grade"] = [["low", "mid", "top"][place] for place in np.digitize(DATA["y"], [1.5, 3])]
DATA["holed"] = np.where(_random.random(ROWS) < 0.1, np.nan, DATA["a"])
DATA["label"] = [None if row % 9 == 0 else kind for row, kind in enumerate(DATA["kind"])]
FRAME = pd.DataFrame(DATA)


def custom(*features, **spec):
    return {"featurizer": {"kind": "custom", "features": list(features)}, **spec}


def explaining(data=DATA, **spec):
    """Of the model as it is stored."""
    predictor = Predictor.from_json(fitted(data, part_rows=150, **spec).model.predictor.to_json())
    check_predictor(predictor)
    return Explaining(predictor)


def by_name(model):
    return {", ".join(one.inputs): one for one in effects_of(model).effects}


CUBIC = {"kind": "polynomial", "degree": 3}
MODELS = {
    "linear": {"inputs": ["a", "day", "kind", "zip"]},
    "nothing": {"inputs": []},
    "products": {"inputs": ["a", "day", "far"], "featurizer": CUBIC},
    "expressions": custom("a/b", "log(b)", "a*b*w", "kind == 'q'", "category(floor(b))", "2"),
    "curves": custom("spline(a, 5)", "b", "spline(a, 5)*b", "fourier(day, 7, 2)"),
    "levels": custom("day", "zip", "day*zip", "kind", "kind*day", weights="w"),
    "reference": custom("category(kind, 'q')", "day", "day*category(kind, 'q')", intercept=False),
    "no margins": custom("a*zip", "b*kind", "b"),
    "no intercept": custom("kind", "day", "kind*day", "zip", intercept=False, weights="w"),
    "far, no intercept": {"inputs": ["far", "a", "zip"], "intercept": False},
    "absorbed": {"inputs": ["a", "kind"], "absorb": ["zip", "shop"], "weights": "w"},
    "absorbed only": {"inputs": [], "absorb": ["day"]},
    "absorbed counts": custom(
        "a", "a*zip", target="count", family={"kind": "poisson"}, absorb=["zip"], cluster="shop"
    ),
    "collinear": custom("a", "b", "a + b", "2*a"),
    "gaps": custom("holed", "label", "holed*label", missing="impute"),
    "lasso": custom("a", "zip", "a*zip", penalty={"strength": 0.05, "l1_ratio": 1}),
    "learned": {
        "inputs": ["a", "kind"],
        "featurizer": {"kind": "learned", "hidden": [3]},
    },
    "offset": custom("a", "kind", target="count", family={"kind": "poisson"}, offset="log(w)"),
    "quantile": custom("a", "kind", family={"kind": "quantile"}),
    "two classes": custom("poly(a, b, 2)", target="flag", weights="w"),
    "three classes": custom("a", "kind", "a*kind", target="grade"),
    "three, ridge": custom("a", "kind", target="grade", penalty={"strength": 0.01}),
}


@pytest.mark.parametrize("spec", MODELS.values(), ids=MODELS)
def test_effects_are_centred_add_up_and_lie_on_their_curves(spec):
    model, frame = explaining(**spec), frame_of(DATA)
    predictor, answer = model.predictor, effects_of(model)
    shares = model.contributions(frame, ROWS)
    eta = predictor.shifted_coefficients @ predictor.design.matrix(frame, ROWS)
    eta += sum(table.values(frame) for table in predictor.level_effects)
    eta += np.log(DATA["w"]) if "offset" in spec else 0
    assert shares.sum(axis=1) == pytest.approx(eta, abs=1e-11)
    assert np.abs(shares).max() < 50
    importances = [one.importance for one in answer.effects]
    assert importances == sorted(importances, reverse=True)
    assert len(importances) == len(eta) * len({*model.contribution_names} - {"baseline", "offset"})
    baselines = answer.baseline.values() if len(eta) > 1 else [answer.baseline]
    assert [*baselines] == pytest.approx(shares[:, 0, 0])

    weights, labels = DATA.get(spec.get("weights")), predictor.response.labels[-len(eta) :]
    for one in answer.effects:
        own = (
            labels.index(one.label) if one.label else 0,
            model.contribution_names.index(", ".join(one.inputs)),
        )
        assert np.average(shares[own], weights=weights) == pytest.approx(0, abs=1e-11)
        spread = np.average(shares[own] ** 2, weights=weights) ** 0.5
        assert one.importance == pytest.approx(spread, rel=1e-5, abs=1e-12)
        assert len(one.grid) == (len(one.inputs) if len(one.inputs) <= 2 else 0)
        if one.grid:
            points = pd.MultiIndex.from_product([range(len(axis)) for axis in one.grid])
            rows = {name: [values[0]] * len(points) for name, values in DATA.items()}
            for side, name in enumerate(one.inputs):
                rows[name] = [one.grid[side][point[side]] for point in points]
            rows["label"] = (
                ["p", *rows["label"][1:]] if "label" not in one.inputs else rows["label"]
            )
            drawn = model.contributions(frame_of(rows), len(points))[own]
            assert one.effect == pytest.approx(drawn, abs=1e-9)


def test_an_input_s_own_effect_is_the_prediction_averaged_over_the_others():
    model = explaining(**custom("poly(a, day, 3)", "kind", "a*kind"))
    predicting, effect = Predicting(model.predictor), by_name(model)["a"]
    averages = [
        predicting.predict(frame_of(DATA | {"a": np.full(ROWS, a)}), ROWS).values.mean()
        for a in effect.grid[0]
    ]
    assert np.ptp(np.subtract(averages, effect.effect)) < 1e-10


@pytest.mark.parametrize("intercept", [True, False])
def test_effects_depend_on_no_origin_and_no_reference_level(intercept):
    spec = custom("kind", "day", "day*kind", intercept=intercept)
    moved = DATA | {
        "day": DATA["day"] - 19_100,
        "kind": [k.replace("p", "z") for k in DATA["kind"]],
    }
    first, second = (
        explaining(data, **spec).contributions(frame_of(data), ROWS) for data in (DATA, moved)
    )
    assert first == pytest.approx(second, abs=1e-9)


FORMULA = " ~ kind + a + I(a**2) + b"
PEERS = {
    "classical": ({"weights": "w"}, lambda: smf.wls("y" + FORMULA, FRAME, weights=FRAME.w).fit()),
    "absorbed": (
        {"absorb": ["shop"]},
        lambda: smf.ols(
            "y" + FORMULA + " + I(pd.get_dummies(shop).values[:, 1:] * 1)", FRAME
        ).fit(),
    ),
    "hc3": (
        {"standard_errors": "hc3"},
        lambda: smf.ols("y" + FORMULA, FRAME).fit(cov_type="HC3", use_t=True),
    ),
    "clustered": (
        {"cluster": "shop"},
        lambda: smf.ols("y" + FORMULA, FRAME).fit(
            cov_type="cluster", cov_kwds={"groups": np.arange(ROWS) % 25}, use_t=True
        ),
    ),
    "logistic": (
        {"target": "flag"},
        lambda: smf.glm("flag" + FORMULA, FRAME, family=sm.families.Binomial()).fit(tol=1e-13),
    ),
}


@pytest.mark.parametrize(("spec", "peer"), PEERS.values(), ids=PEERS)
def test_tests_and_bands_match_statsmodels(spec, peer):
    effects, peer = by_name(explaining(**custom("kind", "a", "a^2", "b", **spec))), peer()
    means = np.average(peer.model.exog, axis=0, weights=DATA.get(spec.get("weights")))
    features = {
        "kind": ([1, 2], lambda kind: [kind == "q", kind == "r"]),
        "a": ([3, 4], lambda a: [a, a**2]),
        "b": ([5], lambda b: [b]),
    }
    for name, (places, features_at) in features.items():
        effect, picks = effects[name], np.eye(len(means))[places]
        assert effect.p_value == pytest.approx(peer.wald_test(picks, scalar=True).pvalue, rel=1e-5)
        band = peer.t_test((np.array([*map(features_at, effect.grid[0])]) - means[places]) @ picks)
        assert np.transpose([effect.lower, effect.upper]) == pytest.approx(
            band.conf_int(), abs=1e-6
        )


@pytest.mark.parametrize("errors", ["classical", "hc3"])
def test_the_tests_of_a_product_are_those_of_centred_inputs(errors):
    effects = by_name(explaining(**custom("day", "a", "day*a", standard_errors=errors)))
    kind = {"classical": "nonrobust", "hc3": "HC3"}[errors]
    peer = smf.ols("y ~ center(day)*center(a)", FRAME).fit(cov_type=kind, use_t=True)
    assert [effects[name].p_value for name in ("day", "a", "day, a")] == pytest.approx(
        peer.pvalues.tolist()[1:], rel=1e-6
    )


def test_what_is_not_valid_is_null():
    lone = DATA | {"kind": ["x", *DATA["kind"][1:]]}
    effects = by_name(explaining(lone, inputs=["a", "kind"], standard_errors="hc3"))
    assert effects["a"].p_value < 1e-6
    invalid = [effects["kind"], *by_name(explaining(**MODELS["lasso"])).values()]
    assert {(one.p_value, one.lower, one.upper) for one in invalid} == {(None, None, None)}


@pytest.mark.parametrize("absent", [("p", "s0"), ("q", "s1")])
def test_a_surface_has_a_hole_where_two_levels_never_met(absent):
    shops = [f"s{row % 2}" for row in range(ROWS)]
    kinds = ["r" if pair == absent else pair[0] for pair in zip(DATA["kind"], shops, strict=True)]
    data = DATA | {"kind": kinds, "shop": shops}
    effect = by_name(explaining(data, **custom("kind", "shop", "kind*shop")))["kind, shop"]
    cells = zip(product(*effect.grid), effect.effect, strict=True)
    assert [cell for cell, value in cells if value is None] == [absent]


@pytest.mark.parametrize(
    ("task", "held"), [("regression", [0, 5, 7, 10, 13]), ("classification", [2, 5, 9, 11, 15])]
)
def test_an_older_model_is_restated_only_from_its_own_rows(task, held):
    """`held` are the rows that fitline 0.1 held out of this table."""
    data = {"a": DATA["a"][:18], "y": np.array([0, 1, 1, 0, 1, 1] * 3)}
    model = fitted({name: np.delete(data[name], held) for name in data}, task=task).model
    older = replace(model.predictor, effects=None, distributions=None)

    def again(seed):
        spec = RunSpec(dataset="", target="y", validation={"holdout": 0.3}, seed=seed)
        with ThreadPoolExecutor(1) as threads:
            return restated(older, model.report, spec, table_of(data, 10), Workers(threads, 1))

    [ours], [true] = (effects_of(Explaining(one)).effects for one in (again(4), model.predictor))
    assert [ours.importance, *ours.upper] == pytest.approx([true.importance, *true.upper])
    assert again(5) is None


def test_an_older_model_s_holdout_is_found_in_a_long_table():
    """fitline 0.1 drew it in even chunks of at most 24,576 rows, here ten."""
    a, y = np.random.default_rng(0).normal(size=(2, 240_000))
    places = [np.random.default_rng([4, chunk]).permutation(24_000) for chunk in range(10)]
    kept = np.concatenate(places) % 2 == 1
    model = fitted({"a": a[kept], "y": y[kept]}).model
    spec = RunSpec(dataset="", target="y", validation={"holdout": 0.5}, seed=4)
    with ThreadPoolExecutor(1) as threads:
        table, workers = table_of({"a": a, "y": y}), Workers(threads, 1)
        found = restated(replace(model.predictor, effects=None), model.report, spec, table, workers)
    assert found.effects.spreads == pytest.approx(model.predictor.effects.spreads)


def test_a_curve_skips_where_it_is_undefined():
    data = DATA | {"a": np.where(DATA["a"] > 3, DATA["a"], -DATA["a"] - 2)}
    [effect] = effects_of(explaining(data, **custom("log(a^2 - 1)"))).effects
    assert len(effect.grid[0]) == len(effect.effect) > 50
    assert np.abs(effect.grid[0]).min() > 1
