"""Chooses which of the smooths' many possible features are worth computing.

A feature whose prior variance is far below its sampling variance would be shrunk to nothing, so
leaving it out changes no prediction. That is what keeps pairs of 1,000 features cheap.
"""

from collections.abc import Collection, Mapping, Sequence, Set

import numpy as np

from app.core.formula.expressions import column_names
from app.core.smooths import tuning
from app.core.smooths.terms import SmoothTerm
from app.core.smooths.working_rows import WorkingRows


def feature_budget(rows: int, outputs: int, limit: int) -> int:
    """The most dense features that a fit of a sample with this many rows may have."""
    budget = min(tuning.MAX_FEATURES, (tuning.MAX_MULTIPLICATIONS / rows) ** 0.5) / outputs**0.3
    # Far more features than rows would add no information.
    return max(
        int(min(budget, (tuning.MAX_MATRIX_VALUES / outputs) ** 0.5, 2 * rows + 300, limit)), 0
    )


def split_categories(terms: Sequence[SmoothTerm], budget: int) -> tuple[list[SmoothTerm], int]:
    """The categories with too many levels to be dense, and the budget that the others leave."""
    room, wide = budget, []
    for term in sorted((one for one in terms if one.category), key=lambda one: one.shapes.size):
        term.used = np.arange(levels := term.shapes.size)
        if levels <= tuning.MAX_DENSE_LEVELS and room - levels >= budget / 2:
            room -= levels
        else:
            wide.append(term)
    return wide, room


def choose_features(
    terms: Sequence[SmoothTerm],
    room: int,
    working: WorkingRows,
    precision: float,
    shared: Mapping[str, float],
    fitted: Collection[SmoothTerm],
    keeps_all: bool,
    monotone: Set[str],
) -> None:
    """Sets each term's `used` features: at most `room` in all, of the best signal-to-noise ratio.

    A feature x with the prior variance σ² has the ratio σ²·`precision`·Σ c·x², for the rows'
    curvatures c. The `fitted` terms were in the last fit. With `keeps_all`, every term keeps a
    feature, however weak. Spare room goes to weaker features of the `monotone` inputs' terms, which
    need them to stay flat without ripples.
    """
    rows, curvatures = len(working.rows.y), working.curvatures
    typical = curvatures.mean(axis=0, keepdims=True) * min(len(curvatures), 3)
    signals = {}
    for term in (term for term in terms if not term.category):
        variances = term.variances + [shared.get(part, 0) for part in term.parts]
        [expected] = term.sums(term.cells(), typical, 2)
        signals[term] = signal = variances @ term.shapes * expected / term.inflation * precision
        if term not in fitted:
            signal *= tuning.NEW_TERM_FACTOR
        inputs = (name for basis in term.bases for name in column_names(basis.margin.of))
        spare = (signal > tuning.MIN_MONOTONE_SIGNAL) & (not monotone.isdisjoint(inputs))
        floor = spare * (tuning.MIN_SIGNAL + 1e-6 * signal)
        if len(term.bases) == 1:
            # The first feature of a curve is its line.
            signal[0] *= max(tuning.LINE_FACTOR * len(terms) / rows, 1)
        else:
            signal[signal < rows / tuning.ROWS_PER_PAIR_SIGNAL] *= 1e-9
        np.maximum(signal, floor, out=signal)
    ranked = np.sort(np.concatenate([np.zeros(room + 1), *signals.values()]))
    least = max(tuning.MIN_SIGNAL, ranked[-room - 1])
    for term, signal in signals.items():
        term.used = np.flatnonzero(signal > least)
        if keeps_all and not len(term.used):
            term.used = signal.argmax(keepdims=True)
