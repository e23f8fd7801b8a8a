from datetime import time, timedelta

import openpyxl
import pytest
import xlwt
from odf import opendocument, table, text

from app.core.errors import TooLargeError
from tests.tables.files import as_workbook, sample, saved


def xlsx(rows, ranges):
    """A range is its top, bottom, left and right, from 0."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for top, bottom, left, right in ranges:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    return saved(book.save)


def xls(rows, ranges):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet", cell_overwrite_ok=True)
    for each in ranges:
        sheet.merge(*each)
    for index, row in enumerate(rows):
        for column, value in enumerate(row):
            sheet.write(index, column, value)
    return saved(book.save)


def ods(rows, ranges):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Sheet")
    spans = {
        (top, left): {"numberrowsspanned": down - top + 1, "numbercolumnsspanned": end - left + 1}
        for top, down, left, end in ranges
    }
    for index, row in enumerate(rows):
        sheet.addElement(line := table.TableRow())
        for column, value in enumerate(row):
            about = spans.get((index, column), {})
            if isinstance(value, str):
                cell = table.TableCell(valuetype="string", **about)
                cell.addElement(text.P(text=value))
            elif value is None:
                cell = table.CoveredTableCell()
            else:
                cell = table.TableCell(valuetype="float", value=value, **about)
            line.addElement(cell)
    book.spreadsheet.addElement(sheet)
    return saved(book.write)


def test_a_merged_label_holds_for_its_group(read):
    dataset = read(sample("merged-group-cells.xlsx"))
    assert dataset.rows == read(sample("merged-group-cells.csv")).rows
    assert "merged_cells" in dataset.notes


@pytest.mark.parametrize("write", [xlsx, xls, ods])
def test_a_report_with_merged_titles_names_labels_and_totals(read, write):
    _ = None
    rows = [
        [_, "Weather in the north", _, _, _, _, _],
        [_, "site", "plot", "Heat", _, "Rain", _],
        [_, _, _, "min", "max", "min", "days"],
        [_, "A", "p", 1.5, 9, 3, 2],
        [_, _, "q", 2.5, 8, 4, _],
        [_, "B", "p", 3.5, 7, 5, _],
        [_, _, "q", 4.5, 6, 6, 1],
        [_, "Total", _, 12, 30, 18, 10],
        [_, "Source: the station", _, _, _, _, _],
    ]
    ranges = [(0, 0, 1, 6), (1, 2, 1, 1), (1, 2, 2, 2), (1, 1, 3, 4), (1, 1, 5, 6)]
    ranges += [(3, 4, 1, 1), (5, 6, 1, 1), (3, 4, 6, 6), (5, 5, 5, 6), (7, 7, 1, 2), (8, 8, 1, 6)]
    for options in [{}, {"skip_rows": 1}]:
        dataset = read(write(rows, ranges), **options)
        assert list(dataset.types) == ["site", "plot", "Heat min", "max", "Rain min", "days"]
        assert dataset["site"] == ["A", "A", "B", "B"]
        assert dataset["days"] == [2, 2, 5, 1]


def test_cells_merged_for_their_looks_add_no_rows_or_columns(read):
    rows = [["name", None, "town"], ["x", None, "Ulm"], [], ["y", None, "Zug"], []]
    ranges = [(0, 0, 0, 1), (1, 2, 0, 1), (1, 2, 2, 2), (3, 4, 0, 1), (3, 4, 2, 2)]
    expected = [{"name": "x", "town": "Ulm"}, {"name": "y", "town": "Zug"}]
    assert read(xlsx(rows, ranges)).rows == expected


def test_a_wide_name_does_not_take_the_first_row_for_names(read):
    rows = [["name", None, "town"], ["Ann", "Lee", "Ulm"], ["Bo", "Ek", "Zug"]]
    assert read(xlsx(rows, [(0, 0, 0, 1)]))["town"] == ["Ulm", "Zug"]


def test_a_merged_label_reaches_later_pieces(read, monkeypatch):
    monkeypatch.setattr("app.tables.formats.workbook.PART_BYTES", 8)
    rows = [["site", "n"], ["A", 0], *([None, n] for n in range(1, 250))]
    dataset = read(xlsx(rows, [(1, 250, 0, 0)]))
    assert len(dataset.stored.parts) == 3
    assert dataset["site"] == ["A"] * 250


def test_a_long_merged_label_counts_as_written_out(refusal):
    rows = [["site", "n"], ["x" * 30_000, 0], *([None, n] for n in range(1, 100))]
    assert isinstance(refusal(xlsx(rows, [(1, 100, 0, 0)]), max_bytes=1_000_000), TooLargeError)


def test_durations_are_seconds_and_times_of_day_are_hours(read):
    dataset = read(sample("durations.xlsx"))
    assert dataset["lap"] == [5_400, 19_800, 84_600, 95_400, 181_800]
    assert dataset["clock"][0] == 1.5
    mixed = as_workbook([["lap", "n"], [timedelta(hours=25), 1], [time(1), 2], ["n/a", 3]])
    assert read(mixed)["lap"] == [90_000, 3_600, None]
