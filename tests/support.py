"""Short ways for tests to call the API. Each asserts that the call went as its name says."""

import json
import random
import time
import uuid
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

# Runs for far longer than any test waits, so that it can be watched, cancelled or killed.
ENDLESS = {
    "kind": "gradient_descent",
    "learning_rate": 1e-9,
    "batch_size": 1,
    "max_iterations": 10_000_000,
    "tolerance": 0,
}


def unique(prefix="model"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def houses(rows=47, seed=0):
    """Generated columns: price is about 70,000 + 135·sqft, and more for steel."""
    generator = random.Random(seed)
    sqft = [generator.randrange(800, 4500) for _ in range(rows)]
    beds = [generator.randrange(1, 6) for _ in range(rows)]
    frame = [["brick", "steel", "timber"][row % 3] for row in range(rows)]
    price = [
        round(70_000 + 135 * area + 20_000 * (kind == "steel") + generator.gauss(0, 30_000))
        for area, kind in zip(sqft, frame, strict=True)
    ]
    return {"sqft": sqft, "beds": beds, "frame": frame, "price": price}


def body(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def problem(response, status, code=None):
    """The problem document of a refused call."""
    document = body(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert document["status"] == status
    assert document["detail"]
    assert document["code"] == code if code else document["code"], document
    return document


def upload(api, data, **options):
    """The dataset made of a path, bytes, CSV text, a dict of columns or a list of rows."""
    if isinstance(data, Path):
        data = data.read_bytes()
    elif isinstance(data, dict):
        data = json.dumps({"columns": data})
    elif isinstance(data, list):
        data = json.dumps(data)
    return body(api.post("/datasets", content=data, params=options), 201)


def submit(api, dataset, target, wait=0, **spec):
    """The run as it is after `wait` seconds or at its end. `dataset` is one, or its id."""
    dataset = dataset["id"] if isinstance(dataset, dict) else dataset
    request = {"dataset": dataset, "target": target, **spec}
    return body(api.post("/runs", json=request, params={"wait": wait}), 202)


def finish(api, dataset, target, **spec):
    """The ended run, whether or not it succeeded."""
    run = submit(api, dataset, target, wait=80, **spec)
    assert run["status"] not in ("queued", "running"), run
    return run


def train(api, dataset, target, **spec):
    """The run, which succeeded."""
    run = finish(api, dataset, target, **spec)
    assert run["status"] == "succeeded", run["error"]
    return run


def train_model(api, dataset, target, **spec):
    """The model version that a successful run made."""
    return body(api.get(f"/models/{train(api, dataset, target, **spec)['model']}"))


def estimates(model):
    return {each["name"]: each["estimate"] for each in model["coefficients"]}


def costs(api, run):
    return body(api.get(f"/runs/{run['id']}/costs"))["costs"]


def predict(api, model, rows, **options):
    return body(api.post("/predict", json={"model": model, "rows": rows, **options}))


def events(response):
    """The server-sent events of a streamed response, as (name, id, data)."""
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(":")
            fields[name] = value.removeprefix(" ")
        else:
            if "data" in fields:
                yield fields["event"], fields.get("id"), json.loads(fields["data"])
            fields = {}


def eventually(condition, seconds=30):
    """The first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s"
        # A long wait polls less often, as each poll takes CPU time from the low-priority trainers.
        time.sleep(min(0.02 + waited / 30, 0.2))
    return value


def started(api, run, attempt=1):
    """The run, once that attempt has recorded a point."""

    def check():
        now = body(api.get(f"/runs/{run['id']}"))
        assert now["status"] in ("queued", "running"), now
        return now if now["attempt"] == attempt and now["iterations"] is not None else None

    return eventually(check)


def ended(api, run):
    run = body(api.get(f"/runs/{run['id']}?wait=80"))
    assert run["status"] not in ("queued", "running"), run
    return run


def everything(api, path, **options):
    """The items of all of a list's pages."""
    page = body(api.get(path, params=options))
    rest = everything(api, path, **options | {"after": page["next"]}) if page["next"] else []
    return page["items"] + rest


def samples(api):
    """`/metrics`, keyed by each sample's name and its labels' values."""
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}


def stored_files(service):
    return set((service.data_dir / "datasets").glob("*.arrow*"))
