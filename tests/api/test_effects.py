"""Effects over HTTP: as /predict explains them, through an export, and of the release's models."""

import json
import shutil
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
