import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.serving.homes import NEW, ROW
from tests.support import predict, problem, train, upload


def csv_of(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def send(api, model, content, accept="*/*", **options):
    options = {"model": model, **options}
    return api.post("/predict/file", params=options, content=content, headers={"accept": accept})


def scored(api, model, content, **options):
    response = send(api, model, content, **options)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/csv")
    assert response.headers["fitline-model"] == model
    return list(csv.DictReader(io.StringIO(response.text, newline="")))


def written(method):
    file = io.BytesIO()
    getattr(pd.DataFrame(NEW), method)(file, index=False)
    return file.getvalue()


FILES = {
    "csv": lambda: csv_of(NEW),
    "gzip": lambda: gzip.compress(csv_of(NEW)),
    "json": lambda: json.dumps(NEW),
    "json lines": lambda: "\n".join(map(json.dumps, NEW)),
    "parquet": lambda: written("to_parquet"),
    "xlsx": lambda: written("to_excel"),
}


@pytest.mark.parametrize("fit", ["plain", "ridge"])
@pytest.mark.parametrize("kind", FILES)
def test_each_format_predicts_as_json_does(api, model, kind, fit):
    expected = predict(api, model(fit), NEW, interval=0.8)
    rows = scored(api, model(fit), FILES[kind](), interval=0.8)
    assert list(rows[0]) == [*ROW, "prediction", "lower", "upper", "error", "warning"]
    assert [row["frame"] for row in rows] == [row["frame"] for row in NEW]
    assert {row["error"] for row in rows} == {""}
    for ours, theirs in [("prediction", "predictions"), ("lower", "lower"), ("upper", "upper")]:
        np.testing.assert_allclose([float(row[ours]) for row in rows], expected[theirs], 1e-13)


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        ("text/csv;q=0.5, application/vnd.apache.parquet", parquet.read_table),
        ("application/vnd.apache.arrow.stream", lambda file: pa.ipc.open_stream(file).read_all()),
        ("application/vnd.apache.arrow.file", lambda file: pa.ipc.open_file(file).read_all()),
    ],
)
@pytest.mark.parametrize("kind", ["binary", "classes", "numbered classes"])
def test_typed_answers(api, model, kind, accept, read):
    rows = [*NEW, ROW | {"sqft": "=x"}]
    response = send(api, model(kind), csv_of(rows), accept, probabilities=True)
    assert response.headers["content-type"] == accept.split()[-1]
    table, expected = read(pa.BufferReader(response.content)), predict(api, model(kind), NEW)
    assert json.dumps(table["prediction"].to_pylist()) == json.dumps(
        [*expected["predictions"], None]
    )
    last = table[f"probability_{str(expected['classes'][-1]).lower()}"].to_pylist()
    assert last[:-1] == pytest.approx([row[-1] for row in expected["probabilities"]])
    assert table["sqft"][-1].as_py() == "=x"
    assert table["error"].null_count == len(NEW)


def test_each_bad_row_has_its_own_error(api, model):
    changes = {
        "'sqft' is missing": {"sqft": ""},
        "'big'": {"sqft": "big"},
        "'inf'": {"year": "inf"},
        "'straw'": {"frame": "straw"},
        "'12345'": {"zip": 12345},
        "log(beds)*log(sqft)": {"beds": 0},
        "beds/year": {"year": 0},
    }
    rows = scored(api, model("zips"), csv_of([*(ROW | one for one in changes.values()), ROW]))
    for named, row in zip(changes, rows[:-1], strict=True):
        assert named in row["error"]
        assert row["prediction"] == ""
    expected = predict(api, model("zips"), [ROW])["predictions"]
    assert [float(rows[-1]["prediction"])] == pytest.approx(expected)


def test_an_unreadable_cell_is_not_imputed(api, model):
    gap, junk = scored(api, model("lenient"), csv_of([ROW | {"beds": "NA"}, ROW | {"beds": "two"}]))
    expected = predict(api, model("lenient"), [ROW | {"beds": None}])["predictions"]
    assert [float(gap["prediction"])] == pytest.approx(expected)
    assert (junk["prediction"], "'two'" in junk["error"]) == ("", True)


def test_cells_are_read_as_the_models_types(api):
    dataset = upload(api, "code,y\n007,1\n7,2\nNA,3\n007,1\n7,2\nNA,3\n")
    name = train(api, dataset, "y", inputs=["code"])["model"]
    rows = scored(api, name, "code\n7\nNA\n007\n")
    assert [float(row["prediction"]) for row in rows] == pytest.approx([2, 3, 1])


def test_no_text_can_run_as_a_formula(api):
    dataset = upload(api, {"x": [1, 2, 3, 4, 5], "y": ["=a", "@b", "=a", "@b", "@b"]})
    name = train(api, dataset, "y")["model"]
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", '=f("a,b")']
    harmless = ["-5", "+1.5e3", "a=b", 'say "hi", then\nleave']
    rows = scored(api, name, json.dumps([{"x": -1, "=h": one} for one in formulas + harmless]))
    assert [row["'=h"] for row in rows] == [f"'{one}" for one in formulas] + harmless
    assert {(row["x"], row["prediction"]) for row in rows} == {("-1", "'=a")}


def test_a_scored_file_can_be_scored_again(api, model):
    first = send(api, model("weighted"), "sqft\n2000\n").text
    assert first.startswith("sqft,prediction,error,warning\n2000,")
    (row,) = scored(api, model("weighted"), first)
    added = ["prediction", "error", "warning"]
    assert list(row) == ["sqft", *(f"input_{name}" for name in added), *added]


def test_a_header_alone_a_form_and_nested_values(api, model):
    assert send(api, model("weighted"), "sqft,id\n").text == "sqft,id,prediction,error,warning\n"
    form = api.post(f"/predict/file?model={model('weighted')}", files={"file": b"sqft\n2000\n"})
    assert form.text == send(api, model("weighted"), "sqft\n2000\n").text
    (row,) = scored(api, model("weighted"), json.dumps([{"sqft": 2000, "tags": [1, 2]}]))
    assert row["prediction"] in form.text


def test_a_large_file_from_a_client_that_sends_it_all_first(api, model):
    size = 400_000
    lines = [f"{row},{800 + row % 1000},{'x' * 60}" for row in range(size)]
    lines[333_333] = "333333,oops,x"
    response = send(api, model("weighted"), "\n".join(["id,sqft,padding", *lines]))
    table = pd.read_csv(io.BytesIO(response.content), dtype={"sqft": str, "error": str})
    assert table["id"].tolist() == list(range(size))
    assert table["error"].dropna().index.tolist() == [333_333]
    rows = [{"sqft": 800 + row} for row in range(1000)]
    expected = np.tile(predict(api, model("weighted"), rows)["predictions"], size // 1000)
    expected[333_333] = np.nan
    np.testing.assert_allclose(table["prediction"], expected, 1e-12)


def test_what_is_refused_before_any_answer(api, model):
    good = b"sqft,id\n" + b"2000,abcdefghijklmnopqrstuvwxyz\n" * 500_000
    problem(send(api, model("weighted"), gzip.compress(good, 1)[:-20]), 422, "unreadable_file")
    assert "'sqft'" in problem(send(api, model("weighted"), "area\n1\n"), 422)["detail"]
    problem(send(api, model("weighted"), b""), 422)
    problem(send(api, "nothing", csv_of(NEW)), 404)
    problem(send(api, model("binary"), csv_of(NEW), interval=0.9), 422, "no_interval")
    problem(send(api, model("plain"), csv_of(NEW), threshold=0.9), 422, "no_threshold")
    problem(send(api, model("plain"), csv_of(NEW), probabilities=True), 422, "no_probabilities")
    problem(send(api, model("plain"), csv_of(NEW), intervall=0.9), 422, "unknown_option")
