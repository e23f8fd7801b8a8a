"""Estimates the quantiles of out-of-sample errors, for each size of prediction.

The errors' centre and size can change quickly, and are taken from narrow bins of η. What is left,
their shape, changes slowly, and is taken from wide windows, which have enough rows in their tails.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import special

from app.core.families.family import Family
from app.core.inference.out_of_sample import OutOfSample, pearson_residuals
from app.core.model.calibration import MAX_KNOTS, SCORES, Calibration
from app.core.table import Floats, Ints

_BIN_ROWS = 100
# A small table is still cut into bins if the size of its errors clearly changes with η. It gets at
# most `_FEW_BINS` of them, each with at least `_FEW_BIN_ROWS` rows.
_FEW_BINS, _FEW_BIN_ROWS = 5, 20
_WINDOW_ROWS = 400
# A window's own quantile counts in full once this many of its rows lie beyond it.
_TAIL_ROWS = 10
# Beyond the largest error, the tail is that of Student's t with these degrees of freedom.
_TAIL_DEGREES = 5
# An error may shrink as any of these powers of its row's weight. For a precision, the power is 0.5.
_POWERS = (0.5, 0.375, 0.25, 0.125, 0.0)
_TAILS = special.ndtr(-np.abs(SCORES))


def calibrate(family: Family, out_of_sample: OutOfSample, counts: bool) -> Calibration | None:
    """Builds the table of error quantiles from which calibrated intervals are read.

    `counts` says that the target is a count. Returns None if the errors are too few to show a
    spread, or if their quantiles are not finite.
    """
    if len(out_of_sample.rows.y) < 2:
        return None
    # Interpolating along η is several times quicker when the rows are sorted.
    out_of_sample = out_of_sample.take(out_of_sample.rows.eta[0].argsort())
    rows = out_of_sample.rows
    random = np.random.default_rng(0)
    errors = pearson_residuals(family, rows) / out_of_sample.widening
    knots, members = _bins(family, out_of_sample, _bin_count(rows.eta[0], errors), random)
    # Under a log link the target is censored at 0, so each zero's error is lowered at random.
    # Otherwise the lower bound would lie among those errors, and exclude 0 where 0 is common.
    zero_jitter = (
        (rows.y == 0) * random.exponential(0.5, len(errors)) if family.link == "log" else 0.0
    )

    def table(power: float) -> tuple[Floats, Floats]:
        scaled = errors * rows.root_precisions ** (2 * power)
        scaled -= zero_jitter * np.abs(scaled).mean()
        return _quantiles(rows.eta[0], scaled, knots, members)

    # Weights often say how much a row matters, and not how precise it is. So several powers are
    # tried. A light row's errors are more skewed, so each bound chooses its own power.
    powers = _POWERS if rows.weights is not None and len(errors) > _BIN_ROWS else _POWERS[:1]
    options = [
        Calibration(tuple(places.tolist()), quantiles, power, counts)
        for power, (places, quantiles) in zip(powers, map(table, powers), strict=True)
        if np.isfinite(quantiles).all()
    ]
    if len(options) <= 1:
        return options[0] if options else None
    scores = [_side_scores(one, family, out_of_sample) for one in options]
    below, above = (options[best] for best in map(int, np.argmin(scores, axis=0)))
    quantiles = np.minimum(below.quantiles, 0) + np.maximum(above.quantiles, 0)
    return replace(above, quantiles=quantiles, lower_weight_power=below.weight_power)


def _bin_count(eta: Floats, errors: Floats) -> int:
    """Chooses the number of bins of η."""
    size = len(eta)
    count = int(np.clip(size // max(_BIN_ROWS, 2 * size**0.5), 1, MAX_KNOTS - 2))
    few = min(size // _FEW_BIN_ROWS, _FEW_BINS)
    if count >= few:
        return count
    # Spearman's correlation, as a normal score, tests whether the errors' size changes with η.
    ranks = np.array([eta, np.abs(errors)]).argsort().argsort()
    return few if abs(np.asarray(np.corrcoef(ranks))[0, 1]) * size**0.5 > 2.5 else count


def _bins(
    family: Family, out_of_sample: OutOfSample, count: int, random: np.random.Generator
) -> tuple[Floats, list[Ints]]:
    """Cuts the rows into at most `count` bins of η, and returns each bin's mean η and its rows.

    Leaving a row out moves its η away from its y, so rows that share a fitted value come sorted by
    their errors. Bins that separated such rows would be biased. So the knots keep a least distance,
    and a row between two knots goes to either at random.
    """
    rows = out_of_sample.rows
    eta, size = rows.eta[0], len(rows.y)
    shares = (np.arange(count) + 0.5) / count
    # The knots lie closer together at the ends, where a model goes wrong soonest.
    shares -= (1 - min(_BIN_ROWS * count / size, 1)) * np.sin(2 * np.pi * shares) / (2 * np.pi)
    centre = family.predict(rows.eta)[0]
    slope = {"identity": 1, "log": centre, "logit": centre * (1 - centre)}[family.link]
    error = np.median(np.abs(rows.y - centre) / slope)
    distances = np.broadcast_to(error * np.minimum(20 * out_of_sample.leverages, 0.25), size)
    knots: list[float] = []
    for row in (shares * size).astype(int):
        if not knots or eta[row] > knots[-1] + distances[row]:
            knots.append(eta[row])
    position = np.interp(eta, knots, np.arange(len(knots)))
    bin_of_row = (position + random.random(size)).astype(np.int8)
    members = np.split(bin_of_row.argsort(kind="stable"), np.bincount(bin_of_row).cumsum()[:-1])
    members = [one for one in members if len(one)]
    means, order = np.unique([eta[one].mean() for one in members], return_index=True)
    return means, [members[place] for place in order]


def _quantiles(
    eta: Floats, errors: Floats, means: Floats, members: Sequence[Ints]
) -> tuple[Floats, Floats]:
    """Returns the knots in η, and the errors' quantiles at each: centre + size × shape."""
    if len(means) == 1:
        return means, _shape(errors)[None]
    # Centres and sizes are extrapolated beyond the end bins' means, by at most one more step.
    steps = np.diff(means)[[0, -1]]
    reach = np.minimum([means[0] - eta.min(), eta.max() - means[-1]] / steps, 1)

    def extended(values: Floats) -> Floats:
        first, last = values[[0, -1]] + reach * (values[[0, -1]] - values[[1, -2]])
        return np.array([first, *values, last])

    knots = extended(means)
    centres = extended(np.array([np.sort(errors[rows])[len(rows) // 2] for rows in members]))
    errors = errors - np.interp(eta, knots, centres)
    # In a bin that is fitted almost exactly, an ordinary error is a huge multiple of the bin's
    # size. Other bins share that shape, so their quantiles are capped near the largest real error.
    cap = 2 * np.maximum(np.abs(_shape(errors)), np.abs(errors).max())
    sizes = np.array([_size(errors[rows]) for rows in members])
    sizes = np.maximum(sizes, 1e-3 * (np.median(sizes) or np.abs(errors).mean()) or 1e-300)
    sizes = np.maximum(extended(sizes), np.pad(sizes, 1, "edge") * 0.7)
    # The centres and sizes were fitted to these very rows, so the errors are inflated a little to
    # match those of new rows.
    errors *= (1 + 2 * len(means) / len(errors)) / np.interp(eta, knots, sizes)
    shapes = np.pad(_shapes(errors, members), ((1, 1), (0, 0)), "edge")
    knots, distinct = np.unique(knots, return_index=True)
    return knots, (centres[:, None] + (sizes[:, None] * shapes).clip(-cap, cap))[distinct]


def _shapes(errors: Floats, members: Sequence[Ints]) -> Floats:
    """Returns each bin's quantiles of the standardized errors, from a window of rows around it.

    In the tails, where a window has few rows, they are shrunk to the quantiles of all the rows.
    """
    errors = errors[np.concatenate(members)]
    overall, shapes = _shape(errors), []
    for rows, stop in zip(members, np.cumsum([*map(len, members)]), strict=True):
        width = min(max(len(rows), _WINDOW_ROWS), len(errors))
        start = min(max(stop - (len(rows) + width) // 2, 0), len(errors) - width)
        shrinkage_weight = np.minimum(_TAILS * width / _TAIL_ROWS, 1)
        shapes.append(
            overall + shrinkage_weight * (_shape(errors[start : start + width]) - overall)
        )
    return np.maximum.accumulate(shapes, axis=1)


def _size(errors: Floats) -> float:
    """The mean absolute error, winsorized at the 90th percentile."""
    sizes = np.sort(np.abs(errors))
    return float(np.minimum(sizes, sizes[int(0.9 * len(sizes))]).mean())


def _shape(errors: Floats) -> Floats:
    """The errors' quantiles at `SCORES`, with Student's tails beyond the extreme errors."""
    ordered, size = np.sort(errors), len(errors)
    below, share, stretch = _ranks(size)
    within = ordered[below] + (ordered[below + 1] - ordered[below]) * share
    middle = (ordered[size // 2 - 1] + ordered[size // 2]) / 2
    return np.maximum.accumulate(within + (within - middle) * stretch)


@lru_cache(64)
def _ranks(size: int) -> tuple[Ints, Floats, Floats]:
    """Locates each of `SCORES` among `size` sorted errors.

    Returns the rank below it, the share of the way to the next rank, and the stretch that takes it
    beyond the extreme error. A new error falls below the i-th of n with the chance i/(n + 1).
    """
    places = (special.ndtr(SCORES) * (size + 1) - 1).clip(0, size - 1)
    below = np.minimum(places.astype(int), size - 2)
    beyond, degrees = _TAILS * (size + 1) < 1, min(_TAIL_DEGREES, size - 1)
    stretch = np.zeros(len(SCORES))
    last = special.stdtrit(degrees, 1 / (size + 1))
    stretch[beyond] = special.stdtrit(degrees, _TAILS[beyond]) / last - 1
    return below, places - below, stretch


def _side_scores(
    calibration: Calibration, family: Family, out_of_sample: OutOfSample
) -> tuple[float, float]:
    """Scores the lower and the upper bound of the 90% intervals. A lower score is better.

    The two add up to Winkler's score, which is the width plus 20 times the distance of a miss.
    """
    rows = out_of_sample.rows
    lower, upper = calibration.bounds(
        family, rows.eta, 0.9, rows.root_precisions**2, out_of_sample.widening
    )
    below, above = (lower - rows.y).clip(0), (rows.y - upper).clip(0)
    return float((20 * below - lower).mean()), float((20 * above + upper).mean())
