"""Separation: a direction in which no row's loss rises and some fall, so J has no minimum."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.linalg import lapack

from app.core.design.design import Design
from app.core.design.model_matrix import ModelBlock
from app.core.errors import InvalidError, listed
from app.core.formula.terms import unshifted
from app.core.linalg.matrices import length
from app.core.problem.problem import Problem
from app.core.solvers.method import Method
from app.core.solvers.step import Steps
from app.core.table import Floats

# After this many steps, those towards a true minimum are shrinking fast.
_PATIENCE = 6
_MAX_STEPS = 300
# A curvature this small, against that of the features, rests on rows that are all but certain.
_FADED = 1e-9
# Below this, a step along that direction is mostly rounding.
_LOST = 1e-13


class SeparationCheck:
    """Judges Newton's steps on the way to an unpenalized minimum.

    One far-out row looks like separation for a while, until its probability has been fitted. So a
    direction counts only if it separates all but exactly. A cost that goes flat with no proof of a
    minimum counts too.
    """

    def __init__(self, method: Method) -> None:
        self._method, self._problem = method, method.problem
        self._steps = 0
        self._last = np.inf
        self._direction: Floats | None = None

    def __call__(self, theta: Floats, step: Floats, hessian: Floats) -> bool:
        """Whether a minimum is sure to exist; raises once it is sure that none does."""
        model = self._method.shifted
        self._direction = direction = model(step)
        size, last = length((direction @ self._problem.summary.r.T).ravel()), self._last
        self._steps, self._last = self._steps + 1, size
        if (faded := hessian.diagonal() < _FADED * min(4 * self._problem.null.curvature, 1)).any():
            self._try([model(theta * faded)], 1e-14)
        least, along = _flat_part(hessian, np.array([theta, step]))
        if least < _FADED:
            # No lone far-out row makes features cancel, so less than the last digit will do.
            self._try([*map(model, along)], 1e-9)
        if least < _LOST:
            self._direction = model(along[0])
            return False
        # A step that moves no row's η by a half proves that there is a minimum nearby.
        if self._is_short(direction, size):
            self._direction = None
            return True
        if self._steps > _PATIENCE and size > last / 2:
            self._try([direction, model(theta)], 1e-14)
        return False

    def over(self, steps: Steps) -> Steps:
        for step in islice(steps, _MAX_STEPS):
            yield step
        if (
            self._direction is not None
            and step.gradient_norm < 4e-11 * self._problem.null.curvature
        ):
            raise self._separated(self._direction)

    def _is_short(self, direction: Floats, size: float) -> bool:
        """Whether it moves no row's η by a half. `size` is the root of the weighted squares."""
        problem = self._problem
        summary, by_slot = problem.summary, problem.to_slots(direction)
        if not size < 0.5 * (summary.weight / summary.rows) ** 0.5:
            return False
        return (
            problem.response.weights is None
            or max(problem.matrix.map(lambda block: np.abs(block.features.times(by_slot)).max()))
            < 0.5
        )

    def _try(self, directions: list[Floats], slack: float) -> None:
        """Raises if along one of them no row loses more than `slack` times what some row gains."""
        problem, family = self._problem, self._method.family
        by_slot = [problem.design.to_slots(one) for one in directions]

        def margins(block: ModelBlock) -> list[tuple[float, float]]:
            return [family.margins(block.y, block.features.times(one)) for one in by_slot]

        worst = np.max(replace(problem.matrix, design=problem.design).map(margins), axis=0)
        for direction, (lost, gained) in zip(directions, worst, strict=True):
            # A penalty loses by any change to what it is on.
            penalized = [
                np.abs(direction[:, features] @ root.T).max() / np.abs(root).max()
                for features, root in self._method.regularizer.terms
            ]
            if max([lost, *penalized]) < slack * gained:
                raise self._separated(direction)

    def _separated(self, direction: Floats) -> InvalidError:
        problem = self._problem
        return InvalidError(
            "separation",
            f"The {self._method.family.separated} of {problem.response.target} are separated, "
            f"wholly or for some rows, by {listed(_culprits(problem, direction), 10)}, so the "
            'coefficients would grow without end. Add a `penalty`, such as {"strength": 0.01}, or '
            "use fewer features.",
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
    design = Design(unshifted(problem.basis.terms))
    # Under a log link, the zeros and the others.
    classes = len(problem.response.labels) or 2
    picks = design.to_slots(np.equal.outer(ranked, np.arange(design.width)).astype(float))

    def extremes(block: ModelBlock) -> Floats:
        values, actual = block.features.times(picks), np.minimum(np.ceil(block.y), classes - 1)
        both = np.array([values, -values])
        return np.array(
            [both[:, :, actual == c].max(axis=2, initial=-np.inf) for c in range(classes)]
        )

    # [class, sign, feature]: the largest value, and the largest of its negative.
    tops = np.max(replace(problem.matrix, design=design).map(extremes), axis=0)
    alone = np.zeros(len(ranked), np.bool_)
    for own in range(classes):
        alone |= (tops[own] <= -np.delete(tops, own, axis=0).max(axis=0)[::-1]).any(axis=0)
    named = alone if alone.any() else shares[ranked] > 0.15 * shares.max()
    return [problem.names[j] for j in np.compress(named, ranked)]
