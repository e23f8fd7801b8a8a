"""How the past of a model's time is cut into bins, and at which later times it is forecast."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from app.core.forecasts.priors import Bins, Prior
from app.core.formula.expressions import Call, Name, numbers, spell
from app.core.formula.knots import Knots
from app.core.formula.parser import parse
from app.core.table import Column, Floats, Frame, Ints

_YEAR, _MONTH = 365.25, 365.25 / 12
# A forecast looks back over at most `_PERIODS` bins, as its cost grows with their cube. Daily rows
# reach further back, with `_SINGLE_DAYS` bins of a day and then `_WEEKS` bins of a week.
_PERIODS, _SINGLE_DAYS, _WEEKS = 400, 112, 300
_LEAST_PERIODS = 4
# A slope decays over this share of the periods that are looked at, and within a year.
_SLOPE_MEMORY = 0.2
# Each later knot is this many times further ahead than the one before, and the last is about this
# many lengths of the past ahead.
_KNOT_GROWTH, _REACH = 1.5, 4
_YEARDAYS = np.linspace(1, 366, 74)


@dataclass(frozen=True)
class Timeline:
    """A grid of equal periods that ends at the last row of the time column `name`."""

    name: str
    # `end` is the time of the last row, and `step` is the median gap between distinct times. A
    # `period` is longer than the step if several times share one, as the hours of a day do.
    end: float
    step: float
    period: float
    periods: int
    is_timestamp: bool
    # With `is_daily`, a period is a calendar day, which may hold many times.
    is_daily: bool
    # Without `has_cycles`, the forecast has neither seasons nor a yearly cycle.
    has_cycles: bool = True

    @staticmethod
    def of(column: Column, end: float, times: Floats) -> "Timeline | None":
        """Infers the grid from the `times` of some rows. It is None if they are too few."""
        if len(distinct := np.unique(times[~np.isnan(times)])) < _LEAST_PERIODS:
            return None
        steps = np.diff(distinct)
        period = step = float(np.quantile(steps, 0.5, method="lower"))
        first = float(distinct[0])
        is_timestamp = column.type == "timestamp"
        is_daily = is_timestamp and period < 4 and end - first >= 14
        if is_daily:
            period, first = 1.0, end - (math.floor(end) - math.floor(first))
        elif period < 1 and (is_timestamp or (end - first) / period > 10 * _PERIODS):
            period *= math.ceil((end - first) / period / _PERIODS)
        elif is_timestamp:
            period = _whole_months(period, _MONTH) or period
        elif _is_decimal_year(period, end):
            # Rounded years step unevenly, as in 0.08, 0.09, 0.08, so their mean step is used.
            usual = steps[np.abs(steps - step) < 0.15 * step].mean()
            period = _whole_months(float(usual), 1 / 12) or period
        most = _SINGLE_DAYS + 7 * _WEEKS if is_daily else _PERIODS
        periods = min(round((end - first) / period) + 1, most)
        return Timeline(column.name, end, step, period, periods, is_timestamp, is_daily)

    @cached_property
    def season(self) -> Knots | None:
        """The weekday for days, or the month for periods that divide a year into whole months."""
        if not self.has_cycles:
            return None
        if self.is_daily:
            return Knots(Call("weekday", (Name(self.name),)), tuple(np.arange(1.0, 8).tolist()))
        months, name = round(12 / self._year, 1), Name(self.name)
        if months not in (1, 2, 3, 4, 6) or self.periods <= self._year:
            return None
        month = Call("month", (name,))
        if not self.is_timestamp:
            # The time is a year with a fraction, such as 1960.25 for April.
            text = spell(name)
            month = cast(Call, parse(f"floor(12*{text} + 0.25) - 12*floor({text} + 1/48) + 1"))
        first = (numbers(month, {self.name: np.array(self.end)}) - 1) % months + 1
        return Knots(month, tuple(np.arange(float(first), 13, months).tolist()))

    @property
    def seasons(self) -> int:
        return len(self.season.knots) if self.season else 1

    @property
    def years(self) -> float:
        return self.periods / self._year

    @property
    def _year(self) -> float:
        """The periods in a year. It is infinite if the calendar is not known."""
        if self.is_timestamp:
            return _YEAR / self.period
        return 1 / self.period if _is_decimal_year(self.period, self.end) else math.inf

    @cached_property
    def yearday(self) -> Knots | None:
        """The day of the year, for days or weeks that cover more than a year."""
        if not (self.has_cycles and self.is_timestamp and 13 < self._year < self.periods - 1):
            return None
        return Knots(Call("yearday", (Name(self.name),)), tuple(_YEARDAYS.tolist()))

    @property
    def prior(self) -> Prior:
        unit = min(_SLOPE_MEMORY * self.periods, self._year)
        return Prior(unit, self.seasons, self._year if self.yearday else 0.0)

    @cached_property
    def _ages(self) -> Ints:
        """The age, in periods, at which each bin begins. The latest bin comes first."""
        ages = np.arange(self.periods)
        return ages[(ages < _SINGLE_DAYS) | (ages % 7 == 0)] if self.is_daily else ages

    @cached_property
    def past(self) -> Bins:
        ages, latest = self._ages, 0
        widths = np.diff(ages, append=self.periods).astype(float)
        if self.season:
            [latest] = self.season.place({self.name: np.array([self.end])}).lower
        seasons = np.where(widths == 1, (latest - ages) % self.seasons, -1)
        return Bins(self.periods - ages - widths / 2, widths, seasons)

    @property
    def first(self) -> float:
        """The time at which the earliest bin begins."""
        if self.is_daily:
            return math.floor(self.end) + 1 - self.periods
        return self.end - (self.periods - 0.5) * self.period

    def bins_of(self, frame: Frame) -> Ints:
        """The bin in `past` of each row from `first` to `end`."""
        ages = self.periods - 1 - (numbers(Name(self.name), frame) - self.first) // self.period
        return self._ages.searchsorted(ages.clip(0), "right") - 1

    @cached_property
    def _ahead(self) -> Floats:
        """How many periods ahead each later knot is. The first two are both one period ahead."""
        count = math.log(_REACH * self.periods, _KNOT_GROWTH) + 2
        return np.append(1, np.unique(np.rint(_KNOT_GROWTH ** np.arange(count))))

    def step_knots(self, takes_gaps: bool) -> Knots:
        """Between these two knots, a prediction moves from the fitted curve to the forecast."""
        return Knots(
            Name(self.name), (self.end, self.end + min(self.step, self.period) / 2), takes_gaps
        )

    def later_knots(self, takes_gaps: bool) -> Knots:
        """The end of the rows, and then a knot for each time that is forecast."""
        step, further = self.step_knots(takes_gaps), self.end + self.period * self._ahead[1:]
        return replace(step, knots=(*step.knots, *further.tolist()))

    @cached_property
    def later(self) -> Bins:
        """Each later knot in every season, and then each knot of `yearday` in no season."""
        ahead = self._ahead.repeat(self.seasons)
        seasons = np.arange(len(ahead)) % self.seasons
        if self.yearday:
            days = _YEARDAYS - numbers(self.yearday.of, {self.name: np.array(self.end)})
            ahead = np.append(ahead, (days + 2 * _YEAR) / self.period)
            seasons = np.append(seasons, np.full(len(days), -1))
        return Bins(self.periods - 0.5 + ahead, np.ones(len(ahead)), seasons)


def _is_decimal_year(period: float, end: float) -> bool:
    """Whether a numeric time looks like a year with a fraction, such as 1960.25."""
    return period < 1 and 1800 <= end <= 2200


def _whole_months(period: float, month: float) -> float | None:
    """The period rounded to whole months, or None if that would change it by 4% or more."""
    months = round(period / month)
    return months * month if abs(period / month - months) < 0.04 * months else None
