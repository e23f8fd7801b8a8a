from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.support import ENDLESS, body, costs, events, houses, problem, submit, train, upload


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, houses())


@pytest.fixture(scope="module")
def run(api, dataset):
    solver = {"kind": "gradient_descent", "learning_rate": 0.01, "tolerance": 0}
    return train(api, dataset, "price", solver=solver | {"max_iterations": 2_500})


def stream(api, run, **headers):
    with api.stream("GET", f"/runs/{run['id']}/events", headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        return list(events(response))


def points(received):
    return [data for name, _, data in received if name == "cost"]


def test_a_late_subscriber_gets_the_whole_history(api, run):
    received = stream(api, run)
    assert (received[0], received[-1]) == (("status", None, run), ("end", "1:999999999", run))
    assert points(received) == costs(api, run)
    assert [id for _, id, _ in received[:-1] if id] == [f"1:{number}" for number in range(2_501)]


@pytest.mark.parametrize(("last", "first"), [("1:0", 1), ("1:1700", 1701), ("7:1700", 0)])
def test_a_subscriber_resumes_within_the_same_attempt(api, run, last, first):
    assert points(stream(api, run, **{"Last-Event-ID": last})) == costs(api, run)[first:]


def test_only_a_subscriber_that_has_had_the_end_is_told_to_stay_away(api, run):
    name, id, _ = stream(api, run, **{"Last-Event-ID": "1:2500"})[-1]
    assert name == "end"
    response = api.get(f"/runs/{run['id']}/events", headers={"Last-Event-ID": id})
    assert (response.status_code, response.content) == (204, b"")


def test_a_malformed_event_id_is_refused(api, run):
    response = api.get(f"/runs/{run['id']}/events", headers={"Last-Event-ID": "seven"})
    assert problem(response, 422)["field"] == "Last-Event-ID"


def test_subscribers_who_join_a_live_run_at_any_time_each_get_every_point_once(
    api, service, dataset
):
    run = submit(api, dataset, "price", solver=ENDLESS)
    with ExitStack() as stack, httpx.Client(base_url=service.url, trust_env=False) as client:
        subscribers = []
        for _ in range(5):
            response = stack.enter_context(client.stream("GET", f"/runs/{run['id']}/events"))
            coming, received = events(response), []
            # Each waits for a point that did not exist when it joined.
            known = len(costs(api, run))
            while len(points(received)) <= known:
                received.append(next(coming))
            subscribers.append((received, coming))
        assert body(api.post(f"/runs/{run['id']}/cancel"))["status"] == "cancelled"
        for received, coming in subscribers:
            received += coming
            assert points(received) == costs(api, run)
            assert ("status", "running") in [(name, x.get("status")) for name, _, x in received]
            assert "progress" in [name for name, _, _ in received]
            assert (received[-1][0], received[-1][2]["status"]) == ("end", "cancelled")


def test_more_waiters_than_threads_hold_nothing_up(api, service, dataset):
    run = submit(api, dataset, "price", solver=ENDLESS)
    limits = httpx.Limits(max_connections=None)
    with (
        httpx.Client(base_url=service.url, limits=limits, timeout=90, trust_env=False) as client,
        ThreadPoolExecutor(80) as pool,
    ):
        waiters = [pool.submit(client.get, f"/runs/{run['id']}?wait=80") for _ in range(80)]
        train(api, dataset, "price")
        assert not any(waiter.done() for waiter in waiters)
        body(api.post(f"/runs/{run['id']}/cancel"))
        assert {body(waiter.result())["status"] for waiter in waiters} == {"cancelled"}
