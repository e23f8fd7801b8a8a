"""Gives rows the η of a fit that has not seen them, by holding them out or leaving each out."""

from dataclasses import dataclass, replace

import numpy as np

from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.families.family import Family
from app.core.families.fitted import SAMPLED_ROWS, Fitted, FittedValues, joined, stratified_indices
from app.core.fit.result import Fit
from app.core.formula.terms import networks_in
from app.core.inference.leverage import Leverage
from app.core.learning.network import fitted_positions
from app.core.table import Floats, Ints, Mask

# With this many rows for each coefficient, leaving a row out moves its error by half a percent.
_LONG = 200
# A wide model's leverages are estimated along this many random directions, to within an eighth.
_DIRECTIONS = 128


@dataclass(frozen=True)
class OutOfSample:
    rows: Fitted
    # Under least squares, the coefficients' own error multiplies each row's error by this factor.
    widening: Floats | float = 1.0
    # Leaving a row out has moved its η by at most this share of its error.
    leverages: Floats | float = 1.0

    def take(self, rows: Ints) -> "OutOfSample":
        each = (self.widening, self.leverages)
        taken = (one[rows] if isinstance(one, np.ndarray) else one for one in each)
        return OutOfSample(self.rows.take(rows), *taken)

    def as_cases(self) -> "OutOfSample":
        """The rows without frequency or sampling weights, resampled in proportion to them."""
        if (places := self.rows.case_rows()) is None:
            return self
        cases = self.take(places)
        return replace(cases, rows=replace(cases.rows, weights=None))


def held_out_sample(
    family: Family, held_out: FittedValues, training: FittedValues | None = None
) -> Fitted:
    """Returns a sample of the held-out rows whose errors are finite.

    Give the fit's `training` rows if the held-out rows are later in time. A period whose errors are
    shifted from those of the `training` rows is then made symmetric.
    """
    pieces = [one.take(_is_finite(family, one)) for one in held_out.sample]
    if training is None:
        return joined(pieces)
    usual = float(np.median(pearson_residuals(family, joined(training.sample))))
    return joined([_symmetrized(family, one, usual) for one in pieces])


def _symmetrized(family: Family, period: Fitted, usual: float) -> Fitted:
    """Mirrors the shift of a period's errors in half of its rows, if that shift is clear.

    The shift is the median error less the `usual` one. A period that ran high shows how far off
    the next may be, but not to which side.
    """
    errors = pearson_residuals(family, period)
    if len(errors) < 2:
        return period
    low, middle, high = np.quantile(errors, [0.25, 0.5, 0.75])
    if abs(middle - usual) <= 3 * (high - low) / len(errors) ** 0.5:
        return period
    mirrored = stratified_indices(len(errors), 0.5)
    # The prediction is kept, and y moves by twice the shift.
    y = period.y.copy()
    y[mirrored] -= (2 * (middle - usual) * family.spread(period.eta) * np.ones(len(y)))[mirrored]
    return replace(
        period,
        y=y if family.link == "identity" else y.clip(0, 1 if family.link == "logit" else None),
    )


def pearson_residuals(family: Family, rows: Fitted) -> Floats:
    """Each row's (y − μ)/√V(μ), where V is the family's variance function."""
    return np.asarray((rows.y - family.predict(rows.eta)[0]) / family.spread(rows.eta))


def _is_finite(family: Family, rows: Fitted) -> Mask:
    return np.asarray(np.isfinite(pearson_residuals(family, rows)))


def left_out(fit: Fit) -> OutOfSample:
    """A sample of the training rows, each with its approximate leave-one-out η.

    The approximation is one Newton step from the fit. For a row with the leverage h,

        η₋ᵢ = ηᵢ + slopeᵢ/curvatureᵢ · h/(1 − h)

    That step cannot undo what a network's hidden layers learned from a row, so the rows that
    trained a network are skipped.
    """
    family, problem, linear, size = fit.family, fit.problem, fit.linear, fit.fitted.rows
    width = fit.shifted.shape[1] + sum(table.unknown for table in fit.level_effects)
    as_fitted = OutOfSample(joined(fit.fitted.sample), leverages=width / fit.fitted.cases)
    network_rows: Ints = np.empty(0, np.intp)
    for network in networks_in(problem.basis.terms):
        network_rows = fitted_positions(network, problem.rows, problem.seed)
    if size == len(network_rows):
        return as_fitted.take(np.arange(0))
    if size > max(SAMPLED_ROWS, _LONG * width) and not len(network_rows):
        return as_fitted
    working = fit.working_model(family.sensitivity(fit.fitted))
    columns, curvatures, matrix = working.columns, working.curvatures, working.matrix
    if np.isnan(curvatures(as_fitted.rows)).all():
        # The fit passes exactly through most rows. If they are many, none of them moves it.
        return as_fitted if size > 2 * width else as_fitted.take(np.arange(0))
    directions = _directions(working.root.shape[2], size, problem.seed)
    leverage, has_levels = Leverage.of(working, directions), bool(fit.level_effects)
    max_leverage = 0.999 if working.is_approximate else np.inf

    def without(block: ModelBlock) -> tuple[Fitted, Floats]:
        """Returns the block's rows with their leave-one-out η, and 1 − h for each."""
        rows = block.fitted(linear)
        [curvature] = curvatures(rows)
        variances = leverage.variances(block, columns(block), curvature)
        variances = np.minimum(variances, max_leverage / curvature)
        one_minus_leverage = 1 - variances * curvature
        moves = variances / one_minus_leverage
        if has_levels:
            # A new row of a known level has an error variance of 1 + h, and a fitted row 1 − h.
            # Leaving a row out would overstate that, as a level may have only two rows.
            moves = (np.sqrt((2 - one_minus_leverage) / one_minus_leverage) - 1) / curvature
        slopes = family.for_rows(rows).slopes(rows.y, rows.eta)
        return replace(rows, eta=rows.eta + slopes * moves), one_minus_leverage

    if len(network_rows) and isinstance(matrix, ModelMatrix):
        others = matrix.rows.where(
            lambda batch: batch.take(~np.isin(batch.positions, network_rows))
        )
        matrix = replace(matrix, rows=others)
    work = len(leverage.roots[0]) * working.root.shape[1]
    share = min(SAMPLED_ROWS, max(8e9 // work, 2_000)) / (size - len(network_rows))
    pieces, complements = zip(*matrix.sample(share, without), strict=True)
    rows, one_minus_leverage = joined(pieces), np.concatenate(complements)
    # No other row determines a row of leverage 1, such as a level's only one.
    usable = (one_minus_leverage > 1e-7) & _is_finite(family, rows)
    rows, one_minus_leverage = rows.take(usable), one_minus_leverage[usable]
    if not has_levels:
        # A robust loss gives an outlier no leverage, yet leaving it out moves its η all the same.
        least = (
            0 if family.quadratic or not len(one_minus_leverage) else 1 - one_minus_leverage.mean()
        )
        return OutOfSample(
            rows, one_minus_leverage**-0.5, np.maximum(1 - one_minus_leverage, least)
        )
    # A new row's interval is widened only for its levels, so the errors keep the features' part.
    widening = np.sqrt((2 - one_minus_leverage) / (1 + (np.count_nonzero(fit.used) - 1) / size))
    return OutOfSample(rows, widening, 1 - np.sqrt(one_minus_leverage / (2 - one_minus_leverage)))


def _directions(width: int, rows: int, seed: int) -> Floats | None:
    """Draws a random projection that roughly keeps lengths, to estimate leverages quickly.

    Returns None if the model is narrow, or if leverages may come near 1 and so must be exact.
    """
    if not 2 * _DIRECTIONS < width < rows / 2:
        return None
    return np.random.default_rng(seed).normal(0, _DIRECTIONS**-0.5, (width, _DIRECTIONS))
