"""Gradient descent against a literal loop over the rows, and against the exact minimum."""

import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.core.data import shuffle
from app.core.data.rows import Rows, Workers
from app.core.errors import InvalidError
from tests.core.in_process import Recorder, column, fitted, table_of
from tests.support import body, costs, finish, houses, train, upload


def descent(**options):
    return {"kind": "gradient_descent", **options}


def literal_costs(rows, y, rate, steps, w, b, strength=0.0, logistic=False):
    m, history = len(rows), []
    for _ in range(steps + 1):
        f = [b + sum(wj * xj for wj, xj in zip(w, x, strict=True)) for x in rows]
        if logistic:
            f = [1 / (1 + math.exp(-z)) for z in f]
            cost = -sum(math.log(p if t else 1 - p) for p, t in zip(f, y, strict=True)) / m
        else:
            cost = sum((p - t) ** 2 for p, t in zip(f, y, strict=True)) / (2 * m)
        history.append(cost + strength * sum(wj**2 for wj in w) / 2)
        errors = [p - t for p, t in zip(f, y, strict=True)]
        slopes = [
            sum(e * x[j] for e, x in zip(errors, rows, strict=True)) / m for j in range(len(w))
        ]
        w = [wj - rate * (slope + strength * wj) for wj, slope in zip(w, slopes, strict=True)]
        b -= rate * sum(errors) / m
    return history


@pytest.fixture(scope="module")
def homes(api):
    data = houses()
    data["dear"] = [int(price + 9e4 * (row % 3) > 5e5) for row, price in enumerate(data["price"])]
    return data, upload(api, data)


@pytest.mark.parametrize("strength", [0, 0.3])
@pytest.mark.parametrize("target", ["price", "dear"])
def test_textbook_costs_equal_a_literal_loop(api, homes, strength, target):
    data, dataset = homes
    a, b = np.array(data["sqft"], float), np.array(data["beds"], float)
    named = np.column_stack([a, b, a * a, a * b, b * b])
    rows = ((named - named.mean(axis=0)) / named.std(axis=0)).tolist()
    run = train(
        api,
        dataset,
        target,
        inputs=["sqft", "beds"],
        featurizer={"kind": "polynomial", "degree": 2},
        solver=descent(learning_rate=0.1, max_iterations=200, tolerance=0),
        penalty={"strength": strength},
    )
    right = literal_costs(rows, data[target], 0.1, 200, [0] * 5, 0, strength, target == "dear")
    assert [point["cost"] for point in costs(api, run)] == pytest.approx(right, rel=1e-9)
    assert [point["iteration"] for point in costs(api, run)] == list(range(201))


def test_raw_features_from_an_initial_point(api, homes):
    data, dataset = homes
    initial = {"intercept": 7, "sqft": 2}
    solver = descent(learning_rate=1e-8, standardize=False, initial=initial, max_iterations=100)
    run = train(api, dataset, "price", inputs=["sqft"], solver=solver)
    points = costs(api, run)
    right = literal_costs([[x] for x in data["sqft"]], data["price"], 1e-8, 100, [2], 7)
    assert [point["cost"] for point in points] == pytest.approx(right, rel=1e-9)
    assert points[0]["coefficients"] == pytest.approx([7, 2])
    least = train(api, dataset, "price", inputs=["sqft"])["cost"]
    [warning] = run["warnings"]
    assert (warning["code"], run["converged"]) == ("not_converged", False)
    assert f"{right[-1] - least:.6g}" in warning["detail"]
    assert body(api.get(f"/models/{run['model']}"))["coefficients"][0]["std_error"] is None

    surface = body(api.get(f"/runs/{run['id']}/surface"))
    b, w = surface["x"][3], surface["y"][40]
    at_node = literal_costs([[x] for x in data["sqft"]], data["price"], 0, 0, [w], b)[0]
    assert surface["cost"][40][3] == pytest.approx(at_node, rel=1e-9)


def test_initial_is_in_the_users_units_when_standardizing(api, homes):
    solver = descent(learning_rate=0.1, initial={"intercept": 7, "sqft": 2})
    run = train(api, homes[1], "price", inputs=["sqft"], solver=solver)
    assert costs(api, run)[0]["coefficients"] == pytest.approx([7, 2])
    assert run["converged"]


def test_the_named_rate_is_the_edge_of_stability(api, homes):
    def run_at(rate, **options):
        solver = descent(learning_rate=rate, **options)
        return finish(api, homes[1], "price", inputs=["sqft", "beds"], solver=solver)

    run = run_at(50)
    assert (run["error"]["code"], run["model"]) == ("diverged", None)
    history = [point["cost"] for point in costs(api, run)]
    assert len(history) > 2
    assert history == sorted(history)
    stable = float(re.search(r"stable rate is ([\d.]+\d)", run["error"]["detail"])[1])
    assert run_at(stable * 0.99)["converged"]
    assert run_at(stable * 1.001, max_iterations=50)["error"]["code"] == "diverged"
    assert run_at(1e300)["error"]["code"] == "diverged"


def test_a_flat_gradient_far_from_the_minimum_is_not_convergence():
    x = 1.79e9 + np.arange(50.0)
    solver = descent(learning_rate=2e-19, standardize=False)
    assert not fitted({"x": x, "y": 5 + (x - x[0])}, solver=solver).converged


def test_long_histories_are_thinned_but_keep_the_last_point():
    observer = Recorder()
    solver = descent(learning_rate=1e-6, max_iterations=12_345, tolerance=0)
    outcome = fitted(houses(), "price", solver=solver, observer=observer)
    iterations = [point["iteration"] for point in observer.points]
    assert iterations == [*range(10_001), *range(10_100, 12_345, 100), 12_345]
    assert outcome.iterations == 12_345
    assert observer.fractions == sorted(observer.fractions)


def sloped(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    a = np.sort(random.normal(1e4, 300, rows))
    b = a / 100 + random.normal(size=rows)
    score = (a - 1e4) / 300 - 0.2 * (b - 100)
    return {
        "a": a,
        "b": b,
        "g": [f"g{row % 30}" for row in range(rows)],
        "w": random.uniform(0.5, 2, rows),
        "y": score + random.normal(size=rows),
        "two": (score + random.logistic(size=rows) > 0) * 1,
        "three": np.array(["x", "y", "z"])[
            np.digitize(score + random.logistic(size=rows), [-1, 1])
        ].tolist(),
    }


@pytest.mark.parametrize("batch_size", [None, 200])
@pytest.mark.parametrize("penalty", [None, {"strength": 0.01}])
@pytest.mark.parametrize("target", ["y", "two", "three"])
def test_self_tuning_descent_reaches_the_minimum(target, penalty, batch_size):
    data, spec = sloped(), {"inputs": ["a", "b", "g"], "penalty": penalty, "weights": "w"}
    observer = Recorder()
    ours = fitted(data, target, solver=descent(batch_size=batch_size), observer=observer, **spec)
    right = fitted(data, target, **spec)
    assert ours.converged
    assert ours.iterations < 300
    assert ours.cost == pytest.approx(right.cost, rel=1e-12)
    assert column(ours) == pytest.approx(column(right), rel=1e-5, abs=1e-5)
    history = np.array([point["cost"] for point in observer.points])
    assert (np.diff(history) <= 1e-14 * history[1:]).all()


def test_mini_batches_repeat_from_the_seed_and_near_the_minimum():
    data = sloped()

    def cost(seed, **options):
        solver = descent(learning_rate=0.02, batch_size=64, max_iterations=40) | options
        return fitted(data, inputs=["a", "b"], solver=solver, seed=seed, part_rows=700).cost

    assert cost(1) == cost(1) != cost(2)
    assert cost(1) == pytest.approx(fitted(data, inputs=["a", "b"]).cost, rel=0.01)
    assert cost(1, batch_size=3000) == cost(1, batch_size=None) > cost(1)
    with pytest.raises(InvalidError, match="diverged at the learning rate 5"):
        cost(1, learning_rate=5)


def test_logistic_descent_diverges_at_a_wild_rate():
    with pytest.raises(InvalidError, match="diverged"):
        fitted(
            sloped(300),
            "two",
            inputs=["a", "b"],
            solver=descent(learning_rate=500, max_iterations=300),
        )


@pytest.mark.parametrize(("part_rows", "piece_rows"), [(None, 500), (70, 500), (250, 9)])
def test_each_epoch_has_every_row_once_in_a_new_order(part_rows, piece_rows, monkeypatch):
    monkeypatch.setattr(shuffle, "_WINDOW_VALUES", 200)
    monkeypatch.setattr(shuffle, "_PIECE_ROWS", piece_rows)
    table = table_of({"x": np.arange(500.0)}, part_rows)
    epochs = [[]]
    with ThreadPoolExecutor(2) as executor:
        rows = Rows(table, {"x": table.columns[0]}, Workers(executor, 2))
        even = rows.where(lambda batch: batch.where(batch["x"] % 2 == 0))
        for window, is_last in shuffle.windows(even, seed=0):
            epochs[-1] += window.frame["x"].tolist()
            if is_last and len(epochs) == 3:
                break
            epochs += [[]] * is_last
    assert [sorted(epoch) for epoch in epochs] == [list(range(0, 500, 2))] * 3
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_a_window_of_long_chunks_is_drawn_from_all_along_the_table(monkeypatch):
    monkeypatch.setattr(shuffle, "_WINDOW_VALUES", 1_000)
    monkeypatch.setattr(shuffle, "_PIECE_ROWS", 10)
    table = table_of({"x": np.arange(5_000.0)}, 500)
    with ThreadPoolExecutor(1) as executor:
        rows = Rows(table, {"x": table.columns[0]}, Workers(executor, 1))
        window, _ = next(shuffle.windows(rows, seed=0))
    assert (window.rows, len(set(window.frame["x"] // 500))) == (1_000, 10)
