"""Finds a classifier's classes in its training rows, and checks them against the request."""

from collections.abc import Sequence
from dataclasses import replace

from app.core.data.rows import Rows
from app.core.design.response import Response, label_number, label_text
from app.core.errors import InvalidError, Note, listed, quoted
from app.core.families import family_of_classes
from app.core.learning.terms import count_levels, with_levels
from app.core.reports import Label
from app.core.request.spec import RunSpec
from app.core.table import match_name

MAX_CLASSES = 1_000


def learn_classes(
    response: Response, spec: RunSpec, rows: Rows, left_out: Sequence[Note]
) -> Response:
    """Returns the response with its classes and its family.

    The notes in `left_out` say which rows were dropped, which may explain a missing class.
    """
    if response.classes is None:
        return response
    [counts] = count_levels([response.classes], rows, MAX_CLASSES)
    if not 2 <= len(counts) <= MAX_CLASSES:
        how_many = f"more than {MAX_CLASSES:,} classes" if len(counts) > 1 else "only one class"
        advice = 'For a numeric target, use "task": "regression".'
        if len(counts) == 1 and left_out:
            advice = " ".join(note.detail for note in left_out)
        raise InvalidError(
            "invalid_target",
            f"The target {quoted(response.target)} has {how_many} in the rows used; classification "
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
    if spec.absorb and len(counts) > 2:
        raise InvalidError(
            "invalid_combination",
            f"`absorb` is for a regression or for two classes, and {quoted(response.target)} has "
            f"{len(counts):,}. Most levels would lack some class, and have no finite effect on it. "
            "Give each column the feature `smooth(category(…))`, which shrinks those effects.",
            "absorb",
        )
    classes = with_levels(response.classes, counts)
    learned = replace(
        response, classes=classes, family=family_of_classes(len(counts), spec.threshold)
    )
    names = listed([quoted(name) for name in learned.label_names])
    if (option := "monotone" if spec.monotone else spec.option_of_two_classes) and len(counts) > 2:
        raise InvalidError(
            "invalid_combination",
            f"`{option}` is for two classes, and {quoted(response.target)} has {len(counts):,}: "
            f"{names}. Leave it out, or keep two of them with `filter`.",
            option,
        )
    if spec.positive_class is None:
        return learned
    if (place := _place_of(spec.positive_class, learned)) is None:
        raise InvalidError(
            "unknown_class",
            f"`positive_class` is {quoted(label_text(spec.positive_class))}, but the classes of "
            f"{quoted(response.target)} are {names}.",
            "positive_class",
        )
    return replace(learned, swapped=place == 0)


def _place_of(label: Label, response: Response) -> int | None:
    """Returns the index of a class. A form sends only text, so `"1"`, `1` and `true` all match."""
    names = response.label_names
    if (name := match_name(label_text(label), names)) is not None:
        return names.index(name)
    number = label_number(label)
    return response.labels.index(number) if number in response.labels else None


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
