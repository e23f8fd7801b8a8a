"""What the API offers to those who browse: names, search, and a run as it was asked for."""

import numpy as np
import pytest

from app.client import Client
from tests.support import body, ended, estimates, houses, problem, submit, train, unique, upload


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, houses())


def test_a_dataset_is_named_and_says_how_it_was_read(api, service):
    sent = {"content": "a;b\n1,5;-200\n2,5;3\n", "params": {"missing": "-200"}}
    made = body(api.post("/datasets", **sent), 201)
    assert made["options"]["missing"] == ["-200"]
    assert made["columns"][0]["reading"]["decimal"] == ","
    path = f"/datasets/{made['id']}"
    with Client(service.url) as client:
        assert client.rename_dataset(made["id"], " Sales ").name == "Sales"
    assert body(api.get(path)) == made | {"name": "Sales"}
    assert body(api.patch(path, json={"name": None})) == made
    problem(api.patch("/datasets/absent", json={"name": "x"}), 404, "dataset_not_found")
    assert problem(api.patch(path, json={"name": "x" * 256}), 422)["field"] == "name"


def test_a_name_that_could_never_be_looked_up_is_refused(api):
    path = f"/datasets/{upload(api, houses())['id']}"
    for send, url in ((api.patch, path), (api.post, f"{path}/derive")):
        assert problem(send(url, json={"name": "a\0b"}), 422, "invalid_request")["field"] == "name"


def test_runs_are_found_by_part_of_a_name(api):
    name, table = unique("Prices"), unique("Homes")
    run = train(api, upload(api, houses(), name=table), "price", model=name)

    def found(text):
        return [one["id"] for one in body(api.get("/runs", params={"search": text}))["items"]]

    for text in (name[2:].upper(), f" {table.lower()} ", run["id"][:12]):
        assert found(text) == [run["id"]]
    assert found(f"%{name}") == found(f"_{name[1:]}") == []


def test_default_inputs_follow_the_other_options(api):
    table = upload(api, houses() | {"rare": [1.5, None, None] * 15 + [2.5, 3.5]})
    path = f"/datasets/{table['id']}/inputs"
    options = {"target": "price", "offset": "log(SQFT)", "cluster": "frame"}
    found = body(api.get(path, params=options))
    assert (found["inputs"], found["task"]) == (["beds"], "regression")
    assert train(api, table, **options)["spec"]["inputs"] == ["beds"]
    found = body(api.get(path, params={"target": "frame", "featurizer": "auto"}))
    assert (found["inputs"][-1], found["task"]) == ("rare", "classification")


def test_a_queued_run_keeps_the_defaults_that_its_featurizer_implies(start_service):
    service = start_service(FITLINE_TRAINERS=0)
    table = houses()
    table["sqft"][0] = None
    asked = {"featurizer": {"kind": "auto", "pairs": 0}}
    run = submit(service.api, upload(service.api, table), "price", **asked)
    start_service("worker", **service.environment | {"FITLINE_TRAINERS": 1})
    run = ended(service.api, run)
    assert run["request"] == {"dataset": run["spec"]["dataset"], "target": "price", **asked}
    assert body(service.api.get(f"/models/{run['model']}"))["metrics"]["rows"] == len(table["sqft"])


@pytest.mark.parametrize(
    "penalty",
    [None, {"strength": 2}, {"strength": 2e4, "l1_ratio": 1}, {"strength": 1e9, "l1_ratio": 1}],
)
def test_a_surface_has_its_minimum_where_the_fit_ends(api, dataset, penalty):
    run = train(api, dataset, "price", inputs=["sqft"], penalty=penalty)
    fitted = estimates(body(api.get(f"/models/{run['model']}")))
    minimum = body(api.get(f"/runs/{run['id']}/surface"))["minimum"]
    np.testing.assert_allclose(minimum, [fitted["intercept"], fitted["sqft"]], rtol=1e-6)


def test_a_search_marks_the_simplest_of_those_that_tie(api):
    line = upload(api, {"x": list(range(30)), "y": [x * x for x in range(30)]})
    run = train(api, line, "y", featurizer={"kind": "polynomial", "degree": [4, 3, 2, 1]})
    assert [one["degree"] for one in run["candidates"] if one["chosen"]] == [2]
