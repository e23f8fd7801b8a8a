"""A run's events in the browser's own EventSource."""

from tests.support import costs, houses, train, upload

FOLLOW = """(address) => new Promise((resolve) => {
    const source = new EventSource(address);
    const seen = { cost: 0, end: 0 };
    for (const name in seen) source.addEventListener(name, () => (seen[name] += 1));
    source.onerror = () => (source.readyState === source.CLOSED || seen.end > 1) && resolve(seen);
})"""


def test_an_event_source_stops_after_the_end(visit, service, api):
    run = train(api, upload(api, houses()), "price", solver={"kind": "gradient_descent"})
    seen = visit(service).evaluate(FOLLOW, f"/runs/{run['id']}/events")
    assert seen == {"cost": len(costs(api, run)), "end": 1}
