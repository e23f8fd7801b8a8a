"""Levels whose rows lack a class, or are all zeros under a log link.

The likeliest effect of such a level is infinite, which says only that it has few rows. So that one
effect gets a normal prior about the other levels' mean, and the rest of the model is left alone.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from app.core.data.batches import Batch, Sample
from app.core.data.rows import Rows
from app.core.design.response import Response
from app.core.families.family import EVERY_OUTCOME
from app.core.formula.binding import Columns, is_indicators
from app.core.formula.expressions import Call, Expression, Name, numbers, spell
from app.core.formula.factors import Category, Number, Simple
from app.core.formula.terms import INTERCEPT, Term, TermLabels, categories, with_factors
from app.core.table import Floats, Ints, Mask

# The prior's standard deviation is on the scale of η. At this size, a level of one row moves the
# odds about threefold.
PRIOR_SD = 2.5


class Prior(NamedTuple):
    """A prior on one term. Each row of `contrasts` combines features to keep small."""

    term: int
    features: slice
    contrasts: Floats
    # `held` marks the features whose coefficients the prior decides, and which therefore have no
    # tests.
    held: Mask


@dataclass(frozen=True)
class Separated:
    # `levels` marks the separated levels of each category.
    levels: dict[Expression, Mask] = field(default_factory=dict)
    # `terms` holds the labels of other terms with a separated cell, such as flags, rare amounts,
    # products and the intercept.
    terms: frozenset[TermLabels] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.levels or self.terms)

    def names(self, terms: Sequence[Term]) -> list[str]:
        levels = [
            f"{spell(one.of)}={one.spell_level(one.levels[code])}"
            for one in categories(terms)
            for code in np.flatnonzero(self.levels.get(one.of, []))
        ]
        return levels + sorted("*".join(name for name, _ in labels) for labels in self.terms)

    def priors(self, terms: Sequence[Term]) -> Iterator[Prior]:
        ends = [0, *accumulate(term.width for term in terms)]
        for place, term in enumerate(terms):
            features = slice(ends[place], ends[place + 1])
            if term.labels in self.terms:
                yield Prior(place, features, np.eye(term.width), np.ones(term.width, np.bool_))
                continue
            for axis, factor in enumerate(term.factors):
                if isinstance(factor, Category) and factor.of in self.levels:
                    level_contrasts, held = _contrasts(factor, self.levels[factor.of])
                    widths = [one.width for one in term.factors]
                    before, after = math.prod(widths[:axis]), math.prod(widths[axis + 1 :])
                    contrasts = np.asarray(
                        np.kron(np.eye(before), np.kron(level_contrasts, np.eye(after))), float
                    )
                    yield Prior(place, features, contrasts, np.tile(held.repeat(after), before))


def _contrasts(category: Category, separated: Mask) -> tuple[Floats, Mask]:
    coding = category.coding.tocsr()
    shares = np.array(category.shares) * (separated.all() | ~separated)
    contrasts = coding[np.flatnonzero(separated)].toarray() - shares / shares.sum() @ coding[:-1]
    # Every effect is measured from the reference, so a separated reference holds them all.
    return contrasts, separated[category.featured] | np.delete(separated, category.featured).any()


def find_separated(
    terms: Sequence[Term], response: Response, rows: Rows, sample: Sample, shrinks: bool
) -> tuple[list[Term], Separated]:
    """Finds the separated levels. It also gives the terms, with no such level as a reference."""
    # A penalty on every coefficient leaves only the intercept free.
    free = [one for one in terms if one == INTERCEPT or not shrinks]
    cells = [one for one in free if _has_cells(one, rows.columns, terms[0] == INTERCEPT)]
    amounts = [
        one for one in free if one not in cells and _is_rare_amount(one, rows.columns, sample)
    ]
    # The sample shows that most terms have every outcome in every cell, which saves a pass.
    suspects = [
        one for one in cells + amounts if not _counts(one, response, sample.batch())[:, 1:].all()
    ]
    if not suspects:
        return list(terms), Separated()
    tables = rows.total(lambda batch: [[_counts(one, response, batch) for one in suspects]])
    levels, others = {}, set()
    for term, table in zip(suspects, tables, strict=True):
        needed = table[:, 1:]
        # A class that no row has separates the intercept, and no other term.
        needed = needed if term == INTERCEPT else needed[:, needed.any(axis=0)]
        lacking: Mask = np.asarray(table.any(axis=1) & ~needed.all(axis=1))
        if lacking[term in amounts :].any():
            if category := _category(term):
                levels[category.of] = lacking
            else:
                others.add(term.labels)

    def with_sound_reference(one: Simple) -> Simple:
        if not isinstance(one, Category) or one.reference is not None or one.of not in levels:
            return one
        sound = np.flatnonzero(~levels[one.of][: len(one.known)])
        return replace(one, reference=one.known[sound[0]]) if sound[:1].any() else one

    return with_factors(terms, with_sound_reference), Separated(levels, frozenset(others))


def every_level(terms: Sequence[Term], columns: Columns, sample: Sample) -> Separated:
    """Treats every level as separated, for when only several of them together separate rows."""
    levels = {c.of: np.ones(len(c.levels), np.bool_) for c in filter(None, map(_category, terms))}
    others = {
        term.labels
        for term in terms
        if term.factors
        and not _category(term)
        and (is_indicators(term, columns) or _is_rare_amount(term, columns, sample))
    }
    return Separated(levels, frozenset(others))


def _category(term: Term) -> Category | None:
    match term.factors:
        case (Category() as category,):
            return category
    return None


def _has_cells(term: Term, columns: Columns, intercept: bool) -> bool:
    """Whether it groups the rows so that the model can move each group by itself."""
    if all(isinstance(factor, Category) for factor in term.factors):
        return True
    return intercept and len(term.factors) == 1 and is_indicators(term, columns)


def _is_rare_amount(term: Term, columns: Columns, sample: Sample) -> bool:
    """Whether it is 0 in nearly every row, like arrears, and so acts as a rare level does."""
    match term.factors:
        case (Number(of=Name(name) as of) | Number(of=Call("impute", (Name(name) as of, _))),):
            one_signed = 0 in (columns[name].min, columns[name].max)
            return one_signed and bool(np.mean(np.abs(numbers(of, sample.frame)) > 0) < 0.1)
    return False


def _counts(term: Term, response: Response, batch: Batch) -> Floats:
    """The number of rows in each cell that have each of the family's outcomes."""
    codes: Ints = np.zeros(batch.size, np.intp)
    size = 1
    for one in term.factors:
        assert isinstance(one, Category | Number)
        if isinstance(one, Category):
            codes, size = codes * len(one.levels) + one.codes(batch), size * len(one.levels)
        else:
            codes, size = codes * 2 + (numbers(one.of, batch) != 0), size * 2
    outcomes, count = response.family.outcomes(response.observed(batch))
    table = np.bincount(codes * count + outcomes.clip(0), minlength=size * count)
    every = np.bincount(codes[outcomes == EVERY_OUTCOME], minlength=size)
    return (table.reshape(size, count) + every[:, None]).astype(float)
