"""Tallies of how a model does on some rows. They add up over blocks and folds, into metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from app.core.algebra.summary import Residuals
from app.core.batches import Batch
from app.core.errors import InvalidError, quoted
from app.core.features.block import Block
from app.core.features.design import Design
from app.core.features.expressions import evaluate, numbers, spell
from app.core.features.factors import Category
from app.core.losses import class_scores, log_loss
from app.core.model import Goal
from app.core.passes import Rows
from app.core.reports import ClassificationMetrics, Metrics, RegressionMetrics, finite
from app.core.rows.finite import non_finite, with_response
from app.core.table import Floats, Frame, Ints, Labels

# The AUC needs scores in memory, so past this many it takes evenly spaced rows.
MAX_RANKED_SCORES = 10_000_000


@dataclass(frozen=True)
class Verdicts:
    weight: float
    loss: float
    weight_right: float
    confusion: Ints
    # For two classes: the scores of each class's rows, with their weights if they have any.
    ranked: list[tuple[Floats, Floats | None]]


Tally = Residuals | Verdicts


def score(
    design: Design, models: Sequence[Floats], goal: Goal, rows: Rows, intercept: bool
) -> list[list[Tally]]:
    """For each model's weights, a tally for each block. An unknown level scores as the average."""
    by_slot = [design.to_slots(weights) for weights in models]
    step = 1 + rows.table.rows * len(models) // MAX_RANKED_SCORES

    def measure(block: Block, batch: Batch) -> list[Tally]:
        weights = goal.row_weights(batch)
        if goal.classes is None:
            response = numbers(goal.response, batch)
            return _residuals((block.times(w)[0] for w in by_slot), response, weights, intercept)
        actual = known_classes(goal.classes, batch)
        return [_verdicts(block.times(w), actual, weights, len(goal.labels), step) for w in by_slot]

    tallies = [list(own) for own in zip(*rows.map_blocks(design, measure), strict=True)]
    if not any(np.isfinite(cost_of(own)) for own in tallies):
        raise non_finite(with_response(design.terms, goal), rows)
    return tallies


def known_classes(classes: Category, frame: Frame) -> Ints:
    codes = classes.codes(frame)
    if len(codes) and codes.max() == classes.unknown:
        values, row = evaluate(classes.of, frame), codes.argmax()
        level = values.levels[values.codes[row]] if isinstance(values, Labels) else values[row]
        raise InvalidError(
            "unknown_class",
            f"The target {spell(classes.of)} has the class {quoted(classes.spell_level(level))}, "
            "which training never saw, so the model cannot be judged on these rows.",
        )
    return codes


def _residuals(
    predictions: Iterable[Floats], response: Floats, weights: Floats | None, centred: bool
) -> list[Tally]:
    def squares(values: Floats) -> float:
        return float(values @ (values if weights is None else values * weights))

    total = len(response) if weights is None else float(weights.sum())
    mean = (
        float(response[0] + np.average(response - response[0], weights=weights)) if centred else 0.0
    )
    spread = squares(response - mean)
    return [
        Residuals(len(response), total, mean, spread, squares(response - p)) for p in predictions
    ]


def _verdicts(
    scores: Floats, actual: Ints, weights: Floats | None, classes: int, step: int
) -> Verdicts:
    losses = log_loss(scores, actual, classes)[0]
    chosen = scores[0] >= 0 if classes == 2 else class_scores(scores, classes).argmax(axis=0)
    confusion = np.bincount(actual * classes + chosen, minlength=classes**2).reshape(classes, -1)
    ranked = [
        (
            scores[0, ::step].compress(own),
            None if weights is None else weights[::step].compress(own),
        )
        for own in ([actual[::step] == 0, actual[::step] == 1] if classes == 2 else [])
    ]
    if weights is None:
        return Verdicts(
            len(actual), float(losses.sum()), float(confusion.trace()), confusion, ranked
        )
    right = float(weights @ (chosen == actual))
    return Verdicts(float(weights.sum()), float(weights @ losses), right, confusion, ranked)


def cost_of(tallies: Sequence[Tally]) -> float:
    return float(sum(tally.loss for tally in tallies) / sum(tally.weight for tally in tallies))


def metrics_of(tallies: Sequence[Tally]) -> Metrics:
    weight, cost = sum(tally.weight for tally in tallies), cost_of(tallies)
    if verdicts := [tally for tally in tallies if isinstance(tally, Verdicts)]:
        confusion = np.sum([one.confusion for one in verdicts], axis=0)
        return ClassificationMetrics(
            rows=int(confusion.sum()),
            cost=cost,
            log_loss=cost,
            accuracy=sum(one.weight_right for one in verdicts) / weight,
            auc=_auc(verdicts) if len(confusion) == 2 else None,
            confusion=confusion.tolist(),
        )
    residuals = [tally for tally in tallies if isinstance(tally, Residuals)]
    weights, means, spreads, rss = np.array(
        [(r.weight, r.mean, r.spread, r.rss) for r in residuals]
    ).T
    means -= means[0]
    spread = spreads.sum() + weights @ (means - weights @ means / weight) ** 2
    rows = sum(one.rows for one in residuals)
    metrics = regression_metrics(rows, weight, rss.sum() ** 0.5, spread**0.5)
    return metrics.model_copy(update={"cost": finite(cost)})


def regression_metrics(
    rows: int,
    weight: float,
    error: float,
    spread: float,
    fitted: int | None = None,
    intercept: bool = True,
) -> RegressionMetrics:
    """From the square roots of the residual and total sums of squares, which do not overflow.

    `fitted` counts the coefficients that were fitted to these very rows.
    """
    error, spread = np.float64(error), np.float64(spread)
    unexplained = (error / spread) ** 2
    spare = np.nan if fitted is None or fitted >= rows else rows - fitted
    return RegressionMetrics(
        rows=rows,
        cost=finite(error**2 / weight / 2),
        rss=finite(error**2),
        rmse=finite(error / weight**0.5),
        residual_sd=finite(error / spare**0.5),
        r2=finite(1 - unexplained),
        adjusted_r2=finite(1 - unexplained * (rows - intercept) / spare),
        residual_df=None if fitted is None else max(rows - fitted, 0),
    )


def _auc(verdicts: Sequence[Verdicts]) -> float | None:
    """The chance that a row of the second class outscores one of the first; a tie is a half."""
    (low, low_weights), (high, high_weights) = (
        _sorted([one.ranked[place] for one in verdicts]) for place in (0, 1)
    )
    if not len(low) or not len(high):
        return None
    below = np.arange(len(low) + 1.0) if low_weights is None else np.append(0, low_weights.cumsum())
    first = low.searchsorted(high)
    last, tied = first.copy(), low.take(first, mode="clip") == high
    last[tied] = low.searchsorted(high[tied], "right")
    beaten = below.take(first) + below.take(last)
    return float(np.average(beaten, weights=high_weights) / below[-1] / 2)


def _sorted(pieces: list[tuple[Floats, Floats | None]]) -> tuple[Floats, Floats | None]:
    scores = np.concatenate([own for own, _ in pieces])
    weights = [own for _, own in pieces if own is not None]
    if not weights:
        return np.sort(scores), None
    order = scores.argsort()
    return scores[order], np.concatenate(weights)[order]
