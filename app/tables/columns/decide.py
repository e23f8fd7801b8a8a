"""From the surveys of a table's columns to how each is read."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.reading import Reading
from app.core.table import ColumnType, match_name
from app.tables.cells.survey import STYLES, Survey
from app.tables.columns.styles import (
    allowed_styles,
    ambiguity,
    own_styles,
    settle_styles,
)
from app.tables.formats.source import Source
from app.tables.options import ReadOptions
from app.tables.parsing.strings import clean


@dataclass(frozen=True)
class Plan:
    readings: Mapping[str, Reading]
    # An ambiguous column is given its first style, so that work can go on until more is known.
    ambiguous: Mapping[str, InvalidError]
    # Where an odd cell was overruled, the style that it asked for fits nothing here.
    surveys: Mapping[str, Survey]

    def settled(self, needed: Collection[str]) -> Mapping[str, Reading]:
        for name, error in self.ambiguous.items():
            if name in needed:
                raise error
        return self.readings


def decide(surveys: Mapping[str, Survey], source: Source, known: Mapping[str, Reading]) -> Plan:
    """`known` holds the columns whose type is given: by a model, or by an earlier upload."""
    singled_out = {*known, *written_columns(source.options, surveys), *source.categorical}
    # A wide table has thousands of columns of plain numbers. The first of each kind speaks for all.
    firsts: dict[Hashable, str] = {}
    speakers = {
        name: firsts.setdefault(survey.plain, name)
        if survey.plain and name not in singled_out
        else name
        for name, survey in surveys.items()
    }
    plan = _decide_each({name: surveys[name] for name in speakers.values()}, source, known)
    readings = {name: plan.readings[one] for name, one in speakers.items() if one in plan.readings}
    return Plan(readings, plan.ambiguous, {**surveys, **plan.surveys})


def _decide_each(
    surveys: Mapping[str, Survey], source: Source, known: Mapping[str, Reading]
) -> Plan:
    options, surveys = source.options, dict(surveys)
    as_written = written_columns(options, surveys)
    types: dict[str, ColumnType] = {}
    for name, survey in surveys.items():
        if name in known:
            types[name] = known[name].type
        elif not is_left_out(name, survey, source):
            is_text = name in as_written or name in source.categorical
            types[name] = "text" if is_text else _type_of(survey, options)

    own = {
        name: own_styles(kind, surveys[name], options, known.get(name))
        for name, kind in types.items()
        if kind != "text"
    }
    styles = settle_styles(own, surveys, source, known)
    ambiguous = {}
    for name, (style, *others) in styles.items():
        kind, survey = types[name], surveys[name]
        if others and kind in survey.traits:
            ambiguous[name] = ambiguity(name, kind, survey)
        elif name not in known and survey.fit(style) < survey.filled:
            types[name], surveys[name] = "text", survey.overruled(kind, style)

    used_marks = {mark for name in styles if types[name] != "text" for mark in surveys[name].marks}
    used_marks |= {mark for one in known.values() if one.type != "text" for mark in one.gaps}
    missing = tuple(dict.fromkeys(filter(None, map(clean, options.missing))))
    readings = {}
    for name, kind in types.items():
        survey = surveys[name]
        if kind != "text":
            reading = _typed_reading(kind, styles[name], survey, used_marks, missing)
        elif name in as_written:
            reading = Reading(type="text", verbatim=True)
        else:
            reading = _text_reading(survey, used_marks, known.get(name), missing)
            if not (survey.filled or reading.kept or name in known):  # nothing but gaps
                reading = _typed_reading("number", STYLES["number"], survey, used_marks, missing)
        readings[name] = reading
    return Plan(readings, ambiguous, surveys)


def is_left_out(name: str, survey: Survey, source: Source) -> bool:
    is_empty = not survey.filled and not survey.marks
    return "nested" in survey.traits or (is_empty and name in source.unnamed)


def written_columns(options: ReadOptions, names: Collection[str]) -> set[str]:
    """The columns that the `text` option names."""
    return {found for wanted in options.text if (found := match_name(wanted, names)) is not None}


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


def strays(kind: ColumnType, survey: Survey, options: ReadOptions) -> tuple[str, ...]:
    """A few of the cells that keep a column from being of this type."""
    best = max(allowed_styles(kind, options), key=survey.fit)
    return survey.unfit(best) or (
        survey.clashing_signs if kind == "number" else survey.clashing_years
    )


def _type_of(survey: Survey, options: ReadOptions) -> ColumnType:
    if survey.filled:
        for kind in STYLES:
            if any(survey.fit(style) == survey.filled for style in allowed_styles(kind, options)):
                is_text = kind == "number" and (survey.is_codes or survey.clashing_signs)
                return "text" if is_text or survey.clashing_years else kind
    return "text"


def _typed_reading(
    kind: ColumnType,
    styles: tuple[str, ...],
    survey: Survey,
    marks: Collection[str],
    missing: tuple[str, ...],
) -> Reading:
    style = styles[0] if len(styles) == 1 or kind in survey.traits else None
    found: dict[str, object] = {"type": kind, "missing": missing, "gaps": sorted(marks)}
    if kind == "number":
        sign = max(survey.signs, default="") or None
        formatted = style == "," or "formatted" in survey.traits
        found |= {"decimal": style, "sign": sign, "formatted": formatted}
        found["infinities"] = survey.infinities > 0
    elif kind == "timestamp":
        found |= {"date_order": style, "zone": survey.zone}
    return _shared(Reading.model_validate(found))


@lru_cache(maxsize=256)
def _shared(reading: Reading) -> Reading:
    """The same object for equal ones, so that those of a wide table's pieces compare at once."""
    return reading


def _text_reading(
    survey: Survey, used_marks: set[str], known: Reading | None, missing: tuple[str, ...]
) -> Reading:
    gaps, kept = set(survey.marks & used_marks), set(survey.marks - used_marks)
    if known:
        gaps, kept = (gaps - {*known.kept}) | {*known.gaps}, (kept - {*known.gaps}) | {*known.kept}
    return Reading(type="text", missing=missing, gaps=tuple(sorted(gaps)), kept=tuple(sorted(kept)))
