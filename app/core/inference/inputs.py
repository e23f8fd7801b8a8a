"""What a model says of its inputs: the ranges and the levels that training saw."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from app.core.data.batches import Batch
from app.core.data.passes import Rows
from app.core.errors import Note, listed, quoted
from app.core.formula.expressions import (
    Name,
    column_names,
    spell,
)
from app.core.formula.factors import Category
from app.core.formula.terms import Term, categories, simple_factors
from app.core.reports import Input
from app.core.table import Floats


def describe_inputs(inputs: Sequence[Input], terms: Sequence[Term], rows: Rows) -> list[Input]:
    levels = {c.of.name: c.labels for c in categories(terms) if isinstance(c.of, Name)}
    measured = {f.of for f in simple_factors(terms) if not isinstance(f, Category)}
    used = {name for of in measured for name in column_names(of)}
    names = [one.name for one in inputs if one.name in used and one.type != "text"]
    ranges = _ranges(names, rows)
    return [
        one.model_copy(update={"min": low, "max": high, "levels": levels.get(one.name)})
        for one in inputs
        for low, high in [ranges.get(one.name, (None, None))]
    ]


def similar_levels(terms: Sequence[Term]) -> list[Note]:
    notes = []
    for category in categories(terms):
        spellings = defaultdict(list)
        for level in category.known:
            if isinstance(level, str):
                spellings[level.casefold()].append(level)
        alike = [" and ".join(map(quoted, same)) for same in spellings.values() if len(same) > 1]
        if alike:
            detail = (
                f"{spell(category.of)} has levels that differ only by letter case, and each is "
                f"fitted apart: {listed(alike, 10)}. Spell them alike if they are one level."
            )
            notes.append(Note("similar_levels", detail))
    return notes


def _ranges(names: list[str], rows: Rows) -> Mapping[str, tuple[float | None, float | None]]:
    if not rows.selectors or not names:
        return {name: (rows.columns[name].min, rows.columns[name].max) for name in names}

    def extremes(batch: Batch) -> Floats:
        """Each column's least value, and the least of its negative."""
        return np.hstack(
            [
                [np.fmin.reduce(one, 1, initial=np.nan), -np.fmax.reduce(one, 1, initial=np.nan)]
                for one in batch.stacked(names)
            ]
        )

    found = np.fmin.reduce(rows.map(extremes)).T.tolist()
    return {
        name: (low, -high) for name, (low, high) in zip(names, found, strict=True) if low == low
    }
