"""Chooses between classical and calibrated intervals, and the rows that calibrate them."""

from dataclasses import replace

import numpy as np
from scipy import special

from app.core.families.fitted import FittedValues, joined
from app.core.fit.result import Fit
from app.core.formula.expressions import Name
from app.core.inference.calibrate import calibrate
from app.core.inference.out_of_sample import OutOfSample, held_out_sample, left_out
from app.core.model.calibration import Calibration
from app.core.model.predictor import Uncertainty
from app.core.request.spec import Automatic, Learned, RunSpec
from app.core.table import Floats, Ints

# With fewer residual degrees of freedom, the errors say too little about their tails to overrule
# the classical intervals.
SMALL_TABLE = 500
# Held-out rows are used if there are _FEWEST_HELD_OUT of them, or half as many as were fitted.
# Overruling the classical intervals of a small table takes _FEWEST_TO_OVERRULE.
_FEWEST_HELD_OUT, _FEWEST_TO_OVERRULE = 20, 100
# Classical intervals are checked at these levels, each with this chance of a false alarm.
_CHECKED_LEVELS = (0.95, 0.9, 0.8)
_FALSE_ALARM = 1e-5


def needs_refits(fit: Fit) -> bool:
    """Whether the fit's out-of-sample errors must come from refits, and not from leverages.

    A loss with corners, such as a quantile's, fits as many rows exactly as it has features. The
    leverages do not show that, and it matters when there are few rows for each feature.
    """
    problem, most = fit.problem, 50.0 * fit.shifted.shape[1]
    if fit.edf is not None:
        # Smooths are fitted to a smoothed loss, whose leverages do well enough on many rows.
        most = min(50 * fit.edf.sum(), 5_000)
    return not problem.family.smooth and 5 <= problem.r_factor.rows < most


def calibration_of(
    spec: RunSpec,
    fit: Fit,
    classical: Uncertainty | None,
    held_out: FittedValues | None,
) -> Calibration | None:
    """Calibrates the fit's intervals on out-of-sample errors.

    `held_out` has any rows that validation held out. Returns None if the model is to have
    classical intervals, or no intervals.
    """
    problem, family, fitted = fit.problem, fit.family, fit.fitted
    if problem.response.classes or spec.intervals == "classical":
        return None
    checked = classical if spec.intervals == "auto" else None
    by = spec.validation
    if held_out and not (
        held_out.rows >= min(_FEWEST_HELD_OUT, fitted.rows / 2) and _takes_held_out(spec, fit)
    ):
        held_out = None
    # Later rows and new groups can show a small table's intervals to be wrong too.
    is_tried = held_out is not None and held_out.rows >= _FEWEST_TO_OVERRULE
    if checked and not (checked.sd and (is_tried or checked.degrees_of_freedom >= SMALL_TABLE)):
        return None
    one_minus_leverage = (fitted.residual_df or 1) / fitted.cases
    if held_out:
        rows = held_out_sample(family, held_out, fitted if by and by.time else None)
        # The coefficients' own error is divided out, as each prediction adds it back. It stays in
        # the errors of new groups, which have no coefficients of their own.
        out_of_sample = OutOfSample(rows, 1.0 if by and by.group else one_minus_leverage**-0.5)
    elif fit.groups_left_out and not fit.has_group_effects:
        out_of_sample = OutOfSample(fit.groups_left_out)
    elif checked and not _fails_coverage(
        checked, OutOfSample(joined(fitted.sample), one_minus_leverage**0.5).as_cases()
    ):
        # The training residuals confirm most classical intervals, which saves finding leverages.
        return None
    else:
        out_of_sample = left_out(fit)
    out_of_sample = out_of_sample.as_cases()
    if checked and not _fails_coverage(checked, out_of_sample):
        return None
    if not (classical or fit.level_effects):
        # A model without classical intervals or absorbed levels stores no leverages to widen a new
        # row's interval, so its errors must keep the coefficients' own error.
        out_of_sample = replace(out_of_sample, widening=1.0)
    # Under least squares, a lower bound just above 0 would miss every zero of a sparse count.
    y = out_of_sample.rows.y
    is_sparse = family.link == "identity" and 2 * np.count_nonzero(y) < len(y) and y.min() >= 0
    is_whole = problem.rows.columns[problem.response.target].whole
    counts = is_whole and bool(family.link == "log" or (is_sparse and not problem.response.log))
    return calibrate(family, out_of_sample, counts)


def _takes_held_out(spec: RunSpec, fit: Fit) -> bool:
    """Whether to calibrate on the held-out rows, and not on leave-one-out errors.

    Leave-one-out errors are too small if a row has close neighbours in time or in its group, or if
    the features were learned from it.
    """
    time = spec.validation and spec.validation.time
    if fit.smooths and fit.later and fit.later.knots.of == Name(str(time)):
        # The error that later rows add is known for each distance, and must not count twice.
        return False
    if spec.validation and spec.validation.by:
        # Where groups have effects, a new one widens its own row's interval, and not every row's.
        return not fit.has_group_effects and spec.validation.group not in (spec.absorb or ())
    return isinstance(spec.featurizer, Learned | Automatic) or needs_refits(fit)


def _fails_coverage(classical: Uncertainty, out_of_sample: OutOfSample) -> bool:
    """Whether the classical intervals fail to cover these rows at their stated levels.

    A G-test counts the rows below, in and above their intervals, by quintiles of η and of weight.
    """
    rows = out_of_sample.rows
    errors = rows.y - rows.eta[0]
    # Rows that share a fitted value stay together, though leaving each out has moved its η.
    groupings = [_quintiles(rows.eta[0], np.median(np.abs(errors[:1_000])) / 8)]
    groupings += [] if rows.weights is None else [_quintiles(rows.weights)]
    errors *= rows.root_precisions / (out_of_sample.widening * classical.sd)
    # Each row falls in a band, from 0 below the widest interval to 6 above it.
    half_widths = np.array([classical.multiplier(level) for level in _CHECKED_LEVELS])
    bands = _cuts_exceeded(errors, np.append(-half_widths, half_widths))
    for quintiles in groupings:
        counts = np.bincount(7 * quintiles + bands, minlength=35).reshape(5, 7)
        sizes = counts.sum(axis=1)
        for outer, level in enumerate(_CHECKED_LEVELS, 1):
            below, above = counts[:, :outer].sum(axis=1), counts[:, -outer:].sum(axis=1)
            expected = np.outer([(1 - level) / 2, level, (1 - level) / 2], sizes)
            statistic = 2 * special.rel_entr([below, sizes - below - above, above], expected).sum()
            if special.chdtrc(2 * np.count_nonzero(sizes), statistic) < _FALSE_ALARM:
                return True
    return False


def _quintiles(values: Floats, margin: float = 0) -> Ints:
    """Numbers each value's quintile from 0 to 4, with the cuts raised by `margin`."""
    some = np.sort(values[:: len(values) // 2_000 + 1])
    return _cuts_exceeded(values, some[np.arange(1, 5) * len(some) // 5] + margin)


def _cuts_exceeded(values: Floats, cuts: Floats) -> Ints:
    """Counts the cuts that each value exceeds."""
    return np.asarray((values > cuts[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8))
