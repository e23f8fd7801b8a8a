"""Units, times, dates stored as numbers, and the types that a user states or derives."""

import io

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from app.core.errors import InvalidError
from app.tables import Derivation, Stored, derive
from app.tables.parsing.centuries import choose_latest_year
from tests.tables.conftest import Dataset
from tests.tables.files import as_parquet, as_zip, saved

AREAS = [str(area) for area in range(500, 3500, 50)]


def column(name, cells):
    return f"{name},row\n" + "".join(f'"{cell}",{row}\n' for row, cell in enumerate(cells))


@pytest.fixture
def derived(storage):
    def derived(dataset, **changes):
        stored = derive(dataset.stored, Derivation(**changes), storage)
        return Dataset(Stored.model_validate_json(stored.model_dump_json()), storage)

    return derived


@pytest.mark.parametrize(
    ("name", "cells", "values", "note"),
    [
        ("x", ["3.73kg", "4 KG", "1,200.5 kgs", "NA"], [3.73, 4, 1200.5, None], "unit_dropped"),
        ("x", ["74 bhp", "0", "bhp", "90 bhp", "8 bhp"], [74, 0, None, 90, 8], "unit_dropped"),
        ("x", ["1,5 m²", "2,25 m²"], [1.5, 2.25], "unit_dropped"),
        ("x", ["21.5°", "-3°"], [21.5, -3], "unit_dropped"),
        ("x", ["85㎡", "102.5㎡", "60"], [85, 102.5, 60], "unit_dropped"),
        ("x", ["5.4 L/100km", "11 l/100km"], [5.4, 11], "unit_dropped"),
        ("x", ["24.1 kg/m^2", "31 kg/m^2"], [24.1, 31], "unit_dropped"),
        ("x", ["120 m3/h", "85 m3/h"], [120, 85], "unit_dropped"),
        ("x", ["08:30", "23:15:00", "1:45 PM", "12 am"], [8.5, 23.25, 13.75, 0], "times_of_day"),
        ("x", ["1h 25m", "19h", "5m", "PT30S"], [5100, 68400, 300, 30], "durations"),
        ("x", ["1\xa0hour\xa0and\xa05\xa0min", "2\u2009h"], [3900, 7200], "durations"),
        ("x", ["1 hour and 5 minutes", "2 hrs. 1 min."], [3900, 7260], "durations"),
        ("x", ["1:25", "36:00"], [5100, 129600], "durations"),
        ("duration", ["1:25", "2:00"], [5100, 7200], "durations"),
        ("x", [*AREAS, "1120 - 1145"], [*map(int, AREAS), None], "cells_as_gaps"),
    ],
)
def test_numbers_in_other_notations(read, name, cells, values, note):
    dataset = read(column(name, cells))
    assert dataset[name] == values
    assert f"'{name}'" in dataset.notes[note]


@pytest.mark.parametrize("space", "\xa0\u202f\u2009")
@pytest.mark.parametrize(
    "cell", ["2024-03-15 10:30", "Fri, 15 Mar 2024", "March 15, 2024 9:30 PM +0100", "9:30 pm"]
)
def test_a_no_break_space_in_a_date_or_time_is_a_space(read, cell, space):
    plain, typeset = (read(column("x", [one] * 2)) for one in (cell, cell.replace(" ", space)))
    assert typeset["x"] == plain["x"] != [cell] * 2
    assert typeset.notes.keys() == plain.notes.keys()


@pytest.mark.parametrize(
    "cells",
    [
        ["2023Q3", "2024Q3"],
        ["3 kg", "5 lb", "4 kg"],
        ["3 mW", "5 MW", "4 MW"],
        ["10k", "20k", "500"],
        ["21℃", "70℉", "18℃"],
        ["5′11″", "6′2″"],
        ["1/2", "3/4", "7/10"],
        ["1st", "2nd", "3rd"],
        ["1 stop", "2 stops", "non-stop"],
        ["007A", "012A"],
        ["59:30", "1:02:10", "58:10"],
        [*(f"{98000 + n}" for n in range(60)), "98010-1234"],
    ],
)
def test_what_has_no_single_scale_stays_text(read, cells):
    assert read(column("x", cells))["x"] == cells


def test_mixed_units_become_gaps_only_on_request(read, derived):
    data = column("x", [*(f"{area} kmpl" for area in AREAS), "17 km/kg"])
    dataset = read(data)
    [note] = dataset.stored.notes
    assert (note.code, note.remedy.types) == ("mixed_units", {"x": "number"})
    for numbers in (read(data, number=["x"]), derived(dataset, **note.remedy.model_dump())):
        assert numbers["x"] == [*map(int, AREAS), None]
        assert set(numbers.notes) == {"cells_as_gaps", "unit_dropped"}
        assert read(column("x", ["9 km/kg", "9 kmpl"]), extends=numbers)["x"][-2:] == [None, 9]
        with pytest.raises(InvalidError, match="is in 'mpg', where the column was in 'kmpl'"):
            read(column("x", ["30 mpg"]), extends=numbers)


@pytest.mark.parametrize(
    ("name", "number", "moment"),
    [
        ("timestamp", 1672617600, "2023-01-02T00:00:00Z"),
        ("createdAt", 1672617600123, "2023-01-02T00:00:00.123000Z"),
        ("event_time", 1672617600 * 10**9, "2023-01-02T00:00:00Z"),
        ("order_date", 20240131, "2024-01-31T00:00:00Z"),
        ("month", 202401, "2024-01-01T00:00:00Z"),
        ("Date", 45306.5, "2024-01-15T12:00:00Z"),
    ],
)
def test_dates_stored_as_numbers(read, derived, name, number, moment):
    for data in (column(name, [number, ""]), as_parquet(pa.table({name: [number, None]}))):
        dataset = read(data)
        assert dataset[name] == [moment, None]
        assert derived(dataset, types={name: "number"})[name] == [number, None]
    assert read(column(name, [number]), number=[name])[name] == [number]
    assert read(column("x", [number]), timestamp=["x"])["x"] == [moment]


@pytest.mark.parametrize(
    ("name", "cells", "is_noted"),
    [
        ("t", [1672617600, 1672621200], True),
        ("date", [20240131, 0], True),
        ("timestamp", [500000000, 600000000], True),
        ("budget", [500000000, 600000000], False),
        ("customer_id", [1672617600, 1672621200], False),
        ("salary", [45306, 45307], False),
        ("response_time", [1672617600, 1672621200], False),
        ("time", [12, 90], False),
    ],
)
def test_numbers_stay_numbers_unless_name_and_values_agree(read, name, cells, is_noted):
    dataset = read(column(name, cells))
    assert dataset[name] == cells
    assert ("possible_dates" in dataset.notes) == is_noted


@pytest.mark.parametrize(
    ("name", "years", "latest"),
    [
        ("dob", [2039, 1975, 2005], 2022),
        ("dob", range(2020, 2066), 2000),
        ("dob", [2015, 2026], 2068),
        ("joined", [2039, 2060, 1999, 2020], 2029),
        ("joined", [1999, 2026, 2035], None),
        ("maturity", [2039, 2060], None),
        ("payment", range(2020, 2056), None),
    ],
)
def test_the_century_of_two_digit_years(name, years, latest):
    assert choose_latest_year(name, years, today=2027) == latest


def test_dates_of_birth_are_in_the_past(read):
    cells = ["16-Mar-68", "2-Jan-75", "5-May-01", "1-Jan-2066"]
    dataset = read(column("born", cells))
    assert [day[:4] for day in dataset["born"]] == ["1968", "1975", "2001", "2066"]
    assert read(column("born", ["1-Feb-55"]), extends=dataset)["born"][-1][:4] == "1955"
    assert read(column("born", cells), latest_year=2068)["born"][0][:4] == "2068"


@pytest.mark.parametrize(
    ("name", "first", "last", "kind", "ends"),
    [
        ("x", "3kg", "4lb", "text", ["3kg", "4lb"]),
        ("x", "08:30", "36:00", "number", [30600, 129600]),
        ("x", "", "08:30", "number", [None, 8.5]),
        ("date", "20240131", "7", "number", [20240131, 7]),
        (
            "dob",
            "1-Jan-75",
            "1-Jan-66",
            "timestamp",
            ["1975-01-01T00:00:00Z", "1966-01-01T00:00:00Z"],
        ),
    ],
)
def test_the_whole_file_decides_the_notation(read, small_parts, name, first, last, kind, ends):
    table = pa.table({name: [first] * 10_000 + [last] * 10_000, "row": range(20_000)})
    dataset = read(as_parquet(table))
    assert len(dataset.stored.parts) > 2
    assert (dataset.types[name], dataset[name][::19_999]) == (kind, ends)


def test_a_wide_table_has_dates_and_stated_types(read):
    names = ["timestamp", "zip", *(f"x{n}" for n in range(120))]
    data = ",".join(names) + "".join(f"\n{1672617600 + n}" + f",{n}" * 121 for n in range(5))
    types = read(data, text=["zip"]).types
    assert (types["timestamp"], types["zip"], types["x0"]) == ("timestamp", "text", "number")


def padded_xlsx():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row, (code, rent) in enumerate([("zip", "rent"), (2134, 900), (98010, 700), (501, 800)], 2):
        book.active.cell(row, 2, code).number_format = "00000"
        book.active.cell(row, 3, rent)
    book.save(file)
    return file.getvalue()


def padded_ods():
    def cell(text):
        kind = f'"float" office:value="{int(text)}"' if text.isdecimal() else '"string"'
        return (
            f"<table:table-cell office:value-type={kind}><text:p>{text}</text:p></table:table-cell>"
        )

    rows = [("zip", "rent"), ("02134", "900"), ("98010", "700"), ("00501", "800")]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "number")
    )
    content = (
        f'<office:document-content {spaces}><number:number number:min-integer-digits="5"/>'
        '<office:body><office:spreadsheet><table:table table:name="a">'
        + "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        + "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return as_zip({"mimetype": kind, "content.xml": content, "META-INF/manifest.xml": "<a/>"})


@pytest.mark.parametrize("book", [padded_xlsx, padded_ods])
def test_a_workbook_keeps_the_zeros_that_it_shows(read, derived, book):
    codes, numbers = ["02134", "98010", "00501"], read(book())
    assert numbers["zip"] == [2134, 98010, 501]
    assert "'rent'" not in numbers.notes["zeros_displayed"]
    assert derived(numbers, types={"zip": "text"})["zip"] == codes
    assert read(book(), extends=read(book(), text=["zip"]))["zip"] == codes * 2


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1.5", "n.v.", "1,200.5", "2 - 3"], "number", [1.5, None, 1200.5, None]),
        (["1,400", "POA"], "number", [1400, None]),
        (["00417", "12"], "number", [417, 12]),
        (["true", "false"], "number", [1, 0]),
        (["red", "blue"], "number", [None, None]),
        (["Yes", "n", "maybe"], "boolean", [True, False, None]),
        (["1", "0", "2"], "boolean", [True, False, None]),
        (["31/01/2024", "soon"], "timestamp", ["2024-01-31T00:00:00Z", None]),
        (["1999", "2024"], "timestamp", ["1999-01-01T00:00:00Z", "2024-01-01T00:00:00Z"]),
        (
            ["20240131", "20240230", "20240301"],
            "timestamp",
            ["2024-01-31T00:00:00Z", None, "2024-03-01T00:00:00Z"],
        ),
        (["98010", "", "1.5"], "text", ["98010", None, "1.5"]),
        (["08:35", "23:00"], "text", ["08:35", "23:00"]),
        (["2024-01-31"], "text", ["2024-01-31"]),
    ],
)
def test_a_derived_type_is_that_of_an_upload(read, derived, cells, kind, values):
    data = column("x", cells)
    misfits = sum(value is None and cell != "" for cell, value in zip(cells, values, strict=True))
    for dataset in (read(data, **{kind: ["X"]}), derived(read(data), types={"X": kind})):
        assert (dataset.types["x"], dataset["x"]) == (kind, values)
        assert dataset.columns["x"].missing == values.count(None)
        assert (f"({misfits} cell" in dataset.notes.get("cells_as_gaps", "")) == bool(misfits)
        assert "stray_cells" not in dataset.notes
        assert read(data, extends=dataset)["x"] == values * 2


@pytest.mark.parametrize(
    "data", ["x;y\n1,234;1\n1.400,5;2\n", "x\n3kg\n4.5kg\n", "x\n8:35 pm\n", "x\n13/01/2024\n"]
)
def test_text_can_be_derived_back(read, derived, data):
    first = read(data)
    back = derived(derived(first, types={"x": "text"}), types={"x": first.types["x"]})
    assert (back.rows, back.columns) == (first.rows, first.columns)


def test_missing_codes_are_for_one_column(read, derived):
    data = "a,b,c,d,e\n" + "99,99,none?,1900-01-01,0:00\n1,2,x,2024-01-31,8:30\n"
    codes = {"a": [99], "c": ["none?"], "d": ["1900-01-01"], "e": ["00:00"]}
    dataset = derived(read(data), missing=codes)
    first = {"a": None, "b": 99, "c": None, "d": None, "e": None}
    assert dataset.rows[0] == first
    assert (dataset.columns["a"].max, dataset.columns["c"].distinct) == (1, 1)
    assert read("a,b,c,d,e\n99.0,99,none?,1 Jan 1900,12 am\n", extends=dataset).rows[-1] == first


def test_a_remedy_leaves_the_note_about_other_columns(read, derived):
    rows = [f"{n % 5},{n % 7},{n}\n" for n in range(30)] + ["99,-999,n.v.\n"] * 2
    dataset = read("a,b,c\n" + "".join(rows))
    dataset = derived(dataset, missing={"a": [99], "c": ["n.v."]})
    [note] = dataset.stored.notes
    assert (note.columns, note.remedy.missing) == ({"b": "-999"}, {"b": ["-999"]})
    assert "'a'" not in note.detail
    assert dataset.types["c"] == "number"


def test_a_derived_dataset_has_one_note_of_a_kind(read, derived):
    dataset = derived(read("a,b\n1kg,2m\n2kg,3m\n3kg,4ft\n"), types={"b": "number"})
    notes = [note.columns for note in dataset.stored.notes if note.code == "unit_dropped"]
    assert notes == [{"a": "'kg'", "b": "'m'"}]


def test_a_filter_sees_the_new_types_and_joins_the_parts(read, derived, storage):
    dataset = None
    for day in range(1, 9):
        dataset = read(f"t,shop\n2025010{day},s{day}\n", extends=dataset)
    recent = derived(dataset, types={"t": "timestamp"}, filter="t >= '2025-01-06'")
    assert recent["shop"] == ["s6", "s7", "s8"]
    assert (len(recent.stored.parts), recent.columns["shop"].distinct) == (1, 3)
    assert "3 of the 8 rows" in recent.notes["rows_filtered"]


def test_an_append_applies_a_stated_type_to_the_earlier_rows(read):
    first = read("zip,x\n98010,1\n")
    both = read("zip,x\n02134,2\n98010.0,oops\n", extends=first, text=["zip"], number=["x"])
    assert (both["zip"], both["x"]) == (["98010", "02134", "98010"], [1, 2, None])
    assert first["zip"] == [98010]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"types": {"nope": "text"}}, "unknown_column"),
        ({"missing": {"nope": [1]}}, "unknown_column"),
        ({"types": {"day": "timestamp"}}, "ambiguous_date"),
        ({"types": {"cost": "number"}}, "mixed_scales"),
        ({"missing": {"ok": ["true"]}}, "invalid_combination"),
        ({"filter": "n > 5"}, "no_rows"),
        ({"filter": "n + 1"}, "invalid_expression"),
    ],
)
def test_a_refused_derivation_leaves_nothing(read, derived, storage, changes, code):
    dataset = read("n,day,cost,ok\n1,01/02/2024,$5,true\n2,soon,€6,false\n")
    before = set(storage.list())
    with pytest.raises(InvalidError) as raised:
        derived(dataset, **changes)
    assert (raised.value.code, set(storage.list())) == (code, before)


def test_typed_times_of_day_are_hours(read):
    times = pd.DataFrame({"at": pd.to_datetime(["08:30", "23:15"], format="%H:%M").time})
    assert read(saved(times.to_parquet))["at"] == [8.5, 23.25]
