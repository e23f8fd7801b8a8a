"""Predicts for batches of raw rows, and finds the reason for each row that has no prediction."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from itertools import repeat
from typing import Any

import numpy as np
from scipy import special

from app.core.data.batches import Batch
from app.core.design.block import Block
from app.core.design.design import BLOCK_VALUES
from app.core.design.program import Codes
from app.core.design.response import linear_predictor
from app.core.errors import InvalidError
from app.core.formula.expressions import (
    Call,
    Name,
    column_names,
    evaluate,
    keeps_gaps,
    numbers,
    spell,
    walk,
)
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Term, categories, feature_names, simple_factors
from app.core.model import faults
from app.core.model.estimable import Estimability
from app.core.model.faults import Fault
from app.core.model.predictor import Predictor
from app.core.table import Floats, Frame, Ints, Mask, Values, gaps


@dataclass(slots=True)
class Predictions:
    """`values` are numbers, or the places of classes. The rows marked in `bad` have no answer."""

    values: Floats | Ints
    bad: Mask
    lower: Floats | None = None
    upper: Floats | None = None
    # `probabilities` has the shape (classes × rows).
    probabilities: Floats | None = None
    # The linear predictor is here only if it was asked for.
    eta: Floats | None = None

    def covers(self, targets: Values) -> Mask:
        """Which rows' intervals hold their targets."""
        assert self.lower is not None
        assert self.upper is not None
        y = np.asarray(targets)
        return (self.lower <= y) & (y <= self.upper) & ~self.bad


class Predicting:
    """A predictor, with what it needs to answer many batches quickly."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._categories = categories(predictor.terms)
        self._tables = predictor.level_effects
        names = [one.name for one in self._tables] + ["offset"] * bool(predictor.response.offset)
        other_terms = [Term((), ((name, False),)) for name in names]
        self.contribution_names = (
            feature_names([*predictor.terms, *other_terms]) if other_terms else predictor.names
        )
        self._exponentiates = predictor.response.exponentiates
        identities = predictor.identities
        self.estimability = Estimability(predictor, identities) if identities else None
        # A gap usually makes the linear predictor NaN. Categories and a few functions can hide a
        # gap, so their inputs are checked separately.
        factors = list(simple_factors(predictor.terms))
        hide_gaps = [factor.of for factor in factors if isinstance(factor, Category)]
        hide_gaps += [table.of for table in self._tables]
        hide_gaps += [
            node
            for factor in dict.fromkeys(factors)
            for node in walk(factor.of)
            if isinstance(node, Call) and node.function in ("and", "or", "^")
        ]
        checked = dict.fromkeys(
            name for expression in hide_gaps for name in column_names(expression)
        )
        self.checked_for_gaps = [] if predictor.imputes else list(checked)

    def check_interval(self) -> None:
        if self.predictor.intervals is None:
            raise InvalidError(
                "no_interval",
                "`interval` is for regression; a classifier answers with `probabilities`."
                if self.predictor.response.classes
                else "This model has no `interval`: it had no rows to spare, or has no valid "
                "standard errors and was not calibrated. Train it again, on more rows or with "
                '"intervals": "calibrated".',
                "interval",
            )

    @np.errstate(all="ignore")
    def predict(
        self,
        frame: Frame,
        size: int,
        interval: float | None = None,
        threshold: float | None = None,
        with_eta: bool = False,
    ) -> Predictions:
        """With `interval`, `frame` holds any column of precision weights too."""
        predictor = self.predictor
        if size > predictor.design.block_rows:
            pieces = Batch(frame, slice(0, size)).split(predictor.design.block_rows)
            return _joined(
                [self.predict(one, one.size, interval, threshold, with_eta) for one in pieces]
            )
        codes: Codes = {}
        block = predictor.design.block(frame, size, codes)
        response = predictor.response
        offset = response.predicted_offset_of(frame, size)
        eta = linear_predictor(block, predictor.linear, offset)
        if interval is None:
            values, probabilities = response.predict(response.limited(eta), threshold)
            bad = _any_not_finite(eta)
            if self._exponentiates:
                bad |= np.isinf(values)
            result = Predictions(values, bad, probabilities=probabilities)
        else:
            codes |= {c.of: c.codes(frame) for c, _ in predictor.spreading if c.of not in codes}
            weights = response.precisions_of(frame)
            result = self.with_interval(eta, block, weights, codes, interval, frame)
        for name in self.checked_for_gaps:
            result.bad |= gaps(frame[name])
        for category in self._categories:
            result.bad |= self._refused(category, frame, codes.get(category.of))
        for table in self._tables:
            result.bad |= self._refused(table, frame, codes[table])
        for one in predictor.components:
            result.bad |= one.apart(*(codes[self._tables[place]] for place in one.tables))
        if self.estimability:
            result.bad |= self.estimability.first_broken(block, codes) >= 0
        result.eta = eta if with_eta else None
        return result

    def with_interval(
        self,
        eta: Floats,
        block: Block,
        given: Floats | None,
        codes: Codes,
        level: float,
        frame: Frame | None = None,
    ) -> Predictions:
        """Predicts with intervals. `given` has the rows' precision weights, if any.

        Without their `frame`, the rows are taken to lie among the training rows.
        """
        self.check_interval()
        predictor, response = self.predictor, self.predictor.response
        weights = 1.0 if given is None else np.where(given > 0, given, np.nan)
        bad, eta = _any_not_finite(eta), response.limited(eta)
        # The error of the coefficients adds to the row's own noise.
        widening: Floats | float = 1.0
        if predictor.uncertainty is not None:
            widening = np.sqrt(1 + weights * predictor.uncertainty_root.squared_norms(block))
        for table in self._tables:
            [curvature] = response.family.curvature(eta[0], eta)
            leverage = weights * curvature * table.variances.take(codes[table])
            widening = widening * np.sqrt(1 + leverage)
        spreads = self._new_level_spreads(codes)
        if predictor.extrapolation and frame is not None:
            widening = widening * predictor.extrapolation.narrowing(frame)
            spreads.append(predictor.extrapolation.sd(frame, block.size))
        source = predictor.calibration or predictor.uncertainty
        assert source is not None
        ends = source.bounds(response.family, eta, level, weights, widening)
        bounds = np.array([response.family.predict(eta)[0], *ends], float)
        if spreads:
            self._widen(bounds, eta, np.hypot.reduce(spreads), level)
        bad |= _any_not_finite(bounds)
        if response.minimum is not None:
            np.maximum(bounds, response.minimum, out=bounds)
        if response.log:
            bounds = np.exp(bounds)
            bad |= np.isinf(bounds).any(axis=0)
        return Predictions(bounds[0], bad, bounds[1], bounds[2])

    def _new_level_spreads(self, codes: Codes) -> list[Floats]:
        """A row with a new level is off by the spread of the known levels' effects."""
        spreads = [table.spread * (codes[table] == table.unknown) for table in self._tables]
        shrunk = (one for one in self.predictor.spreading if one[0].of in codes)
        return spreads + [spread * (codes[one.of] == one.unknown) for one, spread in shrunk]

    def _widen(self, bounds: Floats, eta: Floats, spread: Floats, level: float) -> None:
        """Widens each row's interval for a normal error in its η with this standard deviation.

        That error is independent of the row's noise, so the two half-widths add in quadrature.
        """
        if not len(rows := np.flatnonzero(spread)):
            return
        family, centre = self.predictor.response.family, bounds[0, rows]
        eta_shift = -special.ndtri((1 - level) / 2) * spread[rows]
        for end, side in ((bounds[1], -1), (bounds[2], 1)):
            shift = family.predict(eta[:, rows] + side * eta_shift)[0] - centre
            wider = centre + side * np.hypot(end[rows] - centre, shift)
            if self.predictor.calibration and self.predictor.calibration.counts:
                # A bound that is a whole number stays one.
                wider = np.where(end[rows] % 1 == 0, np.rint(wider), wider)
            end[rows] = wider
        if family.link != "identity":
            bounds.clip(0, 1 if family.link == "logit" else None, out=bounds)

    def _refused(self, category: Category | LevelEffects, frame: Frame, codes: Ints | None) -> Mask:
        unknown: Mask = (category.codes(frame) if codes is None else codes) == category.unknown
        if not np.count_nonzero(unknown):
            return unknown
        averages = category in self.predictor.averaging
        if keeps_gaps(category.of):
            # A gap that training never met scores as the average, in a model that imputes.
            return unknown & ~gaps(evaluate(category.of, frame)) & (not averages)
        return unknown & ~(np.isfinite(numbers(category.of, frame)) & averages)

    def contributions(self, frame: Frame, size: int) -> Floats:
        """What each named feature, table of levels and offset adds to the linear predictor.

        The shape is (outputs × `contribution_names` × rows).
        """
        with np.errstate(all="ignore"):
            features = self.predictor.named_design.matrix(frame, size)
            shares = self.predictor.coefficients[:, :, None] * features + 0.0
            more = [table.values(frame) for table in self._tables]
            if (offset := self.predictor.response.predicted_offset_of(frame, size)) is not None:
                more.append(offset)
            return np.hstack([shares, np.array(more)[None]]) if more else shares

    def fault(self, frame: Frame, row: int, interval: bool = False) -> Fault:
        return self.faults(frame, np.array([row]), interval)[row]

    def faults(self, frame: Frame, rows: Ints, interval: bool = False) -> dict[int, Fault]:
        """Says why each of these rows has no answer. A row with several faults gets the first."""
        predictor, weights = self.predictor, self.predictor.response.precision_column
        by_row: dict[int, Fault] = {}
        rest = Batch(frame, rows)

        def blame(at_fault: Mask, notes: Iterable[Fault]) -> Batch:
            by_row.update(zip(rest.positions[at_fault].tolist(), notes, strict=False))
            return rest.take(~at_fault)

        with np.errstate(all="ignore"):
            for name in predictor.required:
                rest = blame(gaps(rest[name]), repeat(faults.missing_input(name)))
            if (offset := predictor.response.offset) is not None:
                broken = ~np.isfinite(
                    np.asarray(predictor.response.predicted_offset_of(rest, rest.size))
                )
                rest = blame(broken, repeat(faults.non_finite_feature(spell(offset))))
            leveled: list[Category | LevelEffects] = [*self._categories, *self._tables]
            for category in leveled:
                if (refused := self._refused(category, rest, None)).any():
                    rest = blame(refused, faults.unknown_levels(category, rest.take(refused)))
            for one in predictor.components:
                tables = [self._tables[place] for place in one.tables]
                apart = one.apart(*(table.codes(rest) for table in tables))
                rest = blame(apart, repeat(faults.unlinked(*(table.name for table in tables))))
            if interval and weights is not None:
                unweighted = ~(numbers(Name(weights), rest) > 0)
                rest = blame(unweighted, repeat(faults.missing_weight(weights)))
            for some in rest.split(BLOCK_VALUES // predictor.named_design.slots + 1):
                by_row.update(zip(some.positions.tolist(), self._feature_faults(some), strict=True))
                by_row.update(self._identity_faults(some))
        return by_row

    def _identity_faults(self, rows: Batch) -> dict[int, Fault]:
        if not self.estimability:
            return {}
        codes: Codes = {}
        block = self.predictor.design.block(rows, rows.size, codes)
        broken = self.estimability.first_broken(block, codes)
        broken[_any_not_finite(block.dense)] = -1
        notes = {one: self.estimability.fault(one) for one in np.unique(broken[broken >= 0])}
        pairs = zip(rows.positions.tolist(), broken.tolist(), strict=True)
        return {row: notes[one] for row, one in pairs if one >= 0}

    def _feature_faults(self, rows: Batch) -> list[Fault]:
        predictor, names = self.predictor, self.predictor.names
        features = predictor.named_design.matrix(rows, rows.size)
        broken = ~np.isfinite(features)
        sizes = np.abs(predictor.coefficients).max(axis=0)[:, None] * np.abs(features)
        places = np.where(broken.any(axis=0), broken.argmax(axis=0), sizes.argmax(axis=0))
        return [
            (faults.non_finite_feature if broken[place, row] else faults.overflow)(names[place])
            for row, place in enumerate(places.tolist())
        ]


def _any_not_finite(outputs: Floats) -> Mask:
    finite = np.isfinite(outputs)
    return np.asarray(~(finite[0] if len(finite) == 1 else finite.all(axis=0)))


def _joined(pieces: list[Predictions]) -> Predictions:
    def joined(name: str) -> Any:
        arrays = [getattr(piece, name) for piece in pieces]
        return None if arrays[0] is None else np.concatenate(arrays, axis=-1)

    return Predictions(*(joined(field.name) for field in fields(Predictions)))
