"""The rows that a forecast looks back over, and the series that they belong to."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.design.design import Design
from app.core.design.response import Response, linear_predictor
from app.core.fit.problem import Problem
from app.core.fit.result import Estimate
from app.core.forecasts.posterior import Forecaster
from app.core.forecasts.tables import FittedTerm
from app.core.forecasts.timeline import Timeline
from app.core.formula.expressions import Call, Expression, Name, numbers
from app.core.formula.extrapolation import cell_codes
from app.core.formula.factors import Category
from app.core.formula.smooth import Smooth
from app.core.formula.terms import Term, categories, input_names
from app.core.learning.terms import count_levels, ranges_of, with_levels
from app.core.request.plan import Plan
from app.core.table import Floats, Frame, Ints, Mask

# Seasons for each series take many coefficients, so more series than this share their seasons.
_MAX_SEASONAL_SERIES = 1_000
_MAX_SERIES = 10_000
# The series are found among about this many of the latest rows.
_LATEST_ROWS = 20_000


@dataclass(frozen=True)
class Past:
    """The rows that are forecast from, by series and by bin of time.

    In its methods, a table is an array of the shape (series × the timeline's past bins).
    """

    response: Response
    estimate: Estimate
    timeline: Timeline
    sample: Sample
    # The keys are the columns that identify a series, such as shop and product.
    keys: tuple[Category, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The levels of each key, with a last one for a level that is new."""
        return Smooth(self.keys).shape

    @property
    def has_own_seasons(self) -> bool:
        """Whether each series gets seasons of its own in the forecast."""
        return len(self.keys) < 2 and math.prod(self.shape) <= _MAX_SEASONAL_SERIES

    @property
    def times(self) -> Floats:
        return numbers(Name(self.timeline.name), self.sample.frame)

    @cached_property
    def seen(self) -> Mask:
        """Which series have rows."""
        return np.bincount(self._series, minlength=math.prod(self.shape)) > 0

    @cached_property
    def time_proxies(self) -> tuple[str, ...]:
        """The inputs that merely repeat the time, such as a row number or the date's year."""
        time, frame = Name(self.timeline.name), self.sample.frame
        some = slice(None, None, self.sample.rows // 2_000 + 1)
        clocks = [self.times[some]]
        if self.timeline.is_timestamp:
            dates = {time.name: clocks[0]}
            clocks += [numbers(Call(part, (time,)), dates) for part in ("year", "month")]

        def is_proxy(values: Floats) -> bool:
            correlations = np.abs(np.asarray(np.corrcoef([values, *clocks]))[0, 1:])
            return len(np.unique(values)) > 2 and bool((correlations > 0.999).any())

        names = (one for one in input_names(self.estimate.smooths) if one in self.sample.names)
        return tuple(
            one for one in names if one != time.name and is_proxy(numbers(Name(one), frame)[some])
        )

    @cached_property
    def _series(self) -> Ints:
        return np.broadcast_to(cell_codes(self.keys, self.sample.frame), self.sample.rows)

    @cached_property
    def _cells(self) -> Ints:
        bins = self.timeline.bins_of(self.sample.frame)
        return self._series * len(self.timeline.past.centre) + bins

    def forecast_replaces(self, read: Set[Expression]) -> bool:
        """Whether the forecast takes the place of a term that reads these expressions."""
        timeline, time = self.timeline, Name(self.timeline.name)
        keys, cycles = {key.of for key in self.keys}, set[Expression]()
        if timeline.yearday or (timeline.season and not timeline.is_daily):
            cycles = {Call("month", (time,)), Call("yearday", (time,))}
        if self.has_own_seasons:
            return read <= {time, *cycles, *keys}
        return read <= {time, *keys} or read <= {time, *cycles}

    def eta(self, terms: Sequence[FittedTerm]) -> Floats:
        """Each row's linear predictor under these terms, without its offset."""
        design = Design([one.term for one in terms], level_effects=self.estimate.level_effects)
        linear = design.linear(np.concatenate([one.coefficients for one in terms])[None])
        blocks = design.blocks(self.sample.batch())
        return np.hstack([linear_predictor(block, linear, None)[0] for block, _ in blocks])

    def working_residuals(self, terms: Sequence[FittedTerm]) -> tuple[Floats, Floats, Floats]:
        """Each row's η, its working residual −slope/curvature, and its IRLS weight."""
        family, terms_eta = self.estimate.family, self.eta(terms)
        rows = self.response.fitted_at(0.0, self.sample.frame, self.sample.rows)
        eta = rows.eta + terms_eta
        weights = np.ones(len(terms_eta)) if rows.weights is None else rows.weights
        if family.link != "identity":
            [curvatures] = (family.information() or family.curvature)(rows.y, eta)
            curvatures = np.maximum(curvatures, 1e-6 * curvatures.mean())
            return terms_eta, -family.slopes(rows.y, eta)[0] / curvatures, weights * curvatures
        residuals = rows.y - eta[0]
        if not family.quadratic:
            # The residuals about a quantile or a robust centre do not average 0.
            residuals -= self.series_means(residuals, weights)[self._series]
        return terms_eta, residuals, weights

    def sums(self, values: Floats) -> Floats:
        """The table of the sums of a value of each row."""
        shape = math.prod(self.shape), len(self.timeline.past.centre)
        return np.bincount(self._cells, values, math.prod(shape)).reshape(shape).astype(float)

    def means(self, values: Floats, weights: Floats) -> Floats:
        return _ratio(self.sums(weights * values), self.sums(weights))

    def series_means(self, values: Floats, weights: Floats) -> Floats:
        return _ratio(self.sums(weights * values).sum(axis=1), self.sums(weights).sum(axis=1))

    def noise(self, values: Floats, weights: Floats, recent: bool) -> tuple[Floats, Floats]:
        """Splits each series' mean square into that between periods and that within them.

        The split is that of a one-way analysis of variance. Only bins of a single period count, and
        with `recent` only those in the later half. Both results have the shape (series × 1 × 1).
        """
        widths, means = self.timeline.past.width, self.means(values, weights).ravel()[self._cells]
        used = (widths == 1) & (np.arange(len(widths)) <= len(widths) / (1 + recent))
        weights = weights * used[self._cells % len(widths)]
        between, within = (self.series_means(one**2, weights) for one in (means, values - means))
        return between[:, None, None], within[:, None, None]

    def forecast(
        self, values: Floats, weights: Floats, may_scale: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Forecasts a table of `values`, given the rows' `weights`.

        Returns the means and the variances, each as (series × later knots × seasons), and the
        year's cycle. A series without rows gets zeros.
        """
        timeline, seen = self.timeline, self.seen
        forecaster = Forecaster(timeline.prior, timeline.past, timeline.later)
        moments = np.zeros((2, len(values), len(timeline.later.centre)))
        moments[:, seen] = forecaster.forecast(values[seen], self.sums(weights)[seen], may_scale)
        at_knots = timeline.later.season >= 0
        means, variances = moments[..., at_knots].reshape(2, len(values), -1, timeline.seasons)
        return means, variances, moments[0][:, ~at_knots]


def _ratio(sums: Floats, weights: Floats) -> Floats:
    return np.asarray(sums / np.where(weights > 0, weights, 1))


def past_of(
    plan: Plan, problem: Problem, estimate: Estimate, max_rows: int, has_cycles: bool
) -> Past | None:
    """Gathers the latest training rows, at most `max_rows` of them, and finds their series.

    Returns None if the rows have too few distinct times to forecast.
    """
    time, rows = str(plan.time), problem.rows.without_progress()

    def times_of(frame: Frame) -> Floats:
        return numbers(Name(time), frame)

    def since(start: float) -> Rows:
        return rows.where(lambda batch: batch.where(times_of(batch) >= start))

    _, end = ranges_of([time], rows).get(time, (None, None))
    times = times_of(rows.sample(_LATEST_ROWS, 0, [time]).frame)
    if end is None or np.isnan(times).all():
        return None
    latest = since(np.nanquantile(times, max(1 - _LATEST_ROWS / rows.size, 0), method="lower"))
    recent = latest.sample(5 * _LATEST_ROWS, 0)
    if not (
        timeline := Timeline.of(rows.columns[time], end, np.append(times, times_of(recent.frame)))
    ):
        return None
    timeline = replace(timeline, has_cycles=has_cycles)
    terms = [*problem.basis.terms, *problem.smooths, *estimate.smooths]
    # A number that is read as a category would refuse its new values, unless they are averaged.
    takes_codes = plan.has_smooths and plan.spec.unknown_category == "average"
    excluded, absorbed = {time, *plan.spec.signs}, plan.spec.absorb or ()
    candidates = [*_candidates(rows, recent, terms, {*excluded, *absorbed}, takes_codes)]
    candidates += [_category(rows, name) for name in absorbed if name not in excluded]
    keys, start = _keys(candidates, recent, time), timeline.first
    if keys and rows.size > max_rows:
        # A series is better known by all of its latest rows than by some of all its rows.
        start = max(start, np.nanquantile(times, 1 - 0.95 * max_rows / rows.size, method="lower"))
    return Past(problem.response, estimate, timeline, since(start).sample(max_rows, 0), keys)


def _candidates(
    rows: Rows, recent: Sample, terms: Sequence[Term], excluded: Set[str], takes_codes: bool
) -> Iterator[Category]:
    """The inputs that could be keys: categories and, if it `takes_codes`, repeating integers."""

    def repeats(name: str) -> bool:
        return len(np.unique(numbers(Name(name), recent.frame))) <= recent.rows / 4

    known = {one.of: one for one in categories(terms)}
    for name in input_names(terms):
        column = rows.columns[name]
        if name in excluded:
            continue
        if Name(name) in known:
            yield replace(known[Name(name)], skip_first=False, reference=None)
        elif takes_codes and column.whole and column.type != "timestamp" and repeats(name):
            yield _category(rows, name)


def _category(rows: Rows, name: str) -> Category:
    blank = Category(Name(name), rows.columns[name].type)
    return with_levels(blank, *count_levels([blank], rows, _MAX_SERIES))


def _keys(candidates: Sequence[Category], sample: Sample, time: str) -> tuple[Category, ...]:
    """Finds up to three categories whose levels have about one row at each time.

    A table of events, such as sales of houses, has none: few of its combinations keep recurring.
    """
    distinct, time_codes = np.unique(numbers(Name(time), sample.frame), return_inverse=True)
    if sample.rows < 1.5 * len(distinct):
        return ()

    def cells(keys: Sequence[Category]) -> tuple[int, int]:
        """The number of distinct pairs of a time and a series, and the number of series."""
        codes = cell_codes(keys, sample.frame)
        return len(np.unique(codes * len(distinct) + time_codes)), len(np.unique(codes))

    best = sorted(candidates, key=lambda one: -cells([one])[0])[:5]
    for size, least_filled in ((1, 0.2), (2, 0.5), (3, 0.5)):
        for keys in combinations(best, size):
            filled, series = cells(keys)
            if (
                # Nearly every row must be alone in its cell, and the panel must not be too sparse.
                filled >= 0.9 * sample.rows
                and filled >= least_filled * series * len(distinct)
                and Smooth(keys).nodes <= _MAX_SERIES
            ):
                return keys
    return ()
