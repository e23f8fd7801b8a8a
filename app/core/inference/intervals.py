"""Which prediction intervals a regression gets, and from which rows' errors."""

from dataclasses import replace

import numpy as np
from scipy import special

from app.core.families.fitted import FittedValues, joined
from app.core.fit.result import Fit
from app.core.formula.expressions import Name
from app.core.inference.calibrate import calibrate
from app.core.inference.out_of_sample import OutOfSample, held_out, left_out
from app.core.model.calibration import Calibration
from app.core.model.predictor import Uncertainty
from app.core.request.spec import Automatic, Learned, RunSpec
from app.core.table import Floats, Ints

# With fewer rows to spare, errors say too little of their tails to overrule the textbook.
SMALL_TABLE = 500
_FEWEST_HELD_OUT, _FEWEST_TO_OVERRULE = 20, 100
# The levels that classical intervals are checked at, and the chance of a false alarm at each.
_CHECKED_LEVELS = (0.95, 0.9, 0.8)
_FALSE_ALARM = 1e-5


def needs_refits(fit: Fit) -> bool:
    """A loss with corners fits as many rows exactly as it has features, which no leverage shows."""
    problem, most = fit.problem, 50.0 * fit.shifted.shape[1]
    if fit.edf is not None:
        # Smooths are fitted to a rounded loss, whose leverages do well enough on many rows.
        most = min(50 * fit.edf.sum(), 5_000)
    return not problem.family.smooth and 5 <= problem.r_factor.rows < most


def calibration_of(
    spec: RunSpec,
    fit: Fit,
    classical: Uncertainty | None,
    judged: FittedValues | None,
) -> Calibration | None:
    """None where the intervals are classical. `judged` are the rows that validation held out."""
    problem, family, fitted = fit.problem, fit.family, fit.fitted
    if problem.response.classes or spec.intervals == "classical":
        return None
    checked = classical if spec.intervals == "auto" else None
    by = spec.validation
    if judged and not (
        judged.rows >= min(_FEWEST_HELD_OUT, fitted.rows / 2) and _takes_held_out(spec, fit)
    ):
        judged = None
    # Later rows and new groups can show a small table's intervals to be wrong too.
    is_tried = judged is not None and judged.rows >= _FEWEST_TO_OVERRULE
    if checked and not (checked.sd and (is_tried or checked.degrees_of_freedom >= SMALL_TABLE)):
        return None
    # 1 − the mean leverage.
    free = (fitted.residual_df or 1) / fitted.cases
    if judged:
        rows = held_out(family, judged, fitted if by and by.time else None)
        # A new group has no coefficient of its own to be wrong.
        unseen = OutOfSample(rows, 1.0 if by and by.group else free**-0.5)
    elif fit.groups_left_out and not fit.has_group_effects:
        unseen = OutOfSample(fit.groups_left_out)
    elif checked and not _misses(checked, OutOfSample(joined(fitted.sample), free**0.5).as_cases()):
        return None  # Their own residuals clear most fits, at no cost.
    else:
        unseen = left_out(fit)
    unseen = unseen.as_cases()
    if checked and not _misses(checked, unseen):
        return None
    if not (classical or fit.level_effects):
        # Nothing that is stored would widen a new row's interval in turn.
        unseen = replace(unseen, widening=1.0)
    counts = family.link == "log" and problem.rows.columns[problem.response.target].whole
    return calibrate(family, unseen, counts)


def _takes_held_out(spec: RunSpec, fit: Fit) -> bool:
    """Whether leaving one row out would flatter, as its neighbours or its features knew of it."""
    time = spec.validation and spec.validation.time
    if fit.smooths and fit.later and fit.later.knots.of == Name(str(time)):
        # The error that later rows add is known for each distance, and must not count twice.
        return False
    if spec.validation and spec.validation.by:
        # Where groups have effects, a new one widens its own row's interval, and not every row's.
        return not fit.has_group_effects and spec.validation.group not in (spec.absorb or ())
    return isinstance(spec.featurizer, Learned | Automatic) or needs_refits(fit)


def _misses(classical: Uncertainty, unseen: OutOfSample) -> bool:
    """A G-test of the rows below, in and above their intervals, by fifths of η and of weight."""
    rows = unseen.rows
    errors = rows.y - rows.eta[0]
    # Rows that share a fitted value stay together, though leaving each out has moved its η.
    groupings = [_fifths(rows.eta[0], np.median(np.abs(errors[:1_000])) / 8)]
    groupings += [] if rows.weights is None else [_fifths(rows.weights)]
    errors *= rows.root_precisions / (unseen.widening * classical.sd)
    # Each row's band, from 0 below the widest interval to 6 above it.
    reaches = np.array([classical.multiplier(level) for level in _CHECKED_LEVELS])
    bands = _passed(errors, np.append(-reaches, reaches))
    for fifths in groupings:
        counts = np.bincount(7 * fifths + bands, minlength=35).reshape(5, 7)
        sizes = counts.sum(axis=1)
        for outer, level in enumerate(_CHECKED_LEVELS, 1):
            below, above = counts[:, :outer].sum(axis=1), counts[:, -outer:].sum(axis=1)
            expected = np.outer([(1 - level) / 2, level, (1 - level) / 2], sizes)
            statistic = 2 * special.rel_entr([below, sizes - below - above, above], expected).sum()
            if special.chdtrc(2 * np.count_nonzero(sizes), statistic) < _FALSE_ALARM:
                return True
    return False


def _fifths(values: Floats, margin: float = 0) -> Ints:
    some = np.sort(values[:: len(values) // 2_000 + 1])
    return _passed(values, some[np.arange(1, 5) * len(some) // 5] + margin)


def _passed(values: Floats, cuts: Floats) -> Ints:
    return np.asarray((values > cuts[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8))
