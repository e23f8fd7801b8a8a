import random
from datetime import UTC, datetime

import pytest

from app.core.reading import Reading
from app.core.table import Column
from app.tables import format_timestamp, open_table, parse_timestamp
from tests.tables.files import sample


def column(*cells, delimiter="\t"):
    return f"n{delimiter}x\n" + "".join(f"{n}{delimiter}{cell}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([".11019", "760.", "+5", "1.225e+006"], [0.11019, 760, 5, 1225000]),
        (["1,5", "-2", "1,5E3"], [1.5, -2, 1500]),
        (["1,234.5", "12", "-1,000"], [1234.5, 12, -1000]),
        (["1,200", "1,200,000"], [1200, 1200000]),
        (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
        (["1.200", "1.200.000"], [1200, 1200000]),
        (["1.400", "0.125"], [1.4, 0.125]),
        (["1\xa0234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5", "2’000"], [1234.5, 2000]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["$1,200.50", "-$3", "$-4", "5"], [1200.5, -3, -4, 5]),
        (["12,50 €", "1.000 €"], [12.5, 1000]),
        (["12%", "0.5 %", "0"], [12, 0.5, 0]),
        (["(1.5)", "2-", "−3", "4"], [-1.5, -2, -3, 4]),
        (["1", "NA", "n/a", "?", "null", "#DIV/0!", "NaN", " ", "-"], [1, *[None] * 8]),
        (["$1", "NA", ""], [1, None, None]),
        (["1", "inf", "-Infinity", "1e999"], [1, None, None, None]),
        (["１２３", "－１，２００．５", "7"], [123, -1200.5, 7]),
        (["192.168.100.200", "192.168.100.256"], [192168100200, 192168100256]),
        (["0", "0.5", "05.25"], [0, 0.5, 5.25]),
    ],
)
def test_numbers(read, cells, values):
    dataset = read(column(*cells))
    assert dataset.types["x"] == "number"
    assert dataset["x"] == values


@pytest.mark.parametrize("decimal", [".", ","])
def test_numbers_are_rounded_correctly(read, decimal):
    rng = random.Random(0)
    cells = [
        f"{rng.randrange(10)}.{rng.randrange(10**25)}e{rng.randint(-320, 300)}" for _ in range(2000)
    ]
    cells += ["2.2250738585072011e-308", "9007199254740993.0", "0.1"]
    assert read(column(*cells).replace(".", decimal))["x"] == [float(cell) for cell in cells]


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["00417", "0417", "41700"], "leading_zeros"),
        (["００４１７", "４１７"], "leading_zeros"),
        (["192.168.100.200", "172.116.254.101", "10.0.0.1"], "addresses"),
        (["192.168.100.200", "172.116.254.101"], "addresses"),
        (["yes", "no"], None),
        (["1.2.10", "1.3.11"], None),
        (["12 kg", "15 lb"], "mixed_units"),
        (["$5", "€6"], "stray_cells"),
        (["12%", "0.5"], "stray_cells"),
        (["1.5", "2,5"], "stray_cells"),
        (["1", "2", "5²"], "stray_cells"),
        (["2024-01-31", "2024-02-30"], "stray_dates"),
        (["13/01/2024", "01/13/2024"], "stray_dates"),
        (["13/01/2024 9:05", "14/01/2024 9:06", "9x"], "stray_dates"),
        (["NA", "ZA"], "marks_as_levels"),
    ],
)
def test_what_stays_text(read, cells, note):
    dataset = read(column(*cells))
    assert dataset["x"] == cells
    assert list(dataset.notes) == ([note] if note else [])
    assert bool(dataset.columns["x"].strays) == (note == "stray_cells")


def test_strays_are_quoted_unless_text_was_asked_for(read):
    data = column("1200", "1187 sqft", "900", "NA")
    assert read(data).columns["x"].strays == ("1187 sqft",)
    asked = read(data, text=["X"])
    assert (asked.columns["x"].strays, asked.notes, asked["x"][3]) == ((), {}, "NA")
    assert read(data, missing=["1187 sqft"])["x"] == [1200, None, 900, None]


def test_text_keeps_numbers_as_written(read, refusal):
    assert read(column("1.50", "2"), text=["x"])["x"] == ["1.50", "2"]
    assert refusal(column("1"), text=["y"]).field == "text"


def test_booleans(read):
    dataset = read(column("TRUE", "false", "NA", "True"))
    assert (dataset.types["x"], dataset["x"]) == ("boolean", [True, False, None, True])


def test_a_mark_in_text_follows_the_other_columns(read):
    dataset = read("sex,kind,mass\nNA,None,NA\nmale,a,3\n")
    assert dataset.rows[0] == {"sex": None, "kind": "None", "mass": None}


@pytest.mark.parametrize("cells", [["-200", "-200.0", "1.5"], ["-200", "-200,0", "1,5"]])
def test_a_missing_code_is_matched_as_a_number(read, cells):
    assert read(column(*cells), missing=["-200"])["x"] == [None, None, 1.5]


@pytest.mark.parametrize("odd", ["1,23.5", "0,123.5", "1234,567.5", "1.5,000", ",123"])
def test_a_misplaced_thousands_separator_is_a_stray_cell(read, odd):
    cells = ["1,234.5", "NA", "-12,345,678.25", "7"]
    assert read(column(*cells, delimiter=";"))["x"] == [1234.5, None, -12345678.25, 7]
    assert odd in read(column(*cells, odd, delimiter=";")).notes["stray_cells"]


@pytest.mark.parametrize(
    ("cell", "values"),
    [("inf", [12345, None]), ("1e3", [12345, 1000]), ('"1,2e1"', [12.345, 12])],
)
def test_letters_alone_do_not_turn_thousands_into_decimals(read, cell, values):
    assert read(f'x,y\n"12,345",1\n{cell},2\n')["x"] == values


def test_an_exponent_shows_that_points_are_decimal(read):
    assert read("x;y\n1e-05;1,5\n1.125;2,5\n")["x"] == [1e-5, 1.125]


@pytest.mark.parametrize(
    ("first", "last", "values"),
    [
        ("1.950.300.400", "1.200.100.150", [1950300400, 1200100150]),
        ("￥１２００", "￥300", [1200, 300]),
    ],
)
def test_cells_far_apart_are_judged_together(read, small_parts, first, last, values):
    gaps = f";1,5;{'z' * 100}\n" * 40_000
    dataset = read(f"x;y;z\n{first};1,5;z\n{gaps}{last};1,5;z\n")
    assert len(dataset.stored.parts) > 1
    assert [value for value in dataset["x"] if value is not None] == values


def test_the_last_moment_of_9999_is_a_date(read):
    assert read(column("9999-12-31 23:59:59.999999"))["x"] == ["9999-12-31T23:59:59Z"]


def test_a_decimal_comma_makes_an_address_an_amount(read):
    assert read(column("192.168.100.200"), decimal=",")["x"] == [192168100200]


def test_an_accountants_dash_is_zero(read):
    assert read('x,y\n" $-   ",- €\n" $1,234.50 ",2 €\n').rows[0] == {"x": 0, "y": 0}


def test_infinities_and_long_whole_numbers_are_noted(read):
    assert "infinities" in read(column("1", "inf")).notes
    ids = ["9007199254740992", "9007199254740993"]
    assert "text=COLUMN" in read(column(*ids), extends=read(column("1"))).notes["long_integers"]
    assert read(column(*ids))["x"] == ids
    assert "long_ids" in read(column(*ids)).notes
    assert read(column("20892400000000000", "1"))["x"] == [2.08924e16, 1]
    assert read(column(*ids), text=["x"])["x"] == ids


@pytest.mark.parametrize("cell", ["1.400", "1,400"])
def test_a_mark_that_could_be_either_is_refused(read, refusal, cell):
    data = column(cell, "950", "n.a.", delimiter=";")
    error = refusal(data)
    assert (error.field, cell in error.detail) == ("decimal", True)
    for decimal in ".,":
        assert read(data, decimal=decimal)["x"] == [1.4 if decimal in cell else 1400, 950, None]


def test_other_columns_or_a_comma_delimiter_settle_a_mark(read):
    assert read("a;b\n1.400;2,5\n")["a"] == [1400]
    assert read("a;b\n1.400;2.5\n")["a"] == [1.4]
    assert read('a,b\n1.400,"1,400"\n').rows == [{"a": 1.4, "b": 1400}]


DATES = {
    "2024-01-31": "2024-01-31T00:00:00Z",
    "2024/1/31": "2024-01-31T00:00:00Z",
    "31/01/2024": "2024-01-31T00:00:00Z",
    "1/31/24": "2024-01-31T00:00:00Z",
    "31.01.99": "1999-01-31T00:00:00Z",
    "31.1.2024 9:05": "2024-01-31T09:05:00Z",
    "1/31/2024 12:05:10 AM": "2024-01-31T00:05:10Z",
    "1/31/2024 3 PM": "2024-01-31T15:00:00Z",
    "31 Jan 2024": "2024-01-31T00:00:00Z",
    "31-JAN-24": "2024-01-31T00:00:00Z",
    "31jan2024": "2024-01-31T00:00:00Z",
    "September 3rd, 2024": "2024-09-03T00:00:00Z",
    "Wed, 31 Jan 2024 10:00:00 GMT": "2024-01-31T10:00:00Z",
    "Wednesday, January 31, 2024": "2024-01-31T00:00:00Z",
    "3-Jan-24": "2024-01-03T00:00:00Z",
    "1/31/24 13:30": "2024-01-31T13:30:00Z",
    "Jan-24": "2024-01-01T00:00:00Z",
    "September-99": "1999-09-01T00:00:00Z",
    "03/2024": "2024-03-01T00:00:00Z",
    "2024年1月31日": "2024-01-31T00:00:00Z",
    "2024年3月": "2024-03-01T00:00:00Z",
    "Jan 2024": "2024-01-01T00:00:00Z",
    "20141013T000000": "2014-10-13T00:00:00Z",
    "2024-01-31T10": "2024-01-31T10:00:00Z",
    "2024-01-31T10:30:00+01:00": "2024-01-31T09:30:00Z",
    "2024-01-31 10:30:00.123456": "2024-01-31T10:30:00.123456Z",
    "2024-01-31T10:30:00.123456789Z": "2024-01-31T10:30:00.123456Z",
    "0001-01-01": "0001-01-01T00:00:00Z",
    "9999-12-31 23:59:59": "9999-12-31T23:59:59Z",
}


@pytest.mark.parametrize("cell", DATES)
def test_dates(read, cell):
    dataset = read(column(cell, "NA"))
    assert dataset["x"] == [DATES[cell], None]
    assert parse_timestamp(cell) == dataset.columns["x"].min


def test_single_timestamps_agree_with_columns_to_the_bit(read, storage):
    rng = random.Random(0)
    moments = [datetime.fromtimestamp(rng.uniform(-2e10, 2e10), UTC) for _ in range(500)]
    for spelling in ("%Y-%m-%dT%H:%M:%S.%fZ", "%d %b %Y %H:%M:%S.%f"):
        cells = [moment.strftime(spelling) for moment in moments]
        days = open_table(read(column(*cells)).stored, storage).parts[0].load(["x"])["x"].tolist()
        assert days == [parse_timestamp(cell) for cell in cells]
        assert days == pytest.approx([moment.timestamp() / 86_400 for moment in moments], abs=1e-9)
        # Within 285 years of 1970, a double counts every microsecond.
        near = [day for day in days if abs(day) < 100_000]
        assert near == [parse_timestamp(format_timestamp(day)) for day in near]


@pytest.mark.parametrize("text", ["", "soon", "01/02/2024", "2024-02-30", "2024-01-01 25:00", "12"])
def test_a_single_value_that_is_no_certain_date(text):
    assert parse_timestamp(text) is None


def test_day_against_month_is_never_guessed(read, refusal):
    data = column("01/02/2024", "03/04/2024")
    assert refusal(data).field == "date_order"
    assert read(data, date_order="dmy")["x"][0].startswith("2024-02-01")
    assert read(data, date_order="mdy")["x"][0].startswith("2024-01-02")
    assert read("a,b\n01/02/2024,13/02/2024\n")["a"][0].startswith("2024-02-01")


@pytest.mark.parametrize(
    ("usual", "last", "first_value"),
    [
        ("1", "1.6", 1),
        ("1.50", "1187 sqft", "1.50"),
        ("417", "00417", "417"),
        ("1.400", "1.400,5", 1400),
        ("1.400", "1.45", 1.4),
        ("01/02/2024", "01/13/2024", "2024-01-02T00:00:00Z"),
        ("", "true", None),
        ("NA", "ZA", "NA"),
        ("NA", "5", None),
    ],
)
def test_the_last_cell_decides_the_whole_column(
    read, storage, small_parts, usual, last, first_value
):
    padding = "p" * 400
    dataset = read("x;p\n" + f"{usual};{padding}\n" * 6_000 + f"{last};{padding}\n")
    assert len(dataset.stored.parts) > 1
    assert set(dataset["x"][:-1]) == {first_value}
    assert {key for key, _ in storage.list()} == {part.key for part in dataset.stored.parts}


def test_a_late_mark_among_numbers_makes_earlier_text_missing(read, small_parts):
    dataset = read("sex,mass\nNA,1\n" + f"{'m' * 400},2\n" * 6_000 + "f,NA\n")
    assert (dataset["sex"][0], dataset.columns["sex"].missing) == (None, 1)


@pytest.mark.parametrize(
    ("cells", "low", "high", "mean", "whole"),
    [
        (["1", "", "4"], 1, 4, 2.5, True),
        (["1.7e308", "1.7e308", "1.1e308"], 1.1e308, 1.7e308, 1.5e308, True),
        (["1e-320", "3e-320"], 1e-320, 3e-320, 2e-320, False),
    ],
)
def test_profiles(read, cells, low, high, mean, whole):
    found = read(column(*cells)).columns["x"]
    assert (found.min, found.max, found.whole) == (low, high, whole)
    assert found.mean == pytest.approx(mean, rel=1e-15, abs=0)


def test_an_empty_column_is_kept_and_noted(read):
    dataset = read(column("", ""))
    assert dataset.columns["x"] == Column("x", "number", missing=2, reading=Reading(type="number"))
    assert "empty_column" in dataset.notes


@pytest.mark.parametrize(("levels", "error"), [(20_000, 0), (150_000, 0.04)])
def test_levels_are_counted_across_parts(read, small_parts, levels, error):
    dataset = read("x\n" + "".join(f"customer {n % levels}\n" for n in range(200_000)))
    assert len(dataset.stored.parts) > 1
    assert dataset.columns["x"].distinct == pytest.approx(levels, rel=error)


def test_one_odd_cell_does_not_turn_a_column(read, refusal):
    dataset = read(sample("one-decimal-comma.csv"))
    assert (dataset["horsepower"][1], dataset.columns["horsepower"].strays) == ("60.731", ("99,5",))
    assert read(sample("one-decimal-comma.csv"), missing=["99,5"])["horsepower"][1] == 60.731
    months = [f"{month}/1/{year}" for year in (2014, 2015) for month in range(1, 13)]
    error = refusal(column(*months, "13/1/2015"))
    assert (error.field, "'13/1/2015'" in error.detail) == ("date_order", True)
    settled = read("a,b\n" + "".join(f"{day},1/31/2015\n" for day in [*months, "13/1/2015"]))
    assert "'a' ('13/1/2015')" in settled.notes["stray_dates"]
    amounts = [f"{n},{n + 700}" for n in range(1, 50)]
    assert "'99.5'" in refusal(column(*amounts, "99.5", delimiter=";")).detail


def test_one_cell_that_bears_the_others_out_settles_a_column(read):
    amounts = [f"{n}.{n + 700}" for n in range(1, 50)]
    assert read(column(*amounts, "1.200.000", delimiter=";"))["x"][0] == 1701
    days = [f"{day}/1/2015" for day in range(1, 14)]
    assert read(column(*days))["x"][1] == "2015-01-02T00:00:00Z"


def test_days_with_no_year_are_timestamps_that_never_mix_with_full_dates(read, refusal):
    days = read(column("29-Feb", "3-Jan"))
    assert [day[:10] for day in days["x"]] == ["2000-02-29", "2000-01-03"]
    assert "no_year" in days.notes
    assert "'3-Jan'" in read(column("2024-02-29", "3-Jan")).notes["stray_dates"]
    assert "has a year" in refusal(column("2024-02-29"), extends=days).detail
    assert "has no year" in refusal(column("3-Jan"), extends=read(column("2024-02-29"))).detail
