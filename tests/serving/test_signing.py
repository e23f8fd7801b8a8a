"""A constrained or banded model, as a reviewer gets it: over HTTP, in SQL and as a table."""

from datetime import date, timedelta
from itertools import pairwise

import numpy as np
import pytest

from tests.serving.homes import rows_of
from tests.serving.lookup import Lookup, exported_table
from tests.support import body, predict, train, upload

DIRECTIONS = {"size": "increasing", "shelf": "decreasing", "day": "increasing"}
GRIDS = {
    "size": [-1e9, -3, *np.linspace(0, 12, 25).tolist(), 40, 1e9],
    "shelf": [-50, 0, 1, 1.5, 2, 3, 3.5, 4, 5, 6, 1e6],
    "day": [str(date(2020, 1, 1) + timedelta(days)) for days in (-900, *range(0, 330, 11), 4_000)],
}


@pytest.fixture(scope="module")
def sales(api):
    """Five shelves' daily sales, which rise and fall with each input."""
    generator, (day, shelf) = np.random.default_rng(0), np.divmod(np.arange(1_000), 5)
    size, promoted = generator.uniform(0, 10, 1_000).round(2), generator.random(1_000) < 0.3
    sold = size * (1 + promoted) + 2 * np.sin(size) - shelf + 3 * (shelf == 2) + day / 30
    sold += 2 * np.sin(day / 9) + 2 * (day % 7 == 0) + generator.normal(size=1_000)
    columns = {
        "size": [None if row % 19 == 0 else one for row, one in enumerate(size.tolist())],
        "shelf": (shelf + 1).tolist(),
        "promoted": promoted.tolist(),
        "day": [str(date(2020, 1, 1) + timedelta(int(one))) for one in day],
    }
    return upload(api, columns | {"sold": sold.tolist()}), rows_of(columns)


@pytest.mark.parametrize("names", [["size", "shelf"], ["day"]])
def test_the_promise_holds_in_predictions_sql_and_the_table(api, database, sales, names):
    dataset, rows = sales
    monotone = {name: DIRECTIONS[name] for name in names}
    ref = train(api, dataset, "sold", featurizer={"kind": "auto"}, monotone=monotone)["model"]
    model, table = body(api.get(f"/models/{ref}")), exported_table(api, ref)
    assert model["monotone"] == monotone
    assert "smooth(size, promoted)" in [one["name"] for one in model["smooths"]]
    later = [rows[-1] | {"day": day} for day in ("2020-07-25", "2020-09-01", "2031-01-01")]
    for name in names:
        moved = [row | {name: x} for row in (*rows[:4], *later) for x in GRIDS[name]]
        served = predict(api, ref, moved)["predictions"]
        for values in (served, database.predict(api, ref, moved, day="timestamptz")):
            steps = np.diff(np.reshape(values, (-1, len(GRIDS[name]))))
            assert (steps * (1 if monotone[name] == "increasing" else -1)).min() > -1e-12
    if names == ["day"]:
        assert [*map(Lookup(table).total, moved)] == pytest.approx(served)


@pytest.mark.parametrize(
    "feature", ["2^size", "0.5^size", "not size > 5", "size > 5 and shelf > 1"]
)
def test_a_feature_that_cannot_turn_is_kept_monotone(api, sales, feature):
    custom, rows = {"kind": "custom", "features": [feature]}, [{"size": 1}, {"size": 9}]
    for way, rises in (("increasing", True), ("decreasing", False)):
        ref = train(api, sales[0], "sold", featurizer=custom, monotone={"size": way})["model"]
        low, high = predict(api, ref, [row | {"shelf": 2} for row in rows])["predictions"]
        assert high > low + 1 if rises else high == pytest.approx(low)


def test_values_that_differ_only_by_rounding_share_a_knot(api):
    generator = np.random.default_rng(0)
    before, tenths = generator.uniform(3, 200, 500).round(1), generator.integers(-5, 6, 500) / 10
    change = (before + tenths).round(1) - before
    target = np.sin(4 * tenths) + generator.normal(0, 0.3, 500)
    dataset = upload(api, {"x": change.tolist(), "y": target.tolist()})
    ref = train(api, dataset, "y", featurizer={"kind": "auto"})["model"]
    raw, rounded = (predict(api, ref, rows_of({"x": x.tolist()})) for x in (change, tenths))
    assert raw["predictions"] == pytest.approx(rounded["predictions"], abs=1e-9)
    assert [row["kind"] for row in exported_table(api, ref)].count("knot") == 11


def test_auto_lists_its_bands_as_cuts_that_a_custom_run_takes(api, sales):
    dataset, rows = sales
    spec = {"monotone": {"size": "increasing"}, "inputs": ["size", "shelf", "promoted", "day"]}
    ref = train(api, dataset, "sold", featurizer={"kind": "auto", "bands": 4}, **spec)["model"]
    features, table = body(api.get(f"/models/{ref}"))["features"], exported_table(api, ref)
    assert all(one.startswith("smooth(cut(") or one == "smooth(promoted)" for one in features)
    assert {one["kind"] for one in table[1:]} == {"band", "level", "missing"}
    assert "level_2" not in table[0] or not any(one["level_2"] for one in table)
    sizes = [one for one in table if one["effect"] == "size" and one["kind"] == "band"]
    assert len(sizes) == 4
    assert all(float(a["contribution"]) < float(b["contribution"]) for a, b in pairwise(sizes))
    assert all(len(one["level"].strip("<>=")) <= 3 for one in (sizes[0], sizes[-1]))

    custom = {"featurizer": {"kind": "custom", "features": features}, "missing": "impute"}
    again = train(api, dataset, "sold", monotone=spec["monotone"], **custom)["model"]
    first, second = (predict(api, one, rows)["predictions"] for one in (ref, again))
    assert second == pytest.approx(first, abs=0.3)


def test_no_basis_weight_has_a_ratio(api, homes):
    features = ["smooth(sqft)", "spline(year, 3)", "smooth(frame)", "pool"]
    ref = train(api, homes, "dear", featurizer={"kind": "custom", "features": features})["model"]
    model = body(api.get(f"/models/{ref}"))
    for one in model["coefficients"]:
        assert ("ratio" in one) == ("[" not in one["name"])
    assert [one["name"] for one in model["smooths"]] == ["smooth(sqft)", "smooth(frame)"]
    assert 0.9 < model["smooths"][0]["edf"] < 4
