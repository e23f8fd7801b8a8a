"""Finds the segments of each input, and of the prediction, where a model is clearly biased.

A row's residual is the slope of its loss, which averages zero in every segment if the model is
right. Each level, and each run of neighbouring percentiles, gets a score test of that mean, with
Bonferroni's correction for the number of tests. The test allows for the noise that the model's
coefficients took from the training rows, which no model can avoid.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from app.core.data.batches import Batch
from app.core.design.response import Response
from app.core.families.family import Family
from app.core.families.fitted import Fitted
from app.core.families.regression import negligible_error
from app.core.formula.expressions import count_at_or_below
from app.core.formula.factors import Level
from app.core.model.evaluation_set import EvaluationSet
from app.core.model.ranges import Range, even_cuts, level_at, level_name
from app.core.model.segments import (
    PREDICTION,
    actual_and_predicted,
    has_levels,
    rounded_for_ties,
)
from app.core.reports import WeakSpot, finite
from app.core.table import ColumnType, Floats, Ints, Labels, Mask, Values, gaps, numbered

MAX_SPOTS = 10
# `_ALPHA` is the family-wise error rate: the chance of any false alarm for a model that is right.
_ALPHA = 0.02
_LEAST_ROWS = 10
# A number is cut into percentiles, and runs of each of these widths are tested (a scan statistic).
_BINS, _WIDTHS = 100, (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
# A table of more than `_SAMPLE_VALUES` cells is searched on a sample, and only its commonest
# classes are tested.
_SAMPLE_VALUES, _LEAST_SAMPLE_ROWS, _MAX_CLASSES = 6_000_000, 10_000, 10
_ALL_ROWS = Range(-np.inf, np.inf)


class _Variable(NamedTuple):
    """An input, or the prediction if `name` is None."""

    name: str | None
    type: ColumnType
    values: Values
    has_levels: bool


@dataclass(frozen=True)
class _Spot:
    """A segment, with the z-score of its bias and the z-score that the correction asks of it."""

    variable: _Variable
    segment: Range | Level
    # With more than two classes, `output` is the place of the class whose probability is biased.
    output: int
    z: float
    critical: float


def _in_segment(segment: Range | Level, values: Values) -> Mask:
    if segment is None:
        return gaps(values)
    if isinstance(values, Labels):
        used = values.used()
        return np.array([*(level == segment for level in used.levels), False])[used.codes]
    if isinstance(segment, Range):
        return (segment.low <= values) & (values < segment.high)
    return np.asarray(values == segment)


class _Residuals:
    """The residuals of one output, as `terms` that can be summed over any segment.

    `terms` has five rows: 1, the weighted score, its square, its expected variance under the
    family, and the weighted information.
    """

    def __init__(
        self,
        slopes: Floats,
        information: Floats,
        rows: Fitted,
        family: Family,
        new_to_training: float,
    ) -> None:
        """`new_to_training` is the ratio of new rows to training rows."""
        self._is_skewed, self._unseen = family.link != "identity", new_to_training
        # Counts and classes have at least their family's noise, even in a table with no events.
        is_counted = self._is_skewed and not family.estimates_dispersion and rows.weights is None
        least_dispersion = 1.0 if is_counted else 1e-16 * self._is_skewed
        weights = (
            np.ones(len(slopes)) if rows.weights is None else rows.weights / rows.weights.max()
        )
        scores = weights * slopes
        squares = scores**2
        # Weights may be precisions or sampling weights, so the larger of the two variances counts.
        each = (information * weights**power for power in (1, 2))
        expected = np.maximum(
            *(one * max(squares.sum() / one.sum(), least_dispersion) for one in each)
        )
        self.terms = np.array(
            [np.ones(len(scores)), scores, squares, expected, weights * information]
        )
        self.total = self.terms.sum(axis=1)

    def correct(self, inside: Mask) -> None:
        """Removes a segment's bias, as one Newton step on an indicator of it would."""
        _, scores, squares, _, information = self.terms
        scores -= inside * information * np.nan_to_num(inside @ scores / (inside @ information))
        np.square(scores, squares)
        self.total = self.terms.sum(axis=1)

    def z(self, sums: Floats, has_levels: bool, is_whole: bool = False) -> Floats:
        """The z-score of each segment's bias, from its `sums` of the terms.

        A bias counts only as far as it exceeds that of the whole table. Its variance is at least
        what the family expects, and more if the segment's own is more.

        The score test is z = Σ score / √variance. The variance is that of these rows, plus that of
        the coefficients which were estimated from the training rows.
        """
        rows, total, squares, expected, information = sums
        relative = total if is_whole else total - information * self.total[1] / self.total[4]
        bias = np.where(total * relative > 0, np.minimum(abs(total), abs(relative)), 0)
        # A level has its own coefficient, and a range shares about one with each tenth of the rows.
        leverage = 1 if has_levels else np.minimum(10 * rows / self.total[0], 1)
        observed = np.maximum(squares - total**2 / rows, 0)
        # A level that had few events in training by chance is expected to vary too little.
        typical = np.minimum(observed, rows * self.total[3] / self.total[0])
        from_training = leverage * self._unseen * np.maximum(expected, typical)
        if self._is_skewed:
            # The variance moves with the mean here, and a third of that move approximates the
            # likelihood-ratio test, whose tails are nearly normal.
            variance = from_training + expected + np.maximum(observed - expected, 0) / 3
            z_squared = bias**2 / variance
        else:
            # Wallace's approximation, z² = ν·log(1 + t²/ν), makes Student's t normal.
            student = (rows - 1) * np.log1p(bias**2 / (from_training + observed) / rows)
            z_squared = np.fmin(bias**2 / (from_training + expected), student)
        z = np.sign(total) * np.sqrt(z_squared)
        return np.where(rows >= _LEAST_ROWS, np.nan_to_num(z), 0)


@np.errstate(all="ignore")
def weak_spots(evaluation_set: EvaluationSet, new_to_training: float) -> list[WeakSpot]:
    """Returns the weak spots, with the clearest first.

    `new_to_training` is the ratio of rows that training never saw to those that it did.
    """
    predictor = evaluation_set.predictor
    width = len(predictor.inputs) + 8 * len(predictor.coefficients)
    sample = evaluation_set.rows.sample(max(_SAMPLE_VALUES // width, _LEAST_SAMPLE_ROWS), 0)
    rows = evaluation_set.fitted(sample.batch())
    residuals = _residuals(
        predictor.response, rows, new_to_training * sample.rows / evaluation_set.rows.size
    )
    predicted = actual_and_predicted(predictor.response, rows)[1]
    predictions = {
        k: _Variable(None, "number", rounded_for_ties(predicted[k]), False) for k in residuals
    }
    alpha = _ALPHA / (len(predictor.inputs) + 2) / len(residuals)

    def search(name: str) -> list[_Spot]:
        column = evaluation_set.rows.columns[name]
        variable = _Variable(name, column.type, sample.frame[name], has_levels(predictor, column))
        return _candidates(variable, residuals, alpha)

    # On short columns, threads would mostly wait for each other.
    each = evaluation_set.rows.workers.each(4 * sample.rows)
    candidates = [
        spot
        for of_input in each(search, [one.name for one in predictor.inputs])
        for spot in of_input
    ]
    for output, variable in predictions.items():
        candidates += _candidates(variable, {output: residuals[output]}, alpha)
    candidates.sort(key=lambda spot: -abs(spot.z))
    # An overall bias comes last, as it may be no more than the sum of the spots before it.
    for output, of_output in residuals.items():
        z, critical = float(of_output.z(of_output.total, False, is_whole=True)), _critical(alpha, 1)
        if abs(z) >= critical:
            candidates.append(_Spot(predictions[output], _ALL_ROWS, output, z, critical))
    spots = sorted(
        islice(_distinct(candidates, residuals), MAX_SPOTS), key=lambda spot: -abs(spot.z)
    )
    return _reported(evaluation_set, spots) if spots else []


def _critical(alpha: float, tests: int) -> float:
    return float(-special.ndtri(alpha / 2 / max(tests, 1)))


def _residuals(response: Response, rows: Fitted, new_to_training: float) -> dict[int, _Residuals]:
    family = response.family
    if response.classes:
        actual, chances = actual_and_predicted(response, rows)
        commonest = np.argsort(-actual.sum(axis=1), kind="stable")[:_MAX_CLASSES].tolist()
        each = {k: (chances[k] - actual[k], chances[k] * (1 - chances[k])) for k in commonest}
    else:
        expected = family.information() if family.link != "identity" else None
        [information] = expected(rows.y, rows.eta) if expected else [np.ones(len(rows.y))]
        slopes = family.for_rows(rows).slopes(rows.y, rows.eta)[0]
        if family.link == "identity":
            # An exact fit leaves rounding, whose sign means nothing.
            slopes = slopes * (abs(rows.eta[0] - rows.y) > negligible_error(rows.y))
        each = {0: (slopes, information)}
    return {k: _Residuals(*pair, rows, family, new_to_training) for k, pair in each.items()}


@lru_cache(_BINS)
def _runs(bins: int) -> tuple[Ints, Ints]:
    """The starts and stops of the runs of bins to test, and last the bin of the gaps."""
    runs = {(bins, bins + 1)}
    for width in (one for one in _WIDTHS if one <= bins):
        starts = [*range(0, bins - width, max(width // 4, 1)), bins - width]
        runs |= {(start, start + width) for start in starts}
    starts_and_stops = np.array(sorted(runs)).T
    return starts_and_stops[0], starts_and_stops[1]


@np.errstate(all="ignore")
def _candidates(variable: _Variable, residuals: dict[int, _Residuals], alpha: float) -> list[_Spot]:
    """The variable's significant segments. Of those that overlap, only the clearest is kept."""
    values, kind = variable.values, variable.type
    if variable.has_levels or isinstance(values, Labels):
        distinct, codes = numbered(values)
        starts: Ints = np.arange(len(distinct))
        stops: Ints = starts + 1

        def segment(start: int, stop: int) -> Range | Level:
            return level_at(distinct, start)
    else:
        is_gap = np.isnan(values)
        ordered = np.sort(values)[: len(values) - is_gap.sum()]
        cuts = np.array([0, *even_cuts(ordered, _BINS), len(ordered)])
        codes = count_at_or_below(ordered[cuts[1:-1]], values)
        codes[is_gap] = len(cuts) - 1
        starts, stops = _runs(len(cuts) - 1)

        def segment(start: int, stop: int) -> Range | Level:
            if stop == len(cuts):
                return None
            if variable.name and ordered[cuts[start]] == ordered[cuts[stop] - 1]:
                return float(ordered[cuts[start]])
            return Range.of(ordered, cuts[start], cuts[stop], kind)

    spots = []
    for output, of_output in residuals.items():
        running = np.array([np.bincount(codes + 1, one, stops[-1] + 1) for one in of_output.terms])
        running = running.cumsum(axis=1)
        sums = running[:, stops] - running[:, starts]
        z = of_output.z(sums, variable.has_levels)
        critical = _critical(alpha, int(np.count_nonzero(sums[0] >= _LEAST_ROWS)))
        for _ in range(MAX_SPOTS):
            if abs(z[best := abs(z).argmax()]) < critical:
                break
            clearest = segment(starts[best], stops[best])
            spots.append(_Spot(variable, clearest, output, float(z[best]), critical))
            z[(starts < stops[best]) & (stops > starts[best])] = 0
    return spots


def _distinct(candidates: list[_Spot], residuals: dict[int, _Residuals]) -> Iterator[_Spot]:
    """The spots that stay significant once the clearer spots of inputs are corrected.

    A fault would otherwise be reported again for every segment that shares its rows.
    """
    for spot in candidates:
        of_output, inside = residuals[spot.output], _in_segment(spot.segment, spot.variable.values)
        is_whole = spot.segment == _ALL_ROWS
        z = float(of_output.z(of_output.terms @ inside, spot.variable.has_levels, is_whole))
        if abs(z) >= spot.critical and z * spot.z >= 0:
            yield replace(spot, z=z) if is_whole else spot
            for one in residuals.values() if spot.variable.name else ():
                one.correct(inside)


def _reported(evaluation_set: EvaluationSet, spots: list[_Spot]) -> list[WeakSpot]:
    """Measures the spots on all of the rows, as the search may have had only a sample."""
    response = evaluation_set.predictor.response
    places = [(spot.variable.name, spot.segment, spot.output) for spot in spots]

    def sums(batch: Batch) -> Iterator[list[Floats]]:
        totals = np.zeros((len(places), 4))
        if batch.size:
            rows = evaluation_set.fitted(batch)
            actual, predicted = actual_and_predicted(response, rows)
            for total, (name, segment, k) in zip(totals, places, strict=True):
                inside = _in_segment(
                    segment, batch[name] if name else rounded_for_ties(predicted[k])
                )
                segment_rows = rows.take(inside)
                total[:2] = len(segment_rows.y), segment_rows.weight
                total[2] = segment_rows.total(actual[k, inside])
                total[3] = segment_rows.total(predicted[k, inside])
        yield [totals]

    [totals] = evaluation_set.rows.total(sums)
    return [
        WeakSpot(
            by=spot.variable.name or PREDICTION,
            segment=spot.segment.name(spot.variable.type)
            if isinstance(spot.segment, Range)
            else level_name(spot.segment, spot.variable.type),
            label=response.labels[spot.output] if len(response.labels) > 2 else None,
            rows=int(count),
            actual=finite(actual / weight),
            predicted=finite(predicted / weight),
        )
        for spot, (count, weight, actual, predicted) in zip(spots, totals, strict=True)
    ]
