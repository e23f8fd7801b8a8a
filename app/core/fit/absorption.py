"""The within transformation, which takes the absorbed levels out of the features and the target.

By the Frisch–Waugh–Lovell theorem, the features' least-squares coefficients are those of a fit
among the demeaned columns. The R factor of those columns therefore gives the features' rank, and
all that least squares, ridge and the lasso need. Other families go on from here by IRLS.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from app.core.data.batches import Sample
from app.core.design.basis import Basis
from app.core.design.dense_matrix import DenseMatrix, cross_products, written_features
from app.core.design.design import Design
from app.core.design.gram import Demeaning
from app.core.design.model_matrix import ModelBlock
from app.core.design.r_factor import FoldProducts, RFactor
from app.core.design.response import Response
from app.core.design.variables import locate
from app.core.errors import Note
from app.core.fit.absorbed_levels import AbsorbedLevels
from app.core.formula.expressions import Constant
from app.core.formula.factors import Number
from app.core.formula.level_effects import LevelEffects
from app.core.linalg.cholesky_qr import ROUNDING, orthogonalize
from app.core.linalg.householder import compressed, householder, loses_residuals
from app.core.linalg.matrices import length
from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.table import Floats, Ints, Mask

# The three limits below are shares of a column's length. The columns are demeaned to the first
# tolerance, and again to the second if less than _WEAK of any column is left. A column with less
# than _SPANNED left is taken to be spanned by the levels.
_TOLERANCES = (1e-10, 1e-13)
_WEAK = 1e-3
_SPANNED = 1e-9


@dataclass(frozen=True)
class Absorption:
    source: AbsorbedLevels
    design: Design
    # `matrix` holds the demeaned features on the shifted basis, followed by the levels.
    matrix: DenseMatrix
    # The demeaning is kept because the levels' effects are recovered from its tables.
    demeaning: Demeaning
    r_factor: RFactor
    # `spanned` marks the features that the levels span without the help of other features.
    spanned: Mask
    # `levels` holds the levels' effects on y or, under another link, on a first guess at η.
    levels: Floats

    def level_effects(
        self, shifted: Floats, levels: Floats | None
    ) -> tuple[tuple[LevelEffects, ...], Floats]:
        """The tables of effects and the coefficients, from a fit to the demeaned `matrix`."""
        slopes = np.append(0, shifted[0, 1:])
        effects = (self.levels if levels is None else levels) - slopes @ self.demeaning.tables
        return self.source.tables(effects, self.design, slopes[None])

    @property
    def not_converged(self) -> Note | None:
        detail = (
            "The absorbed effects did not settle, as very few rows link their levels. Absorb "
            "fewer columns, or coarser ones."
        )
        return None if self.demeaning.converged else Note("not_converged", detail)

    @cached_property
    def spread(self) -> float:
        """The square root of the target's centred sum of squares, over the fitted rows."""
        panel = self.source.fitted
        y = panel.y if panel.offset is None else panel.y - panel.offset
        centred = y - np.average(y, weights=panel.weights)
        return length(centred if panel.weights is None else centred * np.sqrt(panel.weights))


def absorb(
    source: AbsorbedLevels,
    basis: Basis,
    response: Response,
    sample: Sample,
    offered: Mask,
    shrinks: bool,
) -> Absorption:
    """Demeans the features and finds their R factor. Only `offered` features can be kept."""
    panel, design, family = source.fitted, Design(basis.terms), response.family
    weights = np.ones(len(panel.y)) if panel.weights is None else panel.weights
    # As in R's `glm`, the first guess at each mean is the target, drawn in from the link's limits.
    mean = (
        panel.y if family.link == "identity" else (panel.y + weights @ panel.y / panel.weight) / 2
    )
    target = family.apply_link(mean) - (0 if panel.offset is None else panel.offset)
    y = Number(Constant(0.0))
    if family.link == "identity":
        y = locate([response.less_offset], sample.frame, sample.rows, 1)[0].shifted

    def write(span: slice) -> tuple[Floats, Sequence[Ints]]:
        # The levels span the intercept, so the target takes its column until the rank is known.
        columns = written_features(design, panel, span)
        columns[0] = (target[span] - y.centre) * y.scale
        return columns, ()

    matrix = DenseMatrix(panel, write, basis.width, absorbed=source.names)
    demeaning, lengths = matrix.demeaning(weights, _TOLERANCES[0])
    matrix = matrix.less(demeaning)
    r_factor, spanned = _within_r_factor(matrix, basis, y, lengths, offered, shrinks)
    residual_norms = np.abs(np.append(r_factor.residual_norm * y.scale, r_factor.r.diagonal()[1:]))
    if (residual_norms < _WEAK * lengths)[offered].any():
        refinement = matrix.demeaning(weights, _TOLERANCES[1], lengths)[0]
        matrix = matrix.less(refinement)
        demeaning = replace(demeaning, tables=demeaning.tables + refinement.tables)
        r_factor, spanned = _within_r_factor(matrix, basis, y, lengths, offered, shrinks)
    levels = demeaning.tables[0] / y.scale
    levels[: matrix.groupings[0].size] += y.centre
    matrix = matrix.with_zero_first_column()
    return Absorption(source, design, matrix, demeaning, r_factor, spanned, levels)


def _within_r_factor(
    matrix: DenseMatrix, basis: Basis, y: Number, lengths: Floats, offered: Mask, shrinks: bool
) -> tuple[RFactor, Mask]:
    """The R factor of [1, demeaned features, demeaned target], and the spanned features.

    The `matrix` has the target first, and `lengths` are its columns' before they were demeaned.
    """
    panel, width = matrix.panel, basis.width
    # The matrix has the target first and the R factor has it last, so `places` maps the columns.
    places = np.array([width, *range(1, width)])

    def gram_of(change: Reorthogonalization | None = None) -> Floats:
        def measure(block: ModelBlock) -> list[Floats]:
            columns = block.features.dense
            if change is not None:
                replaced = change.columns[places].T @ columns
                columns = columns.copy()
                columns[change.places % width] = replaced
            return [cross_products(columns, block.weighted(np.ones(len(block.y))))]

        # The column of ones is at right angles to every demeaned column.
        gram = np.zeros((width + 1, width + 1))
        gram[0, 0], gram[np.ix_(places, places)] = panel.weight, matrix.total(measure)[0]
        return gram[None]

    def weighted_columns(block: ModelBlock) -> Floats:
        return compressed(block.features.dense * np.sqrt(block.weighted(np.ones(len(block.y)))))

    sizes = np.array([panel.weight**0.5, *lengths[1:], lengths[0]])
    noise = np.array([_SPANNED * sizes + ROUNDING * basis.rounding(sizes), 1e-13 * sizes])
    grams = gram_of()
    spanned = np.sqrt(grams[0].diagonal()[:-1]) <= noise[0, :-1]
    # A feature whose noise exceeds its size is passed over as rounding.
    noise_of_offered = noise.copy()
    noise_of_offered[0, :-1][~offered] = 2 * sizes[:-1][~offered]
    orthogonalized = orthogonalize(grams, gram_of, noise_of_offered, len(panel.y), 1e4)
    if shrinks and loses_residuals(orthogonalized, noise):
        within = compressed(*matrix.map(weighted_columns))
        orthogonalized = householder(
            block_diag(sizes[:1, None], np.roll(within, -1, axis=0)), noise
        )
    products = FoldProducts(orthogonalized, y, np.array([len(panel.y)]), np.array([panel.weight]))
    return products.whole, spanned
