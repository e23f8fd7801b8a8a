"""Trains the `learned` featurizer: a small tanh network, by the chain rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

import numpy as np

from app.core.algebra.matrices import length
from app.core.batches import Sample
from app.core.features.expressions import numbers
from app.core.features.factors import Category, Network, Number, affine
from app.core.losses import Objective, log_loss
from app.core.model import Goal
from app.core.reports import Point
from app.core.results.scoring import known_classes
from app.core.rows.finite import non_finite, with_response
from app.core.rows.population import Population
from app.core.solvers.quasi_newton import quasi_newton
from app.core.solvers.step import Step
from app.core.solving.history import History
from app.core.table import Floats, Ints

MAX_ROWS = 20_000
MAX_ITERATIONS = 2_000
_MAX_VALUES = 10_000_000


@dataclass(frozen=True)
class NetworkLoss:
    """The mean loss of a network whose layers, the output's last, are laid end to end in θ."""

    widths: Sequence[int]
    inputs: Floats
    # Standardized responses, or places among `classes` classes.
    actual: Floats | Ints
    classes: int
    weights: Floats
    decay: float = 0.0

    def layers(self, theta: Floats) -> list[Floats]:
        shapes = [(after, before + 1) for before, after in pairwise(self.widths)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        return [
            flat.reshape(shape)
            for flat, shape in zip(np.split(theta, ends[:-1]), shapes, strict=True)
        ]

    def forward(self, layers: list[Floats]) -> tuple[float, Floats, list[Floats]]:
        """The loss, its slope in each output, and what each layer was given."""
        given = [self.inputs]
        for layer in layers[:-1]:
            sums = affine(layer, given[-1])
            given.append(np.tanh(sums, sums))
        scores = affine(layers[-1], given[-1])
        if self.classes:
            losses, slopes = log_loss(scores, np.asarray(self.actual, np.intp), self.classes)
        else:
            slopes = scores - self.actual
            losses = slopes[0] ** 2 / 2
        shares = self.weights / self.weights.sum()
        return float(losses @ shares), slopes * shares, given

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        layers = self.layers(theta)
        cost, slopes, given = self.forward(layers)
        gradients = []
        for layer, values in zip(reversed(layers), reversed(given), strict=True):
            weights = layer[:, :-1]
            cost += self.decay * float(np.vdot(weights, weights)) / 2
            gradients.append(
                np.column_stack([slopes @ values.T + self.decay * weights, slopes.sum(axis=1)])
            )
            if values is not self.inputs:
                # The chain rule: back through the layer, then through tanh′ = 1 − tanh².
                derivative = np.subtract(1, np.square(values, values), values)
                slopes = np.multiply(np.dot(weights.T, slopes), derivative, derivative)
        return cost, np.concatenate([gradient.ravel() for gradient in reversed(gradients)])

    def take(self, rows: Ints) -> "NetworkLoss":
        return replace(
            self,
            inputs=self.inputs.take(rows, axis=1),
            actual=self.actual[rows],
            weights=self.weights[rows],
        )


def train_network(
    blank: Network,
    goal: Goal,
    training: Population,
    judged: Population | None,
    seed: int,
    history: History,
) -> Network:
    """On a sample of the rows, less a fifth of it that says when to stop."""
    most = max(min(MAX_ROWS, _MAX_VALUES // (blank.fan_in + sum(blank.hidden))), 500)
    sample = training.rows.sample(most, training.counts, seed)
    network = replace(blank, inputs=tuple(_standardized(factor, sample) for factor in blank.inputs))
    response = _standardized(Number(goal.response), sample) if goal.classes is None else None
    assert not isinstance(response, Category)
    classes = len(goal.labels)
    widths = (network.fan_in, *network.hidden, classes if classes > 2 else 1)

    def loss_on(rows: Sample) -> NetworkLoss:
        weights = goal.row_weights(rows.frame)
        actual: Floats | Ints = np.empty(rows.rows)
        if goal.classes is not None:
            actual = known_classes(goal.classes, rows.frame)
        elif response is not None:
            actual = (numbers(response.of, rows.frame) - response.centre) * response.scale
        inputs = network.encode(rows.frame, rows.rows)
        return NetworkLoss(
            widths, inputs, actual, classes, np.ones(rows.rows) if weights is None else weights
        )

    random, whole = np.random.default_rng(seed), loss_on(sample)
    if not np.isfinite(whole.actual).all():
        raise non_finite(with_response([], goal), training.rows)
    aside, fitted = np.split(random.permutation(sample.rows), [sample.rows // 5])
    loss = replace(whole.take(fitted), decay=_decay(len(fitted)))
    watched = whole.take(aside) if len(aside) else loss
    judge = None if judged is None else loss_on(judged.rows.sample(most, judged.counts, seed))
    units = 1.0 if response is None else 1 / response.scale / response.scale

    def describe(step: Step) -> Point:
        point: Point = {
            "iteration": 0,
            "cost": step.cost * units,
            "gradient_norm": step.gradient_norm * units,
        }
        if judge is not None:
            point["validation_cost"] = judge.forward(judge.layers(step.theta))[0] * units
        return point

    # Training stops after this many iterations with no gain on the rows that are set aside.
    patience = 300 if sample.rows < 2_000 else 100
    best, best_at, best_cost = _initial(widths, random), 0, np.inf
    for iteration, step in enumerate(islice(quasi_newton(Objective(loss), best), MAX_ITERATIONS)):
        history.add(partial(describe, step))
        history.progress(iteration / MAX_ITERATIONS)
        cost = watched.forward(loss.layers(step.theta))[0]
        if cost < best_cost * (1 - 1e-4):
            best, best_at, best_cost = step.theta, iteration, cost
        if iteration - best_at > patience:
            break
    return replace(network, layers=tuple(layer.copy() for layer in loss.layers(best)[:-1]))


def _decay(rows: int) -> float:
    """Few rows are easily learned by heart, so they get far more."""
    return (0.003 + 10 / rows) / rows


def _standardized(factor: Number | Category, sample: Sample) -> Number | Category:
    if isinstance(factor, Category):
        return factor
    values = numbers(factor.of, sample.frame)
    centre = float(values[0] + ((values - values[0]) / len(values)).sum())
    spread = length(values - centre) / len(values) ** 0.5
    return Number(factor.of, centre, 1 / spread if spread > 1e-300 else 1.0)


def _initial(widths: Sequence[int], random: np.random.Generator) -> Floats:
    """Units that bend at different places across the inputs, and an output that starts at zero."""
    layers = [
        np.column_stack(
            [random.normal(0, before**-0.5, (after, before)), random.uniform(-1.5, 1.5, after)]
        )
        for before, after in pairwise(widths)
    ]
    layers[-1][:] = 0
    return np.concatenate([layer.ravel() for layer in layers])
