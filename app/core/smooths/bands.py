"""Chooses round edges for the bands of a number, so that a step function follows its curve.

The bands minimize the weighted squared distance from the fitted curve to the steps, plus a price
for each edge. Fisher's (1958) dynamic program finds that minimum exactly among the candidate edges.
"""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from app.core.formula.expressions import Call, Constant, Expression, Name, Text, edge_value, numbers
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth
from app.core.model.ranges import round_edge
from app.core.numeric_dates import MICROSECONDS_PER_DAY
from app.core.smooths.sample_fit import SampleFitter
from app.core.smooths.terms import SmoothTerm
from app.core.table import Floats

# An edge must gain this much log likelihood, and this share of all that the curve gains.
_LEAST_GAIN, _LEAST_SHARE = 0.25, 0.001
# Each significant digit after the first raises an edge's price by this share.
_PRICE_OF_DIGIT = 0.5


class _Rows(NamedTuple):
    values: Floats
    # The input's effect and the Fisher information both have the shape (outputs × rows).
    curves: Floats
    information: Floats


class _Edge(NamedTuple):
    written: Expression
    digits: int


def banded(
    fitter: SampleFitter, terms: Sequence[SmoothTerm], most: int, penalizes_edges: bool
) -> list[Smooth]:
    """Returns each input's main effect, with a number cut into at most `most` bands.

    The `fitter` has fitted the inputs' curves. Without `penalizes_edges`, an edge is almost free.
    """
    fit, columns, smooths = fitter.fit, fitter.problem.rows.columns, []
    for term in terms:
        margin = term.bases[0].margin
        kind = columns[margin.of.name].type if isinstance(margin.of, Name) else "number"
        if isinstance(margin, Knots) and kind != "boolean":
            coefficients = fit.coefficients[:, fit.columns[fit.terms.index(term)]]
            curves = term.smooth().at_nodes(coefficients)[:, :-1]
            values = numbers(margin.of, fitter.sample.frame)
            known, knots = ~np.isnan(values), margin.origins
            at_rows = np.array([np.interp(values[known], knots, curve) for curve in curves])
            information = fitter.working.curvatures[:, known] / fitter.dispersion
            rows = _Rows(values[known], at_rows, information)
            edges = _edges(rows, knots, most, kind == "timestamp", penalizes_edges)
            of = Call("cut", (margin.of, *edges)) if edges else margin.of
            margin = Knots(of, takes_gaps=margin.takes_gaps)
        elif isinstance(margin, Knots):
            margin = replace(margin, knots=())
        smooths.append(Smooth((margin,)))
    return smooths


def _edges(
    rows: _Rows, knots: Floats, most: int, is_time: bool, penalizes_edges: bool
) -> list[Expression]:
    """The edges of 2 to `most` bands, or none if the values are all the same.

    There is one candidate edge between each two of the curve's `knots`.
    """
    values = rows.values
    between = pairwise(knots[knots <= values.max()].tolist())
    candidates = [_candidate(low, high, is_time) for low, high in between]
    if not candidates:
        return []
    cells = np.array([edge_value(one.written) for one in candidates]).searchsorted(values, "right")
    size = len(candidates) + 1
    # gains[i, j] is the log likelihood that one band of the cells i to j − 1 gains over no effect.
    gains = np.zeros((size + 1, size + 1))
    for curve, information in zip(rows.curves, rows.information, strict=True):
        centred = curve - np.average(curve, weights=information)
        weight, total = (
            np.append(0, np.bincount(cells, summand, size).cumsum())
            for summand in (information, information * centred)
        )
        weights, totals = weight - weight[:, None], total - total[:, None]
        gains += np.where(weights > 0, totals**2 / 2 / np.where(weights > 0, weights, 1), -np.inf)
    price = max(_LEAST_GAIN * penalizes_edges, _LEAST_SHARE * np.diagonal(gains, 1).clip(0).sum())
    gains[1:-1] -= [[price * (1 + _PRICE_OF_DIGIT * (one.digits - 1))] for one in candidates]
    return [candidates[start - 1].written for start in _best_starts(gains, min(most, size))]


def _best_starts(gains: Floats, most: int) -> list[int]:
    """The first cell of each band after the first, in the best partition into 2 to `most` bands.

    Fisher's dynamic program finds the best gain of k bands that end before cell j as

        bestₖ[j] = max over i of (bestₖ₋₁[i] + gains[i, j])
    """
    best, last_starts, totals = gains[0], [], []
    for _ in range(most - 1):
        extended = best[:, None] + gains
        best = extended.max(axis=0)
        last_starts.append(extended.argmax(axis=0))
        totals.append(best[-1])
    starts = [len(gains) - 1]
    for best_start in last_starts[int(np.argmax(totals)) :: -1]:
        starts.append(int(best_start[starts[-1]]))
    return [start for start in starts[:0:-1] if start]


def _candidate(low: float, high: float, is_time: bool) -> _Edge:
    """The roundest edge above `low` and not above `high`. A month's start is a round date."""
    if not is_time:
        edge = round_edge(low, high, "number")
        return _Edge(Constant(edge), len(Decimal(repr(edge)).normalize().as_tuple().digits))
    moment = np.datetime64(round(high * MICROSECONDS_PER_DAY), "us")
    for digits, unit in enumerate(("Y", "M", "D", "h", "m", "s", "us"), 1):
        start = moment.astype(f"datetime64[{unit}]").astype("datetime64[us]")
        date = _Edge(Text(str(np.datetime_as_string(start, "auto"))), digits)
        if edge_value(date.written) > low:
            break
    return date
