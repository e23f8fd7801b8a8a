"""Adding rows to a dataset: the new file must fit the old one's columns."""

from collections.abc import Collection, Mapping

from app.core.errors import InvalidError, listed, quoted
from app.core.table import match_name
from app.tables.cells.survey import STYLES, Survey
from app.tables.options import ReadOptions
from app.tables.storage.folder import Storage
from app.tables.storage.parts import read_part
from app.tables.storage.profile import Profile, profile_from, profile_of
from app.tables.storage.stored import Reading, Stored


def inherit_options(options: ReadOptions, base: Stored) -> ReadOptions:
    """The earlier upload's options, except where this one gives its own."""
    given = options.model_dump(exclude_defaults=True)
    for name in ("missing", "text"):
        given[name] = list(dict.fromkeys(getattr(base.options, name) + getattr(options, name)))
    return base.options.model_copy(update=given)


def base_names(names: list[str], base: Stored) -> list[str]:
    """The new file's column names, spelled as the dataset spells them."""
    known = {column.name for column in base.columns}
    matched = [match_name(name, known) or name for name in names]
    return matched if len(set(matched)) == len(names) else names


def check_names(names: Collection[str], base: Stored) -> None:
    absent = [quoted(name) for name in base.readings if name not in names]
    extra = [quoted(name) for name in names if name not in base.readings]
    faults = [f"lacks {listed(absent)}"] if absent else []
    faults += [f"adds {listed(extra)}"] if extra else []
    if faults:
        raise InvalidError(
            "columns_differ",
            f"The file must have the columns of the dataset that it extends, but it "
            f"{' and '.join(faults)}.",
            "extends",
        )


def check_cells(name: str, survey: Survey, reading: Reading, earlier: Reading) -> None:
    if reading.type == "text":
        if "nested" not in survey.traits:
            return
        cells: tuple[str, ...] = ()
    else:
        style = reading.style or STYLES[reading.type][0]
        signs = {sign for sign in (reading.sign, earlier.sign) if sign}
        cells = survey.unfit(style) or survey.clashing_signs
        if not cells and reading.sign and len(signs) > 1:
            cells = (survey.signs[reading.sign],)
        if not cells and "nested" not in survey.traits:
            return
    found = listed([quoted(cell) for cell in cells]) or "nested values"
    raise InvalidError(
        "type_differs",
        f"Column {quoted(name)} has the type {reading.type} in the dataset that this file extends, "
        f"which does not fit {found}. Correct the cells, or say how to read them with `missing`, "
        "`decimal` or `date_order`.",
        "extends",
    )


def base_profiles(base: Stored, storage: Storage) -> Mapping[str, Profile]:
    """Levels are counted from the parts again, since the two files may share some."""
    text = [column.name for column in base.columns if column.type == "text"]
    profiles = {column.name: profile_from(column, base.rows) for column in base.columns}
    for part in base.parts if text else ():
        batch = read_part(storage, part.key)
        for name in text:
            profiles[name] += profile_of(batch.column(name))
    return profiles
