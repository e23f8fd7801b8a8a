"""The service as ordinary clients call it, each with its own defaults."""

import json
from pathlib import Path

import pytest

from tests.support import body, unique

PROGRAMS = Path(__file__).parent / "programs"


def test_javas_default_client_posts(run, program, service, line):
    request = json.dumps({"model": line, "rows": [{"x": 10}]})
    java = [program("java"), "-XX:TieredStopAtLevel=1", PROGRAMS / "Post.java"]
    printed = run(*java, f"{service.url}/datasets", "x\n1\n2\n", f"{service.url}/predict", request)
    dataset, answer = map(json.loads, printed.splitlines())
    assert (dataset["rows"], answer["predictions"]) == (2, [pytest.approx(21)])


@pytest.mark.parametrize(
    "header", ["Expect:", "Expect: 100-continue", "Transfer-Encoding: chunked"]
)
def test_curl_posts_while_it_offers_http_2(run, program, service, tmp_path, header):
    (tmp_path / "file").write_text("x\n" + "1.5\n" * 300_000)
    curl = [program("curl"), "--silent", "--http2", "--header", header]
    printed = run(*curl, "--data-binary", "@file", f"{service.url}/datasets")
    assert json.loads(printed)["rows"] == 300_000


def test_a_generated_client_uploads_trains_exports_and_predicts(
    run, python_clients, service, tmp_path
):
    document = body(service.api.get("/openapi.json"))
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    # The hooks only format the code.
    (tmp_path / "config.yml").write_text("post_hooks: []")
    options = ["--path", "openapi.json", "--config", "config.yml", "--meta", "none"]
    run(python_clients / "openapi-python-client", "generate", *options)
    made = {file.stem for file in tmp_path.glob("fitline_client/api/*/[a-z]*.py")}
    routes = [route for path in document["paths"].values() for route in path.values()]
    assert made == {route["operationId"] for route in routes}

    printed = run(python_clients / "python", PROGRAMS / "generated.py", service.url, unique())
    assert json.loads(printed) == {
        "predictions": pytest.approx([53, 100, 100, 100]),
        "runs": 2,
        "coefficients": 3,
        "wrong": ["model", "seed"],
    }


def test_tritons_client_predicts(run, python_clients, service, line):
    address = service.url.removeprefix("http://")
    printed = run(python_clients / "python", PROGRAMS / "triton.py", address, *line.split(":"))
    found = json.loads(printed)
    assert (found["ready"], found["inputs"]) == ([True] * 3, ["x"])
    assert found["predictions"] == pytest.approx([21, 41] * 4)
    status, message = found["refusal"]
    assert (status, "'x'" in message) == ("400", True), message
