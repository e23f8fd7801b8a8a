"""How each input was distributed in training, and how far other rows have drifted from that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from app.core.data.batches import Sample, stacked
from app.core.design.design import Design
from app.core.formula.expressions import Expression, Name
from app.core.formula.factors import Category
from app.core.formula.stored import StoredMatrix
from app.core.formula.terms import Term, categories
from app.core.reports import Drift, Input
from app.core.table import Floats, Frame, gaps

BINS = 10
# What an empty bin counts as, so that the index is finite.
_LEAST_SHARE = 1e-4
# Levels with a smaller share are pooled, in bins of about five times that.
_RARE = 0.01


@dataclass(frozen=True, eq=False)
class Distributions:
    """From a sample of the training rows. A category of the model has its own exact shares."""

    # A row for each input that is not text: its least value, its deciles and its greatest; and the
    # share of its values in each of the bins between them.
    quantiles: StoredMatrix
    shares: StoredMatrix
    # The commonest levels of the text inputs that are only compared, and so are no category.
    texts: tuple[Category, ...]
    # One row: each input's share of gaps.
    gaps: StoredMatrix
    # The variance that sampling gave a share s, over s·(1 − s). It is 0 if every row was taken.
    sampling: Annotated[float, Field(ge=0, le=1)]

    def categories(self, terms: Sequence[Term]) -> dict[Expression, Category]:
        return {one.of: one for one in (*self.texts, *categories(terms))}


def numeric_names(inputs: Sequence[Input]) -> list[str]:
    return [one.name for one in inputs if one.type != "text"]


def numeric_values(inputs: Sequence[Input], sample: Sample) -> Floats:
    """A new array, with a row for each input that is not text."""
    return np.vstack([np.empty((0, sample.rows)), *stacked(sample.frame, numeric_names(inputs))])


def binned(values: Floats, quantiles: Floats) -> Floats:
    """Each row's shares, gaps apart. A value that fills two deciles gets a bin of its own."""
    edges = np.hstack([quantiles[:, 1:-1], np.full((len(values), 1), np.inf)])
    edges[:, :-1] = np.where(
        edges[:, :-1] == edges[:, 1:], np.nextafter(edges[:, :-1], -np.inf), edges[:, :-1]
    )
    within = np.array([np.count_nonzero(values <= edge[:, None], axis=1) for edge in edges.T]).T
    return np.asarray(np.diff(within, prepend=0) / np.maximum(within[:, -1:], 1))


def drift(
    trained: Distributions, inputs: Sequence[Input], design: Design, sample: Sample
) -> list[Drift]:
    """The population stability index of each input, Σ (q − p)·log(q/p) over its bins."""

    def indices() -> Iterator[Drift]:
        shares = binned(numeric_values(inputs, sample), trained.quantiles)
        pairs = zip(trained.shares, shares, strict=True)
        numeric = dict(zip(numeric_names(inputs), pairs, strict=True))
        by_input = trained.categories(design.terms)
        tables = {table.of: table for table in design.level_effects}
        for one, gaps_then in zip(inputs, trained.gaps[0], strict=True):
            if category := by_input.get(Name(one.name)):
                then, now = _level_shares(category, sample.frame, one.name)
            else:
                then, now = numeric[one.name]
            # What the sampling of the training rows alone would add to the index.
            bias = 0 if one.levels else max(int(np.count_nonzero(then)) - 1, 0) * trained.sampling
            if table := tables.get(Name(one.name)):
                new = (table.codes(sample.frame) == table.unknown) & ~gaps(sample.frame[one.name])
                then, now = _with_bin(then, 0), _with_bin(now, new.mean())
            p = _with_bin(then, gaps_then).clip(_LEAST_SHARE)
            q = _with_bin(now, gaps(sample.frame[one.name]).mean()).clip(_LEAST_SHARE)
            yield Drift(input=one.name, psi=max(float((q - p) @ np.log(q / p) - bias), 0.0))

    return sorted(indices(), key=lambda one: -one.psi)


def _with_bin(shares: Floats, share: float) -> Floats:
    return np.append(shares * (1 - share), share)


def _level_shares(category: Category, frame: Frame, name: str) -> tuple[Floats, Floats]:
    """In training and in `frame`, gaps apart. The last bin is of all other levels."""
    known = len(category.known)
    then = np.append(category.shares[:known], max(1 - sum(category.shares), 0))
    codes = np.minimum(category.codes(frame), known)[~gaps(frame[name])]
    now = np.bincount(codes, minlength=known + 1)
    rare = np.append(then[:-1] < _RARE, False)
    pools = known + 1 + (np.cumsum(then * rare) / (5 * _RARE)).astype(np.intp)
    bins = np.where(rare, pools, np.arange(known + 1))
    return np.bincount(bins, then) / (then.sum() or 1), np.bincount(bins, now) / (now.sum() or 1)
