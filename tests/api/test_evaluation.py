"""/evaluate against /predict and plain arithmetic, and the counts that watch a feed."""

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.serving import metrics as counting
from app.serving.row_warnings import Tally
from tests.support import body, houses, predict, problem, train, unique, upload

HOUSES = houses(300)


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, HOUSES)


def evaluation(api, model, dataset, **options):
    dataset = dataset if "id" in dataset else upload(api, dataset)
    return api.post(f"/models/{model}/evaluate", json={"dataset": dataset["id"], **options})


def counts(answer):
    """Each warning's count of rows."""
    return {one["code"]: int(one["detail"].split()[0]) for one in answer["warnings"]}


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_every_row_is_judged_unless_the_request_filters(api, dataset):
    run = train(
        api, dataset, "price", filter="price < 400000", validation={"dataset": dataset["id"]}
    )
    model, price = body(api.get(f"/models/{run['model']}")), np.array(HOUSES["price"])
    [filtered] = run["warnings"]
    assert filtered["code"] == "rows_filtered"
    assert f"{(price >= 400_000).sum()} of 300 rows" in filtered["detail"]

    answer = predict(api, run["model"], rows_of(HOUSES), interval=0.8)
    judged = body(evaluation(api, run["model"], dataset, interval=0.8))
    assert judged["metrics"]["rmse"] == pytest.approx(
        np.mean((answer["predictions"] - price) ** 2) ** 0.5
    )
    covered = (answer["lower"] <= price) & (price <= answer["upper"])
    assert judged["metrics"]["coverage"] == pytest.approx(covered.mean())
    beyond = np.greater(HOUSES["sqft"], model["inputs"][0]["max"])
    assert counts(judged) == {"out_of_range": beyond.sum()}
    assert judged["drift"][0]["input"] == "sqft"

    again = body(evaluation(api, run["model"], dataset, filter="price < 400000"))
    assert again["metrics"] == model["validation_metrics"]
    assert max(one["psi"] for one in again["drift"]) < 1e-12
    for condition, code in [
        ("price < 0", "no_rows"),
        ("nope > 1", "unknown_column"),
        ("1 +", None),
    ]:
        refused = problem(evaluation(api, run["model"], dataset, filter=condition), 422, code)
        assert refused["field"] == "filter"
    problem(evaluation(api, run["model"], dataset, threshold=0.3), 422, "no_threshold")


MESSY = {
    "sqft": [2000, None, 0, 2000, 9000, 2000, 2000, 2000, 2000, 2500],
    "frame": ["steel"] * 3 + ["straw"] + ["brick"] * 6,
    "beds": [1, 1, 1, 1, 2, 1, 1, 0, -1, 3],
    "price": [3e5, 3e5, 3e5, 3e5, 9e5, None, -5, 3e5, 3e5, 4e5],
}


@pytest.mark.parametrize(
    ("spec", "judged", "warned"),
    [
        ({}, [0, 4, 9], {"rows_dropped": 3, "unknown_category": 1}),
        (
            {"missing": "impute", "unknown_category": "average"},
            [0, 1, 3, 4, 9],
            {"rows_dropped": 2, "imputed": 1, "averaged": 1},
        ),
    ],
)
def test_rows_that_cannot_be_judged_are_counted(api, dataset, spec, judged, warned):
    featurizer = {"kind": "custom", "features": ["log(sqft)", "frame"]}
    spec = {"featurizer": featurizer, "weights": "beds", "target_transform": "log", **spec}
    model = train(api, dataset, "price", **spec)["model"]
    answer = body(evaluation(api, model, MESSY))
    others = ["non_finite_feature", "invalid_target", "invalid_weights", "out_of_range"]
    assert counts(answer) == warned | dict.fromkeys(others, 1)
    rows = [rows_of(MESSY)[row] for row in judged]
    errors = np.log(predict(api, model, rows)["predictions"]) - np.log([r["price"] for r in rows])
    rmse = np.average(errors**2, weights=[row["beds"] for row in rows]) ** 0.5
    assert (answer["metrics"]["rows"], answer["metrics"]["rmse"]) == pytest.approx(
        (len(rows), rmse)
    )

    unlabelled = body(evaluation(api, model, {name: MESSY[name] for name in ("sqft", "frame")}))
    assert (unlabelled["metrics"], unlabelled["drift"]) == (None, answer["drift"])
    assert counts(unlabelled)["non_finite_feature"] == 1
    unjudged = body(evaluation(api, model, MESSY, filter="sqft == 0"))
    assert (unjudged["metrics"], unjudged["warnings"][-1]["code"]) == (None, "no_rows")
    assert "log(sqft)" in unjudged["warnings"][0]["detail"]


def test_a_column_that_went_blank_is_drift(api, dataset):
    model = train(api, dataset, "price", missing="impute")["model"]
    answer = body(evaluation(api, model, HOUSES | {"frame": [None] * 300}))
    assert (answer["metrics"]["rows"], counts(answer)) == (300, {"imputed": 300})
    assert [one["input"] for one in answer["drift"] if one["psi"] > 0.01] == ["frame"]


def test_a_threshold_moves_the_choices_and_a_new_class_is_counted(api):
    data = {
        "sqft": HOUSES["sqft"],
        "band": ["dear" if p > 4e5 else "cheap" for p in HOUSES["price"]],
    }
    model = train(api, upload(api, data), "band")["model"]
    later = upload(api, data | {"band": ["free", *data["band"][1:]]})
    accuracies = set()
    for threshold in (0.02, 0.5):
        chosen = predict(api, model, rows_of(data)[1:], threshold=threshold)["predictions"]
        answer = body(evaluation(api, model, later, threshold=threshold))
        assert answer["metrics"]["accuracy"] == pytest.approx(
            np.equal(chosen, data["band"][1:]).mean()
        )
        assert counts(answer) == {"unknown_class": 1}
        accuracies.add(answer["metrics"]["accuracy"])
    assert len(accuracies) == 2
    problem(evaluation(api, model, later, interval=0.9), 422, "no_interval")


def test_drift_is_the_population_stability_index(api):
    def drawn(seed, rows, shift=0, shares=(0.5, 0.3, 0.2), rare=0.04, holes=0):
        random = np.random.default_rng(seed)
        return {
            "moved": random.normal(shift, 1, rows).tolist(),
            "still": random.exponential(1, rows).tolist(),
            "kind": random.choice(["a", "b", "c"], rows, p=shares).tolist(),
            "flag": (random.random(rows) > rare).tolist(),
            "holed": [None if one < holes else one + 1 for one in random.random(rows).tolist()],
            "y": random.normal(size=rows).tolist(),
        }

    def index(then, now):
        p, q = (np.unique(one, return_counts=True)[1] / len(one) for one in (then, now))
        return (q - p) @ np.log(q / p)

    then, now = drawn(1, 2000), drawn(2, 1500, 0.7, (0.2, 0.3, 0.5), 0.3, 0.2)
    model = train(api, upload(api, then), "y")["model"]
    drift = {one["input"]: one["psi"] for one in body(evaluation(api, model, now))["drift"]}
    assert [*drift.values()] == sorted(drift.values(), reverse=True)
    for name in ("moved", "still"):
        cuts = np.quantile(then[name], np.arange(1, 10) / 10, method="lower")
        bins = (cuts.searchsorted(one[name]) for one in (then, now))
        assert drift[name] == pytest.approx(index(*bins))
    for name in ("kind", "flag"):
        assert drift[name] == pytest.approx(index(then[name], now[name]))
    assert drift["still"] < 0.03 < 1 < drift["holed"]


def samples(text):
    families = text_string_to_metric_families(text)
    return {
        (s.name, *map(s.labels.get, ("model", "code"))): s.value
        for f in families
        for s in f.samples
    }


def test_metrics_count_each_model_s_doubtful_rows_on_every_route(api, dataset):
    name, spec = unique(), {"missing": "impute", "unknown_category": "average"}
    train(api, dataset, "price", inputs=["sqft", "frame"], model=name, **spec)

    def counted():
        found = samples(api.get("/metrics").text)
        warned = [
            found["fitline_model_warned_rows_total", name, code] for code in Tally._fields[1:]
        ]
        return [found["fitline_model_rows_total", name, None], *warned]

    predict(api, name, [{"sqft": 2000, "frame": "steel"}])
    assert counted() == [1, 0, 0, 0]
    predict(api, f"{name}:1", [{"sqft": 1, "frame": "straw"}, {"sqft": None, "frame": None}])
    assert counted() == [3, 1, 1, 1]
    file = "sqft,frame\n1,steel\n2,steel\n2000,straw\n"
    assert api.post("/predict/file", params={"model": name}, content=file).status_code == 200
    inputs = [
        {"name": "sqft", "shape": [1], "datatype": "FP64", "data": [1]},
        {"name": "frame", "shape": [1], "datatype": "BYTES", "data": ["steel"]},
    ]
    body(api.post(f"/v2/models/{name}/infer", json={"inputs": inputs}))
    assert counted() == [7, 4, 1, 2]


def test_the_names_that_are_counted_apart_are_bounded():
    metrics = counting.Metrics()
    for number in [*range(counting.MAX_MODELS + 50), 0]:
        metrics.count_rows_now(f"m{number}", Tally(1))
    found = samples(metrics.exposition(None).decode())
    rows = {key[1]: count for key, count in found.items() if key[0] == "fitline_model_rows_total"}
    assert (len(rows), rows["m0"], rows["(other)"]) == (counting.MAX_MODELS + 1, 2, 50)


@pytest.mark.parametrize("column", ["x", "day", "y"])
def test_a_stray_cell_costs_only_its_row(api, column):
    days = [f"2024-01-{day:02}" for day in (1, 5, 9, 11, 20, 30)]
    table = {"x": [1, 4, 2, 8, 5, 7], "day": days, "y": [2, 9, 3, 15, 12, 13]}
    model = train(api, upload(api, table), "y", missing="impute")["model"]
    judged = body(evaluation(api, model, table | {column: ["oops", *table[column][1:]]}))
    right = body(evaluation(api, model, {name: cells[1:] for name, cells in table.items()}))
    assert (judged["metrics"], counts(judged)) == (right["metrics"], {"wrong_type": 1})
    problem(evaluation(api, model, table | {column: list("abcdef")}), 422, "wrong_type")


def test_codes_that_were_read_as_numbers_are_levels(api):
    dataset = upload(api, "zip,y\n00501,1\n00501,3\n10001,10\n10001,12\n")
    later = upload(api, "zip,y\n501,2\n10001,11\n,5\n")
    run = train(api, dataset, "y", validation={"dataset": later["id"]})
    judged = body(evaluation(api, run["model"], later))["metrics"]
    assert (judged["rows"], judged["rmse"]) == (2, pytest.approx(0, abs=1e-12))
