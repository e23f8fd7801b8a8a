"""Validation by time and by group: the right rows judge, and costs equal those of refits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from app.core.data.rows import Rows, Workers
from app.core.errors import InvalidError
from app.core.evaluate import evaluate, rows_for
from app.core.model.predict import Predicting
from app.core.request.plan import plan_run
from app.core.request.spec import RunSpec
from app.core.selection import cross_validation, keyed
from app.core.selection.splitter import split_of
from tests.core.in_process import column, fitted, table_of
from tests.core.test_selection import pick, skewed
from tests.support import body, finish, problem, train, upload

FOLDS = {"folds": 4}


@pytest.fixture(scope="module")
def workers():
    with ThreadPoolExecutor(1) as executor:
        yield Workers(executor, 1)


def parts_of(workers, keys, part_rows=7, seed=0, **validation):
    table = table_of({"key": keys, "y": np.arange(len(keys)) + 0.5}, part_rows)
    spec = RunSpec(dataset="", target="y", inputs=[], validation=validation, seed=seed)
    rows = Rows(table, {one.name: one for one in table.columns}, workers)
    split = split_of(plan_run(spec, table, None, 100), rows, None)
    return np.concatenate(rows.map(split.part_of))


def timed():
    random = np.random.default_rng(1)
    return skewed() | {
        "t": random.permutation(90) * 1.0,
        "shop": [f"s{one}" for one in random.integers(20, size=90)],
        "count": random.poisson(5, 90),
    }


@pytest.mark.parametrize("way", ["time", "group"])
@pytest.mark.parametrize(
    "spec",
    [
        {"inputs": ["a", "t", "g"], "weights": "w"},
        {"inputs": ["a", "rare"]},
        {"inputs": ["a", "shop"], "penalty": {"strength": 0.1}},
        {"inputs": ["b", "holed"], "missing": "impute"},
        {"inputs": ["a", "b"], "target": "high", "penalty": {"strength": 0.05}},
        {"inputs": ["a", "t"], "target": "count", "family": {"kind": "poisson"}},
        {
            "inputs": ["b", "t"],
            "featurizer": {"kind": "polynomial", "degree": [1, 2]},
            "penalty": {"strength": [0, 0.1]},
        },
    ],
    ids=str,
)
def test_fold_costs_equal_refits_from_scratch(spec, way, workers):
    data = timed()
    if way == "time":
        validation, part = {"folds": 4, "time": "t"}, data["t"] // 18
        sides = [(part < fold, part == fold) for fold in range(1, 5)]
    else:
        validation = {"folds": 4, "group": "shop"}
        part = parts_of(workers, data["shop"], folds=4, group="key")
        sides = [(part != fold, part == fold) for fold in range(4)]
    ours = fitted(data, part_rows=40, validation=validation, **spec)

    def refitted(**changes):
        costs, weights = [], []
        for training, held in (map(np.flatnonzero, both) for both in sides):
            model = fitted(pick(data, training), **spec | changes).model
            predictor = replace(model.predictor, unknown_category="average")
            rows = rows_for(predictor, table_of(pick(data, held)), workers)
            costs.append(evaluate(Predicting(predictor), rows).metrics.cost)
            weights.append(data["w"][held].sum() if "weights" in spec else len(held))
        return np.average(costs, weights=weights)

    report = ours.model.report
    assert report.metrics.rows == 90
    assert report.validation_metrics.rows == (72 if way == "time" else 90)
    if ours.candidates is None:
        assert report.validation_metrics.cost == pytest.approx(refitted(), rel=1e-6)
        assert column(ours) == pytest.approx(column(fitted(data, **spec)))
    for one in ours.candidates or []:
        featurizer = {"kind": "polynomial", "degree": one.degree}
        right = refitted(featurizer=featurizer, penalty={"strength": one.strength})
        assert one.validation_cost == pytest.approx(right, rel=1e-8)


@pytest.mark.parametrize("by", [{"time": "t"}, {"group": "shop"}])
def test_least_squares_goes_by_the_folds_summaries(by, monkeypatch):
    monkeypatch.delattr(cross_validation.CrossValidation, "_refit")
    ours = fitted(timed(), inputs=["a", "t"], penalty={"strength": "auto"}, validation=by | FOLDS)
    assert len(ours.candidates) == 100


@pytest.mark.parametrize(
    ("times", "validation", "parts"),
    [
        ([5, 3, 1, 0, 2, 4], {"folds": 2}, [2, 1, 0, 0, 1, 2]),
        ([1, 1, 1, 1, 2, 2, 3, 4, 4], {"folds": 2}, [0, 0, 0, 0, 1, 1, 2, 2, 2]),
        ([1] * 7 + [2, 3], {"folds": 2}, [0] * 7 + [1, 2]),
        ([1, 2] + [3] * 7, {"folds": 2}, [0, 1] + [2] * 7),
        ([9, 8, 7, 6, 5, 4, 3, 2, 1, 0], {"holdout": 0.3}, [1] * 3 + [0] * 7),
        ([1, 2, 3, 4, 5, 6, 7, 7, 7, 8], {"holdout": 0.3}, [0] * 6 + [1] * 4),
    ],
)
def test_time_is_cut_in_order_and_never_between_equal_times(times, validation, parts, workers):
    assert parts_of(workers, times, time="key", **validation).tolist() == parts


def test_a_long_table_is_cut_by_a_sample(workers, monkeypatch):
    monkeypatch.setattr(keyed, "MAX_SORTED_ROWS", 2_000)
    parts = parts_of(workers, np.arange(20_000), 5_000, folds=3, time="key")
    assert (np.diff(parts) >= 0).all()
    assert np.bincount(parts) == pytest.approx([5_000] * 4, rel=0.1)


@pytest.mark.parametrize("spell", [float, str])
def test_groups_stay_together_in_even_folds_that_follow_the_seed(spell, workers):
    numbers = np.random.default_rng(0).integers(200, size=2_000)
    groups = [*map(spell, numbers)]
    parts = parts_of(workers, groups, 300, folds=5, group="key")
    assert len({*zip(groups, parts, strict=True)}) == 200
    assert np.bincount(parts) == pytest.approx([400] * 5, abs=20)
    assert abs(np.corrcoef(numbers, parts)[0, 1]) < 0.25
    assert (parts == parts_of(workers, groups, 2_000, folds=5, group="key")).all()
    assert (parts != parts_of(workers, groups, 300, seed=1, folds=5, group="key")).mean() > 0.6
    held = parts_of(workers, groups, 300, holdout=0.2, group="key")
    assert (len({*zip(groups, held, strict=True)}), held.sum()) == (200, pytest.approx(400, abs=10))


def test_as_many_folds_as_groups_leave_one_out(workers):
    parts = parts_of(workers, [*"a" * 50, *"bbcd"], folds=4, group="key")
    assert sorted(np.bincount(parts)) == [1, 1, 2, 50]
    with pytest.raises(InvalidError, match="5 folds by group need 5 groups, but 'key' has 4"):
        parts_of(workers, [*"a" * 50, *"bbcd"], folds=5, group="key")


def test_a_holdout_in_time_is_the_latest_rows_and_is_never_fitted():
    data = timed()
    ours = fitted(data, inputs=["a"], validation={"holdout": 0.2, "time": "t"})
    assert ours.model.diagnostics.rows == np.flatnonzero(data["t"] < 72).tolist()
    assert ours.model.report.validation_metrics.rows == 18


def test_a_row_with_no_time_is_dropped_unless_its_time_is_imputed():
    data = timed()
    data["t"][data["t"] >= 80] = np.nan
    spec = {"missing": "impute", "validation": {"holdout": 0.2, "time": "t"}}
    dropped = fitted(data, inputs=["a"], **spec).model.report
    assert (dropped.metrics.rows, dropped.validation_metrics.rows) == (64, 16)
    assert "10 of 90 rows were left out for gaps in 't'" in dropped.warnings[0].detail
    kept = fitted(data, inputs=["a", "t"], **spec).model
    assert {*np.flatnonzero(np.isnan(data["t"]))} < {*kept.diagnostics.rows}


@pytest.mark.parametrize("penalty", [None, {"strength": 0.1}])
def test_a_class_that_the_earliest_rows_lack_is_warned_of(penalty):
    data = timed()
    data["high"][data["t"] < 20] = 0
    ours = fitted(data, "high", inputs=["a"], penalty=penalty, validation={"time": "t"} | FOLDS)
    report = ours.model.report
    assert [note.code for note in report.warnings] == ["separation"]
    assert 0.5 < report.validation_metrics.log_loss < 2


@pytest.fixture(scope="module")
def sales(api):
    days = pd.date_range("2024-01-01", periods=40).strftime("%Y-%m-%d").tolist()
    born = pd.date_range("1980-01-01", periods=40, freq="-37D").strftime("%Y-%m-%d").tolist()
    y = np.random.default_rng(0).normal(size=40).tolist()
    text, season = ["a", "b"] * 20, [days[0], days[9], days[19], days[29]] * 10
    return upload(api, {"born": born, "sold": days, "season": season, "shop": text, "y": y})


@pytest.mark.parametrize(
    ("features", "time"),
    [
        (["born", "spline(sold, 3)"], "sold"),
        (["year(born)*shop"], "born"),
        (["season"], "season"),
        (["category(weekday(sold))", "fourier(sold, 7, 1)", "month(sold)"], None),
        (["sold - born", "sold > '2024-01-20'"], None),
    ],
    ids=str,
)
def test_a_trend_goes_by_time_and_random_rows_are_warned_of(api, sales, features, time):
    spec = {"featurizer": {"kind": "custom", "features": features}, "penalty": {"strength": [1, 2]}}
    run = train(api, sales, "y", **spec)
    assert (run["spec"]["validation"].get("time"), run["warnings"]) == (time, [])
    for validation in ({"folds": 5}, {"holdout": 0.2}):
        codes = [
            w["code"] for w in train(api, sales, "y", validation=validation, **spec)["warnings"]
        ]
        assert codes == ["random_folds_in_time"] * bool(time)


def test_a_search_within_one_time_takes_random_folds(api, sales):
    spec = {"inputs": ["season"], "filter": "season == '2024-01-10'"}
    run = train(api, sales, "y", penalty={"strength": [1, 2]}, **spec)
    assert body(api.get(f"/models/{run['model']}"))["validation_metrics"]["rows"] == 10


@pytest.mark.parametrize(
    ("validation", "words"),
    [
        ({"folds": 3, "time": "sould"}, "Did you mean 'sold'"),
        ({"folds": 3, "time": "shop"}, "use `group`"),
        ({"folds": 3, "time": "sold", "group": "shop"}, "not both"),
        ({"dataset": "other", "group": "shop"}, "not with `dataset`"),
        ({"time": "sold"}, "exactly one of"),
    ],
)
def test_what_cannot_be_split_is_refused(api, sales, validation, words):
    request = {"dataset": sales["id"], "target": "y", "validation": validation}
    assert words in problem(api.post("/runs", json=request), 422)["detail"]


def test_too_few_times_fail_the_run(api, sales):
    error = finish(api, sales, "y", validation={"folds": 4, "time": "SEASON"})["error"]
    assert error["code"] == "too_few_rows"
    assert "need 5 distinct times, but 'season' has 4" in error["detail"]


def test_a_search_on_bike_rentals_holds_up_in_the_next_half_year(api, reference):
    days = pd.read_csv(reference / "real/bike_day.csv")
    past, future = (
        upload(api, days[(days.dteday < "2012-07-01") == side].to_csv(index=False))
        for side in (True, False)
    )
    featurizer = {"kind": "polynomial", "degree": [1, 2, 3, 4, 5, 6]}
    run = train(api, past, "cnt", inputs=["dteday", "temp"], featurizer=featurizer)
    later = body(api.post(f"/models/{run['model']}/evaluate", json={"dataset": future["id"]}))
    assert later["metrics"]["rmse"] == pytest.approx(1_490, abs=1)
    assert body(api.get(f"/models/{run['model']}"))["validation_metrics"]["rmse"] > 1_000
