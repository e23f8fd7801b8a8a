"""Absorbed effects, against R's fixest 0.14.2 and against the same fit by explicit indicators."""

import json
from pathlib import Path

import numpy as np
import pytest

from app.core.design import dense_matrix
from app.core.errors import InvalidError
from app.core.fit import absorbed_levels, problem
from app.core.inference import few_clusters
from app.core.model.predict import Predicting
from app.core.smooths import tuning
from tests.core.in_process import Recorder, column, fitted, frame_of
from tests.core.panels import workers

WORKERS = workers()
FIXEST = json.loads((Path(__file__).parent / "cases" / "fixest.json").read_text())
POISSON = {"family": {"kind": "poisson"}, "offset": "log(hours)"}


def custom(*features):
    return {"kind": "custom", "features": features}


def predictions(outcome, data):
    result = Predicting(outcome.model.predictor).predict(frame_of(data), len(data["x"]))
    assert not result.bad.any()
    return result.values if result.probabilities is None else result.probabilities[1]


def warnings(outcome, code):
    return [one.detail for one in outcome.model.report.warnings if one.code == code]


@pytest.mark.parametrize("case", FIXEST, ids=lambda case: str([*case["spec"].values()]))
def test_agreement_with_fixest(case, monkeypatch):
    # fixest never corrects for few or uneven clusters. test_few_clusters.py checks when we do.
    monkeypatch.setattr(few_clusters, "MAX_SIZE", 1)
    family = {"count": POISSON, "cost": {"family": {"kind": "gamma"}}}.get(
        case["spec"]["target"], {}
    )
    outcome = fitted(WORKERS, inputs=["x", "z"], part_rows=400, **case["spec"], **family)
    for name in ("estimate", "std_error", "p_value"):
        # fixest stops these two families at six digits, and a tiny p-value magnifies that.
        rough = name == "p_value" and case["spec"]["target"] in ("hired", "cost")
        expected = pytest.approx(case[name], rel=1e-4 if rough else 1e-5, abs=0)
        assert column(outcome, name)[1:] == expected, name
    metrics = outcome.model.report.metrics.model_dump()
    assert {name: metrics[name] for name in case["metrics"]} == pytest.approx(case["metrics"])
    assert outcome.converged


@pytest.fixture(scope="module")
def shops():
    """Every level has several rows and some above zero, and one column has gaps."""
    rng, rows = np.random.default_rng(1), 700
    shop, week = rng.integers(0, 30, rows), rng.integers(0, 8, rows)
    x = rng.normal(size=rows) + shop / 20
    eta = 0.4 * x + np.sin(shop) + week / 8
    return {
        "shop": [f"shop {one}" if one else None for one in shop],
        "week": week / 2,
        "kind": rng.choice(list("abc"), rows),
        "x": x,
        "area": 1e6 + 10 * np.cos(shop),
        "w": rng.uniform(0.5, 2, rows),
        "hours": rng.uniform(1, 3, rows),
        "y": np.exp(eta + rng.normal(size=rows) / 3),
        "count": rng.poisson(np.exp(eta + 1)),
        "sold": 1.0 * (eta / 3 + rng.logistic(size=rows) > 0),
    }


@pytest.mark.parametrize(
    "spec",
    [
        {"weights": "w", "filter": "x > -1", "validation": {"folds": 3}},
        {"target_transform": "log", "offset": "hours", "validation": {"holdout": 0.3}},
        {"validation": {"folds": 3, "group": "shop"}},
        {"target": "count", **POISSON, "weights": "w", "validation": {"folds": 2}},
        {"target": "count", **POISSON, "validation": {"holdout": 0.2}},
        {"target": "sold", "weights": "w", "validation": {"holdout": 0.05}},
        {"family": {"kind": "gamma"}, "weights": "w", "validation": {"folds": 2}},
        {"target": "count", "family": {"kind": "tweedie"}, "validation": {"holdout": 0.2}},
        {
            "target": "count",
            "family": {"kind": "negative_binomial"},
            "validation": {"holdout": 0.2},
        },
        {"family": {"kind": "huber"}, "validation": {"holdout": 0.2}},
    ],
    ids=str,
)
@pytest.mark.parametrize(("missing", "errors"), [("drop", "classical"), ("impute", "hc1")])
def test_agreement_with_explicit_indicators(shops, spec, missing, errors):
    features, points = ["poly(x, 2)", "kind", "x*kind"], [Recorder(), Recorder()]
    spec = spec | {"missing": missing, "unknown_category": "average", "standard_errors": errors}
    explicit = fitted(
        shops, featurizer=custom(*features, "shop", "category(week)"), observer=points[0], **spec
    )
    absorbed = fitted(
        shops, featurizer=custom(*features), absorb=["week", "shop"], observer=points[1], **spec
    )
    for name in ("estimate", "std_error", "p_value"):
        assert column(absorbed, name)[1:] == pytest.approx(column(explicit, name)[1:7], rel=1e-6)
    for name in ("metrics", "validation_metrics"):
        differing = {"f_statistic", "f_p_value", "within_r2", "confusion"}
        found, wanted = (
            getattr(one.model.report, name).model_dump(exclude=differing, exclude_none=True)
            for one in (absorbed, explicit)
        )
        for metrics in (found, wanted):
            restored = metrics.pop("in_target_units", {})
            metrics |= {f"restored {key}": value for key, value in restored.items()}
        assert found == pytest.approx(wanted, rel=1e-7)
    for name in ("cost", "validation_cost"):
        found, wanted = (one.points[-1].get(name, 0) for one in points)
        assert found == pytest.approx(wanted)
    gap = None if missing == "impute" else "shop 1"
    new = shops | {"shop": ["new", gap, *(one or gap for one in shops["shop"][2:])]}
    assert predictions(absorbed, new) == pytest.approx(predictions(explicit, new), rel=1e-7)


def test_rows_that_are_set_aside_are_counted_and_still_predicted():
    absorb = ["person", "firm"]
    outcome = fitted(WORKERS, inputs=["x"], absorb=absorb)
    explicit = fitted(WORKERS, featurizer=custom("x", "category(person)", "firm"))
    assert predictions(outcome, WORKERS) == pytest.approx(predictions(explicit, WORKERS), abs=1e-8)
    aside = 900 - outcome.model.report.metrics.rows
    assert warnings(outcome, "singletons")[0].startswith(f"{aside} of 900 rows")
    assert len(outcome.model.diagnostics.rows) == 900 - aside

    counts = fitted(WORKERS, "count", inputs=["x"], absorb=absorb, **POISSON)
    means, totals = predictions(counts, WORKERS), np.bincount(WORKERS["person"], WORKERS["count"])
    assert np.bincount(WORKERS["person"], means) == pytest.approx(totals, abs=1e-6)
    zeros = np.count_nonzero(totals[WORKERS["person"]] == 0)
    [note] = warnings(
        fitted(WORKERS, "count", inputs=["x"], absorb=["person"], **POISSON), "separation"
    )
    assert note.startswith(f"{zeros} of 900 rows are in levels that are all zero")


@pytest.mark.parametrize("spec", [{}, {"target": "count", **POISSON}], ids=str)
def test_features_that_the_effects_span_are_left_out_and_named(shops, spec):
    spanned = ["area", "area/7 - week^2", "x + 3*week"]
    spec = spec | {"absorb": ["shop", "week"], "cluster": "shop"}
    outcome = fitted(shops, featurizer=custom("x", *spanned, "area*x", "2*x"), **spec)
    plain = fitted(shops, featurizer=custom("x", "(area - 1e6)*x"), **spec)
    assert [one.split(" is ")[1] for one in warnings(outcome, "redundant_feature")] == [
        *["spanned by the absorbed effects, so it"] * 2,
        "spanned by the absorbed effects and earlier features, so it",
        "collinear with earlier features, so it",
    ]
    assert np.isnan(column(outcome)[[2, 3, 4, 6]]).all()
    assert not outcome.model.predictor.coefficients[0, [2, 3, 4, 6]].any()
    for name in ("estimate", "std_error"):
        assert column(outcome, name)[5] == pytest.approx(column(plain, name)[2], rel=1e-6)


def test_a_spanned_category_of_many_levels_is_left_out_whole():
    random = np.random.default_rng(0)
    shop, other = random.integers(0, 120, (2, 900))
    x, y = random.normal(size=(2, 900))
    towns, clerks = ([f"n{one // 2}" for one in codes] for codes in (shop, other))
    data = {"shop": shop, "town": towns, "clerk": clerks, "x": x, "y": y}
    outcome, plain = (
        fitted(data, absorb=["shop"], inputs=inputs) for inputs in (None, ["clerk", "x"])
    )
    [warning] = warnings(outcome, "redundant_feature")
    assert warning.startswith("town is spanned")
    assert column(outcome, "std_error")[1:] == pytest.approx(column(plain, "std_error")[1:])
    assert predictions(outcome, data) == pytest.approx(predictions(plain, data))


def test_a_feature_that_varies_little_within_its_levels_is_kept(shops):
    between = 1e6 * (np.sin(shops["week"]) + np.cos(shops["area"]))
    spec = {"inputs": ["x"], "absorb": ["shop", "week"]}
    far = shops | {"x": shops["x"] + between, "y": shops["y"] + 1e9}
    assert column(fitted(far, **spec))[1] == pytest.approx(column(fitted(shops, **spec))[1])


def test_a_feature_that_tells_zeros_apart_has_no_standard_error(shops):
    closed = np.arange(700) % 10 == 0
    data = shops | {"closed": closed, "count": shops["count"] * ~closed}
    spec = {"absorb": ["shop"], "cluster": "week", **POISSON}
    outcome = fitted(data, "count", inputs=["x", "closed"], **spec)
    rest = fitted(data, "count", inputs=["x"], filter="not closed", **spec)
    assert column(outcome)[1] == pytest.approx(column(rest)[1])
    assert np.isnan(column(outcome, "std_error")).tolist() == [True, False, True]
    assert "closed" in warnings(outcome, "separation")[0]


@pytest.mark.parametrize("links", ["chain", "few", "none"])
def test_levels_that_few_rows_link(links, monkeypatch):
    """Against least squares on the firms' indicators, once each person's mean is taken out."""
    monkeypatch.setattr(dense_matrix, "KEPT_VALUES", 0)
    monkeypatch.setattr(dense_matrix, "_BLOCK_VALUES", (5_000, 5_000))
    rng, person = np.random.default_rng(2), np.arange(6_000) // 4
    moves = {"chain": 1, "few": rng.integers(0, 300, 6_000), "none": 0}[links]
    firm = (person // 5 + moves * (np.arange(6_000) % 20 == 0)) % 300
    x = rng.normal(size=6_000) + firm / 30
    y = x + np.sin(firm / 50) + np.cos(person) + rng.normal(size=6_000)
    data = {"person": person, "firm": firm, "x": x, "y": y}
    outcome = fitted(data, absorb=["firm", "person"], part_rows=700, threads=2)
    z = np.column_stack([y, x, firm[:, None] == np.arange(300)]).reshape(1_500, 4, -1)
    z = (z - z.mean(axis=1, keepdims=True)).reshape(6_000, -1)
    solution = np.linalg.lstsq(z[:, 1:], z[:, 0], rcond=1e-10)[0]
    assert column(outcome)[1] == pytest.approx(solution[0], rel=1e-10)
    assert y - predictions(outcome, data) == pytest.approx(z[:, 0] - z[:, 1:] @ solution, abs=1e-7)


def test_effects_alone_and_rows_that_share_no_level(shops):
    outcome = fitted(shops, inputs=[], absorb=["week"], cluster="kind")
    means = {week: shops["y"][shops["week"] == week].mean() for week in set(shops["week"])}
    assert predictions(outcome, shops) == pytest.approx([means[one] for one in shops["week"]])
    assert column(outcome) == pytest.approx([shops["y"].mean()])
    with pytest.raises(InvalidError, match="Every row is alone in its level of 'x'"):
        fitted(shops, inputs=["w"], absorb=["x"])


def test_a_poisson_fit_that_is_cut_short_says_so(shops):
    solver = {"kind": "auto", "max_iterations": 1}
    outcome = fitted(shops, "count", inputs=["x"], absorb=["shop"], solver=solver, **POISSON)
    assert (outcome.converged, outcome.iterations) == (False, 1)
    assert np.isnan(column(outcome, "std_error")).all()


@pytest.mark.parametrize("each", [2, 10])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_intervals_hold_for_new_rows_of_known_and_of_new_levels(family, each):
    rng, rows = np.random.default_rng(3), 10_000
    effects = rng.normal(0, 1 if family == "gaussian" else 0.4, 2 * rows)

    def draw(level):
        eta = 3 + (x := rng.normal(size=rows)) / 4 + effects[level]
        y = eta + rng.normal(size=rows) if family == "gaussian" else rng.poisson(np.exp(eta))
        return {"level": level, "x": x, "y": y}

    known = np.arange(rows) // each
    spec = {"family": {"kind": family}, "absorb": ["level"], "unknown_category": "average"}
    predicting = Predicting(fitted(draw(known), **spec).model.predictor)
    for levels, slack in ((known, 0.015), (rows + np.arange(rows), 0.06)):
        new = draw(levels)
        found = predicting.predict(frame_of(new), rows, interval=0.9)
        covered = np.mean((found.lower <= new["y"]) & (new["y"] <= found.upper))
        assert 0.885 < covered < 0.91 + slack


def test_counts_so_wild_that_some_means_fall_far_below_them():
    rng = np.random.default_rng(5)
    for _ in range(10):
        a, b = rng.integers(0, 12, (2, 40))
        x, w = rng.normal(size=40), np.exp(rng.normal(0, 3, 40))
        y = rng.poisson(np.exp(rng.normal(10, 3, 40)))
        data = {"a": a, "b": b, "x": x, "w": w, "y": y}
        outcome = fitted(data, absorb=["a", "b"], weights="w", family={"kind": "poisson"})
        columns = np.column_stack([x, a[:, None] == np.arange(12), b[:, None] == np.arange(12)])
        assert outcome.converged
        assert np.abs(w * (y - predictions(outcome, data)) @ columns).max() < 1e-8 * (w @ y)


def test_levels_that_differ_only_by_case_are_named(shops):
    data = shops | {"kind": ["A", "A", *shops["kind"][2:]]}
    [note] = warnings(fitted(data, inputs=["x"], absorb=["kind"]), "similar_levels")
    assert "'A' and 'a'" in note


def literal_newton(x, y, kind, penalty):
    """Minimizes the mean loss plus θᵀ·diag(penalty)·θ/2, with every indicator written out."""
    theta = np.zeros(x.shape[1])
    for _ in range(30):
        eta = x @ theta
        mean = {"gaussian": eta, "poisson": np.exp(eta), "binomial": 1 / (1 + np.exp(-eta))}[kind]
        weights = {"gaussian": 1, "poisson": mean, "binomial": mean * (1 - mean)}[kind]
        hessian = (x.T * weights) @ x / len(y) + np.diag(penalty)
        theta -= np.linalg.lstsq(hessian, x.T @ (mean - y) / len(y) + penalty * theta)[0].clip(
            -1, 1
        )
    return theta


@pytest.mark.parametrize(
    ("target", "kind"), [("y", "gaussian"), ("count", "poisson"), ("sold", "binomial")]
)
def test_a_ridge_shrinks_the_features_and_not_the_levels(shops, target, kind):
    shop = np.unique([one or "" for one in shops["shop"]], return_inverse=True)[1]
    if kind != "binomial":
        shop[:3] = 100, 101, 102  # Singletons are set aside, and still count in the mean loss.
    data = shops | {"shop": shop, "count": shops["count"] + 1}
    family = {"kind": kind} if kind == "poisson" else None
    spec = {"inputs": ["x", "w"], "absorb": ["shop", "week"], "family": family}
    outcome = fitted(data, target, penalty={"strength": 0.2}, **spec)
    levels = [data[name][:, None] == np.unique(data[name]) for name in ("shop", "week")]
    x = np.column_stack([data["x"], data["w"], *levels])
    penalty = np.pad(0.2 * x[:, :2].var(axis=0), (0, x.shape[1] - 2))
    assert column(outcome)[1:] == pytest.approx(literal_newton(x, data[target], kind, penalty)[:2])

    spec |= {"validation": {"folds": 2}}
    searched = fitted(data, target, penalty={"strength": [1e-3, 0.2, 1e3]}, **spec)
    alone = fitted(data, target, penalty={"strength": 0.2}, **spec).model.report.validation_metrics
    assert searched.candidates[1].validation_cost == pytest.approx(alone.cost)


@pytest.mark.parametrize("spec", [{}, {"target": "count", **POISSON}], ids=str)
def test_a_lasso_drops_an_idle_feature(shops, spec):
    spec = spec | {"absorb": ["shop", "week"], "inputs": ["x", "w"]}
    lasso = fitted(shops, penalty={"strength": 0.3, "l1_ratio": 1}, **spec)
    assert column(lasso)[2] == 0
    # At the minimum, the loss's slope in each coefficient that is not zero equals the penalty's.
    rows = [one is not None for one in shops["shop"]]
    data = {name: np.array(values)[rows] for name, values in shops.items()}
    errors = data[spec.get("target", "y")] - predictions(lasso, data)
    assert np.mean(errors * data["x"]) == pytest.approx(0.3 * data["x"].std(), rel=1e-6)


def test_a_search_of_degrees(shops):
    data = shops | {"y": shops["x"] ** 2 + shops["week"] + shops["w"]}
    featurizer = {"kind": "polynomial", "degree": [1, 2]}
    outcome = fitted(data, inputs=["x"], absorb=["week"], featurizer=featurizer)
    assert [one.chosen for one in outcome.candidates] == [False, True]


def test_a_level_with_one_class_gets_a_modest_effect():
    outcome = fitted(WORKERS, "hired", inputs=["x", "z"], absorb=["person"])
    assert "levels that have only one class" in warnings(outcome, "separation")[0]
    shares = np.bincount(WORKERS["person"], WORKERS["hired"]) / np.bincount(WORKERS["person"]).clip(
        1
    )
    found, shares = predictions(outcome, WORKERS), shares[WORKERS["person"]]
    assert 0.7 < found[shares == 1].mean() < found[shares == 1].max() < 0.9999
    assert 0.3 > found[shares == 0].mean() > found[shares == 0].min() > 0.0001


def test_classes_that_a_feature_separates_are_refused(shops):
    with pytest.raises(InvalidError, match="separated") as refusal:
        fitted(shops | {"sold": shops["w"] > 1.2}, "sold", inputs=["w"], absorb=["week"])
    assert refusal.value.code == "separation"
    with pytest.raises(InvalidError, match="two classes"):
        fitted(shops, "kind", inputs=["w"], absorb=["week"])


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("kind", ["gaussian", "poisson", "binomial"])
def test_a_smooth_beside_the_levels_agrees_with_the_true_curve(kind, long, monkeypatch):
    if long:
        monkeypatch.setattr(tuning, "WHOLE_ROWS", 2_000)
        monkeypatch.setattr(tuning, "SAMPLE_ROWS", 2_000)
    rng, firm = np.random.default_rng(4), np.arange(6_000) // 30
    effect, year = rng.normal(0, 0.5, 200)[firm], rng.integers(0, 5, 6_000)
    x, treated = rng.uniform(0, 3, 6_000) + effect, 1.0 * (rng.normal(size=6_000) < effect)
    eta = np.sin(2 * x) + 0.7 * treated + effect + year / 10
    draws = (
        eta + rng.normal(size=6_000),
        rng.poisson(np.exp(eta)),
        eta + rng.logistic(size=6_000) > 0,
    )
    y = dict(zip(["gaussian", "poisson", "binomial"], draws, strict=True))[kind]
    data = {"firm": firm, "year": year, "x": x, "treated": treated, "y": y}
    family = {"kind": kind} if kind == "poisson" else None
    for errors in ({}, {"cluster": "firm"}):
        smooth, true = (
            fitted(
                data,
                featurizer=custom("treated", curve),
                absorb=["firm", "year"],
                family=family,
                **errors,
            )
            for curve in ("smooth(x)", "sin(2*x)")
        )
        error = column(true, "std_error")[1]
        assert column(smooth)[1] == pytest.approx(column(true)[1], abs=0.2 * error)
        assert column(smooth, "std_error")[1] == pytest.approx(error, rel=0.05)
    difference = predictions(smooth, data) - predictions(true, data)
    assert difference.std() < 0.12 * predictions(true, data).std()
    assert smooth.converged
    auto = fitted(data, featurizer={"kind": "auto"}, absorb=["firm", "year"], family=family)
    assert auto.model.report.features == ["smooth(x)", "smooth(treated)"]


def test_too_many_levels_for_the_features_are_refused_before_any_pass(monkeypatch):
    monkeypatch.setattr(absorbed_levels, "MAX_TABLE_VALUES", 1_000)
    monkeypatch.setattr(problem, "factorize", None)
    with pytest.raises(InvalidError, match="at most 4 features, and this one has 9"):
        fitted(WORKERS, featurizer=custom("poly(x, z, 3)"), absorb=["person"])
