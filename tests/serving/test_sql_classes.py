"""A classifier's SQL: its threshold and its probabilities, held against /predict."""

import csv
from decimal import Decimal

import numpy as np
import pytest

from tests.support import predict, problem, train, upload

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=400)
NOISY = X + RANDOM.normal(size=400)
DATA = {
    "x": X.tolist(),
    "text": np.where(NOISY > 0, 'it\'s "bad"', "sound").tolist(),
    "flag": (NOISY > 0).tolist(),
    "three": np.take([0.1, 2, 3], np.digitize(NOISY, [-1, 1])).tolist(),
    "many": [f"c{place % 130}" for place in range(400)],
}
ROWS = [{"x": x} for x in [*X[:40].tolist(), 30.0, -800.0, 800.0, 1e40, -1e40]]


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, DATA)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("text", {"positive_class": 'it\'s "bad"', "threshold": 0.2}),
        ("flag", {"positive_class": False}),
        ("flag", {"threshold": 0}),
        ("flag", {"threshold": 1}),
        ("three", {"task": "classification"}),
        ("many", {"penalty": {"strength": 0.1}}),
    ],
)
def test_labels_and_probabilities(api, dataset, database, target, options):
    ref = train(api, dataset, target, inputs=["x"], **options)["model"]
    expected, rows = predict(api, ref, ROWS), [*ROWS, {"x": None}]
    labels = [*expected["predictions"], None]
    assert _plain(database.predict(api, ref, rows, x="double precision")) == labels

    query = {"format": "sql", "dialect": database.dialect, "probabilities": True}
    sql = api.get(f"/models/{ref}/export", params=query).text
    found = database.run(sql, rows, {"x": "double precision"})
    scored = api.post(f"/predict/file?model={ref}&probabilities=true", json=ROWS).text
    assert database.names == next(csv.reader([scored.splitlines()[0]]))[:-2]
    assert _plain(row[1] for row in found) == labels
    assert set(found.pop()) == {None}
    for row, wanted in zip(found, expected["probabilities"], strict=True):
        assert row[2:] == pytest.approx(wanted, rel=1e-9, abs=1e-300)


def _plain(values):
    return [float(one) if isinstance(one, Decimal) else one for one in values]


def test_probabilities_need_a_classifier_and_sql(api, model):
    for query in ("format=sql&probabilities=true", "probabilities=true"):
        refusal = problem(api.get(f"/models/{model('plain')}/export?{query}"), 422)
        assert refusal["field"] == "probabilities"
