"""Rows that come in groups, such as the years of one firm, and so are not independent evidence.

A term's design effect (Kish, 1965) is the factor by which the groups raise the variance of its
scores. With r the rows' slopes, c their curvatures and x a feature, it is

    deff = Σ_groups (Σ x·r)² / (φ·Σ x²·c)

It is about the size of a group for an input that is constant within groups, and about 1 for an
input that varies freely within them. A term's penalty is multiplied by its design effect, so each
term counts as evidence the rows or the groups, whichever it really has. The slopes come from fits
that left the row's group out, because a fit that has memorized a group shows no error there.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.core.data.batches import Sample
from app.core.design.dense_matrix import DenseMatrix
from app.core.design.panel import Grouping
from app.core.fit.system import System
from app.core.formula.factors import Category
from app.core.request.spec import RunSpec
from app.core.smooths import tuning
from app.core.smooths.terms import SmoothTerm
from app.core.smooths.working_rows import WorkingRows
from app.core.table import Floats, numbered

# A term's sums by batch and by node take at most this many values.
_MAX_SUMS = 1_000_000


class Groups:
    """The groups of a sample's rows, which are assigned at random to batches and to folds."""

    def __init__(self, grouping: Grouping, seed: int) -> None:
        self._grouping = grouping
        # The groups are numbered at random, so the remainder of a number is a random batch or fold.
        self._numbers = np.random.default_rng(seed).permutation(grouping.size)[grouping.codes]
        self._batches = self._numbers % tuning.GROUP_BATCHES

    @staticmethod
    def of(spec: RunSpec, sample: Sample, unpenalized: Sequence[Category]) -> "Groups | None":
        """The groups that the run names, or None if every row is its own. Of two, it is the finer.

        Groups that have `unpenalized` levels of their own are ignored, as a fit that leaves such a
        group out cannot predict it.
        """
        by = spec.validation and spec.validation.group
        named = [Grouping(*numbered(sample.frame[one])) for one in ([by] if by else spec.clusters)]
        shared = [one for one in named if 1 < one.size < sample.rows]
        levels = [
            Grouping(np.empty(one.unknown + 1), one.codes(sample.frame)) for one in unpenalized
        ]
        shared = [one for one in shared if not any(level.is_nested_in(one) for level in levels)]
        return Groups(max(shared, key=lambda one: one.size), spec.seed) if shared else None

    def is_nested(self, term: SmoothTerm) -> bool:
        """Whether the term is a category each of whose levels lies within one group."""
        if term.category is None:
            return False
        return Grouping(np.empty(term.nodes), term.cells()).is_nested_in(self._grouping)

    def design_effects(
        self, term: SmoothTerm, out_of_fold: WorkingRows, dispersion: float
    ) -> Floats:
        """The design effect of each of the term's features, which is at least 1.

        The scores are summed by batch and not by group, which is quicker and has the same variance
        in total. Each feature's estimate is noisy, so it is shrunk towards that of the whole term.
        """
        cells, batches = term.cells(), self._batches
        count = min(self._grouping.size, tuning.GROUP_BATCHES)
        if (most := max(_MAX_SUMS // term.nodes, 4)) < count:
            batches, count = self._numbers % most, most
        scores, information = (
            term.sums(cells, vectors, power, (batches, count)).reshape(len(vectors), count, -1)
            for vectors, power in ((out_of_fold.slopes, 1), (out_of_fold.curvatures, 2))
        )
        # A true effect gives each batch a score in proportion to its information, and that is no
        # noise. It cannot be told from noise if nearly all the information is in one batch.
        shares = information / (information.sum(axis=1, keepdims=True) + 1e-300)
        centred = scores - shares * scores.sum(axis=1, keepdims=True)
        residual_share = 1 - (shares**2).sum(axis=1)
        variances = np.where(
            residual_share > 0.2, (centred**2).sum(axis=1) / residual_share, (scores**2).sum(axis=1)
        )
        observed, expected = variances.sum(axis=0), dispersion * information.sum(axis=(0, 1))
        weights = (term.shapes / term.shapes.sum(axis=1, keepdims=True)).sum(axis=0)
        pooled = (observed @ weights) / (expected @ weights)
        by_feature = np.nan_to_num(observed / expected, nan=pooled, posinf=pooled)
        feature_weight = 0.0 if term.category else (count - 1) / (count - 1 + tuning.GROUP_BATCHES)
        effects: Floats = np.fmax(pooled + feature_weight * (by_feature - pooled), 1)
        if term.parts[0] == "line":
            effects[0] **= tuning.LINE_DESIGN_POWER
        return effects

    def out_of_fold(
        self, matrix: DenseMatrix, system: System, gram_rows: WorkingRows, fitted: WorkingRows
    ) -> WorkingRows:
        """The `fitted` rows under fits that each leave out one fold of whole groups.

        `gram_rows` are the rows whose curvatures made the `system` H. With Hₖ and gₖ a fold's own
        part of H and of the gradient, the fit without it is one Newton step away: (H − Hₖ)⁻¹·gₖ.
        """
        eta, folds, whole = fitted.rows.eta.copy(), self._numbers % tuning.GROUP_FOLDS, system.gram
        for fold in range(min(self._grouping.size, tuning.GROUP_FOLDS)):
            inside = folds == fold
            fold_gram = matrix.weighted_gram(gram_rows.curvatures * gram_rows.coupling * inside)
            others = replace(
                whole,
                dense=[*map(np.subtract, whole.dense, fold_gram.dense)],
                diagonals=whole.diagonals - fold_gram.diagonals,
            )
            gradient = matrix.transposed_times(fitted.slopes * inside) / matrix.panel.weight
            step = System(others, system.ridge).solve(gradient.ravel()).reshape(gradient.shape)
            eta += inside * matrix.products(matrix.linear(step))
        return WorkingRows(fitted.family, replace(fitted.rows, eta=eta))


def level_prior(term: SmoothTerm, working: WorkingRows, dispersion: float) -> float:
    """The prior variance of a random effect that the fit of the `working` rows left out.

    With r the slopes and c the curvatures, and with sums over the pairs of different rows i and j
    in one level, the method of moments gives

        τ² = Σ rᵢ·rⱼ / Σ cᵢ·cⱼ

    The dispersion still includes the levels' variance. So τ² is divided by the share of the
    dispersion that the levels leave, which gives the penalty φ/τ² its proper size.
    """
    cells, slopes, curvatures = term.cells(), working.slopes, working.curvatures
    products = (term.sums(cells, slopes) ** 2).sum() - (slopes**2).sum()
    pairs = (term.sums(cells, curvatures) ** 2).sum() - (curvatures**2).sum()
    if not (products > 0 and pairs > 0):
        return 0.0
    variance = float(products / pairs)
    explained = variance * float((curvatures**2).sum() / curvatures.sum()) / dispersion
    if working.family.link == "log":
        variance = math.log1p(variance)
    return variance / max(1 - explained, 0.02)
