"""Separation: a direction in which no row's loss rises and some fall, so J has no minimum."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.linalg import lapack

from app.core.design.design import Design
from app.core.design.model_matrix import ModelBlock
from app.core.errors import InvalidError, Note, listed
from app.core.fit.parametrization import Parametrization
from app.core.fit.problem import Problem
from app.core.fit.steps import Step, Steps
from app.core.fit.system import System
from app.core.formula.terms import unshifted
from app.core.linalg.matrices import length
from app.core.table import Floats, Mask

# After this many steps, the steps towards a true minimum are shrinking fast.
_PATIENCE = 6
_MAX_STEPS = 300
# A relative curvature this small comes only from rows that are fitted almost with certainty.
_FLAT_CURVATURE = 1e-9
# Below this curvature, a step along the direction is mostly rounding.
_ROUNDING_CURVATURE = 1e-13


class SeparationCheck:
    """Judges the steps of IRLS on the way to an unpenalized minimum.

    One far-out row looks like separation for a while, until its probability has been fitted. So a
    direction counts only if it separates all but exactly. A cost that goes flat with no proof of a
    minimum counts too.
    """

    def __init__(self, form: Parametrization) -> None:
        self._form, self._problem = form, form.problem
        self._steps = 0
        self._last = np.inf
        self._direction: Floats | None = None

    def __call__(self, theta: Floats, step: Floats, system: System) -> bool:
        """Whether a minimum is sure to exist; raises once it is sure that none does."""
        to_shifted, hessian = self._form.shifted, system.matrix
        self._direction = direction = to_shifted(step)
        size, last = length((direction @ self._problem.r_factor.r.T).ravel()), self._last
        self._steps, self._last = self._steps + 1, size
        is_flat = hessian.diagonal() < _FLAT_CURVATURE * min(4 * self._problem.null.curvature, 1)
        if is_flat.any():
            self._raise_if_separating([to_shifted(theta * is_flat)], 1e-14)
        least_curvature, flat_parts = _flat_part(hessian, np.array([theta, step]))
        if least_curvature < _FLAT_CURVATURE:
            # A lone far-out row cannot make features cancel, so a looser test is safe here.
            self._raise_if_separating([*map(to_shifted, flat_parts)], 1e-9)
        if least_curvature < _ROUNDING_CURVATURE:
            self._direction = to_shifted(flat_parts[0])
            return False
        # A step that moves no row's η by a half proves that there is a minimum nearby.
        if self._is_short(direction, size):
            self._direction = None
            return True
        if self._steps > _PATIENCE and size > last / 2:
            self._raise_if_separating([direction, to_shifted(theta)], 1e-14)
        return False

    def over(self, steps: Steps) -> Steps:
        """Passes the steps on, and raises if they end on a flat cost with no proof of a minimum."""
        for step in islice(steps, _MAX_STEPS):
            yield step
        if (
            self._direction is not None
            and step.gradient_norm < 4e-11 * self._problem.null.curvature
        ):
            raise self._separated(self._direction)

    def _is_short(self, direction: Floats, size: float) -> bool:
        """Whether it moves no row's η by a half. `size` is the weighted length of the move."""
        problem = self._problem
        if not size < 0.5 * (problem.r_factor.weight / problem.r_factor.rows) ** 0.5:
            return False
        if problem.response.weights is None:
            return True
        move = problem.matrix.linear(direction)
        return bool(max(problem.matrix.map(lambda block: np.abs(move(block.features)).max())) < 0.5)

    def _raise_if_separating(self, directions: list[Floats], slack: float) -> None:
        """Raises if, along some direction, no row loses more than `slack` times another's gain."""
        problem, family = self._problem, self._form.family
        moves = [*map(problem.design.linear, directions)]

        def margins(block: ModelBlock) -> list[tuple[float, float]]:
            return [family.margins(block.y, move(block.features)) for move in moves]

        worst = np.max(replace(problem.matrix, design=problem.design).map(margins), axis=0)
        for direction, (lost, gained) in zip(directions, worst, strict=True):
            # Any change to a penalized combination counts as a loss.
            penalized = [
                np.abs(direction[:, features] @ root.T).max() / np.abs(root).max()
                for features, root in self._form.penalty.terms
            ]
            if max([lost, *penalized]) < slack * gained:
                raise self._separated(direction)

    def _separated(self, direction: Floats) -> InvalidError:
        return _separated(self._problem, _culprits(self._problem, direction))


def unbounded_features(form: Parametrization, last: Step, step: Floats) -> tuple[Mask, list[Note]]:
    """Looks for separation beside absorbed levels, from the Newton `step` at the end of IRLS.

    There the cost no longer falls, so a row whose η still moves by a half is separated. As in
    ppmlhdfe, such rows do not stop the fit. The features that move them have no bound and no
    standard error.
    """
    problem, move = form.problem, form.mean_loss.linear(step)
    if problem.response.classes and last.cost < 1e-9:
        culprits = _culprits(problem, form.shifted(last.theta))
        raise _separated(problem, [*culprits, "the absorbed effects"])
    rows = sum(form.matrix.map(lambda block: np.count_nonzero(abs(move(block.features)) > 0.5)))
    if not rows:
        return np.zeros(problem.basis.width, np.bool_), []
    moves = np.abs(form.named(step)[0]) * problem.named_lengths / problem.r_factor.weight**0.5
    unbounded = (moves > 1e-4) & (np.arange(len(moves)) > 0)
    names, is_log = [problem.names[j] for j in np.flatnonzero(unbounded)], form.family.link == "log"
    cause = f"{listed(names)}, whose estimates have" if names else "the effects, some of which have"
    detail = (
        f"{rows:,} rows{' of zeros' * is_log} are told from all others by {cause} no bound and no "
        f"standard error. Those rows are predicted {'next to 0' if is_log else 'with certainty'}, "
        "and the other estimates are sound."
    )
    return unbounded, [Note("separation", detail)]


def _separated(problem: Problem, culprits: list[str]) -> InvalidError:
    return InvalidError(
        "separation",
        f"The {problem.family.separated} of {problem.response.target} are separated, wholly or for "
        f"some rows, by {listed(culprits, 10)}, so the coefficients would grow without end. Add a "
        '`penalty`, such as {"strength": 0.01}, or use fewer features.',
    )


def _flat_part(hessian: Floats, vectors: Floats) -> tuple[float, Floats]:
    """The least curvature, capped at _FLAT_CURVATURE, and each vector's part in flat directions."""
    sizes = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    unit = hessian / sizes / sizes[:, None]
    if not lapack.dpotrf(unit - _FLAT_CURVATURE * np.eye(len(unit)))[1]:
        return _FLAT_CURVATURE, np.zeros_like(vectors)
    curvatures, directions = np.linalg.eigh(unit)
    flat = directions[:, curvatures < _FLAT_CURVATURE]
    return float(curvatures[0]), (vectors * sizes) @ flat @ flat.T / sizes


def _culprits(problem: Problem, direction: Floats) -> list[str]:
    """The features that each separate a class alone, or else the chief ones that do so together."""
    shares = np.abs(problem.basis.to_named @ direction.T).max(axis=1) * problem.named_lengths
    ranked = [j for j in np.argsort(-shares).tolist() if shares[j] > 1e-4 * shares.max()][:100]
    design = Design(unshifted(problem.basis.terms))
    # Under a log link, the two classes are the zeros and the other rows.
    classes = len(problem.response.labels) or 2
    picks = design.picking(ranked)

    def extremes(block: ModelBlock) -> Floats:
        values, actual = picks(block.features), np.minimum(np.ceil(block.y), classes - 1)
        both = np.array([values, -values])
        return np.array(
            [both[:, :, actual == c].max(axis=2, initial=-np.inf) for c in range(classes)]
        )

    # A feature separates a class alone if its range there does not overlap its range in the other
    # classes. `maxima` has the largest x and the largest −x, for each class and feature.
    maxima = np.max(replace(problem.matrix, design=design).map(extremes), axis=0)
    alone = np.zeros(len(ranked), np.bool_)
    for label in range(classes):
        alone |= (maxima[label] <= -np.delete(maxima, label, axis=0).max(axis=0)[::-1]).any(axis=0)
    named = alone if alone.any() else shares[ranked] > 0.15 * shares.max()
    return [problem.names[j] for j in np.compress(named, ranked)]
