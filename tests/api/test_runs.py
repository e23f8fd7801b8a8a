import gzip
import time

import pytest

from tests.support import (
    ENDLESS,
    body,
    costs,
    ended,
    everything,
    finish,
    houses,
    problem,
    started,
    submit,
    train,
    unique,
    upload,
)

TEXTBOOK = {"kind": "gradient_descent", "learning_rate": 0.1}


@pytest.fixture
def dataset(api):
    return upload(api, houses())


def test_a_run_fills_in_its_defaults_and_makes_a_model(api, dataset):
    run = train(api, dataset, "price")
    assert run["spec"]["inputs"] == ["sqft", "beds", "frame"]
    assert (run["spec"]["model"], run["spec"]["task"]) == (run["id"], "regression")
    assert (run["model"], run["attempt"], run["progress"]) == (f"{run['id']}:1", 1, 1)
    assert (run["converged"], run["error"]) == (True, None)
    assert run["created_at"] <= run["started_at"] <= run["finished_at"]
    assert [point["cost"] for point in costs(api, run)] == [pytest.approx(run["cost"])]
    assert body(api.get(f"/runs/{run['id']}")) == run


def test_every_iteration_is_stored(api, dataset):
    solver = TEXTBOOK | {"max_iterations": 10_000, "tolerance": 0}
    run = train(api, dataset, "price", solver=solver)
    assert [point["iteration"] for point in costs(api, run)] == list(range(10_001))
    assert run["iterations"] == 10_000


def test_a_diverged_run_keeps_its_costs_and_its_surface(api, dataset):
    run = finish(api, dataset, "price", inputs=["sqft"], solver=TEXTBOOK | {"learning_rate": 3})
    assert (run["status"], run["error"]["code"], run["model"]) == ("failed", "diverged", None)
    points = costs(api, run)
    assert points[-1]["cost"] > points[0]["cost"]
    surface = body(api.get(f"/runs/{run['id']}/surface"))
    assert surface["names"] == ["intercept", "sqft"]
    assert surface["path"][0] == points[0]["coefficients"]


def test_only_two_coefficients_have_a_surface(api, dataset):
    problem(api.get(f"/runs/{train(api, dataset, 'price')['id']}/surface"), 422, "no_surface")


def test_what_the_columns_rule_out_makes_no_run(api, dataset):
    def post(**request):
        return api.post("/runs", json={"dataset": dataset["id"], "target": "price", **request})

    assert "'price'" in problem(post(target="prize"), 422)["detail"]
    assert problem(post(dataset="nope"), 404, "dataset_not_found")["field"] == "dataset"
    assert problem(post(validation={"dataset": ""}), 404)["field"] == "validation.dataset"
    assert everything(api, "/runs", dataset=dataset["id"]) == []


def test_wait_gives_up_and_cancel_ends_the_run(api, dataset):
    run = submit(api, dataset, "price", wait=0.3, solver=ENDLESS)
    assert run["status"] in ("queued", "running")
    started(api, run)
    problem(api.delete(f"/runs/{run['id']}"), 409, "run_unfinished")

    cancelled = body(api.post(f"/runs/{run['id']}/cancel"))
    assert (cancelled["status"], cancelled["model"]) == ("cancelled", None)
    history = costs(api, run)
    time.sleep(0.3)
    assert (ended(api, run), costs(api, run)) == (cancelled, history)


def test_a_long_run_does_not_hold_up_a_short_one(api, dataset):
    long = started(api, submit(api, dataset, "price", solver=ENDLESS))
    train(api, dataset, "price")
    assert body(api.get(f"/runs/{long['id']}"))["status"] == "running"
    body(api.post(f"/runs/{long['id']}/cancel"))


def test_an_ended_run_ignores_cancel_and_its_model_outlives_it(api, dataset):
    run = train(api, dataset, "price")
    assert body(api.post(f"/runs/{run['id']}/cancel")) == run
    assert api.delete(f"/runs/{run['id']}").status_code == 204
    for path in ("", "/costs", "/events", "/surface"):
        problem(api.get(f"/runs/{run['id']}{path}"), 404, "run_not_found")
    problem(api.post(f"/runs/{run['id']}/cancel"), 404)
    problem(api.delete(f"/runs/{run['id']}"), 404)
    assert body(api.get(f"/models/{run['model']}"))["run"] == run["id"]


def test_lists_filter_and_page(api, dataset):
    name = unique()
    first, second = (train(api, dataset, "price", model=name) for _ in range(2))
    failed = finish(api, dataset, "price", filter="sqft < 0")
    assert everything(api, "/runs", dataset=dataset["id"], limit=1) == [failed, second, first]
    assert everything(api, "/runs", dataset=dataset["id"], status="failed") == [failed]
    assert everything(api, "/runs", model=name) == [second, first]
    assert everything(api, "/runs", model=f"{name}:1") == [first]


def test_stated_limits_hold(start_service):
    api = start_service(
        FITLINE_TRAINERS=0,
        FITLINE_MAX_QUEUED_RUNS=2,
        FITLINE_MAX_UPLOAD_BYTES=5_000,
        FITLINE_MAX_FEATURES=6,
    ).api
    large = b"x\n" + b"1\n" * 2_000_000
    for content in (large, iter([large]), gzip.compress(large), large[:5_002]):
        problem(api.post("/datasets", content=content), 413, "too_large")
    request = {"dataset": upload(api, houses())["id"], "target": "price"}
    wide = request | {"featurizer": {"kind": "polynomial", "degree": 5}}
    problem(api.post("/runs", json=wide), 422, "too_many_features")

    queued = [body(api.post("/runs", json=request), 202) for _ in range(2)]
    refused = api.post("/runs", json=request)
    problem(refused, 429, "queue_full")
    assert refused.headers["retry-after"]
    assert body(api.post(f"/runs/{queued[0]['id']}/cancel"))["status"] == "cancelled"
    body(api.post("/runs", json=request), 202)
