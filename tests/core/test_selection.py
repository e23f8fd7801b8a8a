"""Validation and search: costs equal those of honest refits, and the curve is recovered."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from app.core.data.rows import Rows, Workers
from app.core.evaluate import evaluate, rows_for
from app.core.families import family_of_classes
from app.core.families.fitted import Fitted
from app.core.families.gaussian import Gaussian
from app.core.formula.expressions import Name
from app.core.formula.factors import Category
from app.core.learning.network import NetworkLoss
from app.core.model.predict import Predicting
from app.core.selection.splitter import random_split
from tests.core.in_process import Recorder, column, fitted, frame_of, table_of
from tests.support import body, costs, finish, houses, train, upload


@pytest.fixture(scope="module")
def workers():
    with ThreadPoolExecutor(1) as executor:
        yield Workers(executor, 1)


def fold_rows(table, workers, folds, classes=None):
    rows = Rows(table, {one.name: one for one in table.columns}, workers)
    split = random_split(rows, classes, 0, folds)
    held = [rows.subset(split.only(fold)) for fold in range(folds)]
    return [np.concatenate(one.map(lambda batch: batch.positions)) for one in held]


def pick(data, rows):
    return {name: [values[row] for row in rows] for name, values in data.items()}


def skewed(rows=90):
    random = np.random.default_rng(0)
    a, b = random.lognormal(size=rows), random.normal(2000, 5, rows)
    y = np.log(a) + b / 5 + random.normal(size=rows)
    return {
        "a": a,
        "b": b,
        "holed": np.where(np.arange(rows) % 4, a + random.normal(size=rows), np.nan),
        "g": random.choice(["p", "q"], rows).tolist(),
        "rare": ["a", *random.choice(["p", "q"], rows - 2).tolist(), "z"],
        "w": random.uniform(0.5, 2, rows),
        "y": y,
        "high": (y + random.normal(size=rows) > 400) * 1,
    }


@pytest.mark.parametrize(
    "spec",
    [
        {"inputs": ["a", "b", "g"]},
        {"inputs": ["a", "b"], "intercept": False, "weights": "w"},
        {"inputs": ["a", "rare"]},
        {"inputs": ["a", "rare"], "penalty": {"strength": 0.1}},
        {"inputs": ["b", "holed"], "missing": "impute"},
        {"featurizer": {"kind": "custom", "features": ["spline(b, 5)"]}},
        {
            "inputs": ["a", "b"],
            "solver": {"kind": "gradient_descent", "learning_rate": 0.1, "max_iterations": 9},
        },
        {"inputs": ["a", "b"], "target": "high", "penalty": {"strength": 0.05}},
        {"inputs": ["a", "b", "g"], "degree": [3, 1, 2], "penalty": {"strength": [0, 0.01, 1]}},
        {
            "inputs": ["a", "b", "g"],
            "degree": [1, 2],
            "penalty": {"strength": [0.01, 0.2], "l1_ratio": 1},
        },
    ],
    ids=str,
)
def test_fold_costs_equal_refits_from_scratch(spec, workers):
    data, spec = skewed(), dict(spec)
    if "degree" in spec:
        spec["featurizer"] = {"kind": "polynomial", "degree": spec.pop("degree")}
    table = table_of(data, part_rows=40)
    ours = fitted(table, validation={"folds": 4}, **spec)
    classes = Category(Name("high"), "number", (0.0, 1.0), (0.5, 0.5)) if "target" in spec else None
    folds = fold_rows(table, workers, 4, classes)

    def refitted(**changes):
        total = weight = 0
        for held in folds:
            model = fitted(pick(data, np.setdiff1d(range(90), held)), **spec | changes).model
            share = data["w"][held].sum() if "weights" in spec else len(held)
            predictor = replace(model.predictor, unknown_category="average")
            rows = rows_for(predictor, table_of(pick(data, held)), workers)
            metrics = evaluate(Predicting(predictor), rows).metrics
            total += share * metrics.cost
            weight += share
        return total / weight

    close = 1e-7 if classes else 1e-9
    if ours.candidates is None:
        assert ours.model.report.validation_metrics.cost == pytest.approx(refitted(), rel=close)
        assert column(ours) == pytest.approx(column(fitted(table, **spec)))
        return
    for one in ours.candidates:
        penalty = spec["penalty"] | {"strength": one.strength}
        right = refitted(featurizer={"kind": "polynomial", "degree": one.degree}, penalty=penalty)
        assert one.validation_cost == pytest.approx(right, rel=close)
    best = min(one.validation_cost for one in ours.candidates)
    assert ours.model.report.validation_metrics.cost == best


def test_leaving_one_out_gives_the_press_statistic():
    data = skewed(40)
    h = np.column_stack([np.ones(40), data["a"], data["b"] - 2000])
    hat = h @ np.linalg.pinv(h)
    errors = (data["y"] - hat @ data["y"]) / (1 - hat.diagonal())
    ours = fitted(data, inputs=["a", "b"], validation={"folds": 40}).model.report.validation_metrics
    assert ours.rss == pytest.approx(errors @ errors, rel=1e-9)
    assert ours.r2 == pytest.approx(1 - errors @ errors / 40 / data["y"].var(), rel=1e-9)


def test_folds_are_even_by_class(workers):
    labels = np.repeat([0, 1], [93, 10])
    classes = Category(Name("y"), "number", (0.0, 1.0), (0.5, 0.5))
    folds = fold_rows(table_of({"y": labels}, part_rows=17), workers, 5, classes)
    assert sorted(np.concatenate(folds)) == list(range(103))
    assert [labels[fold].sum() for fold in folds] == [2] * 5
    assert {len(fold) for fold in folds} == {20, 21}


@pytest.mark.parametrize("target", ["y", "high"])
def test_held_out_rows_are_never_fitted(target):
    data, observer = skewed(), Recorder()
    spec = {"inputs": ["b", "holed"], "missing": "impute", "solver": {"kind": "gradient_descent"}}
    ours = fitted(data, target, validation={"holdout": 0.2}, observer=observer, **spec)
    report = ours.model.report
    assert (report.metrics.rows, report.validation_metrics.rows) == (72, 18)
    alone = fitted(pick(data, ours.model.diagnostics.rows), target, **spec)
    assert column(ours) == pytest.approx(column(alone), rel=1e-9)
    assert observer.points[-1]["validation_cost"] == pytest.approx(report.validation_metrics.cost)


def test_a_second_dataset_judges_like_evaluate(api):
    data = {name: np.asarray(skewed()[name]).tolist() for name in ("a", "rare", "y")}
    first, second = upload(api, pick(data, range(60))), upload(api, pick(data, range(60, 90)))
    run = train(api, first, "y", validation={"dataset": second["id"]}, unknown_category="average")
    metrics = body(api.post(f"/models/{run['model']}/evaluate", json={"dataset": second["id"]}))
    assert metrics["metrics"] == body(api.get(f"/models/{run['model']}"))["validation_metrics"]
    assert costs(api, run)[0]["validation_cost"] == pytest.approx(metrics["metrics"]["cost"])


def test_faults_in_a_validation_dataset_are_blamed_on_it(api):
    first = upload(api, {"x": [1, 2, 3, 4], "y": [2, 3, 7, 8]})
    second = upload(api, {"x": [1, None, 0], "y": [2, 3, 4]})
    [warning] = train(api, first, "y", validation={"dataset": second["id"]})["warnings"]
    assert warning["detail"].startswith("In the validation dataset: 1 of 3 rows")
    logs = {"kind": "custom", "features": ["log(x)"]}
    error = finish(api, first, "y", featurizer=logs, validation={"dataset": second["id"]})["error"]
    assert error["detail"].startswith("In the validation dataset: log(x) is not finite in 1 row")


def cubic(x):
    return x**3 - 4 * x + 1


def noisy_cubic(seed, rows=400):
    random = np.random.default_rng(seed)
    x = np.sort(random.uniform(-3, 3, rows))
    return {"x": x, "y": cubic(x) + random.normal(size=rows)}


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_cubic_in_a_sorted_file(seed):
    ours = fitted(
        noisy_cubic(seed), featurizer={"kind": "polynomial", "degree": list(range(1, 10))}
    )
    by_degree = {one.degree: one.validation_cost for one in ours.candidates}
    assert len(column(ours)) - 1 == min(by_degree, key=by_degree.get) >= 3
    assert by_degree[3] < 1.02 * min(by_degree.values())


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_automatic_strength_beats_no_penalty_on_many_weak_inputs(l1_ratio):
    random = np.random.default_rng(1)
    data = {f"x{j}": random.normal(size=80) for j in range(50)}
    data["y"] = 2 * data["x0"] - data["x1"] + random.normal(size=80)
    ours = fitted(data, penalty={"strength": "auto", "l1_ratio": l1_ratio})
    plain = fitted(data, validation={"folds": 5})
    assert (
        ours.model.report.validation_metrics.cost < 0.7 * plain.model.report.validation_metrics.cost
    )
    ranked = [one.validation_cost for one in ours.candidates]
    assert 0 < np.argmin(ranked) < len(ranked) - 1


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_automatic_strength_suits_a_target_in_any_units(l1_ratio):
    ours = fitted(houses(), "price", penalty={"strength": "auto", "l1_ratio": l1_ratio})
    plain = fitted(houses(), "price", validation={"folds": 5}).model.report
    assert ours.model.report.validation_metrics.cost <= plain.validation_metrics.cost * 1.001
    best = min(ours.candidates, key=lambda one: one.validation_cost)
    chosen = next(c for c in ours.candidates if c.strength == ours.model.report.penalty.strength)
    assert chosen.validation_cost == pytest.approx(best.validation_cost, rel=1e-9)


def test_a_search_passes_over_a_degree_that_separates():
    x = np.linspace(-2, 2, 60)
    ours = fitted(
        {"x": x, "y": (x * x > 1) * 1}, featurizer={"kind": "polynomial", "degree": [1, 2]}
    )
    assert [one.validation_cost is None for one in ours.candidates] == [False, True]
    assert len(column(ours)) == 2


def test_a_network_does_not_learn_a_small_table_by_heart():
    def r2(**spec):
        report = fitted(houses(), "price", validation={"folds": 5}, **spec).model.report
        return report.validation_metrics.r2

    assert r2(featurizer={"kind": "learned"}) > r2() - 0.03


def test_a_network_follows_a_wiggly_curve():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 1000)
    ours = fitted(
        {"x": x, "y": np.sin(6 * x) + random.normal(0, 0.1, 1000)}, featurizer={"kind": "learned"}
    )
    values = Predicting(ours.model.predictor).predict({"x": x}, 1000).values
    assert np.std(values - np.sin(6 * x)) < 0.04


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "featurizer",
    [{"kind": "custom", "features": ["spline(x, 6)"]}, {"kind": "learned"}],
    ids=["spline", "learned"],
)
def test_flexible_features_recover_the_curve(featurizer, seed):
    model = Predicting(fitted(noisy_cubic(seed), featurizer=featurizer).model.predictor)
    grid = np.linspace(-2.9, 2.9, 200)
    values = model.predict(frame_of({"x": grid}), 200).values
    assert np.sqrt(((values - cubic(grid)) ** 2).mean()) < 0.25
    assert model.predict(frame_of({"x": grid[7:8]}), 1).values == pytest.approx(
        values[7:8], rel=1e-12
    )


def test_a_network_learns_a_ring_and_repeats_from_its_seed():
    random = np.random.default_rng(2)
    a, b = random.normal(size=(2, 500))
    data, observer = {"a": a * 1e6, "b": b + 1e6, "y": (a * a + b * b < 1.4) * 1}, Recorder()
    spec = {"featurizer": {"kind": "learned", "hidden": [8, 4]}, "validation": {"holdout": 0.2}}
    ours = fitted(data, observer=observer, **spec)
    assert ours.model.report.validation_metrics.accuracy > 0.93
    assert [point["iteration"] for point in observer.points] == list(range(ours.iterations + 1))
    assert all("validation_cost" in point for point in observer.points)
    assert (
        column(ours).tolist()
        == column(fitted(data, **spec)).tolist()
        != column(fitted(data, seed=1, **spec)).tolist()
    )


@pytest.mark.parametrize(("classes", "outputs"), [(0, 1), (2, 1), (3, 3)])
def test_backpropagation_matches_finite_differences(classes, outputs):
    random = np.random.default_rng(3)
    actual = random.integers(0, classes, 20) if classes else random.normal(size=20)
    loss = NetworkLoss(
        (2, 4, 3, outputs),
        random.normal(size=(2, 20)),
        family_of_classes(classes) if classes else Gaussian(),
        Fitted(actual * 1.0, np.zeros((1, 20)), random.uniform(1, 2, 20)),
        0.1,
        eta_unit=2.0,
        loss_unit=3.0,
    )
    theta = random.normal(size=4 * 3 + 3 * 5 + outputs * 4)
    nudges = 1e-6 * np.eye(len(theta))
    slopes = [(loss.evaluate(theta + h)[0] - loss.evaluate(theta - h)[0]) / 2e-6 for h in nudges]
    assert loss.evaluate(theta)[1] == pytest.approx(slopes, abs=1e-7)


@pytest.mark.parametrize("validation", [{"folds": 3}, {"holdout": 0.3}], ids=str)
@pytest.mark.parametrize("target", ["y", "g"])
def test_rows_kept_in_memory_give_what_rows_read_anew_do(validation, target, monkeypatch):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 500))
    b[::7] = np.nan
    data = {"a": a, "b": b, "g": random.choice(["p", "q"], 500).tolist(), "y": a**2}
    spec = {"part_rows": 90, "filter": "a > -1", "validation": validation}
    kept = fitted(data, target, **spec).model
    monkeypatch.setattr("app.core.data.rows.KEPT_VALUES", 0)
    anew = fitted(data, target, **spec).model
    assert (kept.report, kept.diagnostics) == (anew.report, anew.diagnostics)
    assert set(kept.diagnostics.rows) <= set(np.flatnonzero((a > -1) & (b == b)))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_search_ends_with_the_model_of_its_best_strength(l1_ratio):
    random = np.random.default_rng(1)
    x = random.normal(5, 1, (8, 200))
    data = {f"x{j}": values for j, values in enumerate(x)} | {"y": random.normal(x[0] - x[1], 2)}
    searched = fitted(data, part_rows=70, penalty={"strength": "auto", "l1_ratio": l1_ratio})
    direct = fitted(data, penalty=searched.model.report.penalty.model_dump())
    assert column(searched) == pytest.approx(column(direct), rel=1e-11)
    assert searched.model.report.metrics.rows == 200


@pytest.mark.parametrize("target", ["y", "high"])
def test_a_split_does_not_depend_on_how_the_file_was_cut_into_parts(target):
    data, spec = skewed(9_000), {"inputs": ["a"], "validation": {"holdout": 0.3}}
    whole, cut = (fitted(data, target, part_rows=rows, **spec) for rows in (None, 700))
    assert column(whole) == pytest.approx(column(cut), rel=1e-9)
