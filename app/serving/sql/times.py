"""Reads the times of day, durations and numeric dates of `tables/parsing` in SQL.

SQLite has no regular expressions, so each part is cut from the front of the text by trimming.
"""

from functools import reduce

from app.core.numeric_dates import (
    COUNTS,
    DIGIT_DEFAULTS,
    END_DAY,
    FIRST_DAY,
    MICROSECONDS_PER_DAY,
    WRONG_UNIT_DAYS,
)
from app.serving.sql.dialects import DOUBLE, Dialect, number_literal
from app.serving.sql.steps import DIGITS, Steps, before, replaced, steps, whole
from app.tables.parsing.spaces import OTHER_SPACES, SPACES
from app.tables.parsing.times import DURATION_PARTS

_MINUTES_AND_SECONDS = (":[0-5]#", ":[0-5]#:[0-5]#", ":[0-5]#:[0-5]#.#*")


def _clock(text: str, dialect: Dialect) -> Steps:
    """Names the `hour` of text such as `8:35:10`, and the seconds `past` it."""
    is_sound = " OR ".join(dialect.like("after_hour", one) for one in _MINUTES_AND_SECONDS)
    seconds = dialect.plain_number.format("second_text")
    return [
        {"clock": text},
        {"after_hour": f"ltrim(clock, {DIGITS})"},
        {"hour_text": before("clock", "after_hour"), "second_text": "'0' || substr(after_hour, 5)"},
        {
            "hour": whole("hour_text"),
            "past": f"CASE WHEN ({is_sound}) AND ltrim(second_text, '0123456789.') = ''"
            f" THEN {whole('substr(after_hour, 2, 2)')} * 60 + {seconds} END",
        },
    ]


def time_of_day(text: str, dialect: Dialect) -> str:
    """Returns the hours since midnight, or NULL."""
    half = replaced("suffix", dict.fromkeys(f"{SPACES}.", ""), dialect)
    hour = (
        "CASE WHEN half = '' OR hour > 12 THEN hour ELSE hour - hour / 12 * 12"
        " + CASE half WHEN 'pm' THEN 12 ELSE 0 END END"
    )
    past = "CASE WHEN half <> '' AND after_hour = '' THEN 0 ELSE past END"
    return steps(
        [
            {"cell": f"lower({text})"},
            {"suffix": "ltrim(cell, '0123456789:.')"},
            {"half": half},
            *_clock(before("cell", "suffix"), dialect),
            {"hours": f"(CAST({hour} AS {DOUBLE}) * 3600 + {past}) / 3600"},
        ],
        "CASE WHEN half IN ('', 'am', 'pm') AND length(hour_text) <= 2 AND hours <= 24"
        " THEN hours END",
        dialect,
    )


def duration(text: str, dialect: Dialect) -> str:
    """Returns the seconds, or NULL."""
    columns: Steps = [
        {"spaced": replaced(f"lower({text})", dict.fromkeys(OTHER_SPACES, " "), dialect)},
        {"cell": "replace(spaced, ' and ', ' ')"},
        {"unsigned": _without("cell", "-")},
        {"from_w": _without("unsigned", "p")},
    ]
    for part, following in zip(DURATION_PARTS, [*"dhms", "end"], strict=True):
        start, words = f"from_{part}", DURATION_PARTS[part][1]
        if part == "h":
            columns.append({"after_t": _without(start, "t")})
            start = "after_t"
        cases = " ".join(
            f"WHEN substr(unit_{part}, 1, {len(w)}) = '{w}' THEN {len(w)}" for w in words
        )
        rest = f"ltrim({start}, '0123456789.')"
        number = dialect.plain_number.format(f"digits_{part}")
        after = reduce(_without, "., ", f"substr(unit_{part}, length_{part} + 1)")
        columns += [
            {f"digits_{part}": before(start, rest), f"unit_{part}": _without(rest, " ")},
            {f"length_{part}": f"CASE WHEN digits_{part} = '' THEN NULL {cases} END"},
            {
                f"n_{part}": f"CASE WHEN length_{part} IS NULL THEN 0 ELSE {number} END",
                f"from_{following}": f"COALESCE({after}, {start})",
            },
        ]
    total = " + ".join(f"n_{part} * {seconds}" for part, (seconds, _) in DURATION_PARTS.items())
    has_part = f"COALESCE({', '.join(f'length_{part}' for part in DURATION_PARTS)}) IS NOT NULL"
    has_months = "from_w <> unsigned AND length_m IS NOT NULL AND after_t = from_h"
    on_clock = f"CAST(hour AS {DOUBLE}) * 3600 + past"
    return steps(
        [
            *columns,
            *_clock(_without("from_end", "+"), dialect),
            {
                "parts": f"CASE WHEN NOT ({has_months}) THEN {total} END",
                "on_clock": f"CASE WHEN from_end <> '' THEN {on_clock} WHEN {has_part} THEN 0 END",
            },
        ],
        "CASE WHEN cell = unsigned THEN parts + on_clock WHEN parts > 0 THEN on_clock - parts"
        " ELSE parts - on_clock END",
        dialect,
    )


def _without(text: str, first: str) -> str:
    return f"substr({text}, CASE WHEN substr({text}, 1, 1) = '{first}' THEN 2 ELSE 1 END)"


def counted_days(number: str, format: str, dialect: Dialect) -> str:
    """Returns the days since 1970 for a Unix time or a spreadsheet's date, or NULL."""
    ticks_per_day, epoch, _ = COUNTS[format]
    per_tick = number_literal(MICROSECONDS_PER_DAY / ticks_per_day)
    microseconds = f"(ticks - {epoch}) * {per_tick}"
    if format == "spreadsheet_days":
        microseconds = f"floor({microseconds} / 1e6 + 0.5) * 1e6"
    is_valid = f"days >= {FIRST_DAY} AND days < {END_DAY}"
    if ticks_per_day > 86_400:
        is_valid += f" AND (days <= 0 OR days >= {WRONG_UNIT_DAYS})"
    # PostgreSQL fails the query if a product overflows or underflows.
    days = (
        f"CASE WHEN abs(ticks) < 1e-200 THEN {-epoch}.0"
        f" WHEN abs(ticks) < 1e30 THEN {microseconds} / 86400e6 END"
    )
    return steps(
        [{"ticks": number}, {"days": days}], f"CASE WHEN {is_valid} THEN days END", dialect
    )


def digits_as_iso(number: str, format: str, dialect: Dialect) -> str:
    """Returns a number such as 202401 as the text `20240101t000000`, or NULL."""
    size = len(format)
    digits = (
        f"CASE WHEN packed >= 1e{size - 1} AND packed < 1e{size} AND packed = floor(packed)"
        f" THEN CAST(CAST(packed AS bigint) AS text) || '{DIGIT_DEFAULTS[size:]}' END"
    )
    iso = "substr(digits, 1, 8) || 't' || substr(digits, 9)"
    is_clock = "substr(digits, 9, 2) < '24' AND substr(digits, 13) < '60'"
    return steps(
        [{"packed": number}, {"digits": digits}], f"CASE WHEN {is_clock} THEN {iso} END", dialect
    )
