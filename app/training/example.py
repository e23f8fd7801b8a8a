"""Loads the example of `fitline serve --example`, which the examples in /docs refer to."""

import json
import random
import time

from app.backend import Backend
from app.core.errors import NotFoundError
from app.core.request.spec import GradientDescent, RunSpec
from app.store import datasets, models, runs
from app.store.paging import Paging
from app.tables import ReadOptions
from app.training.intake import Upload, add_dataset
from app.training.pool import TrainerPool
from app.training.submit import submit

DATASET = "example-houses"
RUN = "example-run"
MODEL = "house-price"
ROW = {"sqft": 1650}
# One input and plain gradient descent give the dashboard a cost curve and contours to show.
REQUEST = RunSpec(
    dataset=DATASET,
    target="price",
    inputs=["sqft"],
    solver=GradientDescent(learning_rate=0.1),
    model=MODEL,
)


def load_example(backend: Backend) -> bool:
    """Fills an empty store, and says whether the example's model exists."""
    database, one = backend.database, Paging(limit=1)
    if not any(page(database, one).items for page in (datasets.page, runs.page, models.live_page)):
        # The idempotency keys let several replicas do this at once.
        upload = Upload(DATASET, "houses", ReadOptions(), idempotency_key=DATASET)
        add_dataset(backend, upload, [_houses().encode()])
        pool = TrainerPool(backend)
        submit(pool, RUN, REQUEST, RUN)
        with pool.running(1):
            while not runs.get(database, RUN).has_ended:
                time.sleep(0.01)
    try:
        return models.get(database, MODEL).run == RUN
    except NotFoundError:
        return False


def example_call(url: str, *, needs_key: bool) -> str:
    key = ' -H "Authorization: Bearer $FITLINE_KEY"' if needs_key else ""
    return f"curl {url}/predict{key} -d '{json.dumps({'model': MODEL, 'rows': [ROW]})}'"


def _houses() -> str:
    generator = random.Random(0)
    premiums = {"brick": 12_000, "steel": 25_000, "timber": 0}
    lines = ["sqft,beds,baths,frame,price"]
    for _ in range(500):
        sqft = round(generator.triangular(600, 4_500, 1_600))
        beds = max(1, round(sqft / 700 + generator.gauss(0, 0.8)))
        baths = max(1, round(beds * 0.6 + generator.gauss(0, 0.6)))
        frame = generator.choice(list(premiums))
        price = 60_000 + 130 * sqft + 4_000 * beds + 9_000 * baths + premiums[frame]
        lines.append(f"{sqft},{beds},{baths},{frame},{round(generator.gauss(price, 25e3), -2):.0f}")
    return "\n".join(lines) + "\n"
