"""Reads a table's cell as a model's input, with the meaning that `tables/parsing/meaning` gives."""

from app.core.numeric_dates import COUNTS
from app.core.reading import Reading
from app.serving.sql import times
from app.serving.sql.dates import LETTERS, date_from_text
from app.serving.sql.dialects import DOUBLE, Dialect, number_literal, text_literal
from app.serving.sql.steps import before, replaced, steps
from app.serving.sql.typed_cells import number_branches, time_branches
from app.tables.parsing import meaning, units
from app.tables.parsing.missing import MARKS, missing_numbers
from app.tables.parsing.numbers import FULL_WIDTH, SIGNS, TYPOGRAPHY
from app.tables.parsing.spaces import SPACES

_INFINITIES = [sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")]
# Each glob matches a misplaced thousands separator, written as _. India's 12,34,567 is allowed.
_MISGROUPED = (
    *("_*", "0*_*", "*.*_*", "*####_*", "*_####*"),
    *("*_[^0-9]*", "*_#[^0-9]*", "*_##[^0-9_]*", "*_*[eE]*"),
)
_GROUPED_NUMBERS = Reading(type="number", formatted=True, decimal=".")


def read_cell(column: str, reading: Reading, dialect: Dialect, *, as_float32: bool = False) -> str:
    """Returns text or a double. A gap is NULL, and a cell that the input refuses is infinite."""
    text = dialect.trimmed.format(column)
    if reading.type == "text":
        return _level(column, reading, dialect)
    is_gap = _among(text, ["", *reading.gaps, *reading.missing], dialect)
    marks = sorted(meaning.GAP_MARKS) * (not reading.verbatim) + _INFINITIES * reading.infinities
    if marks:
        is_gap += f" OR {_among(f'lower({text})', marks, dialect)}"
    if reading.type == "boolean" or reading.format == "yes_no":
        typed, value = "", _boolean(column, reading, dialect)
    elif reading.type == "number":
        typed = number_branches(column, dialect, as_float32=as_float32)
        if reading.format:
            parse = times.duration if reading.format == "duration" else times.time_of_day
            value = parse(text, dialect)
        elif reading.unit:
            bare = _without_unit(text, reading.unit, dialect)
            is_gap += f" OR {bare} = ''"
            value = steps([{"amount": bare}], _number("amount", reading, dialect), dialect)
        else:
            value = _number(text, reading, dialect)
    else:
        typed = time_branches(column, dialect, needs_zone=reading.zone == "offset")
        value = date_from_text(text, reading, dialect)
        typed = "" if reading.zone == "no_year" else typed
        # A date that `missing` names is a gap, whatever the column's type.
        typed = f"WHEN {is_gap} THEN NULL {typed}" if reading.missing else typed
        if reading.format:
            number = _number(text, _GROUPED_NUMBERS, dialect)
            number = f"CASE {number_branches(column, dialect)} ELSE {number} END"
            value = _numeric_date(number, value, reading, dialect)
            if codes := missing_numbers(reading.missing):
                is_gap += f" OR {number} IN ({', '.join(map(number_literal, codes))})"
    misfit = _coerced_misfit(text, reading, dialect) if reading.coerced else dialect.infinity
    read = (
        f"CASE WHEN {column} IS NULL THEN NULL {typed} WHEN {is_gap} THEN NULL"
        f" ELSE COALESCE({value}, {misfit}) END"
    )
    if not (codes := meaning.missing_codes(reading)):
        return read
    is_code = " OR ".join(f"number = {number_literal(code)}" for code in codes)
    return steps([{"number": read}], f"CASE WHEN {is_code} THEN NULL ELSE number END", dialect)


def _among(text: str, choices: list[str], dialect: Dialect) -> str:
    return f"{text} IN ({', '.join(text_literal(one, dialect) for one in choices)})"


def _boolean(column: str, reading: Reading, dialect: Dialect) -> str:
    words = meaning.YES_NO if reading.format else meaning.BOOLEANS
    cases = " ".join(f"WHEN '{word}' THEN {value}" for word, value in words.items())
    # A `numeric` column pads 1 to 1.00.
    padded = f"CASE CASE {number_branches(column, dialect)} END WHEN 0 THEN 0.0 WHEN 1 THEN 1.0 END"
    text = dialect.trimmed.format(column)
    return f"CAST(CASE lower({text}) {cases} ELSE {padded} END AS {DOUBLE})"


def _numeric_date(number: str, otherwise: str, reading: Reading, dialect: Dialect) -> str:
    format = reading.format or ""
    if format in COUNTS:
        days = times.counted_days("stored", format, dialect)
    else:
        iso = times.digits_as_iso("stored", format, dialect)
        days = steps(
            [{"iso": iso}], date_from_text("iso", Reading(type="timestamp"), dialect), dialect
        )
    result = f"CASE WHEN stored IS NULL THEN {otherwise} ELSE {days} END"
    return steps([{"stored": number}], result, dialect)


def _suffix(text: str, dialect: Dialect) -> str:
    return f"ltrim({text}, {text_literal(units.NUMBER_CHARACTERS, dialect)})"


def _has_unit(text: str, unit: str, dialect: Dialect) -> str:
    suffix = _suffix(text, dialect)
    written = suffix if units.is_case_sensitive(unit) else f"lower({suffix})"
    return _among(written, units.unit_spellings(unit), dialect)


def _without_unit(text: str, unit: str, dialect: Dialect) -> str:
    number = f"rtrim({before(text, _suffix(text, dialect))}, {text_literal(SPACES, dialect)})"
    return f"CASE WHEN {_has_unit(text, unit, dialect)} THEN {number} ELSE {text} END"


def _coerced_misfit(text: str, reading: Reading, dialect: Dialect) -> str:
    """Returns NULL for a cell that does not fit, or infinity if it may be on another scale."""
    conflicts = ["FALSE"]
    if reading.type == "timestamp":
        lenient = date_from_text(text, Reading(type="timestamp", date_order="dmy"), dialect)
        has_no_year = dialect.like(f"rtrim(lower({text}), {LETTERS} || '.')", "*#-")
        conflicts += [f"{lenient} IS NOT NULL", f"({has_no_year} AND length({text}) < 14)"]
    elif reading.type == "number" and not reading.format:
        rest = f"trim({text}, {text_literal(units.NUMBER_CHARACTERS + '()', dialect)})"
        has_digit = dialect.like(text, "*#*")
        others = [sign for sign in SIGNS if sign != reading.sign]
        conflicts.append(f"({has_digit} AND {_among(rest, others, dialect)})")
        if reading.decimal is None:
            is_number = _among(rest, ["", reading.sign or ""], dialect)
            is_range = dialect.like(text, "*#*-*#*")
            conflicts.append(f"({is_number} AND {dialect.like(text, '*#,#*')} AND NOT {is_range})")
        if reading.unit:
            suffix = _suffix(text, dialect)
            is_unit = dialect.like(before(text, suffix), "*#*")
            is_unit += f" AND {suffix} <> '' AND NOT {dialect.like(suffix, '*#[^$]*')}"
            known = [_has_unit(text, one, dialect) for one in (reading.unit, *reading.other_units)]
            conflicts.append(f"({is_unit} AND NOT ({' OR '.join(known)}))")
    return f"CASE WHEN {' OR '.join(conflicts)} THEN {dialect.infinity} END"


def _level(column: str, reading: Reading, dialect: Dialect) -> str:
    text = dialect.trimmed.format(column)
    is_gap = _among(text, ["", *reading.missing], dialect)
    if not reading.verbatim:
        is_mark = _among(f"lower({text})", sorted(MARKS), dialect)
        is_gap += f" OR ({is_mark} AND NOT {_among(text, ['', *reading.kept], dialect)})"
    if not reading.parsed_as:
        return f"CASE WHEN {is_gap} THEN NULL ELSE {_padded(text, reading)} END"
    parsed_as = reading.parsed_as.model_copy(update={"coerced": False})
    is_code = f"ltrim({text}, '0123456789') = ''" if parsed_as.type == "number" else "FALSE"
    level = (
        f"CASE WHEN {is_gap} OR parsed IS NULL THEN NULL"
        f" WHEN {is_code} OR NOT {dialect.is_finite.format('parsed')} THEN {text}"
        f" ELSE {_spelled('parsed', parsed_as, dialect)} END"
    )
    return steps(
        [{"parsed": read_cell(column, parsed_as, dialect)}, {"spelled": level}],
        f"CASE WHEN {_among('spelled', ['', *reading.missing], dialect)} THEN NULL"
        f" ELSE {_padded('spelled', reading)} END",
        dialect,
    )


def _padded(text: str, reading: Reading) -> str:
    if not reading.digits:
        return text
    code = f"replace({text} || '$', '.0$', '$')"
    padded = f"substr('{'0' * reading.digits}', length({code})) || rtrim({code}, '$')"
    is_code = f"ltrim({code}, '0123456789') = '$' AND {code} <> '$'"
    return f"CASE WHEN {is_code} THEN {padded} ELSE {text} END"


def _spelled(value: str, reading: Reading, dialect: Dialect) -> str:
    """Spells a value as `meaning.spell_value` does, for up to 15 digits and whole seconds."""
    if reading.type == "boolean":
        return f"CASE {value} WHEN 0 THEN 'false' ELSE 'true' END"
    if reading.type == "timestamp":
        return f"replace({dialect.iso_time.format(value)}, 'T00:00:00Z', '')"
    if reading.format == "time_of_day":
        clock = f"substr({dialect.iso_time.format(f'{value} / 24')}, 12)"
        clock = f"CASE WHEN {value} = 24 THEN '24:00' ELSE replace({clock}, ':00Z', '') END"
        return f"rtrim({clock}, 'Z')"
    return (
        f"CASE WHEN abs({value}) < 1e16 AND {value} = floor({value})"
        f" THEN CAST(CAST({value} AS bigint) AS text)"
        f" ELSE replace(CAST({value} AS text), '.0e', 'e') END"
    )


def _number(text: str, reading: Reading, dialect: Dialect) -> str:
    if not reading.formatted:
        return dialect.plain_number.format(text)
    separators = {" ", "'", {".": ",", ",": "."}.get(reading.decimal or "", " ")}
    marks = dict.fromkeys(sorted(separators), "_") | {reading.decimal or ".": "."}
    unsigned = replaced("cell", {reading.sign: ""} if reading.sign else {}, dialect)
    # A space may stand beside a currency sign, but not between a number and its minus or brackets.
    padding = "CASE WHEN bare = cell THEN '' ELSE ' ' END"
    misgrouped = " OR ".join(dialect.like("body || '$'", one) for one in _MISGROUPED)
    size = dialect.plain_number.format("replace(body, '_', '')")
    formatted = (
        f"CASE WHEN trim(bare) = '-' AND bare <> cell THEN 0.0"
        f" WHEN {misgrouped} OR {dialect.like('cell', '*_*')} THEN NULL"
        f" WHEN shape IN ('n', '+n') THEN {size} WHEN shape IN ('-n', 'n-', '(n)') THEN -{size} END"
    )
    either = [dialect.plain_number.format("cell"), formatted]
    value = (
        f"COALESCE({', '.join(either[:: -1 if meaning.points_group_thousands(reading) else 1])})"
    )
    if (most := meaning.ambiguous_below(reading)) > 1:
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
                "shape": f"replace(replace(bare, inside, 'n'), {padding}, '')",
            },
        ],
        value,
        dialect,
    )


def _in_ascii(text: str, dialect: Dialect) -> str:
    """Replaces in several steps, because SQLite limits how deeply calls may be nested."""
    pairs = [*(TYPOGRAPHY | FULL_WIDTH).items()]
    some = [dict(pairs[start : start + 6]) for start in range(0, len(pairs), 6)]
    names = [text, *(f"ascii_{place}" for place in range(len(some)))]
    columns = [{names[n + 1]: replaced(names[n], one, dialect)} for n, one in enumerate(some)]
    plain = steps(columns, names[-1], dialect)
    return f"CASE WHEN {dialect.like(text, '*[^ -~]*')} THEN {plain} ELSE {text} END"
