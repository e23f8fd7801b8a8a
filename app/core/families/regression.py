"""The metrics of every family that predicts a number."""

from typing import Any

import numpy as np

from app.core.families.family import Family
from app.core.families.fitted import Fitted, FittedValues, Squares, joined, quantile_of
from app.core.families.ranking import normalized_gini
from app.core.reports import RegressionMetrics, TargetUnitMetrics, finite
from app.core.table import Floats

# A sort of more rows than this would be a noticeable part of a run.
_MOST_SORTED_ROWS = 100_000


def negligible_error(y: Floats) -> float:
    """The size below which an error in these targets may be rounding. Outliers do not move it."""
    some = y[:: len(y) // 1_000 + 1]
    centre = np.median(some)
    spread = np.median(abs(some - centre)) or abs(y - centre).mean()
    return float(1e-10 * spread + 1e-13 * abs(centre)) or 1.0


def regression_metrics(family: Family, fitted: FittedValues, **more: Any) -> RegressionMetrics:
    """`more` has the metrics that only this family has."""
    squares, centred = fitted.squares, fitted.intercept

    def sums(rows: Fitted) -> list[float]:
        errors = family.predict(rows.eta)[0] - rows.y
        first = [rows.weight, rows.total(np.abs(errors)), rows.total(errors)]
        # An offset on the target's own scale is no part of what a model explains.
        y = rows.y - rows.offset if family.link == "identity" else rows.y
        mean = y[0] + rows.mean(y - y[0]) if centred else 0.0
        loss = rows.total(family.for_rows(rows).loss(rows.y, rows.eta)[0])
        return [*first, loss, rows.total(errors**2), mean, rows.total((y - mean) ** 2)]

    if squares is None:
        weights, sizes, biases, losses, rss, means, spreads = np.array(fitted.map(sums)).T
        weight, absolute, signed = weights.sum(), sizes.sum(), biases.sum()
        # The total sum of squares is that within the blocks plus that between their means.
        means -= means[0]
        spread = spreads.sum() + weights @ (means - weights @ means / weight) ** 2
        squares, cost = Squares(rss.sum() ** 0.5, spread**0.5), losses.sum() / weight
    else:
        weight, absolute, signed, _ = fitted.error_totals
        cost = np.float64(squares.error) ** 2 / weight / 2
    error = np.float64(squares.error)
    unexplained_share = (error / squares.spread) ** 2
    # Only least squares reports a residual standard deviation and an adjusted R².
    residual_df = (family.quadratic and fitted.residual_df) or np.nan
    ranked, target_unit_metrics, bias = _rows_to_sort(fitted), None, signed / weight
    if fitted.log_target:
        target_unit_metrics, bias = _in_target_units(fitted, ranked)
    actual = np.exp(ranked.y) if fitted.log_target else ranked.y
    return RegressionMetrics(
        rows=fitted.rows,
        cost=finite(cost),
        rss=finite(error**2),
        rmse=finite(error / weight**0.5),
        mae=finite(absolute / weight),
        bias=finite(bias),
        gini=finite(normalized_gini(actual, ranked.eta[0], ranked.weights)),
        in_target_units=target_unit_metrics,
        residual_sd=finite(error / fitted.residual_weight**0.5) if residual_df > 0 else None,
        r2=finite(1 - unexplained_share),
        adjusted_r2=finite(1 - unexplained_share * (fitted.cases - centred) / residual_df),
        residual_df=fitted.residual_df,
        **{name: finite(value) for name, value in more.items()},
    )


def _rows_to_sort(fitted: FittedValues) -> Fitted:
    """The rows that give the Gini index and a median: all of them, or a long table's sample.

    A least-squares fit is too quick to afford another pass, so it always takes its `sample`.
    """
    if fitted.sorts_all or (fitted.squares is None and fitted.rows <= _MOST_SORTED_ROWS):
        values, weights = fitted.gather(lambda rows: np.array([rows.y, rows.eta[0]]))
        return Fitted(values[0], values[1:], weights)
    return joined(fitted.sample)


def _in_target_units(fitted: FittedValues, ranked: Fitted) -> tuple[TargetUnitMetrics, float]:
    """The errors of a model of the target's log, and its bias, after undoing the log."""

    def errors(rows: Fitted) -> list[Floats]:
        signed = np.exp(rows.eta[0]) - np.exp(rows.y)
        return [signed, np.abs(signed), signed**2]

    weight, signed, absolute, squared = fitted.totals(errors)
    relative = np.abs(np.expm1(ranked.eta[0] - ranked.y))
    metrics = TargetUnitMetrics(
        mae=finite(absolute / weight),
        rmse=finite(np.sqrt(squared / weight)),
        median_percent_error=finite(100 * quantile_of(relative, ranked.weights, 0.5)),
    )
    return metrics, signed / weight
