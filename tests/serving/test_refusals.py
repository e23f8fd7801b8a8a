"""Requests and rows that have no answer."""

import json

import pytest

from tests.serving.homes import NEW, ROW
from tests.support import body, predict, problem, train, upload

ABSENT = "absent"
BAD_CELLS = [
    ("plain", "sqft", ABSENT, "missing_input", "'sqft'"),
    ("plain", "sqft", "null", "missing_input", "'sqft'"),
    ("plain", "frame", "null", "missing_input", "'frame'"),
    ("plain", "frame", '" "', "missing_input", "'frame'"),
    ("functions", "pool", "null", "missing_input", "'pool'"),
    *[
        (kind, "sqft", cell, "wrong_type", "'sqft'")
        for kind in ("plain", "lenient")
        for cell in (
            *("true", '"big"', '"NaN"', '"inf"', '"1_000"', '"1e999"', "[1]", "{}"),
            *("NaN", "Infinity", "-Infinity", "1e999", "9" * 400, "9" * 5000),
        )
    ],
    ("plain", "pool", "2", "wrong_type", "'pool'"),
    ("plain", "pool", '"yes"', "wrong_type", "'pool'"),
    ("plain", "sold", "20240101", "wrong_type", "'sold'"),
    ("plain", "sold", '"01/02/2024"', "wrong_type", "'sold'"),
    ("lenient", "frame", "5", "wrong_type", "'frame'"),
    ("lenient", "frame", "NaN", "wrong_type", "'frame'"),
    ("plain", "frame", '"Steel"', "unknown_category", "Did you mean 'steel'"),
    ("zips", "zip", "12345", "unknown_category", "'zip' has the level '12345'"),
    ("learned", "frame", '"straw"', "unknown_category", "'straw'"),
    ("binary", "frame", '"straw"', "unknown_category", "'straw'"),
    ("logged", "sqft", "0", "non_finite_feature", "log(sqft)"),
    ("lenient", "sqft", "-1", "non_finite_feature", "log(sqft)"),
    ("sextic", "year", "1e200", "non_finite_feature", "year^2"),
    ("logged", "beds", "1e6", "non_finite_prediction", "beds"),
    ("plain", "beds", "1e308", "non_finite_prediction", "beds"),
]


@pytest.mark.parametrize(
    ("kind", "column", "cell", "code", "named"), BAD_CELLS, ids=lambda v: v[:18]
)
def test_a_bad_row_is_named(api, model, kind, column, cell, code, named):
    bad = {name: value for name, value in (ROW | {column: "CELL"}).items() if name != column}
    bad |= {} if cell == ABSENT else {column: "CELL"}
    columns = {name: [ROW[name], value] for name, value in bad.items()}
    for inputs, row in [
        ({"rows": [bad]}, 0),
        ({"rows": [ROW, ROW, bad, ROW]}, 2),
        ({"columns": columns}, 0 if cell == ABSENT else 1),
    ]:
        content = json.dumps({"model": model(kind), **inputs}).replace('"CELL"', cell)
        detail = problem(api.post("/predict", content=content), 422, code)["detail"]
        assert f"row {row}," in detail
        assert named in detail


@pytest.mark.parametrize(
    ("kind", "column", "cell"),
    [
        ("plain", "sqft", "big"),
        ("plain", "sqft", None),
        ("plain", "frame", "sqft"),
        ("zips", "zip", 1),
    ],
)
def test_a_bad_cell_is_the_field_at_fault(api, model, kind, column, cell):
    bad = ROW | {column: cell}
    for inputs, field in [
        ({"rows": [ROW, bad]}, f"rows.1.{column}"),
        ({"columns": {name: [ROW[name], bad[name]] for name in ROW}}, f"columns.{column}.1"),
    ]:
        answer = api.post("/predict", json={"model": model(kind), **inputs})
        assert problem(answer, 422)["field"] == field


@pytest.mark.parametrize("change", [{"sqft": "x"}, {"sqft": float("nan")}, {"frame": "straw"}])
def test_a_bad_row_deep_in_a_large_batch(api, model, change):
    rows = NEW * 200
    rows[7_654] = ROW | change
    content = json.dumps({"model": model("plain"), "rows": rows})
    assert "row 7654," in problem(api.post("/predict", content=content), 422)["detail"]


@pytest.mark.parametrize(
    ("kind", "fields", "code", "named"),
    [
        ("plain", {"intervall": 0.9}, "unknown_field", "Did you mean 'interval'"),
        ("plain", {"interval": 95}, "invalid_request", "interval"),
        ("plain", {"interval": True}, "invalid_request", "interval"),
        ("plain", {"interval": float("nan")}, "invalid_request", "interval"),
        ("plain", {"explain": "yes"}, "invalid_request", "explain"),
        ("plain", {"model": 1}, "invalid_request", "model"),
        ("plain", {"rows": None}, "invalid_request", "exactly one"),
        ("plain", {"columns": {}}, "invalid_request", "exactly one"),
        ("plain", {"rows": ROW}, "invalid_request", "list of objects"),
        ("plain", {"rows": [ROW, [1]]}, "invalid_request", "row 1"),
        ("plain", {"rows": None, "columns": ROW}, "invalid_request", "object of lists"),
        ("plain", {"rows": None, "columns": [1]}, "invalid_request", "object of lists"),
        ("weighted", {"rows": [{"sqtf": 1}]}, "missing_input", "'sqtf'"),
        ("weighted", {"rows": [{"SQFT": 1, "Sqft": 2}]}, "ambiguous_input", "'SQFT', 'Sqft'"),
        (
            "logged",
            {"rows": None, "columns": {"sqft": [1, 2], "beds": [1]}},
            "unequal_columns",
            "'beds' has 1",
        ),
        ("plain", {"threshold": 0.5}, "no_threshold", "regression"),
        ("classes", {"threshold": 0.5}, "no_threshold", "3 classes"),
        ("binary", {"threshold": 1.5}, "invalid_request", "threshold"),
        ("binary", {"interval": 0.9}, "no_interval", "classifier"),
        ("classes", {"interval": 0.9, "rows": []}, "no_interval", "classifier"),
        ("weighted", {"interval": 0.9, "rows": [{"sqft": 1}]}, "missing_input", "'trust'"),
        ("weighted", {"interval": 0.9, "rows": [ROW | {"trust": 0}]}, "missing_input", "'trust'"),
    ],
)
def test_a_misused_field_is_named(api, model, kind, fields, code, named):
    content = json.dumps({"model": model(kind), "rows": [ROW], **fields})
    assert named in problem(api.post("/predict", content=content), 422, code)["detail"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"[]",
        b"null",
        b'{"\xff": 1}',
        b'{"model": "\xff"}',
        b'{"model": "MODEL", "rows": [{"sqft": "\xff"}]}',
        b'{"model": "MODEL", "columns": {"\xff": [1]}}',
        b'{"model": "MODEL", "rows": [{"sqft": "\\ud800"}]}',
        b'{"model": "MODEL", "rows": [{"sqft": 1, "x": ' + b"[" * 100_000,
        b'{"model": "MODEL", "rows": [{"sqft": ' + b"[" * 900 + b"]" * 900 + b"}]}",
    ],
    ids=lambda content: ascii(content[:45]),
)
def test_a_body_that_is_no_request(api, model, content):
    problem(
        api.post("/predict", content=content.replace(b"MODEL", model("weighted").encode())), 422
    )


def test_unknown_options_models_and_methods(api, model):
    request = {"model": model("plain"), "rows": [ROW]}
    problem(api.post("/predict?interval=0.9", json=request), 422, "unknown_option")
    for ref in ["nothing", model("plain") + "7", model("plain") + ":1", "", "a\0"]:
        problem(api.post("/predict", json=request | {"model": ref}), 404, "model_not_found")
    problem(api.get("/predict"), 405)


def test_the_stated_limits(api, model):
    chunks = (b" " * 2**20 for _ in range(65))
    assert "67,108,864" in problem(api.post("/predict", content=chunks), 413)["detail"]
    request = {"model": model("weighted"), "columns": {"sqft": [1] * 1_000_001}}
    assert "1,000,000" in problem(api.post("/predict", json=request), 413)["detail"]
    columns = {name: [2] * 700_000 for name in ("year", "beds")}
    request = {"model": model("sextic"), "columns": columns, "explain": True}
    problem(api.post("/predict", json=request), 413, "answer_too_large")


def test_a_code_without_its_quotes_must_spell_a_level(api):
    depots = upload(api, "depot,y\n00417,1\n41700,5\n00417,2\n41700,6\n")
    name = train(api, depots, "y", inputs=["depot"])["model"]
    assert predict(api, name, [{"depot": 41700}])["predictions"] == pytest.approx([5.5])
    assert predict(api, name, [{"depot": 417}])["predictions"] == pytest.approx([1.5])
    refused = api.post("/predict", json={"model": name, "rows": [{"depot": 418}]})
    assert body(refused, 422)["code"] == "wrong_type"
