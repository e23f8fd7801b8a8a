from datetime import datetime

import pandas as pd
import pytest

from app.tables import open_table
from tests.tables.files import as_workbook, sample, saved

PLAIN = "town,x\nOmsk,1\nTver,2\n"
MORE = [{"town": "Перм", "x": 3}, {"town": "Уфа", "x": 4}]
MORE_CSV = "town,x\nПерм,3\nУфа,4\n"


@pytest.mark.parametrize(
    ("data", "options", "alike"),
    [
        ("Report\n7,8\n" + PLAIN, {"skip_rows": 2}, "Report\n9,8\n" + MORE_CSV),
        (PLAIN.replace(",", ":"), {"delimiter": ":"}, MORE_CSV.replace(",", ":")),
        (PLAIN, {"encoding": "cp1251"}, MORE_CSV.encode("cp1251")),
        (PLAIN.encode("utf-16-le"), {"encoding": "utf-16-le"}, MORE_CSV.encode("utf-16-le")),
        (as_workbook([["a"]], [["town", "x"], ["Omsk", 1], ["Tver", 2]]), {"sheet": "2"}, MORE_CSV),
    ],
    ids=range(5),
)
def test_a_files_own_layout_comes_before_an_earlier_one(read, data, options, alike):
    own = read(MORE_CSV, extends=read(data, **options))
    assert own.rows[2:] == MORE
    assert read(alike, extends=own).rows[4:] == MORE


def test_a_file_with_no_header_follows_one_with_none(read):
    base = read("a,b\nc,d\n", header=False)
    assert read("e,f\ng,h\n", extends=base)["column_1"] == ["a", "c", "e", "g"]


def test_a_workbook_with_two_fitting_sheets_needs_one_named(read, refusal):
    january = read(sample("sales-jan.xlsx"), sheet="Jan")
    error = refusal(sample("sales-jan-feb.xlsx"), extends=january)
    assert (error.code, error.field) == ("ambiguous_sheet", "sheet")
    assert (
        "repeated_rows"
        not in read(sample("sales-jan-feb.xlsx"), extends=january, sheet="Feb").notes
    )
    count = january.stored.rows
    again = read(sample("sales-jan-feb.xlsx"), extends=january, sheet="Jan")
    assert again.notes["repeated_rows"].startswith(f"{count} of the {count} rows")


def test_a_sheet_that_would_add_nothing_new_is_not_chosen_unasked(read, refusal):
    error = refusal(sample("sales-jan-feb.xlsx"), extends=read(sample("sales-jan.xlsx")))
    assert (error.code, "'Feb'" in error.detail) == ("ambiguous_sheet", True)


def test_the_one_sheet_that_fits_is_read(read):
    book = as_workbook([["a", "b"], [1, 2], [3, 4], [5, 6]], [["town", "x"], ["Ufa", 3]])
    both = read(book, extends=read(PLAIN))
    assert (both["x"], "'Sheet2'" in both.notes["sheet"]) == ([1, 2, 3], True)


def test_only_whole_rows_count_as_repeated(read):
    base = read("a,b,c,d,e\n1.5,2.5,0.5,x,1\n2.5,,0.5,,0\n")
    both = read("e,d,c,b,a\n1,y,0.5,2.5,1.5\n-0,,0.5,NA,2.5\n1,x,0.5,1.5,2.5\n", extends=base)
    assert both.notes["repeated_rows"].startswith("1 of the 3 rows")


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize(
    ("cell", "kind", "value"),
    [
        ("true", "boolean", True),
        ("2024-01-31", "timestamp", "2024-01-31T00:00:00Z"),
        ("5", "number", 5),
    ],
)
def test_an_empty_column_takes_its_type_from_new_rows(read, gap, cell, kind, value):
    both = read(f"n,x\n3,{cell}\n", extends=read(f"n,x\n1,{gap}\n2,{gap}\n"))
    assert (both.types["x"], both["x"], both.columns["x"].missing) == (kind, [None, None, value], 2)
    assert "empty_column" not in both.notes


def test_an_empty_column_becomes_text(read, storage):
    base = read("n,x\n1,\n2,\n")
    both = read("n,x\n3,02134\n", extends=base)
    assert (both["x"], base["x"], both.columns["x"].distinct) == (
        [None, None, "02134"],
        [None] * 2,
        1,
    )
    parts = open_table(both.stored, storage).parts
    assert [part.load(["x"])["x"].codes.tolist() for part in parts] == [[-1, -1, 0]]


def test_leading_zeros_are_restored_or_remarked_on(read):
    numbers = read("zip\n02134\n", extends=read("zip\n98178\n"))
    assert "'zip' ('02134')" in numbers.notes["zeros_dropped"]
    codes = read("zip\n00501\n94110\n")
    restored = read(as_workbook([["zip"], [501], [10001]]), extends=codes)
    assert restored["zip"] == ["00501", "94110", "00501", "10001"]
    assert (list(restored.notes)[-1], restored.columns["zip"].reading.digits) == (
        "zeros_restored",
        5,
    )
    assert "'2134'" in read("zip\n2134\n", extends=codes).notes["short_codes"]


def test_a_sheet_and_its_csv_do_not_mix(read, refusal):
    files = [sample(f"percent-csv-vs-workbook.{kind}") for kind in ("csv", "xlsx")]
    for first, second in (files, files[::-1]):
        assert "per cent" in refusal(second, extends=read(first)).detail
    points = read("discount,margin\n12,700\n", extends=read(files[0]))
    assert points["discount"][-1] == 12
    assert "per cent" in refusal(files[1], extends=points).detail


def test_times_with_offsets_and_with_no_zone_do_not_mix(read, refusal):
    local, offset, utc = (f"at\n2025-03-11T10:00{zone}\n" for zone in ("", "-07:00", "Z"))
    assert "no time zone" in refusal(local, extends=read(utc, extends=read(offset))).detail
    assert "has an offset" in refusal(offset, extends=read(local)).detail
    typed = pd.DataFrame({"at": pd.to_datetime(["2025-03-11T10:00"])})
    assert "no time zone" in refusal(saved(typed.to_parquet), extends=read(offset)).detail
    assert read(utc, extends=read(local))["at"] == ["2025-03-11T10:00:00Z"] * 2
    assert "mixed_zones" in read(local + offset[3:]).notes


def test_a_file_may_have_a_style_of_its_own(read, refusal):
    both = read("x,day\n1.25,2/13/2024\n", extends=read("x;day\n2,5;13.01.2024\n"))
    assert both.rows[1] == {"x": 1.25, "day": "2024-02-13T00:00:00Z"}
    assert refusal("x,day\n1,01/02/2024\n", extends=both).code == "ambiguous_date"
    odd = refusal(sample("one-decimal-comma.csv"), extends=read("horsepower\n60.5\n"))
    assert "'99,5'" in odd.detail


def test_a_missing_code_that_earlier_rows_hold_is_remarked_on(read):
    both = read("x\n-999\n3\n", extends=read("x\n-999\n2\n"), missing=["-999"])
    assert "'x'" in both.notes["missing_in_new_rows"]


def test_a_typed_time_is_not_quoted_with_a_zone_that_it_lacks(read, refusal):
    base = read("at,x\n2024-01-01T10:00+02:00,1\n")
    typed = as_workbook([["at", "x"], [datetime(2024, 1, 2, 10), 2]])
    assert "a time has no time zone" in refusal(typed, extends=base).detail
    written = refusal("at,x\n2024-01-02 10:00,2\n", extends=base)
    assert "'2024-01-02 10:00' has no time zone" in written.detail


def test_notes_do_not_grow_with_the_number_of_appends(read):
    dataset = None
    for day in range(10, 22):
        dataset = read(f"Export {day}\n\na,b,c\n{day},1,2\n{day},5,3\n", extends=dataset)
    days = [note.detail.partition("Export ")[2][:2] for note in dataset.stored.notes]
    assert days == ["10", "17", "18", "19", "20", "21"]
