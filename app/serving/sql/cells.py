"""A table's cell as a model's input, by the reading that `tables/parsing/meaning` follows."""

from app.core.reading import Reading
from app.serving.sql.dates import date_from_text
from app.serving.sql.dialects import DOUBLE, Dialect, number_literal, text_literal
from app.serving.sql.steps import replaced, steps
from app.serving.sql.typed_cells import number_branches, time_branches
from app.tables.parsing.meaning import (
    BOOLEANS,
    GAP_MARKS,
    ambiguous_below,
    points_group_thousands,
)
from app.tables.parsing.missing import MARKS, missing_numbers
from app.tables.parsing.numbers import FULL_WIDTH, TYPOGRAPHY

_INFINITIES = [sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")]
# Places where a thousands separator, written _, cannot stand. In India, 12,34,567 is right.
_MISGROUPED = (
    *("_*", "0*_*", "*.*_*", "*####_*", "*_####*"),
    *("*_[^0-9]*", "*_#[^0-9]*", "*_##[^0-9_]*", "*_*[eE]*"),
)


def read_cell(column: str, reading: Reading, dialect: Dialect, *, as_float32: bool = False) -> str:
    """Text or a double. A gap is NULL, and a cell that the input does not take is infinite."""
    text = dialect.trimmed.format(column)
    if reading.type == "text":
        return _level(text, reading, dialect)
    is_gap = _among(text, ["", *reading.gaps, *reading.missing], dialect)
    if marks := sorted(GAP_MARKS) * (not reading.verbatim) + _INFINITIES * reading.infinities:
        is_gap += f" OR {_among(f'lower({text})', marks, dialect)}"
    if reading.type == "boolean":
        cases = " ".join(f"WHEN '{word}' THEN {value}" for word, value in BOOLEANS.items())
        # A `numeric` column pads 1 to 1.00.
        number = f"CASE {number_branches(column, dialect)} END"
        padded = f"CASE {number} WHEN 0 THEN 0.0 WHEN 1 THEN 1.0 END"
        typed, value = "", f"CAST(CASE lower({text}) {cases} ELSE {padded} END AS {DOUBLE})"
    elif reading.type == "number":
        typed = number_branches(column, dialect, as_float32=as_float32)
        value = _number(text, reading, dialect)
    else:
        typed = time_branches(column, dialect, needs_zone=reading.zone == "offset")
        value = date_from_text(text, reading, dialect)
        typed = "" if reading.zone == "no_year" else typed
        # A date that `missing` names is a gap, whatever the column's type.
        typed = f"WHEN {is_gap} THEN NULL {typed}" if reading.missing else typed
    read = (
        f"CASE WHEN {column} IS NULL THEN NULL {typed} WHEN {is_gap} THEN NULL"
        f" ELSE COALESCE({value}, {dialect.infinity}) END"
    )
    codes = missing_numbers(reading.missing) if reading.type == "number" else []
    if not codes:
        return read
    is_code = " OR ".join(f"number = {number_literal(code)}" for code in codes)
    return steps([{"number": read}], f"CASE WHEN {is_code} THEN NULL ELSE number END", dialect)


def _among(text: str, choices: list[str], dialect: Dialect) -> str:
    return f"{text} IN ({', '.join(text_literal(one, dialect) for one in choices)})"


def _level(text: str, reading: Reading, dialect: Dialect) -> str:
    is_gap = _among(text, ["", *reading.missing], dialect)
    if not reading.verbatim:
        is_mark = _among(f"lower({text})", sorted(MARKS), dialect)
        is_gap += f" OR ({is_mark} AND NOT {_among(text, ['', *reading.kept], dialect)})"
    padding = ""
    if reading.digits:
        code = f"replace({text} || '$', '.0$', '$')"
        padded = f"substr('{'0' * reading.digits}', length({code})) || rtrim({code}, '$')"
        is_code = f"ltrim({code}, '0123456789') = '$' AND {code} <> '$'"
        padding = f" WHEN {is_code} THEN {padded}"
    return f"CASE WHEN {is_gap} THEN NULL{padding} ELSE {text} END"


def _number(text: str, reading: Reading, dialect: Dialect) -> str:
    if not reading.formatted:
        return dialect.plain_number.format(text)
    separators = {" ", "'", {".": ",", ",": "."}.get(reading.decimal or "", " ")}
    marks = dict.fromkeys(sorted(separators), "_") | {reading.decimal or ".": "."}
    unsigned = replaced("cell", {reading.sign: ""} if reading.sign else {}, dialect)
    misgrouped = " OR ".join(dialect.like("body || '$'", one) for one in _MISGROUPED)
    size = dialect.plain_number.format("replace(body, '_', '')")
    formatted = (
        f"CASE WHEN trim(bare) = '-' AND bare <> cell THEN 0.0"
        f" WHEN {misgrouped} OR {dialect.like('cell', '*_*')} THEN NULL"
        f" WHEN minus IN ('', '+') THEN {size} WHEN minus IN ('-', '()') THEN -{size} END"
    )
    either = [dialect.plain_number.format("cell"), formatted]
    value = f"COALESCE({', '.join(either[:: -1 if points_group_thousands(reading) else 1])})"
    if (most := ambiguous_below(reading)) > 1:
        has_one_point = dialect.like("ltrim(written, '+-')", "[1-9].###")
        is_ambiguous = f"{has_one_point} AND abs({either[0]}) < {number_literal(most)}"
        value = f"CASE WHEN {is_ambiguous} THEN NULL ELSE {value} END"
    return steps(
        [
            {"written": text},
            {"cell": _in_ascii("written", dialect)},
            {"bare": unsigned},
            {"inside": "trim(bare, ' ()+-')"},
            {
                "body": replaced("inside", marks, dialect),
                "minus": "replace(replace(bare, inside, ''), ' ', '')",
            },
        ],
        value,
        dialect,
    )


def _in_ascii(text: str, dialect: Dialect) -> str:
    """In several steps, as SQLite's parser takes only so many calls within one another."""
    pairs = [*(TYPOGRAPHY | FULL_WIDTH).items()]
    some = [dict(pairs[start : start + 6]) for start in range(0, len(pairs), 6)]
    names = [text, *(f"ascii_{place}" for place in range(len(some)))]
    columns = [{names[n + 1]: replaced(names[n], one, dialect)} for n, one in enumerate(some)]
    plain = steps(columns, names[-1], dialect)
    return f"CASE WHEN {dialect.like(text, '*[^ -~]*')} THEN {plain} ELSE {text} END"
