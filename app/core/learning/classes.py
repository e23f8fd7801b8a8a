"""A classifier's classes, from the rows that it is trained on."""

from collections.abc import Sequence
from dataclasses import replace

from app.core.data.passes import Rows
from app.core.errors import InvalidError, Note, listed, quoted
from app.core.families import family_of_classes
from app.core.learning.terms import count_levels, with_levels
from app.core.problem.response import Response

MAX_CLASSES = 1_000


def learn_classes(response: Response, rows: Rows, left_out: Sequence[Note]) -> Response:
    """`left_out` says which rows were, as a class may have gone with them."""
    if response.classes is None:
        return response
    [counts] = count_levels([response.classes], rows, MAX_CLASSES)
    if not 2 <= len(counts) <= MAX_CLASSES:
        found = f"more than {MAX_CLASSES:,} classes" if len(counts) > 1 else "only one class"
        advice = 'For a numeric target, use "task": "regression".'
        if len(counts) == 1 and left_out:
            advice = " ".join(note.detail for note in left_out)
        raise InvalidError(
            "invalid_target",
            f"The target {quoted(response.target)} has {found} in the rows used; classification "
            f"needs 2 to {MAX_CLASSES:,}. {advice}",
            "target",
        )
    if len(counts) > max(20, counts.total() / 2):
        raise InvalidError(
            "invalid_target",
            f"The target {quoted(response.target)} has {len(counts):,} classes in "
            f"{counts.total():,} rows, so most have a single row. For a numeric target, use "
            '"task": "regression".',
            "target",
        )
    if response.offset and len(counts) > 2:
        raise InvalidError(
            "invalid_combination",
            f"`offset` is for a regression or for two classes, and {quoted(response.target)} has "
            f'{len(counts):,}. Leave it out or, for a count, name a `family` such as "poisson".',
            "offset",
        )
    classes = with_levels(response.classes, counts)
    return replace(response, classes=classes, family=family_of_classes(len(counts)))


def check_classes_remain(response: Response, rows: Rows) -> None:
    if (classes := response.classes) is None:
        return
    [counts] = count_levels([classes], rows, MAX_CLASSES)
    if gone := [
        quoted(classes.spell_level(level)) for level in classes.known if level not in counts
    ]:
        raise InvalidError(
            "too_few_rows",
            f"The holdout takes every row of the class {listed(gone)}. Lower `holdout`, use "
            "`folds`, or leave such classes out with `filter`.",
            "validation.holdout",
        )
