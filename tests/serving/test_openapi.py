"""The service against its own description."""

import subprocess
import sys

import pytest

from app.api.examples import RUNS
from tests.serving.homes import NEW, ROW
from tests.support import body


@pytest.fixture(scope="module")
def described(api):
    return body(api.get("/openapi.json"))


def validator(described, schema):
    jsonschema = pytest.importorskip("jsonschema_rs")
    return jsonschema.validator_for(schema | {"components": described["components"]})


def test_predict_takes_what_its_schema_says(api, model, described):
    """The route reads its body without the class that describes it, so they could drift apart."""
    schema = described["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    takes = validator(described, schema["schema"])
    for field in [*schema["schema"]["properties"].keys() - {"model", "rows", "columns"}, "other"]:
        for value in [None, True, 0, 1, 0.5, -0.5, 2, "0.5", [0.5], {}]:
            kind = "binary" if field == "threshold" else "plain"
            request = {"model": model(kind), "rows": [ROW], field: value}
            assert api.post("/predict", json=request).is_success == takes.is_valid(request), request


def test_predict_answers_what_its_schema_says(api, model, described):
    schema = described["components"]["schemas"]["PredictionAnswer"]
    fields = set()
    for kind, interval in [("plain", 0.9), ("binary", None), ("classes", None)]:
        rows = [*NEW, ROW | {"sqft": 1e4}]
        request = {"model": model(kind), "rows": rows, "explain": True, "interval": interval}
        request["reasons"] = 2
        answer = body(api.post("/predict", json=request))
        validator(described, schema).validate(answer)
        fields |= answer.keys()
    assert fields == schema["properties"].keys()


def test_the_examples_work_and_fuzzing_finds_no_fault(start_service, described, tmp_path):
    service = start_service("--example", FITLINE_TRAINERS=1)
    service.api.post("/runs?wait=60", json=RUNS["simplest"]["value"])
    for path, query in [
        ("/predict", {}),
        ("/predict/file", {"model": "house-price"}),
        ("/models", {"name": "copy"}),
        ("/v2/models/{name}/infer", {}),
    ]:
        content = described["paths"][path]["post"]["requestBody"]["content"]
        given = content.get("application/json") or content["text/csv"]
        examples = [one["value"] for one in given.get("examples", {}).values()]
        for example in examples or [given["example"]]:
            sent = {"content" if isinstance(example, str) else "json": example}
            response = service.api.post(path.format(name="house-price"), params=query, **sent)
            assert response.is_success, response.text

    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    command += ["--checks", f"{checks},response_schema_conformance", "--seed", "1"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "8", "--no-color"]
    command += ["--generation-database", "none", "--suppress-health-check", "all"]
    # Deletions come last, so that the other routes meet the example's dataset, run and model.
    for methods in ("--exclude-method", "--include-method"):
        run = subprocess.run(
            [*command, methods, "DELETE"], cwd=tmp_path, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout + run.stderr
