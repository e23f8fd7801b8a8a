"""Datasets by name, and promotions that are judged."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import metrics as sk

from tests.support import body, predict, problem, train, unique, upload


def sales(size, seed):
    random = np.random.default_rng(seed)
    a, b = random.uniform(0, 3, (2, size))
    y = np.exp(1 + a + 0.3 * b + random.normal(0, 0.1, size))
    columns = {"a": a, "b": b, "noise": random.normal(size=size), "y": y}
    columns |= {"shop": random.choice(["n", "s", "w"], size), "w": random.uniform(0.5, 2, size)}
    columns |= {"size": np.where(y * random.lognormal(0, 0.3, size) > 20, "large", "small")}
    return {name: values.tolist() for name, values in columns.items()}


TRAINING, LATER = sales(300, 0), sales(200, 1)
ROWS = [dict(zip(LATER, row, strict=True)) for row in zip(*LATER.values(), strict=True)]
Y = np.array(LATER["y"])
BOTH, LOG = {"inputs": ["a", "b"]}, {"inputs": ["a", "b"], "target_transform": "log"}


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, TRAINING)


@pytest.fixture(scope="module")
def judged(api):
    return {"promote": "if_better", "validation": {"dataset": upload(api, LATER)["id"]}}


@pytest.fixture
def contest(api, dataset, judged):
    """The promotion of a second version, and both versions' answers on the validation rows."""

    def run(live, new, target="y", data=dataset):
        name = unique()
        train(api, **{"dataset": dataset, "target": target, "model": name} | live)
        promotion = train(api, data, target, model=name, **judged | new)["promotion"]
        assert body(api.get(f"/models/{name}"))["version"] == 1 + promotion["promoted"]
        return promotion, lambda version, rows=ROWS: predict(api, f"{name}:{version}", rows)

    return run


def figures(new, live):
    return f"is {new:,.7g}, against {live:,.7g}."


def rmse(actual, predicted, **weights):
    return sk.root_mean_squared_error(actual, predicted, **weights)


@pytest.mark.parametrize(
    ("live", "new", "measure", "promoted"),
    [
        ({"inputs": ["a"]}, BOTH, rmse, True),
        (BOTH, BOTH, rmse, False),
        (LOG, BOTH, rmse, False),
        (LOG, BOTH | {"weights": "w"}, lambda y, p: rmse(y, p, sample_weight=LATER["w"]), False),
        (BOTH, LOG, rmse, True),  # The line predicts less than 0.
        (
            {"inputs": ["a"], "family": {"kind": "gamma"}},
            LOG,
            lambda y, p: rmse(np.log(y), np.log(p)),
            True,
        ),
        (
            LOG,
            {"inputs": ["a"], "family": {"kind": "poisson"}},
            lambda y, p: sk.mean_poisson_deviance(y, p) / 2,
            False,
        ),
        (
            BOTH,
            BOTH | {"family": {"kind": "quantile", "quantile": 0.9}},
            lambda y, p: sk.mean_pinball_loss(y, p, alpha=0.9),
            True,
        ),
    ],
)
def test_both_versions_are_judged_by_one_measure(contest, live, new, measure, promoted):
    promotion, answer = contest(live, new)
    assert promotion["promoted"] is promoted
    assert (
        figures(*(measure(Y, answer(one)["predictions"]) for one in (2, 1))) in promotion["reason"]
    )


def test_classes_are_matched_by_their_labels(contest):
    promotion, answer = contest({"inputs": ["a"]}, BOTH | {"positive_class": "large"}, "size")
    large = np.array(LATER["size"]) == "large"
    new, live = (np.array(answer(one)["probabilities"]) for one in (2, 1))
    assert promotion["promoted"]
    losses = sk.log_loss(large, new[:, 1]), sk.log_loss(large, live[:, 0])
    assert figures(*losses) in promotion["reason"]


def test_a_class_that_the_live_version_lacks_gets_its_share(contest):
    live = {"inputs": ["a"], "filter": "shop != 'w'"}
    promotion, answer = contest(live, {"inputs": ["a"]}, "shop")
    share = LATER["shop"].count("w") / len(Y)
    theirs = np.c_[np.array(answer(1)["probabilities"]) * (1 - share), np.full(len(Y), share)]
    losses = (sk.log_loss(LATER["shop"], p) for p in (answer(2)["probabilities"], theirs))
    assert figures(*losses) in promotion["reason"]


def test_a_row_that_one_cannot_predict_scores_as_the_mean(contest):
    spec = {"inputs": ["a", "shop"]}
    promotion, answer = contest(spec | {"filter": "shop != 'w'"}, spec)
    known, live = np.array(LATER["shop"]) != "w", np.full(len(Y), Y.mean())
    live[known] = answer(1, [row for row in ROWS if row["shop"] != "w"])["predictions"]
    assert promotion["promoted"]
    assert figures(rmse(Y, answer(2)["predictions"]), rmse(Y, live)) in promotion["reason"]
    assert f"cannot predict {(~known).sum()} of them" in promotion["reason"]


def test_the_live_version_stays_where_there_is_no_comparison(api, contest):
    renamed = upload(api, {"c": TRAINING["a"], "y": TRAINING["y"]})
    for live, cause in [({"target": "w"}, "regression of 'w'"), ({"dataset": renamed}, "'c'")]:
        promotion, _ = contest(live, BOTH)
        assert not promotion["promoted"]
        assert cause in promotion["reason"]


def test_a_corrupt_feed_does_not_win_by_spoiling_the_holdout(api, contest):
    corrupt = sales(60, 2)
    corrupt["y"] = [1_000 * y for y in corrupt["y"]]
    data = upload(api, {name: TRAINING[name] + corrupt[name] for name in TRAINING})
    assert "no better" in contest(BOTH, BOTH, data=data)[0]["reason"]
    promotion, _ = contest(BOTH, BOTH | {"validation": {"holdout": 0.3}}, data=data)
    assert not promotion["promoted"]
    assert "far worse" in promotion["reason"]


def test_a_surge_in_the_error_must_be_cured(api, contest):
    def with_targets(change):
        return upload(api, TRAINING | {"y": [change(*pair) for pair in enumerate(TRAINING["y"])]})

    spec = BOTH | {"validation": {"holdout": 0.5}}
    some_corrupt = with_targets(lambda row, y: y + 300 * (row % 10 == 0))
    promotion, _ = contest(BOTH, spec, data=some_corrupt)
    assert not promotion["promoted"]
    assert "Neither version fits" in promotion["reason"]
    assert contest(BOTH, spec, data=with_targets(lambda _, y: y + 300))[0]["promoted"]


def test_a_holdout_of_many_parts_lines_up_with_the_live_versions_rows(api):
    name, x = unique(), np.random.default_rng(0).normal(size=30_000).round(3)
    first = upload(api, {"x": x.tolist(), "y": (2 * x).tolist()}, name=name)
    train(api, first, "y", model=name)
    upload(api, {"x": [1, 2, 3], "y": [2, 4, 6]}, extends=name)
    options = {"inputs": [], "promote": "if_better", "validation": {"holdout": 0.5}}
    reason = train(api, name, "y", model=name, **options)["promotion"]["reason"]
    assert float(re.search(r"against (\S+)\.", reason)[1]) < 1e-12


def test_of_runs_at_once_the_best_ends_live(api, dataset, judged):
    name = unique()

    def run(strength):
        return train(api, dataset, "y", model=name, penalty={"strength": strength}, **LOG, **judged)

    with ThreadPoolExecutor(8) as pool:
        runs = [*pool.map(run, [8, 7, 6, 5, 0.01, 4, 3, 2])]
    assert body(api.get(f"/models/{name}"))["run"] == runs[4]["id"]


def test_a_run_says_whether_it_was_promoted(api, dataset, judged):
    options = {"model": unique(), **BOTH}
    stalls = {"solver": {"kind": "gradient_descent", "learning_rate": 1e-3, "max_iterations": 2}}
    assert train(api, dataset, "y", **options, **judged)["promotion"]["promoted"]
    assert train(api, dataset, "y", **options)["promotion"] is None
    for asked in ({"promote": True}, judged):
        promotion = train(api, dataset, "y", **options, **stalls, **asked)["promotion"]
        assert not promotion["promoted"]
        assert "not_converged" in promotion["reason"]
    assert train(api, dataset, "y", **options, promote=True)["promotion"]["promoted"]
    for validation in (None, {"folds": 3}):
        request = {"dataset": dataset["id"], "target": "y", **judged, "validation": validation}
        assert problem(api.post("/runs", json=request), 422)["field"] == "promote"
    refusal = problem(api.post("/runs", json=request | {"promote": "better"}), 422)
    assert "if_better" in refusal["detail"]


def test_a_promotion_warns_of_what_callers_will_notice(api, dataset):
    name = unique()

    def codes(answer):
        return [note["code"] for note in answer["warnings"]]

    def put(version):
        return body(api.put(f"/models/{name}/live", json={"version": version}))

    train(api, dataset, "size", model=name, inputs=["a"], missing="impute")
    assert codes(train(api, dataset, "size", model=name, **BOTH)) == []
    preview = body(api.put(f"/models/{name}/live", json={"version": 2, "dry_run": True}))
    assert (preview["live"], body(api.get(f"/models/{name}"))["version"]) == (False, 1)
    added, no_longer_imputed = put(2)["warnings"]
    assert preview["warnings"] == [added, no_longer_imputed]
    assert f"{name}:1 did not: 'b'." in added["detail"]
    assert "imputed: 'a'." in no_longer_imputed["detail"]
    assert codes(put(2)) == codes(body(api.get(f"/models/{name}"))) == codes(put(1)) == []
    options = BOTH | {"missing": "impute", "promote": True, "positive_class": "large"}
    assert codes(train(api, dataset, "size", model=name, **options)) == [
        "new_inputs",
        "new_classes",
    ]
    texts = upload(api, {"a": ["x", "y"] * 150, "size": TRAINING["size"]})
    other = train(api, texts, "size", missing="impute", positive_class="large")["model"]
    export = api.get(f"/models/{other}/export").content
    imported = body(api.post(f"/models?name={name}&promote=true", content=export), 201)
    assert codes(imported) == ["retyped_inputs"]
    regression = train(api, dataset, "y", model=name, inputs=["a"], promote=True)
    assert "new_target" in codes(regression)


def test_a_name_means_the_newest_dataset_that_has_it(api):
    name, check = unique("é sales"), unique()
    upload(api, "a,y\n1,2\n", name=name)
    base, held = upload(api, TRAINING, name=name), upload(api, LATER, name=check)
    longer = upload(api, LATER, extends=name)
    assert (longer["name"], longer["extends"], longer["rows"]) == (name, base["id"], 500)
    assert upload(api, LATER, extends=name, name="aside")["name"] == "aside"
    upload(api, LATER, name=longer["id"])  # An id comes before a name.
    for asked in (name, longer["id"]):
        run = train(api, asked, "y", validation={"dataset": check})
        spec = run["spec"]
        assert (spec["dataset"], spec["validation"]["dataset"]) == (longer["id"], held["id"])
    assert body(api.get(f"/models/{run['model']}"))["dataset"] == longer["id"]
    api.delete(f"/datasets/{longer['id']}")
    evaluation = body(api.post(f"/models/{run['model']}/evaluate", json={"dataset": name}))
    assert (evaluation["dataset"], evaluation["metrics"]["rows"]) == (base["id"], 300)
    for unknown in ("no such name", "\0"):
        refusal = api.post("/runs", json={"dataset": unknown, "target": "y"})
        assert problem(refusal, 404, "dataset_not_found")["field"] == "dataset"


def test_a_retry_finds_its_first_try_though_the_name_has_moved(api):
    name = unique()
    upload(api, TRAINING, name=name)
    append = {"url": f"/datasets?extends={name}", "content": json.dumps({"columns": LATER})}
    run = {"url": "/runs", "json": {"dataset": name, "target": "y"}}
    for request in (append, run):
        first = api.post(**request, headers={"Idempotency-Key": name + request["url"]}).json()
        upload(api, LATER, extends=name)
        again = api.post(**request, headers={"Idempotency-Key": name + request["url"]}).json()
        assert again["id"] == first["id"]


def test_appends_at_once_lose_no_rows(api):
    name = unique()
    upload(api, "x\n0\n", name=name)

    def append(number):
        while (answer := api.post(f"/datasets?extends={name}", content=f"x\n{number}\n")).is_error:
            problem(answer, 409, "dataset_changed")
        return answer.json()["rows"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(append, range(1, 13))) == [*range(2, 14)]
