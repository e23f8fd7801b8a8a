import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from app.core.errors import InvalidError
from app.core.reports import Input
from app.tables import ReadOptions, read_as
from tests.tables.files import as_parquet, as_workbook


def batches(data, types, levels=None, **options):
    body = [data.encode() if isinstance(data, str) else data]
    inputs = [Input(name=n, type=kind, levels=(levels or {}).get(n)) for n, kind in types.items()]
    return list(read_as(body, ReadOptions(**options), inputs, max_bytes=1 << 30))


def texts(labels):
    return [labels.levels[code] if code >= 0 else None for code in labels.codes]


def test_inputs_take_the_models_types_and_cells_are_echoed_as_sent():
    data = "Depot,kg,paid,note\n417,007,1, hi \n00417,1.50,FALSE,\n"
    (batch,) = batches(data, {"depot": "text", "kg": "number", "paid": "boolean"})
    assert texts(batch.frame["depot"]) == ["417", "00417"]
    assert (batch.frame["kg"].tolist(), batch.frame["paid"].tolist()) == ([7, 1.5], [1, 0])
    assert batch.cells.to_pylist()[0] == {"Depot": "417", "kg": "007", "paid": "1", "note": " hi "}


@pytest.mark.parametrize(
    "data",
    ['[{"zip": 98178.0}]', as_parquet(pa.table({"zip": [98178]})), as_workbook([["zip"], [98178]])],
    ids=range(3),
)
def test_a_typed_number_can_be_a_level(data):
    assert texts(batches(data, {"zip": "text"})[0].frame["zip"]) == ["98178"]


def test_a_mark_is_a_level_only_if_the_model_knows_it():
    (batch,) = batches("a,b,x\nNA,NA,NA\n", {"a": "text", "b": "text"}, {"a": ["NA"], "b": ["f"]})
    assert (texts(batch.frame["a"]), texts(batch.frame["b"])) == (["NA"], [None])


def test_unreadable_cells_are_told_from_gaps():
    (batch,) = batches(
        "x,y\nbig,small\n1,1\nNA,1\n,\ninf,1\n-9,1\nTotal,9\n,\n", {"x": "number"}, missing=["-9"]
    )
    np.testing.assert_array_equal(batch.frame["x"], [np.nan, 1, *[np.nan] * 5])
    assert sorted(batch.unreadable) == [0, 4, 6]
    assert "'x' holds 'big'" in batch.unreadable[0]


def test_a_blank_line_in_a_single_column_is_a_row():
    np.testing.assert_array_equal(
        batches("x\n1\n\n2\n\n", {"x": "number"})[0].frame["x"], [1, np.nan, 2]
    )


def test_a_header_alone_gives_an_empty_batch():
    (batch,) = batches("x,t\n", {"x": "number", "t": "text"})
    assert (batch.cells.schema.names, len(batch.frame["x"]), len(batch.frame["t"])) == (
        ["x", "t"],
        0,
        0,
    )


def test_an_absent_column_is_named():
    with pytest.raises(InvalidError, match="no column 'depth'"):
        batches("width\n1\n", {"depth": "number"})


def test_an_ambiguity_belongs_to_the_whole_column(small_parts):
    data = "day,p\n" + f"01/02/1970,{'p' * 400}\n" * 6_000
    found = batches(data + "01/13/1970,p\n", {"day": "timestamp"})
    assert len(found) > 1
    assert np.concatenate([batch.frame["day"] for batch in found]).tolist() == [1] * 6_000 + [12]
    with pytest.raises(InvalidError, match="date_order"):
        batches(data, {"day": "timestamp"})
    assert batches(data, {"p": "text"})


def test_every_batch_has_one_schema(small_parts):
    found = batches(json.dumps([{"x": 1}] * 20_000 + [{"x": "big", "y": 2}]), {"x": "number"})
    assert len(found) > 1
    assert len({batch.cells.schema for batch in found}) == 1
    assert list(found[-1].unreadable) == [len(found[-1].cells) - 1]


def test_a_day_with_no_year_is_not_scored_among_full_dates():
    (batch,) = batches("day\n2024-01-31\n3-Jan\n", {"day": "timestamp"})
    assert list(batch.unreadable) == [1]
    assert "has no year" in batch.unreadable[1]


def test_a_list_in_one_json_row_is_that_rows_fault():
    (batch,) = batches('[{"x": 1.5}, {"x": [2]}, {"x": 3}]', {"x": "number"})
    assert batch.frame["x"][[0, 2]].tolist() == [1.5, 3]
    assert batch.unreadable == {1: "Column 'x' holds '[2]', not a finite number."}


@pytest.mark.parametrize(
    "data",
    [
        as_parquet(pa.table({"k": ["a", "b"], "x": [[1], [2]]})),
        as_parquet(pa.table({"k": ["a", "b"], "x": [b"\xff", b"\xfe"]})),
        '[{"k": "a", "x": {"value": 1}}]',
    ],
    ids=["lists", "bytes", "objects"],
)
def test_an_input_of_nested_values_is_refused_and_not_taken_for_gaps(data):
    with pytest.raises(InvalidError, match="'x' holds lists, objects or bytes"):
        batches(data, {"k": "text", "x": "number"})
    assert len(batches(data, {"k": "text"})[0].cells)


def test_a_workbook_that_lacks_an_input_names_its_other_sheets():
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for sheet, name in [(book.active, "about"), (book.create_sheet("rows"), "x")]:
        sheet.append([name])
        sheet.append([1])
    book.save(sink)
    with pytest.raises(InvalidError, match=r"no column 'x'.*`sheet` picks another: 'rows'"):
        batches(sink.getvalue(), {"x": "number"})
    assert batches(sink.getvalue(), {"x": "number"}, sheet="rows")[0].frame["x"] == [1]
