import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.tables.files import as_arrow, as_parquet, as_workbook

ROWS = [{"a": 1.5, "b": "x", "c": True}, {"a": None, "b": "é", "c": False}]
COLUMNS = {name: [row[name] for row in ROWS] for name in "abc"}
LINES = "\n".join(map(json.dumps, ROWS))
GRID = [list(COLUMNS), *[list(row.values()) for row in ROWS]]


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(ROWS),
        json.dumps(ROWS, indent=1, ensure_ascii=False).encode("utf-16"),
        json.dumps({"rows": ROWS}),
        json.dumps({"columns": COLUMNS}),
        json.dumps(ROWS).replace("null", "NaN"),
        json.dumps(ROWS).replace("1.5", '"1.5"').replace("null", '"n/a"'),
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n \r\n").replace('"a": null, ', ""),
        as_parquet(pa.table(COLUMNS)),
        *(
            as_parquet(pa.table(COLUMNS), use_dictionary=False, column_encoding={"b": encoding})
            for encoding in ("DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY")
        ),
        as_arrow(pa.table(COLUMNS), pa.ipc.new_file),
        as_arrow(pa.table(COLUMNS), pa.ipc.new_stream),
        as_workbook(GRID),
        as_workbook([[], [None, "Title"], [], *[[None, *row] for row in GRID]]),
    ],
    ids=range(15),
)
def test_every_format_gives_the_same_rows(read, data):
    assert read(data).rows == ROWS


def test_a_header_in_brackets_is_not_json(read):
    assert read("[id],[mass]\n1,2\n").rows == [{"[id]": 1, "[mass]": 2}]


def test_json_keeps_long_ids_on_request_and_leaves_out_nested_values(read):
    dataset = read('[{"id": 9007199254740993, "tags": [1]}, {"id": 1e0}]', text=["id"])
    assert dataset.rows == [{"id": "9007199254740993"}, {"id": "1"}]
    assert "tags" in dataset.notes["nested_column"]


@pytest.mark.parametrize("shape", ["[{}]", '{{"rows": [{}]}}', "{}"])
@pytest.mark.parametrize(
    ("usual", "last"),
    [
        ("1", "2"),
        ("1", "2.5"),
        ("0.5", "NaN"),
        ("0.5", '"n/a"'),
        ("0.5", "true"),
        ("1e0", "9007199254740993"),
        ("null", '"x"'),
        ('"2024-01-31"', '"soon"'),
        ('"x"', "[1]"),
    ],
)
def test_an_odd_json_value_reads_alike_first_and_last(read, shape, usual, last):
    def document(values):
        between = "\n" if shape == "{}" else ",\n"
        return shape.format(between.join(f'{{"a": {value},\t"b": 0}}' for value in values))

    early, late = read(document([last, *[usual] * 500])), read(document([*[usual] * 500, last]))
    assert late.rows == early.rows[::-1]
    assert late.types == early.types


def test_a_json_key_may_first_appear_late(read, small_parts):
    dataset = read(json.dumps([{"a": 1}] * 20_000 + [{"a": 2, "b": "x"}]))
    assert len(dataset.stored.parts) > 1
    assert dataset.rows[::20_000] == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('[{"a": 1},\n{"a": 2},]', "line 2"),
        ('{"a": 1}\n{"a": 2}\n{"a":', "line 3"),
        ('{"a": 1}\n{"a": 2}\nnull', "Line 3"),
        ("[1, 2]", "Row 0"),
        pytest.param("[" + '{"a": 1},' * 500 + "null]", "Row 500", id="late row"),
        pytest.param('{"a": 1}\n' * 500 + '{"a": 1}{"a": 1}', "line 501", id="late line"),
        pytest.param("{}\n" * 500, "no column", id="empty lines"),
        ('{"data": [{"a": 1}]}', "`rows`"),
        ('{"columns": {"a": [1], "b": [1, 2]}}', "'b'"),
        ('[{"a": "\\ud800"}]', "surrogate"),
        ("[]", "no rows"),
        ("[{}]", "no column"),
    ],
)
def test_bad_json_is_refused_with_its_cause(refusal, data, cause):
    assert cause in refusal(data).detail


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
def test_columnar_types(read, write):
    moment = datetime(2024, 1, 31, 9, tzinfo=UTC)
    table = pa.table(
        {
            "decimal": pa.array([Decimal("0.30"), None], pa.decimal128(9, 2)),
            "small": pa.array([-3, None], pa.int8()),
            "single": pa.array([0.5, float("inf")], pa.float32()),
            "category": pa.array(["1", None]).dictionary_encode(),
            "large": pa.array([" a ", ""], pa.large_string()),
            "zoned": pa.array([moment, None], pa.timestamp("ns", "Asia/Tokyo")),
            "day": [date(2024, 1, 31), None],
            "nested": [[1], [2]],
            "__index_level_0__": [7, 8],
        }
    )
    dataset = read(write(table))
    assert dataset.rows[0] == {
        **{"decimal": 0.3, "small": -3, "single": 0.5, "category": "1", "large": "a"},
        **{"zoned": "2024-01-31T09:00:00Z", "day": "2024-01-31T00:00:00Z"},
    }
    assert set(dataset.rows[1].values()) == {None}
    assert "'nested'" in dataset.notes["nested_column"]


@pytest.mark.parametrize("group_rows", [100, 40_000])
def test_parts_are_even_whatever_the_row_groups(read, small_parts, group_rows):
    file = io.BytesIO()
    table = pa.table({"n": range(40_000), "s": [f"s{n // 7}" for n in range(40_000)]})
    parquet.write_table(table, file, row_group_size=group_rows)
    dataset = read(file.getvalue())
    assert dataset.rows == table.to_pylist()
    assert all(2_000 < part.rows < 8_200 for part in dataset.stored.parts[:-1])


@pytest.mark.parametrize(
    "data",
    [as_parquet(pa.table(COLUMNS)), as_arrow(pa.table(COLUMNS)), as_workbook(GRID)],
    ids=range(3),
)
def test_a_file_cut_short_is_refused(refusal, data):
    assert refusal(data[:-40]).code == "unreadable_file"


def test_workbook_cells_of_mixed_types(read):
    dataset = read(
        as_workbook(
            [
                ["code", "size", "when", "price"],
                [417, 1.234, date(2024, 1, 31), "#N/A"],
                ["A1", "2.5", "2024-02-01", 3],
                [12, "n/a", datetime(2024, 2, 2, 10, 30), 4],
            ]
        )
    )
    assert dataset["code"] == ["417", "A1", "12"]
    assert dataset["size"] == [1.234, 2.5, None]
    assert [day[5:16] for day in dataset["when"]] == ["01-31T00:00", "02-01T00:00", "02-02T10:30"]
    assert dataset["price"] == [None, 3, 4]


def test_a_point_in_a_workbooks_text_is_not_guessed(read, refusal):
    assert refusal(as_workbook([["area"], ["2.104"], [852]])).field == "decimal"
    assert read(as_workbook([["area"], [2.104], ["NA"]]))["area"] == [2.104, None]


def test_the_sheet_with_the_table_is_found_or_named(read, refusal):
    data = as_workbook(
        [["About"], ["Made by us"]], [["a", "b"], [1, 2], [3, 4], [5, 6]], [["c"], [7]]
    )
    assert read(data)["a"] == [1, 3, 5]
    assert "Sheet3" in read(data).notes["sheet"]
    assert read(data, sheet="sheet3").rows == read(data, sheet="3").rows == [{"c": 7}]
    assert "Sheet2" in refusal(data, sheet="Data").detail


def test_skip_rows_counts_a_sheet_from_its_first_row(read):
    assert read(as_workbook([[], [], ["x", "y"], ["a", "b"], [1, 2]]), skip_rows=3)["a"] == [1]


@pytest.mark.parametrize("corner", ["XFD6000", "XFD1048576"])
def test_a_cell_in_the_far_corner_does_not_end_the_process(refusal, corner):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active[corner] = "a", 1
    book.save(file)
    assert refusal(file.getvalue()).code == "too_large"


def test_nan_among_json_strings_is_missing(read):
    assert read('[{"town": "Omsk"}, {"town": NaN}]')["town"] == ["Omsk", None]


@pytest.mark.parametrize("is_json", [True, False])
def test_a_decimal_comma_leaves_typed_numbers_as_they_are(read, is_json):
    cells = [1.5, "n/a", 1.125, "2,25", "1.400", 7]
    rows = [["x", "y"], *([cell, 1] for cell in cells)]
    data = json.dumps({"columns": {"x": cells}}) if is_json else as_workbook(rows)
    assert read(data, decimal=",")["x"] == [1.5, None, 1.125, 2.25, 1400, 7]


def test_a_number_names_a_sheets_column_as_it_is_written(read):
    data = as_workbook([["sample", 400.125, 400.25], ["a", 1, 2]])
    assert list(read(data, header=True).columns) == ["sample", "400.125", "400.25"]
