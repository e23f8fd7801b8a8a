"""Effects over HTTP: as /predict explains them, through an export, and of the release's models."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from tests.support import body, houses, predict, problem, train, unique, upload

STORED = Path(__file__).parent.parent / "stored" / "format_1"


@pytest.fixture(scope="module")
def model(api):
    data = houses(60)
    data["baseline"] = [row % 4 == 0 for row in range(60)]
    data["sold"] = [f"2024-{1 + row % 11:02}-{1 + row % 27:02}" for row in range(60)]
    features = ["poly(sqft, sold, 2)", "frame", "baseline", "month(sold)"]
    spec = {"featurizer": {"kind": "custom", "features": features}, "standard_errors": "hc3"}
    return train(api, upload(api, data), "price", offset="1000*beds", **spec)["model"]


def test_a_grid_can_be_predicted_and_explained(api, model):
    answer = body(api.get(f"/models/{model}/effects"))
    assert answer["effects"][0]["inputs"] == ["sqft"]
    [effect] = [one for one in answer["effects"] if one["inputs"] == ["sold"]]
    assert effect["grid"][0][0] == "2024-01-01"
    row = {"sqft": 1650, "frame": "steel", "baseline": True, "beds": 3}
    explained = predict(
        api, model, [row | {"sold": day} for day in effect["grid"][0]], explain="inputs"
    )
    shares = explained["contributions"]
    assert [*shares[0]] == [
        "baseline",
        "sqft",
        "sold",
        "sqft, sold",
        "frame",
        "baseline (2)",
        "offset",
    ]
    assert (shares[0]["baseline"], shares[0]["offset"]) == (answer["baseline"], 3000)
    assert [one["sold"] for one in shares] == pytest.approx(effect["effect"])
    assert [sum(one.values()) for one in shares] == pytest.approx(explained["predictions"], 1e-13)
    assert (
        "intercept"
        in predict(api, model, [row | {"sold": "2024-02-02"}], explain=True)["contributions"][0]
    )
    assert len(body(api.get(f"/models/{model}/effects?limit=2"))["effects"]) == 2
    refused = api.post("/predict", json={"model": model, "rows": [row], "explain": "input"})
    assert "'inputs'" in problem(refused, 422, "invalid_request")["detail"]


def test_classes_are_explained_each_apart(api):
    name = train(api, upload(api, houses(90)), "frame", inputs=["sqft", "beds"])["model"]
    answer = predict(api, name, [{"sqft": 1650, "beds": 2}], explain="inputs")
    odds = np.exp([sum(shares.values()) for shares in answer["contributions"][0].values()])
    assert odds / odds.sum() == pytest.approx(answer["probabilities"][0])
    effects = body(api.get(f"/models/{name}/effects"))
    assert (
        {*effects["baseline"]}
        == {one["class"] for one in effects["effects"]}
        == {"steel", "timber"}
    )


def test_effects_survive_an_export_and_a_damaged_one_is_refused(api, model):
    export, name = body(api.get(f"/models/{model}/export")), unique()
    body(api.post("/models", params={"name": name}, json=export), 201)
    assert body(api.get(f"/models/{name}/effects")) == body(api.get(f"/models/{model}/effects"))
    predictor = export["predictor"]
    effects, trained = predictor["effects"], predictor["distributions"]
    for damage in [
        {"effects": effects | {"means": effects["spreads"]}},
        {"effects": effects | {"roots": effects["means"]}},
        {"distributions": trained | {"shares": trained["quantiles"]}},
        {"distributions": None},
    ]:
        damaged = export | {"predictor": predictor | damage}
        problem(api.post("/models", params={"name": name}, json=damaged), 422, "invalid_model")


def test_the_release_s_models_get_effects_while_their_rows_are_there(start_service, tmp_path):
    expected = json.loads((STORED / "expected.json").read_text())
    api = start_service(FITLINE_DATA_DIR=shutil.copytree(STORED / "data", tmp_path / "data")).api
    for name in expected["predictions"]:
        old = body(api.get(f"/models/{name}"))
        effects = body(api.get(f"/models/{name}/effects"))["effects"]
        assert predict(api, name, expected["rows"], explain="inputs")["contributions"]
        if name == "line":
            spec = body(api.get(f"/runs/{old['run']}"))["spec"] | {"model": "anew"}
            again = train(api, **spec)["model"]
            [anew] = body(api.get(f"/models/{again}/effects"))["effects"]
            for field in ("importance", "p_value", "effect", "lower"):
                assert effects[0][field] == pytest.approx(anew[field])

    export = (STORED / "line.export.json").read_bytes()
    body(api.post("/models", params={"name": "imported"}, content=export), 201)
    problem(api.get("/models/imported/effects"), 422, "no_effects")
    request = {"model": "imported", "rows": expected["rows"], "explain": "inputs"}
    problem(api.post("/predict", json=request), 422, "no_effects")


def test_a_surface_spans_a_number_that_also_has_levels(api):
    # The commonest sizes are all small.
    sizes = [*range(200), *range(200), *range(200, 2000, 20)]
    ages = [row % 7 for row in range(len(sizes))]
    data = {
        "size": sizes,
        "age": ages,
        "y": [s * a + s % 3 for s, a in zip(sizes, ages, strict=True)],
    }
    featurizer = {"kind": "custom", "features": ["smooth(category(size))", "size*age"]}
    model = train(api, upload(api, data), "y", featurizer=featurizer)["model"]
    effects = body(api.get(f"/models/{model}/effects"))["effects"]
    [(along, _)] = [one["grid"] for one in effects if one["inputs"] == ["size", "age"]]
    assert (along[0], along[-1]) == (0, 1980)
    assert len(along) < 30


def places(rows=1_500):
    """Homes along a diagonal, so that two corners of the map are empty."""
    random = np.random.default_rng(0)
    lat, zip_code = random.random(rows), 98_001 + 7 * random.integers(0, 30, rows)
    long, income = lat + random.normal(0, 0.15, rows), random.exponential(50, rows)
    holes = random.random(rows) < 0.1
    y = 3 * lat - long + 2 * lat * long + 4 * holes + random.normal(0, 0.3, rows)
    columns = {"lat": lat, "long": long, "zip": zip_code, "income": np.where(holes, None, income)}
    return {name: values.tolist() for name, values in (columns | {"y": y}).items()}


PLACES = places()
FEATURES = {
    "smooth": ["smooth(lat)", "smooth(long)", "smooth(lat, long)", "smooth(zip)", "smooth(income)"],
    "products": ["income", "long", "zip", "lat", "lat*long"],
}


@pytest.fixture(scope="module", params=FEATURES)
def located(api, request):
    featurizer = {"kind": "custom", "features": FEATURES[request.param]}
    return train(api, upload(api, PLACES), "y", featurizer=featurizer, missing="impute")["model"]


def effects_by_inputs(api, model, **query):
    answer = body(api.get(f"/models/{model}/effects", params=query))
    return {tuple(one["inputs"]): one for one in answer["effects"]}


def summed(api, model, rows, inputs):
    usual = {"lat": 0.5, "long": 0.5, "zip": 98_001, "income": 50}
    shares = predict(api, model, [usual | row for row in rows], explain="inputs")["contributions"]
    own = [name for name in shares[0] if set(name.split(", ")) <= set(inputs)]
    return [sum(one[name] for name in own) for one in shares]


def nearest_shares(effect):
    nearest = [
        abs(np.subtract.outer(PLACES[name], grid)).argmin(axis=1)
        for name, grid in zip(effect["inputs"], effect["grid"], strict=True)
    ]
    shape = [*map(len, effect["grid"])]
    return np.bincount(np.ravel_multi_index(nearest, shape), minlength=np.prod(shape)) / 1_500


def test_inputs_add_up_their_effects(api, located):
    for inputs in (("long", "lat"), ("lat", "zip"), ("lat", "long", "zip")):
        [(found, effect)] = effects_by_inputs(api, located, inputs=inputs).items()
        assert found == inputs
        if len(inputs) == 2:
            points, values = product(*effect["grid"]), effect["effect"]
            assert effect["share"] == pytest.approx(nearest_shares(effect))
        else:
            assert effect["grid"] == []
            points, values = (
                zip(*effect["sample"]["values"], strict=True),
                effect["sample"]["effect"],
            )
        rows = [dict(zip(inputs, point, strict=True)) for point in points]
        assert values == pytest.approx(summed(api, located, rows, inputs))
        trained = [{name: PLACES[name][row] for name in inputs} for row in range(1_500)]
        assert effect["importance"] == pytest.approx(np.std(summed(api, located, trained, inputs)))
    refused = api.get(f"/models/{located}/effects", params={"inputs": "latt"})
    assert "Did you mean 'lat'" in problem(refused, 422, "unknown_column")["detail"]


def test_effects_say_where_the_rows_and_the_gaps_lie(api, located):
    effects = effects_by_inputs(api, located)
    for inputs, slack in [(("lat",), 0.003), (("zip",), 1e-12), (("lat", "long"), 1e-12)]:
        assert effects[inputs]["share"] == pytest.approx(nearest_shares(effects[inputs]), abs=slack)
    assert 0 in effects["lat", "long"]["share"]
    assert (effects["zip",]["axes"], effects["lat",]["axes"]) == (["levels"], ["numbers"])
    income = effects["income",]
    assert income["missing"]["share"] == PLACES["income"].count(None) / 1_500
    assert sum(income["share"]) + income["missing"]["share"] == pytest.approx(1)
    [explained] = summed(api, located, [{"income": None}], ["income"])
    assert income["missing"]["effect"] == pytest.approx(explained)
    assert income["missing"]["lower"] <= income["missing"]["effect"] <= income["missing"]["upper"]


def test_inputs_are_combined_after_the_dataset_is_gone(api):
    dataset = upload(api, PLACES)
    featurizer = {"kind": "custom", "features": ["lat", "long", "lat*long"]}
    model = train(api, dataset, "y", featurizer=featurizer, absorb=["zip"])["model"]
    [before] = effects_by_inputs(api, model, inputs=["long", "lat"]).values()
    api.delete(f"/datasets/{dataset['id']}")
    [after] = effects_by_inputs(api, model, inputs=["long", "lat"]).values()
    assert (after["effect"], after["importance"]) == (before["effect"], None)
    assert after["share"] == pytest.approx(before["share"])
    absorbed = effects_by_inputs(api, model)["zip",]
    assert absorbed["share"] == pytest.approx(nearest_shares(absorbed))
    assert "missing" not in absorbed


def test_a_model_without_the_newer_summaries_has_shares_and_drift(api, located):
    export, name = body(api.get(f"/models/{located}/export")), unique()
    for field in ("percentiles", "codes", "pairs"):
        del export["predictor"]["distributions"][field]
    body(api.post("/models", params={"name": name}, json=export), 201)
    effects = effects_by_inputs(api, name)
    assert effects["lat",]["share"] == pytest.approx(nearest_shares(effects["lat",]), abs=0.02)
    assert effects["lat", "long"]["share"] is None
    answer = body(api.post(f"/models/{name}/evaluate", json={"dataset": upload(api, PLACES)["id"]}))
    assert answer["drift"][0]["psi"] < 1e-6
