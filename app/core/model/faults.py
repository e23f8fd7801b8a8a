"""The messages that say why a row has no prediction. The caller adds the row's number."""

import math
from dataclasses import dataclass

from app.core.errors import listed, quoted, suggestion
from app.core.formula.expressions import Name, evaluate, spell
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.table import Frame, Labels

# Finding the nearest level is slow, and a file may hold a million unknown ones.
MAX_SUGGESTIONS = 10
MAX_SEARCHED = 1_000


@dataclass(frozen=True)
class Fault:
    code: str
    detail: str
    # `column` is the input that is at fault, or None if the cause is a feature of several inputs.
    column: str | None = None


def missing_input(name: str) -> Fault:
    return Fault("missing_input", f"the input {quoted(name)} is missing", name)


def missing_weight(name: str) -> Fault:
    return Fault("missing_input", f"`interval` needs a positive weight in {quoted(name)}", name)


def non_finite_feature(name: str) -> Fault:
    return Fault("non_finite_feature", f"the feature {name} is not finite")


def overflow(name: str) -> Fault:
    detail = f"the result is not finite, as the feature {name} is too large"
    return Fault("non_finite_prediction", detail)


def unlinked(first: str, second: str) -> Fault:
    return Fault(
        "not_estimable",
        f"no chain of training rows links its levels of {quoted(first)} and {quoted(second)}, so "
        "the data do not determine its prediction. Check those values, or absorb only one of them",
    )


def unknown_levels(category: Category | LevelEffects, rows: Frame) -> list[Fault]:
    """A fault for each of these rows, whose levels the category refuses."""
    column = category.of.name if isinstance(category.of, Name) else None
    name = quoted(column or spell(category.of))
    count = len(category.known if isinstance(category, Category) else category.levels)
    first = (
        category.known if isinstance(category, Category) else category.first_levels(MAX_SEARCHED)
    )
    known = [*map(category.spell_level, first)]
    choices = listed([*map(quoted, known[:10])]) + f" and {count - 10:,} more" * (count > 10)

    def note(level: str | float, suggests: bool) -> Fault:
        if not isinstance(level, str) and not math.isfinite(level):
            return Fault("non_finite_feature", f"the category {name} is not finite")
        spelling = category.spell_level(level)
        return Fault(
            "unknown_category",
            f"{name} has the level {quoted(spelling)}, which training never saw."
            f"{suggestion(spelling, known) if suggests else ''} The levels are {choices}; a "
            'model trained with "unknown_category": "average" takes any other',
            column,
        )

    values = evaluate(category.of, rows)
    if isinstance(values, Labels):
        levels = [values.levels[code] for code in values.codes.tolist()]
    else:
        levels = values.tolist()
    distinct = enumerate(dict.fromkeys(levels))
    suggestions = MAX_SUGGESTIONS * (len(known) == count)
    notes = {level: note(level, place < suggestions) for place, level in distinct}
    return [notes[level] for level in levels]
