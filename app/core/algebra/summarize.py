"""The pass that boils the rows down to a summary, or to one for each fold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.algebra.matrices import inverse_of
from app.core.algebra.mix import Mix
from app.core.algebra.summary import Residuals, Summary, is_small
from app.core.algebra.triangle import (
    ROUNDING,
    Elimination,
    Straightened,
    eliminate,
    straighten,
)
from app.core.batches import Batch, Sample
from app.core.features.basis import Basis
from app.core.features.block import Block
from app.core.features.design import Design
from app.core.features.expressions import Constant
from app.core.features.factors import Number
from app.core.features.terms import INTERCEPT, Term, single
from app.core.features.variables import locate
from app.core.model import Goal
from app.core.passes import Rows
from app.core.rows.finite import non_finite, with_response
from app.core.table import Floats


@dataclass(frozen=True)
class Summaries:
    """The cross-products of [H y] in each fold; a plain pass has one fold."""

    straightened: Straightened
    # The response, as it was shifted and scaled for the pass.
    response: Number
    intercept: bool
    rows: Floats
    weights: Floats

    @cached_property
    def whole(self) -> Summary:
        return self._summary(self.straightened.whole, self.rows.sum(), self.weights.sum())

    @cached_property
    def _others(self) -> Floats:
        """For each fold, the sum of the others. A total less the fold would cancel digits."""
        grams = self.straightened.grams
        others = np.zeros_like(grams)
        others[1:] = grams[:-1].cumsum(axis=0)
        others[:-1] += grams[:0:-1].cumsum(axis=0)[::-1]
        return others

    def without(self, fold: int) -> Summary | None:
        """None if some feature rests on this fold, as one of a level that only it has does."""
        own, others = self.straightened, np.arange(len(self.rows)) != fold
        rows, noise = int(self.rows[others].sum()), own.mix.blurred(own.noise)
        found = eliminate(self._others[fold], noise, own.whole.redundant, rows)
        kept = own.whole.kept[:-1]
        if (found.kept[:-1] != kept).any() or (found.amplification[:-1][kept] > 2e6).any():
            return None
        return self._summary(found, rows, self.weights[others].sum())

    def residuals(self, fold: int, weights: Floats) -> list[Residuals]:
        """How each row of `weights` does on one fold."""
        centre, scale, weight = self.response.centre, self.response.scale, self.weights[fold]
        # As columns over [H y]: the constant, the response, and each model's errors.
        vectors = np.zeros((weights.shape[1] + 1, len(weights) + 2))
        vectors[0, 0], vectors[-1, 1:] = 1, 1
        vectors[:-1, 2:] = -weights.T * scale
        vectors[0, 2:] = -(weights[:, 0] - centre) * scale
        vectors = self.straightened.mix.solve(vectors)
        images = self.straightened.grams[fold] @ vectors
        squares = np.maximum(np.einsum("ij,ij->j", vectors, images), 0)
        mean = vectors[:, 0] @ images[:, 1] / weight if self.intercept else 0.0
        spread = max(squares[1] - weight * mean**2, 0) / scale / scale
        return [
            Residuals(int(self.rows[fold]), weight, centre + mean / scale, spread, rss)
            for rss in squares[2:] / scale / scale
        ]

    def _summary(self, found: Elimination, rows: float, weight: float) -> Summary:
        own = self.straightened
        r = own.mix.undo(found.r)
        response = r[:, -1] / self.response.scale
        response[0] += self.response.centre * r[0, 0]
        mix, kept = own.mix.leading(len(r) - 1), found.kept[:-1]
        if not kept[mix.places].any():
            mix = Mix.identity(len(kept))
        return Summary(
            r[:-1, :-1],
            response[:-1],
            float(response[-1]),
            inverse_of(r[:-1, :-1], kept) if mix.changes else found.inverse()[:-1, :-1],
            kept,
            own.noise[0, :-1],
            mix,
            int(rows),
            float(weight),
        )


def summarize(basis: Basis, goal: Goal, rows: Rows, sample: Sample, folds: int = 1) -> Summaries:
    """With `folds`, the rows must come sorted by fold."""
    intercept = basis.terms[0] == INTERCEPT
    # Classes need the features' summary alone, so their response is a column of zeros.
    response = Number(Constant(0.0))
    if goal.classes is None:
        [variable] = locate([goal.response], sample.frame, sample.rows, 1)
        response = variable.shifted if intercept else variable.plain
    terms = [*basis.terms, single(response, "y")]
    rows_first = rows.during(rows.progress.between(0, 0.8))
    grams, sizes, weights = _cross_products(terms, None, goal, rows_first, folds)
    lengths = np.sqrt(np.einsum("kjj->j", grams))
    if not np.isfinite(lengths).all():
        raise non_finite(with_response(basis.terms, goal), rows_first)

    def again(mix: Mix) -> Floats:
        return _cross_products(terms, mix, goal, rows, folds)[0]

    count = int(sizes.sum())
    # With few rows, the later features are known only by their parts along the kept ones.
    limit = 1e3 if is_small(count, basis.width) or count <= basis.width else 1e6
    # A fit is called perfect only if what it misses is within the rounding of this very pass.
    noise = np.array([ROUNDING * basis.rounding(lengths), 1e-15 * lengths])
    straightened = straighten(grams, again, noise, count, limit)
    return Summaries(straightened, response, intercept, sizes, weights)


def _cross_products(
    terms: list[Term], mix: Mix | None, goal: Goal, rows: Rows, folds: int
) -> tuple[Floats, Floats, Floats]:
    """For each fold: the weighted cross-products, the number of rows, and their weight."""
    design = Design(terms, mix)

    def measure(block: Block, batch: Batch) -> list[Floats]:
        weights = goal.row_weights(batch)
        ends = (
            [0, block.size]
            if batch.folds is None
            else batch.folds.searchsorted(np.arange(folds + 1))
        )
        pieces = [np.diff(ends).astype(float)]
        for fold in map(slice, ends, ends[1:]):
            pieces += block.take(fold).cross_products(None if weights is None else weights[fold])
        return pieces

    sizes, *pieces = rows.total(design, measure)
    grams = design.grams(pieces)
    # Each fold's first piece starts with the weighted sum of the ones.
    weights = np.array([piece[0, 0] for piece in pieces[:: len(pieces) // folds]])
    return (grams[0][None] if folds == 1 else np.array(grams)), sizes, weights
