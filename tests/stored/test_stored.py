"""What each released format stored opens whole today."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.serving.lookup import Lookup, exported_table
from tests.stored.write_store import table
from tests.support import body, predict, train, upload

FORMATS = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def assert_holds(now, then):
    """Later versions may add fields to an answer, but keep every one that it had."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for one, other in zip(now, then, strict=True):
            assert_holds(one, other)
    else:
        assert now == then


def assert_predicts(api, name, rows, options, then):
    now = predict(api, name, rows, **options)
    for key in then.keys() & {"predictions", "lower", "upper", "probabilities"}:
        if key == "predictions" and "classes" in then:
            assert now[key] == then[key]
        else:
            np.testing.assert_allclose(now[key], then[key], rtol=1e-12)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_store_and_its_exports_open(start_service, tmp_path, folder):
    expected = json.loads((folder / "expected.json").read_text())
    api = start_service(FITLINE_DATA_DIR=shutil.copytree(folder / "data", tmp_path / "data")).api
    for path, then in expected["answers"].items():
        assert_holds(body(api.get(path)), then)
    for name, (options, then) in expected["predictions"].items():
        assert_predicts(api, name, expected["rows"], options, then)
        scored = api.post(f"/predict/file?model={name}&reasons=1", json=expected["rows"])
        assert "reason_1" in scored.text
        assert api.get(f"/models/{name}/export?format=table").status_code in (200, 422)
        export = (folder / f"{name}.export.json").read_bytes()
        copy = body(api.post("/models", params={"name": f"imported-{name}"}, content=export), 201)
        assert copy["intervals"] == body(api.get(f"/models/{name}"))["intervals"]
        stored = json.loads(export)["predictor"]
        assert bool(copy["intervals"]) == bool(stored["uncertainty"] or stored.get("calibration"))
        assert_predicts(api, f"imported-{name}", expected["rows"], options, then)
    for name in ("line", "imported-line"):
        found = [*map(Lookup(exported_table(api, name)).total, expected["rows"])]
        assert found == pytest.approx(predict(api, name, expected["rows"])["predictions"])
    longer = upload(api, table(2), extends=expected["dataset"])
    assert longer["rows"] == 90
    assert train(api, longer, "price", inputs=["sqft"], model="line")["model"] == "line:3"
