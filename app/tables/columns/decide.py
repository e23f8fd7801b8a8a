"""From the surveys of a table's columns to how each is read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.table import ColumnType, match_name
from app.tables.cells.survey import STYLES, Survey
from app.tables.formats.source import Source
from app.tables.options import ReadOptions
from app.tables.storage.stored import Reading


@dataclass(frozen=True)
class Plan:
    readings: Mapping[str, Reading]
    # An ambiguous column is given its first style, so that work can go on until more is known.
    ambiguous: Mapping[str, InvalidError]

    def settled(self, needed: Collection[str]) -> Mapping[str, Reading]:
        for name, error in self.ambiguous.items():
            if name in needed:
                raise error
        return self.readings


def decide(surveys: Mapping[str, Survey], source: Source, known: Mapping[str, Reading]) -> Plan:
    """`known` holds the columns whose type is given: by a model, or by an earlier upload."""
    options = source.options
    as_written = written_columns(options, surveys)
    types: dict[str, ColumnType] = {}
    for name, survey in surveys.items():
        if name in known:
            types[name] = known[name].type
        elif not is_left_out(name, survey, source):
            is_text = name in as_written or name in source.categorical
            types[name] = "text" if is_text else _type_of(survey, options)

    typed = [name for name, kind in types.items() if kind != "text"]
    used_marks = {mark for name in typed for mark in surveys[name].marks}
    candidates = {
        name: _best_styles(types[name], surveys[name], options, known.get(name)) for name in typed
    }
    shown = {styles[0] for styles in candidates.values() if len(styles) == 1}

    readings, ambiguous = {}, {}
    for name, kind in types.items():
        survey = surveys[name]
        if kind == "text":
            reading = _text_reading(survey, used_marks, known.get(name))
            if name in as_written:
                reading = Reading(type="text")
            elif not (survey.filled or reading.kept or name in known):
                reading = Reading(type="number")  # nothing but gaps
            readings[name] = reading
            continue
        styles = candidates[name]
        if len(styles) > 1 and kind in survey.traits:
            styles = _narrow(styles, shown, survey.traits[kind], source)
            if len(styles) > 1:
                ambiguous[name] = _ambiguity(name, kind, survey.traits[kind])
        matters = len(styles) == 1 or kind in survey.traits
        sign = max(survey.signs, default="") if kind == "number" else ""
        readings[name] = Reading(type=kind, style=styles[0] if matters else None, sign=sign or None)
    return Plan(readings, ambiguous)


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


def allowed_styles(kind: ColumnType, options: ReadOptions) -> tuple[str, ...]:
    chosen = {"number": options.decimal, "timestamp": options.date_order}.get(kind)
    return (chosen,) if chosen else STYLES[kind]


def strays(kind: ColumnType, survey: Survey, options: ReadOptions) -> tuple[str, ...]:
    """A few of the cells that keep a column from being of this type."""
    best = max(allowed_styles(kind, options), key=survey.fit)
    return survey.unfit(best) or (survey.clashing_signs if kind == "number" else ())


def _type_of(survey: Survey, options: ReadOptions) -> ColumnType:
    if survey.filled:
        for kind in STYLES:
            if any(survey.fit(style) == survey.filled for style in allowed_styles(kind, options)):
                is_text = kind == "number" and (survey.is_codes or survey.clashing_signs)
                return "text" if is_text else kind
    return "text"


def _best_styles(
    kind: ColumnType, survey: Survey, options: ReadOptions, known: Reading | None
) -> tuple[str, ...]:
    styles = allowed_styles(kind, options)
    if known and known.style and len(styles) > 1:
        return (known.style,)
    most = max(map(survey.fit, styles))
    return tuple(style for style in styles if survey.fit(style) == most)


def _narrow(
    styles: tuple[str, ...], shown: Collection[str], cell: str, source: Source
) -> tuple[str, ...]:
    """Settle a column by the file's other columns, or else by the custom of its format."""
    others = tuple(style for style in styles if style in shown)
    if len(others) == 1:
        return others
    is_plain = "." in cell and not source.is_localised and not others
    return (".",) if "." in styles and (source.delimiter == "," or is_plain) else styles


def _text_reading(survey: Survey, used_marks: set[str], known: Reading | None) -> Reading:
    gaps, kept = set(survey.marks & used_marks), set(survey.marks - used_marks)
    if known:
        gaps, kept = (gaps - {*known.kept}) | {*known.gaps}, (kept - {*known.gaps}) | {*known.kept}
    return Reading(type="text", gaps=tuple(sorted(gaps)), kept=tuple(sorted(kept)))


def _ambiguity(name: str, kind: ColumnType, cell: str) -> InvalidError:
    if kind == "timestamp":
        return InvalidError(
            "ambiguous_date",
            f"In column {quoted(name)}, {quoted(cell)} could have the day or the month first, and "
            "the rest of the file does not settle it. Add `date_order=dmy` or `date_order=mdy`.",
            "date_order",
        )
    return InvalidError(
        "ambiguous_number",
        f"In column {quoted(name)}, {quoted(cell)} could have a decimal mark or a thousands "
        "separator, and the rest of the file does not settle it. Add `decimal=.` or `decimal=,`.",
        "decimal",
    )
