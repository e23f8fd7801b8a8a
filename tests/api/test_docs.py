import re

import pytest

from tests.support import body, problem


@pytest.fixture(scope="module")
def document(api):
    return body(api.get("/openapi.json"))


def operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield method, path, operation


def test_the_page_loads_nothing_from_elsewhere(api):
    addresses = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert len(addresses) >= 2
    for address in addresses:
        assert address.startswith("/")
        assert api.get(address).status_code == 200


def test_a_newcomer_finds_a_file_picker_and_an_authorize_button(document):
    content = document["paths"]["/datasets"]["post"]["requestBody"]["content"]
    assert next(iter(content.values()))["schema"]["properties"]["file"]["format"] == "binary"
    assert document["components"]["securitySchemes"]["key"]["scheme"] == "bearer"


def test_every_route_has_a_summary_and_its_errors(document):
    assert "HTTPValidationError" not in document["components"]["schemas"]
    for _, path, operation in operations(document):
        assert operation["summary"]
        if not path.startswith("/v2"):
            assert "application/problem+json" in operation["responses"]["422"]["content"], path


def test_every_route_refuses_an_unknown_query_option(api, document):
    for method, path, _ in operations(document):
        response = api.request(method, re.sub(r"\{\w+\}", "1", path) + "?misspelt=1")
        if not path.startswith("/v2"):
            assert problem(response, 422, "unknown_option")["field"] == "misspelt", path


def examples(holder):
    named = [example["value"] for example in holder.get("examples", {}).values()]
    return named or ([holder["example"]] if "example" in holder else [])


def test_the_examples_work_on_the_example_service(start_service, document):
    api = start_service("--example").api
    ours = [
        (method, path, operation)
        for method, path, operation in operations(document)
        if operation["tags"][0] in ("datasets", "runs", "models", "service")
    ]
    for method, path, operation in sorted(ours, key=lambda each: each[0] == "delete"):
        given = {"path": {}, "query": {}, "header": {}}
        for parameter in operation.get("parameters", []):
            assert examples(parameter) or not parameter["required"], (path, parameter["name"])
            for value in examples(parameter)[:1]:
                given[parameter["in"]][parameter["name"]] = value
        bodies = [
            {"json" if kind == "application/json" else "content": value}
            for kind, holder in operation.get("requestBody", {}).get("content", {}).items()
            for value in examples(holder)
        ]
        assert bodies or "requestBody" not in operation, path
        for sent in bodies or [{}]:
            url = path.format(**given["path"])
            response = api.request(method, url, params=given["query"], **sent)
            assert response.is_success, (path, response.text)
            if (method, path) == ("post", "/runs"):
                assert response.json()["status"] == "succeeded"
