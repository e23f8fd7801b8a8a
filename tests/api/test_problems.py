import json
import re

import pytest

from app.api.validation import PATTERNS_IN_WORDS
from tests.support import body, houses, problem, upload


@pytest.fixture(scope="module")
def request_for(api):
    dataset = upload(api, houses())
    return lambda **more: json.dumps({"dataset": dataset["id"], "target": "price", **more})


@pytest.mark.parametrize(
    "content_type", [None, "application/x-www-form-urlencoded", "text/plain", "multipart/form-data"]
)
def test_json_is_read_whatever_the_content_type(api, request_for, content_type):
    headers = {"content-type": content_type} if content_type else {}
    body(api.post("/runs?wait=30", content=request_for(), headers=headers), 202)


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"solvr": {}}, "solvr", "Did you mean 'solver'?"),
        (
            {"solver": {"kind": "gradient_descent", "learningrate": 1}},
            "solver.learningrate",
            "Did you mean 'learning_rate'?",
        ),
        ({"solver": {"kind": "closed_form", "tolerance": 0}}, "solver.tolerance", "are kind."),
        ({"solver": {"kind": "closedform"}}, "solver", "Did you mean 'closed_form'?"),
        ({"solver": {}}, "solver", "`kind`"),
        ({"solver": "auto"}, "solver", "JSON object"),
        ({"featurizer": {"kind": "custom"}}, "featurizer.features", "required"),
        ({"featurizer": {"kind": "polynomial", "degree": 0}}, "featurizer.degree", "equal to 1"),
        ({"featurizer": {"kind": "polynomial", "degree": [1, 99]}}, "featurizer.degree.1", "99"),
        ({"penalty": {"strength": float("nan")}}, "penalty.strength", "NaN"),
        ({"validation": {"folds": 3, "holdout": 0.2}}, "validation", "exactly one"),
        ({"seed": 10**400}, "seed", "less than"),
        ({"model": "a/b"}, "model", "pattern"),
    ],
)
def test_an_invalid_field_is_named(api, request_for, fields, field, words):
    document = problem(api.post("/runs", content=request_for(**fields)), 422)
    assert document["field"] == field
    assert words in document["detail"]
    assert [error["field"] for error in document["errors"]] == [field]


def test_every_wrong_field_is_listed_with_words_of_its_own(api, request_for):
    wrong = {
        "inputs": [7] * 1_000,
        "solver": {"kind": "gradient_descent", "learning_rate": -1, "batch_size": 0},
        "model": "ames prices",
        "missing": "guess",
        "validation": {"holdout": 20},
        "seed": -1,
    }
    response = api.post("/runs?wait=-1", content=request_for(**wrong))
    document = problem(response, 422, "invalid_request")
    errors = {error["field"]: error["detail"] for error in document["errors"]}
    assert document["field"] == next(iter(errors))
    assert errors.keys() == {
        *(f"inputs.{place}" for place in range(50)),
        *("wait", "solver.learning_rate", "solver.batch_size", "model", "missing"),
        *("validation.holdout", "seed"),
    }
    assert errors["validation.holdout"] == "`validation.holdout` should be less than 1 (it is 20)."
    assert "letters, digits" in errors["model"]
    assert "A-Z" not in response.text


def test_each_pattern_of_the_api_has_plain_words(api):
    patterns = re.findall(r'"pattern": ?("(?:[^"\\]|\\.)*")', api.get("/openapi.json").text)
    assert set(map(json.loads, patterns)) == PATTERNS_IN_WORDS.keys()


def test_a_field_that_the_data_refutes_is_listed_too(api, request_for):
    document = problem(api.post("/runs", content=request_for(target="prize")), 422)
    assert document["errors"] == [{"field": "target", "detail": document["detail"]}]


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"null", b"[]", b"7", b"\xff\xfe", b"[" * 100_000, b'{"\\ud800": 1}', b"9" * 9_000],
    ids=lambda content: repr(content[:12]),
)
def test_a_body_that_is_no_json_object_is_refused(api, content):
    problem(api.post("/runs", content=content), 422)


@pytest.mark.parametrize("text", ["\0", "a\0b", "\ud800", "x" * 100_000], ids=lambda t: repr(t[:4]))
@pytest.mark.parametrize("field", ["dataset", "target", "filter", "weights", "model"])
def test_no_text_earns_a_server_error(api, request_for, field, text):
    response = api.post("/runs", content=request_for(**{field: text}))
    assert response.status_code in (404, 422)
    assert len(problem(response, response.status_code)["detail"]) < 1_000


def test_a_huge_json_body_is_too_large(api):
    problem(api.post("/runs", content=b" " * 3_000_000), 413, "body_too_large")


@pytest.mark.parametrize(
    "query",
    ["limit=0", f"limit={10**30}", f"after={10**30}", "after=x", "status=done", "model=%00"],
)
def test_an_invalid_query_option_is_named(api, query):
    assert problem(api.get(f"/runs?{query}"), 422)["field"] == query.split("=")[0]


@pytest.mark.parametrize("wait", ["-1", "301", "nan", "inf"])
def test_wait_is_bounded(api, wait):
    assert problem(api.get(f"/runs/any?wait={wait}"), 422)["field"] == "wait"


def test_a_misspelt_query_option_gets_a_suggestion(api):
    response = api.post("/datasets?delimeter=;&nme=a", content=b"a\n1\n")
    document = problem(response, 422, "unknown_option")
    assert [error["field"] for error in document["errors"]] == ["delimeter", "nme"]
    assert "Did you mean 'delimiter'?" in document["detail"]


def test_unknown_routes_and_methods_are_problems_too(api):
    problem(api.get("/nope"), 404, "not_found")
    problem(api.get("/runs/%00"), 404)
    problem(api.get("/runs/%ff%ed%a0%80"), 404)
    response = api.patch("/runs/any")
    problem(response, 405, "method_not_allowed")
    assert response.headers["allow"] == "DELETE, GET"
