"""Decides how each column is read, from the surveys of all the table's columns."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.reading import Reading
from app.core.table import ColumnType, match_name
from app.tables.cells.notation import PLAIN, Hints, Notation
from app.tables.cells.survey import STYLES, Survey
from app.tables.columns.styles import allowed_styles, ambiguity, own_styles, settle_styles
from app.tables.formats.source import Source
from app.tables.options import ReadOptions
from app.tables.parsing.centuries import choose_latest_year
from app.tables.parsing.strings import clean


@dataclass(frozen=True)
class Plan:
    """The readings of a table's columns, and the reasons to refuse some of them."""

    readings: Mapping[str, Reading]
    # A column with an error still has a reading, so that work can go on until more is known.
    errors: Mapping[str, InvalidError]
    # `surveys` are those that were given, less the evidence of any cell that was overruled.
    surveys: Mapping[str, Survey]

    def settled(self, needed: Collection[str]) -> Mapping[str, Reading]:
        """Returns the readings, or raises the error of one of the needed columns."""
        for name, error in self.errors.items():
            if name in needed:
                raise error
        return self.readings


def decide(surveys: Mapping[str, Survey], source: Source, known: Mapping[str, Reading]) -> Plan:
    """`known` holds the readings that a model or an earlier upload gives to some columns."""
    stated = source.options.stated_types(surveys)
    special = {*known, *stated, *source.categorical, *source.zero_padded}
    # A wide table has thousands of columns of plain numbers, so only one of each kind is decided.
    firsts: dict[Hashable, str] = {}
    representatives = {
        name: firsts.setdefault(survey.plain, name)
        if survey.plain and name not in special
        else name
        for name, survey in surveys.items()
    }
    distinct = {name: surveys[name] for name in representatives.values()}
    plan = _decide_each(distinct, source, known, stated)
    readings = {
        name: plan.readings[one] for name, one in representatives.items() if one in plan.readings
    }
    return Plan(readings, plan.errors, {**surveys, **plan.surveys})


def _decide_each(
    surveys: dict[str, Survey],
    source: Source,
    known: Mapping[str, Reading],
    stated: Mapping[str, ColumnType],
) -> Plan:
    options = source.options
    types: dict[str, ColumnType] = {}
    for name, survey in surveys.items():
        if name in known:
            types[name] = known[name].type
        elif not is_left_out(name, survey, source):
            inferred = "text" if name in source.categorical else _type_of(survey, options)
            types[name] = stated.get(name, inferred)

    own = {
        name: own_styles(kind, surveys[name], options, known.get(name))
        for name, kind in types.items()
        if kind != "text"
    }
    styles = settle_styles(own, surveys, source, known)
    errors, coerced = {}, set()
    for name, (style, *others) in styles.items():
        kind, survey = types[name], surveys[name]
        if others and kind in survey.traits:
            errors[name] = ambiguity(name, kind, survey)
        elif name in stated and (cells := _clashing_cells(kind, survey)):
            errors[name] = _mixed_scales(name, kind, cells)
        elif survey.fit(style) < survey.filled:
            if stated.get(name) == kind or (name not in known and survey.is_numbers_and_ranges):
                coerced.add(name)
            elif name not in known:
                types[name], surveys[name] = "text", survey.overruled(kind, style)

    marks = {mark for name in styles if types[name] != "text" for mark in surveys[name].marks}
    marks |= {mark for one in known.values() if one.type != "text" for mark in one.gaps}
    readings = {}
    for name, kind in types.items():
        survey, before = surveys[name], known.get(name)
        named = [*(before.missing if before else ()), *options.missing]
        named += source.column_missing.get(name, ())
        missing = tuple(dict.fromkeys(filter(None, map(clean, named))))
        if kind != "text":
            found = _notation_fields(name, kind, survey, source, before, name in coerced)
            if kind == "timestamp" and found.get("format") and name not in stated:
                found["inferred"] = before.inferred if before else True
            reading = _typed_reading(kind, styles[name], survey, marks, missing, found)
        elif before and (before.verbatim or before.parsed_as):
            reading = before if before.verbatim else before.model_copy(update={"missing": missing})
        elif stated.get(name) == "text":
            reading = Reading(type="text", verbatim=True)
        else:
            reading = _text_reading(survey, marks, before, missing)
            if not (survey.filled or reading.kept or before):  # The column holds only gaps.
                reading = _typed_reading("number", STYLES["number"], survey, marks, missing, {})
        readings[name] = reading
    return Plan(readings, errors, surveys)


def settle_notations(
    surveys: Mapping[str, Survey], options: ReadOptions, known: Collection[str]
) -> dict[str, Notation] | None:
    """Returns the notation of each whole column, or None if every piece was read in it already."""
    stated = options.stated_types(surveys)
    notations = {
        name: Hints(name, notation=None, stated=stated.get(name)).choose(one.notations, one.filled)
        for name, one in surveys.items()
        if one.notations and name not in known
    }
    if all(surveys[name].notation == notation for name, notation in notations.items()):
        return None
    return dict.fromkeys(surveys, PLAIN) | notations


def is_left_out(name: str, survey: Survey, source: Source) -> bool:
    is_empty = not survey.filled and not survey.marks
    return "nested" in survey.traits or (is_empty and name in source.unnamed)


def find_column(wanted: str, names: Collection[str], field: str | None = None) -> str:
    found = match_name(wanted, names)
    if found is None:
        raise InvalidError(
            "unknown_column" if field else "missing_column",
            f"The file has no column {quoted(wanted)}.{suggestion(wanted, list(names))} "
            f"Its columns are {listed([quoted(name) for name in names])}.",
            field,
        )
    return found


def misfit_cells(kind: ColumnType, survey: Survey, options: ReadOptions) -> tuple[str, ...]:
    """Returns a few of the cells that keep a column from being of this type."""
    best = max(allowed_styles(kind, options), key=survey.fit)
    return survey.unfit(best) or _clashing_cells(kind, survey)


def _clashing_cells(kind: ColumnType, survey: Survey) -> tuple[str, ...]:
    return survey.clashing_signs if kind == "number" else survey.clashing_years


def _mixed_scales(name: str, kind: ColumnType, cells: tuple[str, ...]) -> InvalidError:
    fault = (
        "mixes currencies or scales"
        if kind == "number"
        else "has days both with and without a year"
    )
    return InvalidError(
        "mixed_scales",
        f"Column {quoted(name)} cannot be read as one {kind}, because it {fault}: "
        f"{listed([*map(quoted, cells)])}. Write its cells in one way, or leave it as text.",
        kind,
    )


def _type_of(survey: Survey, options: ReadOptions) -> ColumnType:
    if not survey.filled or survey.clashing_years:
        return "text"
    is_numeric_date = survey.notation and survey.notation.is_numeric_date
    for kind in STYLES:
        if is_numeric_date and kind != "timestamp":
            continue
        fits = max(map(survey.fit, allowed_styles(kind, options))) == survey.filled
        if fits or (kind == "number" and survey.is_numbers_and_ranges):
            is_text = kind == "number" and (survey.is_codes or survey.clashing_signs)
            return "text" if is_text else kind
    return "text"


def _notation_fields(
    name: str,
    kind: ColumnType,
    survey: Survey,
    source: Source,
    known: Reading | None,
    is_coerced: bool,
) -> dict[str, object]:
    """Returns the fields of a reading that describe its unit, its format and its misfits."""
    notation, found = survey.notation or PLAIN, dict[str, object]()
    if known:
        found = {field: getattr(known, field) for field in _KEPT_FIELDS}
    elif notation.unit and kind == "number":
        found["unit"] = survey.unit_spellings.get(notation.unit, notation.unit)
    elif notation.is_numeric_date == (kind == "timestamp"):
        found["format"] = notation.format
    if kind == "number" and name in source.zero_padded:
        found["digits"] = source.zero_padded[name]
    if kind == "timestamp" and survey.short_years and not found.get("latest_year"):
        chosen = choose_latest_year(name, survey.short_years, date.today().year)
        found["latest_year"] = source.options.latest_year or chosen
    if is_coerced:
        units = [*(known.other_units if known else ()), *survey.other_units]
        found |= {"coerced": True, "other_units": tuple(dict.fromkeys(units))[:50]}
    return found


_KEPT_FIELDS = ("format", "unit", "other_units", "coerced", "latest_year", "digits")


def _typed_reading(
    kind: ColumnType,
    styles: tuple[str, ...],
    survey: Survey,
    marks: Collection[str],
    missing: tuple[str, ...],
    notation: Mapping[str, object],
) -> Reading:
    style = styles[0] if len(styles) == 1 or kind in survey.traits else None
    found: dict[str, object] = {"type": kind, "missing": missing, "gaps": sorted(marks), **notation}
    if kind == "number":
        sign = max(survey.signs, default="") or None
        # Where a misfit is a gap, a later `1,200` must be read, or it would silently be one too.
        formatted = style == "," or "formatted" in survey.traits or bool(notation.get("coerced"))
        found |= {"decimal": style, "sign": sign, "formatted": formatted}
        found["infinities"] = survey.infinities > 0
    elif kind == "timestamp":
        found |= {"date_order": style, "zone": survey.zone}
    return _interned(Reading.model_validate(found))


@lru_cache(maxsize=256)
def _interned(reading: Reading) -> Reading:
    """Interns a reading, so that a wide table's many equal readings compare by identity."""
    return reading


def _text_reading(
    survey: Survey, used_marks: set[str], known: Reading | None, missing: tuple[str, ...]
) -> Reading:
    gaps, kept = set(survey.marks & used_marks), set(survey.marks - used_marks)
    if known:
        gaps, kept = (gaps - {*known.kept}) | {*known.gaps}, (kept - {*known.gaps}) | {*known.kept}
    return Reading(type="text", missing=missing, gaps=tuple(sorted(gaps)), kept=tuple(sorted(kept)))
