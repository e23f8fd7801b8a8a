"""Reads dates in SQL, as `tables/parsing/dates` does in Python.

SQLite has no regular expressions, and PostgreSQL's casts fail a whole query for one bad cell. So a
day is cut into three words, and a time into its clock and its zone, by trimming.
"""

from app.core.reading import Reading
from app.serving.sql.dialects import DOUBLE, Dialect
from app.serving.sql.steps import DIGITS, Steps, before, replaced, steps, whole
from app.tables.parsing.dates import LATEST_YEAR, MONTHS, SOME_YEAR
from app.tables.parsing.spaces import OTHER_SPACES

LETTERS = "'abcdefghijklmnopqrstuvwxyz'"
_WEEKDAYS = "('mon', 'tue', 'wed', 'thu', 'fri', 'sat', 'sun')"
_EAST_ASIAN = {"年": "-", "년": "-", "月": "-", "월": "-", "日": "", "일": ""}
_CLOCKS = ("##", "####", "######", "##:##", "##:##:##")


def date_from_text(text: str, reading: Reading, dialect: Dialect) -> str:
    """Reads text as days since 1970, or as NULL if it is no date."""
    if reading.zone == "no_year":
        day = f"rtrim(lower({text}), {LETTERS} || '.')"
        is_day = " OR ".join(dialect.like(day, one) for one in ("#-", "##-"))
        text = f"CASE WHEN {is_day} THEN {text} || '-{SOME_YEAR}' END"
    is_leap = "y - y / 4 * 4 = 0 AND (y - y / 100 * 100 <> 0 OR y - y / 400 * 400 = 0)"
    last_day = (
        f"CASE WHEN m IN (4, 6, 9, 11) THEN 30 WHEN m <> 2 THEN 31 WHEN {is_leap} THEN 29"
        " ELSE 28 END"
    )
    conditions = [
        f"y > 0 AND m BETWEEN 1 AND 12 AND d BETWEEN 1 AND {last_day}",
        "mi < 60 AND s <= 60 AND (h < 24 OR h + mi + s = 24 AND h = 24) AND abs(ahead) < 1440",
        *{"offset": ["zone <> ''"], "none": ["ahead = 0"]}.get(reading.zone or "", []),
    ]
    # Counted from March, a leap day is the last of its year.
    march = {
        "years": "CASE WHEN m > 2 THEN y ELSE y - 1 END",
        "months": "CASE WHEN m > 2 THEN m - 3 ELSE m + 9 END",
    }
    days = "365 * years + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + d"
    seconds = f"CAST({days} - 719469 AS {DOUBLE}) * 86400 + (h * 60 + mi - ahead) * 60 + s"
    return steps(
        [*_words(text, dialect), *_day(reading, dialect), *_time(dialect), march],
        f"CASE WHEN {' AND '.join(conditions)} THEN (({seconds}) * 1e6 + micro) / 86400e6 END",
        dialect,
    )


def _words(text: str, dialect: Dialect) -> Steps:
    """Steps that cut a date into the words `a`, `b` and `c`, and the rest into `after_c`."""
    dashed = "substr(dated, 1, 4) || '-' || substr(dated, 5, 2) || '-' || substr(dated, 7)"
    columns = [
        {
            "cell": replaced(
                f"lower({text})", _EAST_ASIAN | dict.fromkeys(OTHER_SPACES, " "), dialect
            )
        },
        {
            "dated": f"CASE WHEN substr(cell, 1, 3) IN {_WEEKDAYS}"
            f" THEN ltrim(ltrim(cell, {LETTERS}), '., ') ELSE cell END"
        },
        {"from_a": f"CASE WHEN {dialect.like('dated', '########*')} THEN {dashed} ELSE dated END"},
    ]
    for word, following in ("ab", "bc"):
        start, rest = f"from_{word}", f"after_{word}"
        kind = f"CASE WHEN {dialect.like(start, '#*')} THEN {DIGITS} ELSE {LETTERS} END"
        ordinal = f"CASE WHEN substr({rest}, 1, 2) IN ('st', 'nd', 'rd', 'th') THEN 3 ELSE 1 END"
        columns += [
            {rest: f"ltrim({start}, {kind})"},
            {
                word: before(start, rest),
                f"from_{following}": f"ltrim(substr({rest}, {ordinal}), '-/., ')",
            },
        ]
    # In `2024-01 10:30`, what follows the month is a time, and there is no third word.
    is_month = dialect.like("from_a", "####-## *")
    rest = f"CASE WHEN {is_month} THEN after_b ELSE ltrim(from_c, {DIGITS}) END"
    third = f"CASE WHEN {is_month} THEN '' ELSE {before('from_c', 'after_c')} END"
    return [*columns, {"after_c": rest}, {"c": third}]


def _day(reading: Reading, dialect: Dialect) -> Steps:
    """Steps that find the year `y`, the month `m` and the day `d`."""

    def month(word: str) -> str:
        cases = " ".join(f"WHEN '{name[:3]}' THEN {n}" for n, name in enumerate(MONTHS, 1))
        is_name = f"replace('{' '.join(MONTHS)}', {word}, '') <> '{' '.join(MONTHS)}'"
        return f"CASE WHEN {is_name} THEN CASE substr({word}, 1, 3) {cases} END END"

    is_year_first = "length(a) = 4 AND n_a IS NOT NULL"
    months = (
        "####-##",
        "####-## *",
        "####-#-",
        "####-##-",
        "####- *-",
        "*#/####",
        "[a-z]*####",
        "[a-z]*-##",
    )
    is_month = " OR ".join(dialect.like("from_a", one) for one in months)
    by_order = {"dmy": "1", "mdy": "0", None: "NULL"}[reading.date_order]
    return [
        {f"n_{word}": whole(word) for word in "abc"}
        | {f"month_{word}": month(word) for word in "ab"},
        {
            "year_word": f"CASE WHEN c = '' AND NOT ({is_month}) THEN NULL"
            f" WHEN {is_year_first} THEN a WHEN c = '' THEN b ELSE c END",
            "day_first": "CASE WHEN month_a IS NOT NULL OR c = '' THEN 0"
            " WHEN month_b IS NOT NULL OR n_a > 12 OR n_a = n_b THEN 1"
            f" WHEN n_b > 12 THEN 0 ELSE {by_order} END",
        },
        {
            "y": f"{whole('year_word')} + CASE length(year_word) WHEN 4 THEN 0 WHEN 2 THEN"
            f" CASE WHEN {whole('year_word')} <= {(reading.latest_year or LATEST_YEAR) - 2000}"
            " THEN 2000 ELSE 1900 END END",
            "m": f"CASE WHEN {is_year_first} OR day_first = 1 THEN COALESCE(month_b, n_b)"
            " WHEN day_first = 0 THEN COALESCE(month_a, n_a) END",
            "d": f"CASE WHEN c = '' THEN 1 WHEN {is_year_first} THEN n_c"
            " WHEN day_first = 1 THEN n_a ELSE n_b END",
            "time_text": "ltrim(after_c, 't, ')",
        },
    ]


def _time(dialect: Dialect) -> Steps:
    """Steps that find `h`, `mi`, `s` and `micro`, the `zone`, and the minutes it is `ahead`."""
    like, after_clock = dialect.like, "ltrim(time_text, '0123456789:')"
    hour_digits = f"length(time_text) - length(ltrim(time_text, {DIGITS}))"
    is_clock = " OR ".join(like("clock", one) for one in _CLOCKS)
    has_fraction = f"{like('after_clock', '[.,]#*')} AND length(clock) > 5"
    fraction = f"substr({before('after_clock', 'tail')}, 2)"
    bare = replaced("tail", dict.fromkeys(" .:", ""), dialect)
    hour, minutes = whole("substr(hms, 1, 2)"), whole("substr(shift || '00', 4, 2)")
    size = f"({whole('substr(shift, 2, 2)')} * 60 + {minutes})"
    return [
        {
            "after_clock": after_clock,
            "clock": f"CASE WHEN {hour_digits} IN (1, 3, 5) THEN '0' ELSE '' END"
            f" || {before('time_text', after_clock)}",
        },
        {
            "hms": f"CASE WHEN after_c = '' OR (after_c <> time_text AND ({is_clock}))"
            " THEN replace(clock, ':', '') || '000000' END",
            "tail": f"CASE WHEN {has_fraction} THEN ltrim(substr(after_clock, 2), {DIGITS})"
            " ELSE after_clock END",
        },
        {"half": f"substr({bare}, 1, 2)", "suffix": bare, "hours": hour},
        {
            "zone": "CASE WHEN half IN ('am', 'pm') THEN substr(suffix, 3) ELSE suffix END",
            "h": "hours + CASE WHEN half = 'am' AND hours = 12 THEN -12"
            " WHEN half = 'pm' AND hours < 12 THEN 12 ELSE 0 END",
            "mi": whole("substr(hms, 3, 2)"),
            "s": whole("substr(hms, 5, 2)"),
            "micro": whole(f"substr({fraction} || '000000', 1, 6)"),
        },
        {"shift": replaced("zone", dict.fromkeys(("z", "utc", "gmt"), ""), dialect)},
        {
            "ahead": "CASE WHEN shift = '' THEN 0 WHEN length(shift) IN (3, 5) THEN"
            f" {size} * CASE substr(shift, 1, 1) WHEN '+' THEN 1 WHEN '-' THEN -1 END END"
        },
    ]
