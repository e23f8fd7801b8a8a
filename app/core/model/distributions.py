"""How the inputs were distributed in training. A model keeps these summaries, and no row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from app.core.formula.expressions import Expression
from app.core.formula.factors import Category
from app.core.formula.stored import StoredMatrix
from app.core.formula.terms import Term, categories
from app.core.reports import Input
from app.core.table import Floats

BINS = 10


@dataclass(frozen=True, eq=False)
class PairShares:
    """The share of the training rows that is nearest to each point of two inputs' grid."""

    axes: tuple[Category, Category]
    shares: StoredMatrix

    def __post_init__(self) -> None:
        if self.shares.shape != tuple(len(axis.levels) for axis in self.axes):
            raise ValueError("a pair's shares must fit its axes")


@dataclass(frozen=True, eq=False)
class Distributions:
    """Summaries of a sample of the training rows. A model's own categories have exact shares."""

    # Each input that is not text has a row of `quantiles`, with its least value, its deciles and
    # its greatest value. Its row of `shares` has the share of its values in each bin between those.
    quantiles: StoredMatrix
    shares: StoredMatrix
    # `texts` holds the commonest levels of each text input that is only compared, and so is no
    # category.
    texts: tuple[Category, ...]
    # `gaps` has one row, with each input's share of gaps.
    gaps: StoredMatrix
    # A share s that comes from the sample has the variance s·(1 − s)·`sampling`. The factor is 0 if
    # every row was taken.
    sampling: Annotated[float, Field(ge=0, le=1)]
    # A model from fitline 0.2 has no `percentiles`, `codes` or `pairs`. In `percentiles`, each
    # input that is not text has a row of evenly spaced quantiles.
    percentiles: StoredMatrix | None = None
    # `codes` holds the values of each number that is a label, such as a zip code.
    codes: tuple[Category, ...] = ()
    pairs: tuple[PairShares, ...] = ()

    def categories(self, terms: Sequence[Term]) -> dict[Expression, Category]:
        return {one.of: one for one in (*self.texts, *categories(terms))}

    def typical_values(self, place: int) -> Floats:
        """Sorted values of a numeric input, each of which stands for an equal share of the rows."""
        if self.percentiles is not None:
            return np.asarray(self.percentiles[place])
        along = np.arange(0.05, BINS, 0.1)
        return np.asarray(np.interp(along, np.arange(BINS + 1), self.quantiles[place]))


def numeric_names(inputs: Sequence[Input]) -> list[str]:
    return [one.name for one in inputs if one.type != "text"]


def decile_edges(quantiles: Floats) -> Floats:
    """The upper edges of each row's bins. A value that fills two deciles gets a bin of its own."""
    edges = np.hstack([quantiles[:, 1:-1], np.full((len(quantiles), 1), np.inf)])
    edges[:, :-1] = np.where(
        edges[:, :-1] == edges[:, 1:], np.nextafter(edges[:, :-1], -np.inf), edges[:, :-1]
    )
    return edges
