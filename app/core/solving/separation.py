"""Separation: a direction in which no row's class gets less likely, so the cost has no minimum."""

from itertools import islice

import numpy as np
from scipy.linalg import lapack

from app.core.algebra.matrices import length
from app.core.algebra.problem import Problem
from app.core.batches import Batch
from app.core.errors import InvalidError, listed
from app.core.features.block import Block
from app.core.features.design import Design
from app.core.features.expressions import Name, numbers
from app.core.features.terms import unshifted
from app.core.losses import class_scores
from app.core.solvers.step import Steps
from app.core.solving.logistic import LogLoss
from app.core.table import Floats

# After this many steps, those towards a true minimum are shrinking fast.
_PATIENCE = 6
_MAX_STEPS = 300
# A curvature this small, against that of the features, rests on rows that are all but certain.
_FADED = 1e-9
# Below this, a step along that direction is mostly rounding.
_LOST = 1e-13


class Watch:
    """Judges Newton's steps on the way to an unpenalized minimum.

    One far-out row looks like separation for a while, until its probability has been fitted. So a
    direction counts only if it separates all but exactly. A cost that goes flat with no proof of a
    minimum counts too.
    """

    def __init__(self, loss: LogLoss) -> None:
        self._loss = loss
        self._steps = 0
        self._last = np.inf
        self._direction: Floats | None = None
        goal = loss.problem.goal
        self._least_weight = 1.0
        if goal.weights is not None:
            column = Name(goal.weights)
            self._least_weight = min(
                loss.rows.map(lambda b: numbers(column, b).min(initial=np.inf))
            )

    def __call__(self, theta: Floats, step: Floats, hessian: Floats) -> bool:
        """Whether a minimum is sure to exist; raises once it is sure that none does."""
        model = self._loss.model
        self._direction = direction = model(step)
        size, last = length((direction @ self._loss.problem.summary.r.T).ravel()), self._last
        self._steps, self._last = self._steps + 1, size
        if (faded := hessian.diagonal() < _FADED).any():
            self._try([model(theta * faded)], 1e-14)
        least, along = _flat_part(hessian, np.array([theta, step]))
        if least < _FADED:
            # No lone far-out row makes features cancel, so less than the last digit will do.
            self._try([*map(model, along)], 1e-9)
        if least < _LOST:
            self._direction = model(along[0])
            return False
        # A step that moves no row's score by a half proves that there is a minimum nearby.
        if size < 0.5 * self._least_weight**0.5:
            self._direction = None
            return True
        if self._steps > _PATIENCE and size > last / 2:
            self._try([direction, model(theta)], 1e-14)
        return False

    def over(self, steps: Steps) -> Steps:
        for step in islice(steps, _MAX_STEPS):
            yield step
        if self._direction is not None and step.gradient_norm < 1e-11:
            raise self._separated(self._direction)

    def _try(self, directions: list[Floats], slack: float) -> None:
        """Raises if along one of them no row loses more than `slack` times what some row gains."""
        problem = self._loss.problem
        goal, by_slot = problem.goal, [problem.design.to_slots(one) for one in directions]

        def margins(block: Block, batch: Batch) -> list[tuple[float, float]]:
            actual = np.asarray(goal.actual(batch), np.intp), np.arange(block.size)
            scores = [class_scores(block.times(one), len(goal.labels)) for one in by_slot]
            return [(-own[actual].min(), -own.min()) for own in scores]

        worst = np.max(self._loss.rows.map_blocks(problem.design, margins), axis=0)
        for direction, (lost, gained) in zip(directions, worst, strict=True):
            if lost < slack * gained:
                raise self._separated(direction)

    def _separated(self, direction: Floats) -> InvalidError:
        problem = self._loss.problem
        return InvalidError(
            "separation",
            f"The classes of {problem.goal.target} are separated, wholly or for some rows, by "
            f"{listed(_culprits(problem, direction), 10)}, so the coefficients would grow without "
            'end. Add a `penalty`, such as {"strength": 0.01}, or use fewer features.',
        )


def _flat_part(hessian: Floats, vectors: Floats) -> tuple[float, Floats]:
    """The least curvature if it has faded, and each vector's part along the faded directions."""
    sizes = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    unit = hessian / sizes / sizes[:, None]
    if not lapack.dpotrf(unit - _FADED * np.eye(len(unit)))[1]:
        return _FADED, np.zeros_like(vectors)
    curvatures, directions = np.linalg.eigh(unit)
    flat = directions[:, curvatures < _FADED]
    return float(curvatures[0]), (vectors * sizes) @ flat @ flat.T / sizes


def _culprits(problem: Problem, direction: Floats) -> list[str]:
    """Those that separate a class alone or, if none does, the chief of those that do together."""
    shares = np.abs(problem.basis.to_named @ direction.T).max(axis=1) * problem.named_lengths
    ranked = [j for j in np.argsort(-shares).tolist() if shares[j] > 1e-4 * shares.max()][:100]
    goal, design = problem.goal, Design(unshifted(problem.basis.terms))
    classes = len(goal.labels)
    picks = design.to_slots(np.equal.outer(ranked, np.arange(design.width)).astype(float))

    def extremes(block: Block, batch: Batch) -> Floats:
        values, actual = block.times(picks), goal.actual(batch)
        both = np.array([values, -values])
        return np.array(
            [both[:, :, actual == c].max(axis=2, initial=-np.inf) for c in range(classes)]
        )

    # [class, sign, feature]: the largest value, and the largest of its negative.
    tops = np.max(problem.rows.map_blocks(design, extremes), axis=0)
    alone = np.zeros(len(ranked), np.bool_)
    for own in range(classes):
        alone |= (tops[own] <= -np.delete(tops, own, axis=0).max(axis=0)[::-1]).any(axis=0)
    named = alone if alone.any() else shares[ranked] > 0.15 * shares.max()
    return [problem.names[j] for j in np.compress(named, ranked)]
