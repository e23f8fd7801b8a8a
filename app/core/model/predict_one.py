"""Predicts for a single row, several times faster than a batch of one would."""

import math

import numpy as np

from app.core.design.block import Block
from app.core.design.program import Codes
from app.core.design.single_row import SingleRow
from app.core.formula.expressions import Constant, Name
from app.core.formula.scalars import Row, evaluator, is_gap
from app.core.model.predict import Predicting, Predictions

_NOT_BAD = np.broadcast_to(False, 1)


class PredictingOne:
    def __init__(self, predicting: Predicting) -> None:
        self._predicting, self._predictor = predicting, predicting.predictor
        predictor = predicting.predictor
        self._design = SingleRow(predictor.design)
        self._linear_predictor = self._design.times(predictor.linear)
        self._offset = evaluator(predictor.response.predicted_offset or Constant(0.0))
        low, high = predictor.response.minimum, predictor.response.maximum
        self._minimum = -math.inf if low is None else low
        self._maximum = math.inf if high is None else high
        leveled, averaging = self._design.leveled, {*map(id, predictor.averaging)}
        spreading = {one.of for one, _ in predictor.spreading}
        self._spreading = [(k, one.unknown) for k, one in enumerate(leveled) if one.of in spreading]
        self._first_table = len(leveled) - len(predictor.level_effects)
        # A row with an unknown level may have to be refused, unless its category averages new
        # levels. Each such category is listed by its place in a row's codes, with its unknown code.
        self._refusable = [
            (place, one.unknown)
            for place, one in enumerate(leveled)
            if not (isinstance(one.of, Name) and id(one) in averaging)
        ]

    @np.errstate(all="ignore")
    def predict(
        self, row: Row, interval: float | None, threshold: float | None
    ) -> Predictions | None:
        """Predicts the row, or returns None to leave it to `Predicting`.

        That happens if the row may have no prediction, if its η is outside the model's limits, or
        if its interval must allow for a new level or for extrapolation.
        """
        codes = self._design.codes(row)
        if self._may_be_refused(row, codes):
            return None
        # Absorbed effects are added to η just as the offset is.
        offset = self._design.level_effect(codes) + self._offset(row)
        if interval is not None:
            if any(codes[place] == unknown for place, unknown in self._spreading):
                return None
            if (beyond := self._predictor.extrapolation) and beyond.applies_to(row):
                return None
            return self._with_interval(row, codes, offset, interval)
        etas = [[eta + offset] for eta in self._linear_predictor(row, codes)]
        if etas[0][0] < self._minimum or etas[0][0] > self._maximum:
            return None
        values, probabilities = self._predictor.response.predict(np.array(etas), threshold)
        if not math.isfinite(sum(map(sum, etas), values.item())):
            return None
        return Predictions(values, _NOT_BAD, probabilities=probabilities)

    def _may_be_refused(self, row: Row, codes: list[int]) -> bool:
        for place, unknown in self._refusable:
            if codes[place] == unknown:
                return True
        for name in self._predicting.checked_for_gaps:
            if is_gap(row[name]):
                return True
        for one in self._predictor.components:
            if one.apart(*(codes[self._first_table + place] for place in one.tables)):
                return True
        estimability = self._predicting.estimability
        return bool(estimability and estimability.broken(self._design.block(row, codes)).any())

    def _with_interval(
        self, row: Row, codes: list[int], offset: float, level: float
    ) -> Predictions | None:
        predictor, block = self._predictor, self._design.block(row, codes)
        eta, name = predictor.linear(block), predictor.response.precision_column
        weight = 1.0 if name is None else row[name]
        if predictor.intervals and not predictor.level_effects and weight > 0:
            return self._bounded(block, eta.item() + offset, weight, level)
        by_table = zip(predictor.level_effects, codes[self._first_table :], strict=True)
        coded: Codes = {table: np.array([code]) for table, code in by_table}
        weights = None if name is None else np.array([weight])
        result = self._predicting.with_interval(eta + offset, block, weights, coded, level)
        return None if result.bad[0] else result

    def _bounded(self, block: Block, eta: float, weight: float, level: float) -> Predictions | None:
        """The scalar version of `Predicting.with_interval`, for a model with no absorbed levels."""
        predictor, widening, half_width = self._predictor, 1.0, 0.0
        if predictor.uncertainty:
            images = predictor.uncertainty_root(block).ravel()
            widening = math.sqrt(1 + weight * float(images.dot(images)))
            half_width = predictor.uncertainty.reach(level, weight, widening)
        values = [eta, eta - half_width, eta + half_width]
        if predictor.calibration:
            as_array, family = np.array([[eta]]), predictor.response.family
            ends = predictor.calibration.bounds(family, as_array, level, weight, widening)
            values = [one.item() for one in (family.predict(as_array)[0], *ends)]
        if not (math.isfinite(sum(values, eta)) and self._minimum <= eta <= self._maximum):
            return None
        bounds = np.maximum(values, self._minimum)[:, None]
        if predictor.response.log and np.isinf(np.exp(bounds, bounds)).any():
            return None
        return Predictions(bounds[0], _NOT_BAD, bounds[1], bounds[2])
