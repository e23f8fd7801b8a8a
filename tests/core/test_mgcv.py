"""Smooths against R's mgcv 1.9.4, which also chooses its penalties by REML.

mgcv's curves are thin-plate splines and fitline's are piecewise linear, so the two can agree only
to a fraction of a standard error. A random effect is the same model in both.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from app.core.inference.effects import effects_of
from app.core.model.explain import Explaining
from tests.core.in_process import column, fitted
from tests.core.panels import curves

MGCV = json.loads((Path(__file__).parent / "cases" / "mgcv.json").read_text())
FEATURES = ["treated", "smooth(a)", "smooth(b)", "smooth(group)"]
GRID = np.arange(1, 20) / 20


@pytest.mark.parametrize("kind", MGCV)
def test_agreement_with_mgcv(kind):
    family = None if kind == "binomial" else {"kind": kind}
    featurizer = {"kind": "custom", "features": FEATURES}
    outcome, known = fitted(curves(), kind, featurizer=featurizer, family=family), MGCV[kind]
    effects = effects_of(Explaining(outcome.model.predictor)).effects
    effects = {one.inputs[0]: one for one in effects}

    for name in "ab":
        own, errors = effects[name], np.array(known[name]["error"])
        distances = (np.interp(GRID, own.grid[0], own.effect) - known[name]["effect"]) / errors
        assert np.abs(distances).max() < 1
        assert np.sqrt(np.mean(distances**2)) < 0.5
        our_errors = np.interp(GRID, own.grid[0], np.subtract(own.upper, own.effect)) / 1.96
        # fitline's prior also allows a random walk in the level, which widens its bands.
        assert 0.9 < our_errors.mean() / errors.mean() < 1.4

    by_level = dict(zip(effects["group"].grid[0], effects["group"].effect, strict=True))
    levels = np.array([by_level[level] for level in sorted(by_level)])
    # mgcv's REML also follows how the IRLS weights move with the penalty, which matters for
    # classes.
    slack = 0.05 if kind == "binomial" else 0.02
    assert levels - levels.mean() == pytest.approx(known["group"], abs=slack)

    estimate, error = known["treated"]
    assert column(outcome)[1] == pytest.approx(estimate, abs=0.1 * error)
    assert column(outcome, "std_error")[1] == pytest.approx(error, rel=0.03)
