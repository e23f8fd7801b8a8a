from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import (
    body,
    everything,
    houses,
    predict,
    problem,
    train,
    train_model,
    unique,
    upload,
)


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, houses())


@pytest.fixture
def name():
    return unique()


def versions(api, name):
    listed = everything(api, f"/models/{name}/versions", limit=2)
    return [(model["version"], model["live"]) for model in listed]


def test_a_later_version_goes_live_only_when_asked(api, dataset, name):
    train(api, dataset, "price", model=name)
    train(api, dataset, "price", model=name, inputs=["sqft"])
    assert versions(api, name) == [(2, False), (1, True)]

    promoted = body(api.put(f"/models/{name}/live", json={"version": 2}))
    assert promoted == body(api.get(f"/models/{name}")) == body(api.get(f"/models/{name}:2"))
    assert [each["name"] for each in promoted["coefficients"]] == ["intercept", "sqft"]

    train(api, dataset, "price", model=name, promote=True)
    assert versions(api, name) == [(3, True), (2, False), (1, False)]
    assert [each["version"] for each in everything(api, "/models") if each["name"] == name] == [3]


def test_a_model_that_did_not_converge_does_not_replace_a_live_one(api, dataset, name):
    slow = {"kind": "gradient_descent", "learning_rate": 1e-6, "max_iterations": 5}
    for _ in range(2):
        run = train(api, dataset, "price", model=name, promote=True, solver=slow)
        assert "not_converged" in [warning["code"] for warning in run["warnings"]]
    assert versions(api, name) == [(2, False), (1, True)]


def test_a_version_number_is_never_reused(api, dataset, name):
    for _ in range(2):
        train(api, dataset, "price", model=name)
    problem(api.delete(f"/models/{name}:1"), 409, "version_is_live")
    assert api.delete(f"/models/{name}:2").status_code == 204
    problem(api.put(f"/models/{name}/live", json={"version": 2}), 404, "model_not_found")
    assert versions(api, name) == [(1, True)]

    assert api.delete(f"/models/{name}").status_code == 204
    problem(api.get(f"/models/{name}:1"), 404)
    train(api, dataset, "price", model=name)
    assert versions(api, name) == [(3, True)]


def test_racing_runs_and_promotions_leave_one_live_version(api, dataset, name):
    train(api, dataset, "price", model=name)

    def race(_):
        train(api, dataset, "price", model=name, promote=True)
        body(api.put(f"/models/{name}/live", json={"version": 1}))
        body(api.get(f"/models/{name}"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(race, range(16)))
    assert sorted(versions(api, name)) == [(number, number == 1) for number in range(1, 18)]


@pytest.mark.parametrize("ref", ["nope", "nope:1", "a:b", "a:", "a:0", f"a:{10**30}", "%00", "é"])
def test_an_unknown_or_malformed_reference_is_not_found(api, ref):
    for path in ("", "/versions", "/diagnostics"):
        problem(api.get(f"/models/{ref}{path}"), 404)
    problem(api.put(f"/models/{ref}/live", json={"version": 1}), 404)
    problem(api.delete(f"/models/{ref}"), 404)


def test_evaluating_on_the_training_rows_gives_the_training_metrics(api, dataset):
    model = train_model(api, dataset, "price")
    path = f"/models/{model['name']}/evaluate"
    metrics = body(api.post(path, json={"dataset": dataset["id"]}))["metrics"]
    assert metrics["rmse"] == pytest.approx(model["metrics"]["rmse"], rel=1e-9)
    problem(api.post(path, json={"dataset": "nope"}), 404, "dataset_not_found")
    problem(api.post(path, json={"dataset": upload(api, {"other": [1, 2]})["id"]}), 422)


def test_evaluating_tells_of_rows_left_out(api, dataset):
    path = f"/models/{train(api, dataset, 'price', inputs=['sqft'])['model']}/evaluate"
    assert body(api.post(path, json={"dataset": dataset["id"]}))["warnings"] == []
    holed = upload(api, {"sqft": [1000, None, 2000], "price": [2e5, 3e5, 4e5]})
    [warning] = body(api.post(path, json={"dataset": holed["id"]}))["warnings"]
    assert warning["code"] == "rows_dropped"
    assert "'sqft' (1)" in warning["detail"]


def test_a_version_in_place_of_the_name_to_promote_is_explained(api, dataset):
    ref = train(api, dataset, "price")["model"]
    refusal = problem(api.put(f"/models/{ref}/live", json={"version": 1}), 404)
    assert f"PUT /models/{ref.partition(':')[0]}/live" in refusal["detail"]


def test_ids_and_references_lose_their_outer_spaces(api, dataset, name):
    padded = f" {dataset['id']} "
    run = train(api, padded, "price", inputs=["sqft"], model=f"{name}\n")
    assert (run["spec"]["dataset"], run["model"]) == (dataset["id"], f"{name}:1")
    assert body(api.get(f"/runs/ {run['id']} ")) == run
    assert everything(api, "/runs", dataset=padded, model=f" {name}") == [run]
    body(api.post(f"/models/ {name}:1 /evaluate", json={"dataset": padded}))
    assert predict(api, f" {name} ", [{"sqft": 1650}])["model"] == run["model"]
    assert upload(api, houses(), extends=padded)["extends"] == dataset["id"]


def test_the_range_of_a_timestamp_is_shown_as_dates(api):
    sold = ["2024-01-31", "2024-03-01T08:30:00Z", "2024-02-10", "2024-02-11"]
    dataset = upload(api, {"sold": sold, "x": [1, 2, 4, 3], "y": [1, 5, 2, 7]})
    time, number = train_model(api, dataset, "y")["inputs"]
    assert (time["earliest"], time["latest"]) == ("2024-01-31T00:00:00Z", sold[1])
    assert time["min"] == 19_753
    assert number.pop("reading") == {"type": "number"}
    assert number == {"name": "x", "type": "number", "min": 1, "max": 4}


def test_diagnostics_outlive_the_dataset(api):
    dataset = upload(api, houses())
    run = train(api, dataset, "price")
    assert api.delete(f"/datasets/{dataset['id']}").status_code == 204
    diagnostics = body(api.get(f"/models/{run['model']}/diagnostics"))
    assert sorted(diagnostics["actual"]) == sorted(houses()["price"])
