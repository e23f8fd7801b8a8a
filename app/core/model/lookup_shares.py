"""The share of the training weight, or of the exposure, that each row of a look-up table has.

A training row between two knots is divided between them, as its contribution is. A model stores
only the shares that do not follow from what else it keeps, so most plain fits need no extra pass.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.response import Response
from app.core.errors import InvalidError
from app.core.formula.expressions import numbers
from app.core.formula.factors import Category, Number
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Term
from app.core.model.lookup import Axis, Layout, Table
from app.core.model.predictor import Predictor
from app.core.table import Floats, Frame, Ints, gaps

# An absorbed column with more levels than this has no shares, which would double its stored size.
MAX_ABSORBED_LEVELS = 10_000
# Tables of several inputs are measured on a sample, if the rows would touch more cells than this.
MAX_JOINT_CELLS = 20_000_000


def measure_shares(predictor: Predictor, rows: Rows, seed: int) -> Floats | None:
    """The shares for a predictor to store, one table after another in a single row."""
    if not predictor.level_effects and all(_is_implied(predictor, one) for one in predictor.terms):
        return None
    with suppress(InvalidError):
        tables = [one for one in Layout(predictor).tables if _is_stored(predictor, one)]
        joint = [one for one in tables if len(one.axes) > 1]
        cells = sum(2 ** sum(map(_is_interpolated, one.axes)) for one in joint)
        passes = [(tables, rows)]
        if cells * rows.size > MAX_JOINT_CELLS:
            sample = rows.over(rows.sample(max(MAX_JOINT_CELLS // cells, 1_000), seed))
            passes = [([one for one in tables if len(one.axes) == 1], rows), (joint, sample)]
        shares: dict[Table, Floats] = {}
        for some, measured_rows in passes:
            shares.update(
                zip(some, _measured(some, predictor.response, measured_rows), strict=True)
            )
        return np.nan_to_num(np.hstack([shares[one] for one in tables]))[None] if tables else None
    return None


def table_shares(predictor: Predictor, tables: Sequence[Table]) -> Iterator[Floats]:
    """Each table's shares. They are NaN if the model has none, as older models may not."""
    stored, start = predictor.table_shares, 0
    if stored is not None:
        expected_size = sum(table.size for table in tables if _is_stored(predictor, table))
        stored = stored if stored.size == expected_size else None
    ends = np.cumsum([0, *(term.width for term in predictor.terms)])
    for table in tables:
        if stored is not None and _is_stored(predictor, table):
            yield stored[0, start : (start := start + table.size)]
        elif _has_implied_shares(predictor, table):
            yield _implied(predictor, table.axes[0], int(ends[table.terms[0]]))
        else:
            yield np.full(table.size, np.nan)


def _is_implied(predictor: Predictor, term: Term) -> bool:
    """Whether the term's shares follow from its mean, or from its category's shares of the rows."""
    response = predictor.response
    if _has_exposure(response):
        return False
    match term.factors:
        case (Number(),):
            return not predictor.imputes and predictor.effects is not None
        case (Category(),):
            return response.weights is None and not predictor.imputes
    return not term.factors


def _has_implied_shares(predictor: Predictor, table: Table) -> bool:
    terms = [predictor.terms[place] for place in table.terms]
    return len(terms) == 1 and not table.level_effects and _is_implied(predictor, terms[0])


def _is_stored(predictor: Predictor, table: Table) -> bool:
    if table.level_effects:
        return table.size <= MAX_ABSORBED_LEVELS
    return not _has_implied_shares(predictor, table)


def _implied(predictor: Predictor, axis: Axis, feature: int) -> Floats:
    source, shares = axis.source, np.zeros(axis.size)
    if isinstance(source, Category):
        rows = np.array(source.known, np.intp) if len(axis.points) > len(source.known) else None
        shares[slice(len(source.shares)) if rows is None else rows] = source.shares
    elif isinstance(source, Number) and predictor.effects:
        mean = predictor.effects.means[0, feature] / source.scale + source.centre
        upper = np.interp(mean, np.asarray(axis.points), [0, 1])
        shares[:] = 1 - upper, upper
    return shares


def _has_exposure(response: Response) -> bool:
    return response.offset is not None and response.family.link == "log"


def _is_interpolated(axis: Axis) -> bool:
    return axis.key.kind in ("knot", "line") and len(axis.points) > 1


def _measured(tables: Sequence[Table], response: Response, rows: Rows) -> list[Floats]:
    def sums(batch: Batch) -> list[Floats]:
        given = response.weights_of(batch)
        weights = np.ones(batch.size) if given is None else given
        if (
            _has_exposure(response)
            and (offset := response.offset_of(batch, batch.size)) is not None
        ):
            weights = weights * np.exp(offset)
        placed: dict[object, list[tuple[Ints, Floats | float]]] = {}
        totals = []
        for table in tables:
            if [axis.key.kind for axis in table.axes] == ["line"]:
                totals.append(_line_weights(table.axes[0], batch, weights))
                continue
            sides = []
            for axis in table.axes:
                if (key := (axis.key, axis.source, axis.size)) not in placed:
                    placed[key] = _nearest_rows(axis, batch)
                sides.append(placed[key])
            totals.append(np.zeros(table.size))
            for corner in product(*sides):
                cells = corner[0][0]
                for axis, (nodes, _) in zip(table.axes[1:], corner[1:], strict=True):
                    cells = cells * axis.size + nodes
                parts = math.prod([part for _, part in corner], start=weights)
                totals[-1] += np.bincount(cells, parts, table.size)
        return totals

    return [one / one.sum() for one in rows.total(lambda batch: [sums(batch)])] if tables else []


def _line_weights(axis: Axis, frame: Frame, weights: Floats) -> Floats:
    """The weight at each end of a line and in any gaps, which follow from the values' mean."""
    values, (low, high) = numbers(axis.key.of, frame), np.asarray(axis.points)
    in_gaps = np.flatnonzero(gaps(frame[axis.gaps_of])) if axis.gaps_of else np.empty(0, np.intp)
    above, missing = values - low, weights[in_gaps].sum()
    above[in_gaps] = 0
    known = weights.sum() - missing
    upper = np.clip(above @ weights / (high - low), 0, known)
    return np.array([known - upper, upper, missing][: axis.size])


def _nearest_rows(axis: Axis, frame: Frame) -> list[tuple[Ints, Floats | float]]:
    """The one or two rows of the axis that each value lies at, each with its part of the value."""
    count, source = len(axis.points), axis.source
    if isinstance(source, Category | LevelEffects) and axis.key.kind == "level":
        position: Floats | Ints = source.codes(frame)
    else:
        position = np.interp(numbers(axis.key.of, frame), np.asarray(axis.points), np.arange(count))
    if axis.gaps_of is not None:
        position = np.where(gaps(frame[axis.gaps_of]), count, position)
    lower = position.astype(np.intp).clip(0, axis.size - 1)
    if not _is_interpolated(axis):
        return [(lower, 1.0)]
    fraction = position - lower
    return [(lower, 1 - fraction), (np.minimum(lower + 1, axis.size - 1), fraction)]
