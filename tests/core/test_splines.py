"""A spline's predictions between and beyond the rows that it was fitted to."""

import json

import numpy as np
import pandas as pd
import pytest

from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from tests.core.in_process import fitted


def custom(*features):
    return {"kind": "custom", "features": list(features)}


def predicted(predictor, **columns):
    return Predicting(predictor).predict(columns, len(next(iter(columns.values())))).values


def test_a_spline_is_flat_beyond_the_data_but_a_stored_one_goes_on_straight():
    x = np.linspace(0, 2, 50)
    model = fitted({"x": x, "y": x**3}, featurizer=custom("spline(x, 6)")).model
    new = np.array([-9, 0, 1, 2, 52.0])
    assert predicted(model.predictor, x=new) == pytest.approx([0, 0, 1, 8, 8])
    document = json.loads(model.predictor.to_json())
    del document["terms"][1]["factors"][0]["flat"]
    older = Predictor.from_json(json.dumps(document).encode())
    assert predicted(older, x=new) == pytest.approx([0, 0, 1, 8, 8 + 12 * 50], abs=1e-9)


@pytest.mark.parametrize(
    "features",
    [["spline(day, 20)"], ["spline(day, 20)", "fourier(day, 365.25, 2)"], ["smooth(day)"]],
)
def test_the_next_half_year_of_bike_rentals(reference, features):
    rentals = pd.read_csv(reference / "real" / "bike_day.csv")["cnt"].to_numpy()
    day = 14_975.0 + np.arange(731)
    outcome = fitted({"day": day[:549], "y": rentals[:549]}, featurizer=custom(*features))
    errors = predicted(outcome.model.predictor, day=day[549:]) - rentals[549:]
    assert np.abs(errors).mean() < rentals[549:].mean() / 2


@pytest.mark.parametrize("penalty", [None, {"strength": [1e-9, 1e-6]}])
def test_the_empty_corners_of_a_product(reference, penalty):
    homes = pd.read_csv(reference / "real" / "kc_house_data.csv")[::4]
    data = {"lat": homes["lat"], "long": homes["long"], "y": homes["price"]}
    featurizer = custom("spline(lat, 6)", "spline(long, 6)", "spline(lat, 6)*spline(long, 6)")
    data = {name: values.to_numpy() for name, values in data.items()}
    model = fitted(data, featurizer=featurizer, target_transform="log", penalty=penalty).model
    lat, long = np.mgrid[47:48:40j, -123:-121:40j].reshape(2, -1)
    prices = predicted(model.predictor, lat=lat, long=long)
    assert 1e4 < prices.min() < prices.max() < 1e7
    assert model.report.metrics.r2 > 0.4
    assert "loose_spline" in [note.code for note in model.report.warnings]


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "gamma", "quantile", "huber"])
def test_a_loose_product_is_the_same_in_any_units_and_answers_in_its_corners(kind):
    rng = np.random.default_rng(0)
    a, across = rng.uniform(-1, 1, (2, 600))
    data, featurizer = {"a": a, "b": a + across / 3}, custom("spline(a, 6)*spline(b, 6)")
    y = np.exp(np.sin(2 * a) + 0.1 * rng.normal(size=600))
    new = {"a": np.append(a, [-1, 1]), "b": np.append(data["b"], [1, -1])}
    found = []
    for unit in (1e-5, 1e6):
        model = fitted(data | {"y": unit * y}, featurizer=featurizer, family={"kind": kind}).model
        assert "loose_spline" in [note.code for note in model.report.warnings]
        assert model.report.metrics.r2 > 0.9
        answer = Predicting(model.predictor).predict(new, 602)
        assert not answer.bad.any()
        found.append(answer.values / unit)
    assert found[0] == pytest.approx(found[1], rel=1e-4)
    assert np.abs(found[0]).max() < 2 * y.max()
