"""SQL reads each cell as /predict does, on both databases."""

import math
import random

import pytest

from app.core.reading import Reading
from app.serving.sql.cells import read_cell
from app.serving.sql.dialects import DIALECTS
from app.tables.parsing.meaning import read_level, read_value
from app.tables.parsing.numeric_dates import NUMERIC_DATE_FORMATS
from tests.tables.test_values import DATES

NUMBERS = [
    *("1", " 2.5 ", "-.5", "+7.", "1.225e+006", "1,5", "1,5E3", "1.400", "1,400", "0,125", "0.125"),
    *("1,234.5", "1.234,5", "1 234,5", "1\xa0234,5", "1'234.5", "2’000", "12,34,567", "1.200.000"),
    *("12+", "12 +", "$12+", "- 12", "12()", "( 12 )", "-$ 12", "($ 12)"),
    *("$12", "-$3", "$-4", "$(5.5)", "($1,200)", "$ -", "12%", "0,5 %", "€6", "(12)", "12-", "−3"),
    *(
        "－１，２００．５",
        "1,23.5",
        "0,123.5",
        "1234,567.5",
        "1.5,000",
        ",123",
        "1_000",
        "--1",
        "(1",
    ),
    *(
        "",
        " ",
        "NA",
        "n/a",
        "-",
        "?",
        "-999",
        "-999.0",
        "none",
        "inf",
        "big",
        "3 rooms",
        "1e999",
        "$",
    ),
]
TIMES = [
    *DATES,
    *("2024-03-15\xa010:30", "Fri,\xa015\u2009Mar\xa02024", "3/15/2024\xa09:30\u202fPM\xa0+01"),
    *("2014-10-13T00:00:00+0200", "2014-10-13 10:00 -07", "2024-01-31T10:00:00+00:00", "20240131"),
    *("01/02/2024", "1/1/24", "13/01/2024", "01/13/2024 9:05 p.m.", "13/13/2024", "2024-Jan-31"),
    *(
        "2024-01",
        "1900-01 01",
        "2024-01 10:30",
        "Jan-24",
        "01/2024",
        "2024年1月31日",
        "2024年1月",
        "Sept. 3, 2024",
        "20240131T0930",
    ),
    *(
        "2024-02-29",
        "2023-02-29",
        "1900-02-29",
        "2024-04-31",
        "2024-01-31 24:00",
        "2024-01-31 25:00",
    ),
    *("2024-01-31 10:5", "2024-01-31 10:61", "2024-01-31 10:00 cet", "2024-01-31x", "0000-01-01"),
    *("29-Feb", "3-jan", "30-Feb", "3-Sept.", "3-Jan 10:30", "3-May-24"),
    *("", "NA", "now", "12", "2024.5", "Jan 24", "mayhem 2024", "99999999999", "1900-01-01", "1:2"),
]
TEXTS = [
    "a",
    " b ",
    "",
    "NA",
    "na",
    "None",
    "?",
    "-999",
    "501",
    "501.0",
    "00501",
    "123456",
    "5a",
    ".0",
]
GAPS = {"gaps": ("NA", "-"), "missing": ("-999", "none", "1900-01-01")}
COERCED = {"coerced": True, "formatted": True}
READINGS = [
    *(Reading(type="number", **more) for more in ({}, GAPS, {"infinities": True})),
    Reading(type="number", formatted=True, sign="$", decimal=".", **GAPS),
    Reading(type="number", formatted=True, sign="%"),
    *(
        Reading(type="number", formatted=True, sign="%", decimal=",", largest=n)
        for n in (9, 900, 9e3)
    ),
    Reading(type="timestamp"),
    Reading(type="timestamp", date_order="dmy", zone="none", **GAPS),
    Reading(type="timestamp", date_order="mdy", zone="offset"),
    Reading(type="timestamp", zone="no_year"),
    Reading(type="boolean", **GAPS),
    Reading(type="text", verbatim=True),
    Reading(type="text", kept=("NA",), missing=("-999",), digits=5),
]
NOTATIONS = {
    "time_of_day": [
        *("08:35", "8:35", "23:59:59", "0:00:01.25", "24:00", "24:01", "25:00", "8:5", "8:61", "8"),
        *("8 pm", "12 AM", "12:30 p.m.", "8:35PM", "13:00 pm", "008:35", "8:35 cet", "pm", ":35"),
    ],
    "duration": [
        *("1h 25m", "19h", "5m", "1.5 hours", "2 days, 3 hrs", "1 week 2d", "45 Secs", "1h25m10s"),
        *("1:25", "100:00:30.5", "1 day 02:00:00", "-1 days +23:00:00", "-0:30", "-2h", "PT1H30M"),
        *("2\xa0hours\xa0and\xa05\u2009min", "9:30\xa0pm"),
        *("2 hours and 5 minutes", "1 hr. 5 min.", "1 day, and 2 hrs.", "2 hours and"),
        *("P3M", "P2DT3M", "85", "h", "25m 1h", "5ms", "1..5h", "1h later", "-", "p", "1:5"),
    ],
    "unit": [
        *("3.73kg", "3.73 KG", "4 kgs", "4", "1,200.5 kg", "kg", "-999 kg", "3 lb", "3 g", "heavy"),
        *("3 - 4", "3%", "kg 3", "-2kg", "NA"),
    ],
    "numeric": [
        *("1672617600", "1672617600.5", "1,672,617,600", "1672617600000", "45306", "45306.5", "0"),
        *(
            "20240131",
            "20240230",
            "202401",
            "2024013109",
            "20240131235960",
            "-999",
            "1e300",
        ),
        *("2024-01-31", "2024-01-31T10:00:00Z", "soon", "NA", "2024"),
    ],
}
IN_NOTATION = [
    *((Reading(type="number", format=one, **GAPS), one) for one in ("time_of_day", "duration")),
    (Reading(type="number", format="time_of_day", coerced=True, missing=("0",)), "time_of_day"),
    (Reading(type="number", unit="kg", **GAPS), "unit"),
    (Reading(type="number", unit="Kg", **COERCED, other_units=("lb",), decimal="."), "unit"),
    (Reading(type="number", **COERCED), "unit"),
    *((Reading(type="timestamp", format=one, **GAPS), "numeric") for one in NUMERIC_DATE_FORMATS),
    (Reading(type="timestamp", format="yyyymmdd", coerced=True), "numeric"),
    (Reading(type="timestamp", date_order="dmy", latest_year=2010), "timestamp"),
    (Reading(type="timestamp", coerced=True, zone="none"), "timestamp"),
    (Reading(type="boolean", format="yes_no", coerced=True), "boolean"),
    *(
        (Reading(type="text", parsed_as=Reading(**parsed_as), missing=("2.5",)), cells)
        for parsed_as, cells in [
            ({"type": "number", **GAPS}, "number"),
            ({"type": "number", "unit": "kg"}, "unit"),
            ({"type": "number", "format": "time_of_day"}, "time_of_day"),
            ({"type": "boolean"}, "boolean"),
            ({"type": "timestamp"}, "numeric"),
        ]
    ),
]
CELLS = NOTATIONS | {
    "number": NUMBERS,
    "timestamp": TIMES,
    "text": TEXTS,
    "boolean": ["TRUE", " false ", "1", "0.0", "2", "yes", "NA", "", "-999"],
}


def read_in_sql(database, reading, cells):
    read = read_cell("input.cell", reading, DIALECTS[database.dialect])
    rows = [{"place": place, "cell": cell} for place, cell in enumerate(cells)]
    query = f"SELECT {read} FROM input ORDER BY place"
    return [row[0] for row in database.run(query, rows, {"place": "integer", "cell": "text"})]


@pytest.mark.parametrize(
    ("reading", "kind"),
    [*((one, one.type) for one in READINGS), *IN_NOTATION],
    ids=lambda one: one if isinstance(one, str) else one.model_dump_json(),
)
def test_a_cell_means_the_same_in_sql(database, reading, kind):
    def expected(cell):
        if reading.type == "text":
            return read_level(cell, reading) or None
        value = read_value(cell, reading)
        return math.inf if value is None else None if math.isnan(value) else value

    cells = CELLS[kind]
    found = dict(zip(cells, read_in_sql(database, reading, cells), strict=True))
    assert found == {cell: expected(cell.strip()) for cell in cells}


@pytest.mark.parametrize(
    ("reading", "kind"),
    [(READINGS[3], "number"), (READINGS[8], "timestamp"), *IN_NOTATION[:2], IN_NOTATION[3]],
    ids=["number", "timestamp", "time_of_day", "duration", "unit"],
)
def test_no_cell_fails_the_query_or_gets_another_value(database, reading, kind):
    rng, cells = random.Random(0), []
    for _ in range(2000):
        cell = list(rng.choice(CELLS[kind]) + " ")
        cell[rng.randrange(len(cell))] = rng.choice(["", "99999", *"0129-+:.,/ e$(t"])
        cells.append("".join(cell).strip())
    pairs = zip(cells, read_in_sql(database, reading, cells), strict=True)
    read = [(cell, found, read_value(cell, reading)) for cell, found in pairs]
    both = [one for one in read if one[1] not in (None, math.inf) and one[2] is not None]
    assert len(both) > 200
    assert [one for one in both if one[1] != pytest.approx(one[2], rel=1e-14)] == []
