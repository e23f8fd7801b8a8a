"""Finds the days of the year on which a series keeps departing from the weeks around them."""

import numpy as np
from scipy import ndimage

from app.core.formula.expressions import Call, Constant, Name, holiday_codes
from app.core.table import Floats

# A day's z-score is clipped, so that one extreme day cannot dominate its date.
_MAX_DAY_SCORE = 3.0
# A holiday needs this combined z-score, which is high because every date is tried.
_LEAST_SCORE = 3.1
# Without its strongest day, a date must still pass a one-sided 5% test. So one event is no holiday.
_LEAST_REPEAT_SCORE = 1.645
_MAX_HOLIDAYS = 40
# January 1 and 2 and December 23 to 31 are special in most of the world, so they need less
# evidence, and their scores are multiplied by `_KNOWN_FACTOR`.
_WELL_KNOWN, _KNOWN_FACTOR = (101, 102, *range(1223, 1232)), 1.8


def holidays_in(name: str, times: Floats, values: Floats, weights: Floats) -> Call | None:
    """Returns `holiday(name, codes...)` for the dates whose `values` stand out year after year.

    A day's z-score is its departure from the running median of its weekday, over a robust standard
    deviation. Stouffer's method combines the k days of a date as Σ z/√k. The strongest date is
    taken, its days are set aside, and the search repeats.
    """
    days, places = np.unique(np.floor(times), return_inverse=True)
    means = np.bincount(places, weights * values) / np.bincount(places, weights)
    departures = np.zeros(len(days))
    for weekday in range(7):
        on_weekday = days % 7 == weekday
        running_median = ndimage.median_filter(means[on_weekday], 7, mode="mirror")
        departures[on_weekday] = means[on_weekday] - running_median
    # In a normal distribution, 80% lie within 1.28 standard deviations, and 95% within 1.96.
    sd = max(np.quantile(np.abs(departures), [0.8, 0.95]) / [1.28, 1.96]) or departures.std()
    if not sd:
        return None
    scores = (departures / sd).clip(-_MAX_DAY_SCORE, _MAX_DAY_SCORE)
    codes, day_codes = np.unique(holiday_codes(days), return_inverse=True)
    day_codes, holidays = day_codes.reshape(3, -1), list[float]()
    counts = np.bincount(day_codes.ravel())
    while len(holidays) < _MAX_HOLIDAYS:
        sums = np.bincount(day_codes.ravel(), np.tile(scores, 3)) * (codes > 0)
        strongest = np.zeros(len(codes))
        np.maximum.at(strongest, day_codes, scores * np.sign(sums)[day_codes])
        without_strongest = (np.abs(sums) - strongest) / np.maximum(counts - 1, 1) ** 0.5
        strengths = np.abs(sums) / counts**0.5 * (without_strongest >= _LEAST_REPEAT_SCORE)
        strengths[np.isin(codes, _WELL_KNOWN)] *= _KNOWN_FACTOR
        if strengths[best := strengths.argmax()] < _LEAST_SCORE:
            break
        holidays.append(float(codes[best]))
        # A date has three codes, and is evidence for only one of them.
        scores[(day_codes == best).any(axis=0)] = 0
    return Call("holiday", (Name(name), *map(Constant, sorted(holidays)))) if holidays else None
