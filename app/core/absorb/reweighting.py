"""Newton's method for the coefficients and the levels' effects together.

Each step is a weighted least-squares fit of the working response, so least squares takes one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.core.absorb.level_equations import LevelEquations
from app.core.absorb.panel import Grouping, Panel
from app.core.absorb.slabs import Slabs
from app.core.absorb.within import Within, fit_within
from app.core.design.finite import out_of_range
from app.core.design.variables import locate
from app.core.formula.expressions import Constant
from app.core.formula.factors import Number
from app.core.problem.problem import Problem
from app.core.table import Floats, Mask

_HALVINGS = 30


@dataclass(frozen=True)
class Iterate:
    # The fit that led here, and its rows' weights.
    within: Within
    weights: Floats
    shifted: Floats
    # Of every level of every grouping in turn.
    effects: Floats
    eta: Floats
    cost: float
    # The weighted root mean square of the step in η, which is the gradient's norm in Newton's
    # coordinates; and the rows that it moved by more than a half.
    step: float = 0.0
    far: Mask | None = None
    # Whether a small step did not lower the cost, so that rounding is all that is left.
    stalled: bool = False


@dataclass(frozen=True)
class Reweighting:
    problem: Problem
    panel: Panel
    groupings: list[Grouping]
    # The rows' own, and 0 in those that are set aside.
    weights: Floats
    slabs: Slabs

    def iterates(self) -> Iterator[Iterate]:
        """For ever, unless the first is exact."""
        problem, y = self.problem, self.panel.y
        if problem.family.quadratic:
            [variable] = locate(
                [problem.response.less_offset], problem.sample.frame, problem.sample.rows, 1
            )
            yield self._fit(y, self.weights, variable.shifted, None)
            return
        # As R's `glm` does, it starts from the targets themselves, drawn in from zero.
        eta, last = np.log((y + y @ self.weights / self.weights.sum()) / 2), None
        while True:
            eta = np.where(self.weights > 0, eta, 0)
            [curvature] = problem.family.curvature(y, eta[None])
            # A mean far below its y would make a working response that drowns η's digits.
            held = np.maximum(curvature, 1e-8 * y + 1e-300)
            working, weights = eta + (y - curvature) / held, self.weights * held
            found = self._fit(working, weights, Number(Constant(0.0)), last)
            change = np.where(self.weights > 0, found.eta - eta, 0)
            step = float((weights @ change**2 / weights.sum()) ** 0.5)
            if last is not None and (shorter := self._no_worse(last, found)) is not None:
                found = shorter
            elif last is not None or not np.isfinite(found.cost):
                raise out_of_range()
            stalled = last is not None and step < 1e-4 and found.cost >= last.cost
            yield (last := replace(found, step=step, far=np.abs(change) > 0.5, stalled=stalled))
            eta = last.eta

    def _fit(self, working: Floats, weights: Floats, y: Number, last: Iterate | None) -> Iterate:
        problem, slabs = self.problem, self.slabs
        slabs.regress((working - self.panel.offset - y.centre) * y.scale)
        executor = problem.rows.workers.executor
        # The pairs of levels are counted while the features are summed.
        equations: Callable[[], LevelEquations] = executor.submit(
            partial(LevelEquations, self.groupings, weights, executor)
        ).result
        offered = problem.summary.kept if last is None else last.within.summary.kept
        start = None if last is None else last.within.tables
        within = fit_within(problem, slabs, equations, weights, y, offered, start)
        tables, errors = within.tables, within.errors
        eta = working - np.concatenate([*slabs.map(lambda slab: errors @ slab.within(tables))])
        cost = within.summary.least_cost if problem.family.quadratic else self._cost(eta)
        return Iterate(within, weights, within.shifted, errors @ tables, eta, cost)

    def _cost(self, eta: Floats) -> float:
        losses = self.problem.family.loss(self.panel.y, eta[None])[0]
        return float(np.where(self.weights > 0, losses, 0) @ self.weights / self.weights.sum())

    def _no_worse(self, last: Iterate, found: Iterate) -> Iterate | None:
        """Halves the step until the cost does not rise by more than its rounding."""
        slack = 1e-10 * last.cost + 1e-14 * (self.panel.y @ self.weights / self.weights.sum())
        for _ in range(_HALVINGS):
            if found.cost <= last.cost + slack:
                return found
            eta = (found.eta + last.eta) / 2
            shifted, effects = (
                (found.shifted + last.shifted) / 2,
                (found.effects + last.effects) / 2,
            )
            found = replace(found, shifted=shifted, effects=effects, eta=eta, cost=self._cost(eta))
        return None
