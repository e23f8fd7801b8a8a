"""Trains the `learned` featurizer, a small tanh network, by backpropagation and L-BFGS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

import numpy as np

from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.design.finite import check_finite
from app.core.design.response import Response
from app.core.families.family import Family
from app.core.families.fitted import Fitted
from app.core.fit.descent import lbfgs
from app.core.fit.null_model import NullModel
from app.core.fit.objective import Objective
from app.core.fit.steps import Step
from app.core.formula.expressions import numbers
from app.core.formula.factors import Category, Network, Number, affine
from app.core.history import History
from app.core.linalg.matrices import length
from app.core.reports import Point
from app.core.table import Floats, Ints

MAX_ROWS = 20_000
MAX_ITERATIONS = 2_000
_MAX_VALUES = 10_000_000


@dataclass(frozen=True)
class NetworkLoss:
    """A network's mean loss with weight decay: J(θ) = mean ℓ(y, η) + `decay`·Σ‖W‖²/2.

    θ holds the layers end to end, with the output layer last. Each layer is [W b], and a hidden
    layer computes tanh(W·a + b) of the previous activations a.
    """

    widths: Sequence[int]
    inputs: Floats
    family: Family
    # The network's output is added to the η of these rows, which is that of the null model.
    rows: Fitted
    decay: float = 0.0
    # The output is multiplied by `eta_unit` and the loss divided by `loss_unit`, to be near 1.
    eta_unit: float = 1.0
    loss_unit: float = 1.0

    def layers(self, theta: Floats) -> list[Floats]:
        shapes = [(after, before + 1) for before, after in pairwise(self.widths)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        return [
            flat.reshape(shape)
            for flat, shape in zip(np.split(theta, ends[:-1]), shapes, strict=True)
        ]

    def forward(self, layers: list[Floats]) -> tuple[float, Floats, list[Floats]]:
        """Returns the loss, its gradient in the outputs, and each layer's input activations."""
        activations = [self.inputs]
        for layer in layers[:-1]:
            sums = affine(layer, activations[-1])
            activations.append(np.tanh(sums, sums))
        eta = affine(layers[-1], activations[-1]) * self.eta_unit + self.rows.eta
        losses, slopes = self.family.for_rows(self.rows).loss(self.rows.y, eta)
        slopes = self.rows.weighted(slopes) * (self.eta_unit / self.rows.weight / self.loss_unit)
        return self.rows.mean(losses) / self.loss_unit, slopes, activations

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        layers = self.layers(theta)
        cost, slopes, activations = self.forward(layers)
        gradients = []
        for layer, values in zip(reversed(layers), reversed(activations), strict=True):
            weights_in = layer[:, :-1]
            cost += self.decay * float(np.vdot(weights_in, weights_in)) / 2
            gradients.append(
                np.column_stack([slopes @ values.T + self.decay * weights_in, slopes.sum(axis=1)])
            )
            if values is not self.inputs:
                # Backpropagation passes the gradient through W, and then through tanh′ = 1 − tanh².
                derivative = np.subtract(1, np.square(values, values), values)
                slopes = np.multiply(np.dot(weights_in.T, slopes), derivative, derivative)
        return cost, np.concatenate([gradient.ravel() for gradient in reversed(gradients)])

    def take(self, rows: Ints) -> "NetworkLoss":
        return replace(self, inputs=self.inputs.take(rows, axis=1), rows=self.rows.take(rows))


def train_network(
    blank: Network,
    response: Response,
    training: Rows,
    held_out: Rows | None,
    seed: int,
    history: History,
) -> Network:
    """Trains the network on a sample of the rows. A fifth of it is kept for early stopping."""
    most = _most_rows(blank)
    sample = training.sample(most, seed)
    check_finite(response.terms, training)
    network = replace(blank, inputs=tuple(_standardized(factor, sample) for factor in blank.inputs))
    widths = (network.fan_in, *network.hidden, response.family.outputs(penalized=True))
    null = NullModel(response, training.over(sample), sample)
    constant, eta_unit = null.constant, 1.0
    if null.family.link == "identity":
        constant, eta_unit = _centre_and_spread(null.rows.y - null.rows.offset)
        constant = constant if null.family.quadratic else null.constant
    start = response.fitted_at(constant, sample.frame, sample.rows)
    losses = null.family.for_rows(start).loss(start.y, start.eta.repeat(widths[-1], 0))[0]
    loss_unit = 2 * start.mean(losses) or 1.0
    loss_unit = 1.0 if response.classes else loss_unit

    def loss_on(rows: Sample) -> NetworkLoss:
        inputs = network.encode(rows.frame, rows.rows)
        at_null = response.fitted_at(constant, rows.frame, rows.rows)
        return NetworkLoss(widths, inputs, null.family, at_null, 0, eta_unit, loss_unit)

    random, whole = np.random.default_rng(seed), loss_on(sample)
    stopping_rows, fitted_rows = _set_aside(sample.rows, random)
    loss = replace(whole.take(fitted_rows), decay=_decay(len(fitted_rows)))
    stopping_loss = whole.take(stopping_rows) if len(stopping_rows) else loss
    held_out_loss = None if held_out is None else loss_on(held_out.sample(most, seed))

    def describe(step: Step) -> Point:
        point: Point = {
            "iteration": 0,
            "cost": step.cost * loss_unit,
            "gradient_norm": step.gradient_norm * loss_unit,
        }
        if held_out_loss is not None:
            point["validation_cost"] = (
                held_out_loss.forward(held_out_loss.layers(step.theta))[0] * loss_unit
            )
        return point

    # Training stops after this many iterations with no gain on the rows that are set aside.
    patience = 300 if sample.rows < 2_000 else 100
    best, best_at, best_cost = _initial(widths, random), 0, np.inf
    for iteration, step in enumerate(islice(lbfgs(Objective(loss), best), MAX_ITERATIONS)):
        history.add(partial(describe, step))
        history.progress(iteration / MAX_ITERATIONS)
        cost = stopping_loss.forward(loss.layers(step.theta))[0]
        if cost < best_cost * (1 - 1e-4):
            best, best_at, best_cost = step.theta, iteration, cost
        if iteration - best_at > patience:
            break
    return replace(network, layers=tuple(layer.copy() for layer in loss.layers(best)[:-1]))


def fitted_positions(network: Network, training: Rows, seed: int) -> Ints:
    """Returns the dataset positions of the rows that `train_network` fitted the network to."""
    sample = training.sample(_most_rows(network), seed, [*training.columns][:1])
    return sample.positions[_set_aside(sample.rows, np.random.default_rng(seed))[1]]


def _most_rows(network: Network) -> int:
    return max(min(MAX_ROWS, _MAX_VALUES // (network.fan_in + sum(network.hidden))), 500)


def _set_aside(rows: int, random: np.random.Generator) -> list[Ints]:
    """Splits the row numbers at random into a fifth for early stopping, and the rest."""
    return np.split(random.permutation(rows), [rows // 5])


def _decay(rows: int) -> float:
    """Returns the weight decay. It is much stronger for few rows, which are easily overfitted."""
    return (0.003 + 10 / rows) / rows


def _standardized(factor: Number | Category, sample: Sample) -> Number | Category:
    if isinstance(factor, Category):
        return factor
    centre, spread = _centre_and_spread(numbers(factor.of, sample.frame))
    return Number(factor.of, centre, 1 / spread)


def _centre_and_spread(values: Floats) -> tuple[float, float]:
    centre = float(values[0] + ((values - values[0]) / len(values)).sum())
    spread = length(values - centre) / len(values) ** 0.5
    return centre, spread if spread > 1e-300 else 1.0


def _initial(widths: Sequence[int], random: np.random.Generator) -> Floats:
    """Draws LeCun's normal weights, biases that spread the units out, and a zero output layer."""
    layers = [
        np.column_stack(
            [random.normal(0, fan_in**-0.5, (fan_out, fan_in)), random.uniform(-1.5, 1.5, fan_out)]
        )
        for fan_in, fan_out in pairwise(widths)
    ]
    layers[-1][:] = 0
    return np.concatenate([layer.ravel() for layer in layers])
