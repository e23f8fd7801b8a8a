"""The metrics of every family that predicts a number."""

from typing import Any

import numpy as np

from app.core.families.family import Family
from app.core.families.fitted import Fitted, FittedValues, Squares
from app.core.reports import RegressionMetrics, finite
from app.core.table import Floats


def negligible_error(y: Floats) -> float:
    """For these targets, an error so small that it may be rounding. Outliers do not move it."""
    some = y[:: len(y) // 1_000 + 1]
    centre = np.median(some)
    spread = np.median(abs(some - centre)) or abs(y - centre).mean()
    return float(1e-10 * spread + 1e-13 * abs(centre)) or 1.0


def regression_metrics(family: Family, scores: FittedValues, **more: Any) -> RegressionMetrics:
    """`more` are the family's own."""
    squares, centred = scores.squares, scores.intercept

    def sums(rows: Fitted) -> list[float]:
        errors = rows.y - family.predict(rows.eta)[0]
        first = [rows.weight, rows.total(np.abs(errors))]
        # An offset on the target's own scale is no part of what a model explains.
        y = rows.y - rows.offset if family.link == "identity" else rows.y
        mean = y[0] + rows.mean(y - y[0]) if centred else 0.0
        loss = rows.total(family.loss(rows.y, rows.eta)[0])
        return [*first, loss, rows.total(errors**2), mean, rows.total((y - mean) ** 2)]

    if squares is None:
        weights, sizes, losses, rss, means, spreads = np.array(scores.map(sums)).T
        weight, absolute = weights.sum(), sizes.sum()
        means -= means[0]
        spread = spreads.sum() + weights @ (means - weights @ means / weight) ** 2
        squares, cost = Squares(rss.sum() ** 0.5, spread**0.5), losses.sum() / weight
    else:
        weight, absolute, _ = scores.survey
        cost = np.float64(squares.error) ** 2 / weight / 2
    error, unexplained = (
        np.float64(squares.error),
        (np.float64(squares.error) / squares.spread) ** 2,
    )
    # Only least squares has so many degrees of freedom in its squared errors.
    spare = (family.quadratic and scores.residual_df) or np.nan
    return RegressionMetrics(
        rows=scores.rows,
        cost=finite(cost),
        rss=finite(error**2),
        rmse=finite(error / weight**0.5),
        mae=finite(absolute / weight),
        residual_sd=finite(error / spare**0.5),
        r2=finite(1 - unexplained),
        adjusted_r2=finite(1 - unexplained * (scores.rows - centred) / spare),
        residual_df=scores.residual_df,
        **{name: finite(value) for name, value in more.items()},
    )
