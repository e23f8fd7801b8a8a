"""Tabulates a two-class model's results at each threshold, and its calibration."""

from typing import Any

import numpy as np

from app.core.data.rows import Each
from app.core.families.binomial import Binomial
from app.core.families.fitted import MAX_RANKED_ROWS, Fitted, FittedValues, quantile_of
from app.core.families.ranking import Ranked, Ranking, by_class
from app.core.reports import CalibrationBin, Threshold, finite
from app.core.table import Floats

CALIBRATION_BINS = 10
_STEPS = 100


def class_tables(family: Binomial, fitted: FittedValues) -> dict[str, Any]:
    """Returns `thresholds` and `calibration`, from the ranking that the metrics have made."""
    ranking = fitted.ranking
    thresholds, edges = _thresholds(family, ranking), _bin_edges(family, ranking)
    cuts = np.concatenate([thresholds, edges])

    def sums(ranking: Ranking, each: Each = map) -> Floats:
        classes = [ranking.negatives, ranking.positives]
        return np.array([*each(lambda ranked: _sums(family, ranked, cuts), classes)])

    def of_block(rows: Fitted) -> Floats:
        return sums(Ranking.of([by_class(rows.eta[0], rows.y, rows.weights)]))

    # The ranking of a very long table is that of a sample, and these tables count every row.
    whole = fitted.rows < MAX_RANKED_ROWS
    totals = sums(ranking, fitted.each) if whole else np.sum(fitted.map(of_block), 0)
    picked = totals[:, 1, : len(thresholds)]
    counts = picked.astype(int) if ranking.positives.weights is None else picked
    return {
        "thresholds": _threshold_table(thresholds, counts),
        "calibration": _calibration_table(totals[:, :, len(thresholds) :]),
    }


def _thresholds(family: Binomial, ranking: Ranking) -> Floats:
    """Returns each hundredth, the model's own threshold, and quantiles of each class's scores.

    The quantiles matter for a rare class, whose probabilities may all lie below 0.01.
    """
    steps = np.arange(_STEPS + 1) / _STEPS
    common = [_spaced(one.eta, _STEPS // 2) for one in (ranking.negatives, ranking.positives)]
    rounded = [
        float(f"{p:.2g}") if p < 0.5 else round(1 - float(f"{1 - p:.2g}"), 15)
        for p in family.positive(np.concatenate(common)).tolist()
    ]
    return np.unique([*steps, *rounded, family.effective_threshold])


def _bin_edges(family: Binomial, ranking: Ranking) -> Floats:
    """Returns the edges of bins with about equal numbers of rows.

    Equal probabilities share a bin.
    """
    classes = [one.eta for one in (ranking.negatives, ranking.positives) if len(one.eta)]
    some = [_spaced(eta, 1_000) for eta in classes]
    sample_weights = [np.full(len(a), len(b) / len(a)) for a, b in zip(some, classes, strict=True)]
    values, weights = family.positive(np.concatenate(some)), np.concatenate(sample_weights)
    shares = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
    edges = np.array([0, *(quantile_of(values, weights, share) for share in shares), np.inf])
    edges *= 1 - min(ranking.slack, 1e-9)
    return edges


def _spaced(ranked: Floats, most: int) -> Floats:
    count = min(len(ranked), most)
    return ranked.take((2 * np.arange(count) + 1) * len(ranked) // max(2 * count, 1))


def _sums(family: Binomial, ranked: Ranked, cuts: Floats) -> Floats:
    """Returns the count, weight and weighted probability of the rows at or above each cut.

    The third is right only up to a constant, which cancels between two cuts.
    """
    probabilities = family.positive(ranked.eta)
    places = probabilities.searchsorted(cuts)
    expected = probabilities if ranked.weights is None else probabilities * ranked.weights
    # Summing from the smallest probability upwards keeps the digits of small ones.
    below = np.append(0, expected.cumsum())[places]
    return np.array([len(probabilities) - places, ranked.weight_from(places), -below])


def _threshold_table(thresholds: Floats, picked: Floats) -> list[Threshold]:
    """The first threshold is 0, which picks every row."""
    (false, true), (negatives, positives) = picked, picked[:, 0]
    columns = {
        "threshold": thresholds.tolist(),
        "precision": map(finite, true / (true + false)),
        "recall": map(finite, true / positives),
        "false_positive_rate": map(finite, false / negatives),
        "true_positives": true.tolist(),
        "false_positives": false.tolist(),
        "false_negatives": (positives - true).tolist(),
        "true_negatives": (negatives - false).tolist(),
    }
    rows = zip(*columns.values(), strict=True)
    return [Threshold(**dict(zip(columns, row, strict=True))) for row in rows]


def _calibration_table(sums: Floats) -> list[CalibrationBin]:
    in_bins = -np.diff(sums)
    (rows, weights, expected), observed = in_bins.sum(axis=0), in_bins[1, 1]
    return [
        CalibrationBin(
            predicted=finite(expected[at] / weights[at]),
            observed=finite(observed[at] / weights[at]),
            rows=int(rows[at]),
        )
        for at in np.flatnonzero(rows)
    ]
