"""Settles a column's style, which is its decimal mark or its order of day and month.

The evidence counts in this order: an option, the column's own cells, the file's other columns, the
column's earlier reading, and the custom of the format.
"""

from collections.abc import Collection, Mapping

from app.core.errors import InvalidError, quoted
from app.core.reading import Reading
from app.core.table import ColumnType
from app.tables.cells.survey import STYLES, Survey
from app.tables.formats.source import Source
from app.tables.options import ReadOptions
from app.tables.parsing.meaning import points_group_thousands

# A cell that only one style reads is probably a typing error, if that style would change the value
# of many others. The limit is above 12, as the first 12 days of a month are all ambiguous.
_TYPO_RATIO = 20
_TYPO_RATIO_AGAINST_KNOWN = 4

Styles = tuple[str, ...]


def style_of(reading: Reading | None) -> str | None:
    return None if reading is None else reading.decimal or reading.date_order


def allowed_styles(kind: ColumnType, options: ReadOptions) -> Styles:
    chosen = {"number": options.decimal, "timestamp": options.date_order}.get(kind)
    return (chosen,) if chosen else STYLES[kind]


def own_styles(
    kind: ColumnType, survey: Survey, options: ReadOptions, known: Reading | None
) -> Styles:
    """Returns the styles that the options and the column's cells allow, the best fitting first."""
    styles = tuple(sorted(allowed_styles(kind, options), key=survey.fit, reverse=True))
    if len(styles) == 1 or survey.fit(styles[0]) == survey.fit(styles[1]):
        return styles
    best, other = styles
    lead = survey.fit(best) - survey.fit(other)
    if style_of(known) == other:
        ambiguous = max(survey.ambiguous.get(style, 0) for style in styles)
        return (other,) if ambiguous >= _TYPO_RATIO_AGAINST_KNOWN * lead else (best,)
    # A cell such as 1.234,5 proves that points separate thousands, but 99,5 does not.
    is_confirmed = kind == "number" and all(other in cell for cell in survey.unfit(other))
    is_typo = survey.ambiguous.get(best, 0) >= _TYPO_RATIO * lead
    return styles if is_typo and not is_confirmed and style_of(known) != best else (best,)


def settle_styles(
    own: Mapping[str, Styles],
    surveys: Mapping[str, Survey],
    source: Source,
    known: Mapping[str, Reading],
) -> dict[str, Styles]:
    """Narrows each column's styles. Two remain if the column is ambiguous or they read it alike."""
    certain = {name: styles[0] for name, styles in own.items() if len(styles) == 1}
    absent = [style_of(reading) for name, reading in known.items() if name not in surveys]
    shown = {*certain.values(), *filter(None, absent)}
    # Only a column that has changed its style is evidence that the others have changed too.
    changed = {style for name, style in certain.items() if style != style_of(known.get(name))}
    settled = dict(own)
    for name, styles in own.items():
        if len(styles) > 1:
            evidence = changed if style_of(known.get(name)) else shown
            settled[name] = _narrow(styles, evidence, surveys[name], source, known.get(name))
    return settled


def _narrow(
    styles: Styles, shown: Collection[str], survey: Survey, source: Source, known: Reading | None
) -> Styles:
    """Chooses between two styles that both fit, by `shown`, the styles of other columns."""
    before = style_of(known)
    cell = survey.traits.get("number" if "." in styles else "timestamp")
    if cell is None:
        return (before,) if before else styles
    others = tuple(style for style in styles if style in shown)
    if len(others) == 1:
        return others
    is_plain = "." in styles and "." in cell and not source.is_localised
    if known and before and (not is_plain or points_group_thousands(known)):
        return (before,)
    if "." in styles and (source.delimiter == "," or (is_plain and not others)):
        return (".",)
    # One ambiguous value does not outweigh an unambiguous cell, however often it is repeated.
    is_outweighed = survey.fit(styles[0]) == survey.fit(styles[1]) or "varied" in survey.traits
    return styles if is_outweighed else styles[:1]


def ambiguity(name: str, kind: ColumnType, survey: Survey) -> InvalidError:
    odd = survey.unfit(min(STYLES[kind], key=survey.fit))
    rest = "the rest of the file does not settle it"
    if len(set(map(survey.fit, STYLES[kind]))) > 1:
        rest = f"so few cells settle it that they may be mistakes: check {quoted(odd[0])}"
    start = f"In column {quoted(name)}, {quoted(survey.traits[kind])} could have"
    if kind == "timestamp":
        return InvalidError(
            "ambiguous_date",
            f"{start} the day or the month first, and {rest}. Add `date_order=dmy` or "
            "`date_order=mdy`.",
            "date_order",
        )
    return InvalidError(
        "ambiguous_number",
        f"{start} a decimal mark or a thousands separator, and {rest}. Add `decimal=.` or "
        "`decimal=,`.",
        "decimal",
    )
