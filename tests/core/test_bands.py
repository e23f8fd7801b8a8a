"""Bands that `cut` makes: their levels, their gaps, and their smooths."""

import numpy as np
import pytest

from app.core.model.predict import Predicting
from tests.core.in_process import fitted, frame_of
from tests.core.test_expressions import custom


def predictions(outcome, **inputs):
    frame = frame_of(inputs)
    result = Predicting(outcome.model.predictor).predict(frame, len(next(iter(frame.values()))))
    return np.where(result.bad, np.nan, result.values)


def test_each_band_gets_the_mean_of_its_rows_and_gaps_are_a_level():
    age = [5, 17.9, 18, 29, 30, 44, 45, 100, np.nan, np.nan]
    y = [1, 3, 10, 12, 20, 22, 30, 32, 40, 42]
    outcome = fitted({"age": age, "y": y}, missing="impute", **custom("cut(age, 18, 30, 45)"))
    levels = [one.name.split(")=")[1] for one in outcome.model.report.coefficients[1:]]
    assert levels == ["[18, 30)", "[30, 45)", ">=45", "(missing)"]
    found = predictions(outcome, age=[-1e9, 18, 44.999, 45, np.nan])
    assert found == pytest.approx([2, 11, 21, 31, 41])


def test_a_smooth_shrinks_neighbouring_bands_together():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 30, 300)
    x = x[np.floor(x) != 12]
    data = {"x": x, "y": np.sin(x / 5) + generator.normal(size=len(x))}
    bands, centres = f"cut(x, {', '.join(map(str, range(1, 30)))})", np.arange(30) + 0.5
    ordered, unordered = (
        fitted(data, **custom(feature))
        for feature in (f"smooth({bands})", f"smooth(category({bands}))")
    )
    errors = [
        np.mean((predictions(one, x=centres) - np.sin(centres / 5)) ** 2)
        for one in (ordered, unordered)
    ]
    assert errors[0] < errors[1] / 2
    before, empty, after, same_band = predictions(ordered, x=[11.1, 12.5, 13.5, 13.9])
    assert (empty, same_band) == pytest.approx([(before + after) / 2, after])
