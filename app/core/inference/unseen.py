"""Rows with the η that a fit gives them when it has not seen them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from app.core.data.batches import Batch
from app.core.design.design import Design
from app.core.design.model_matrix import ModelBlock, model_block
from app.core.estimate import Credibility, Estimate
from app.core.families.family import Curvature, Family
from app.core.families.fitted import SAMPLED_ROWS, Fitted, FittedValues, joined, spread_places
from app.core.formula.smooth import place_of
from app.core.formula.terms import networks_in
from app.core.learning.network import fitted_positions
from app.core.linalg.matrices import compact, dense, lengths_of, triangle_of
from app.core.penalties import Regularizer
from app.core.problem.absorbed import Absorbed
from app.core.problem.problem import Problem
from app.core.request.spec import Auto
from app.core.solvers.choice import choose
from app.core.table import Floats, Ints, Mask

# With so many rows to a feature, leaving one out moves its error by half a percent on average.
_LONG = 200
# A wide model's leverages are estimated along this many random directions, to within an eighth.
_DIRECTIONS = 128
# From a block and its rows to those rows when each is left out, and 1 − leverage.
_Without = Callable[[ModelBlock, Batch], tuple[Fitted, Floats]]


@dataclass(frozen=True)
class Unseen:
    rows: Fitted
    # For least squares: how much the coefficients' own error adds to each row's, as a factor.
    widening: Floats | float = 1.0
    # The share of its error by which leaving a row out has moved its η, or at most has.
    leverages: Floats | float = 1.0

    def take(self, rows: Ints) -> "Unseen":
        each = (self.widening, self.leverages)
        taken = (one[rows] if isinstance(one, np.ndarray) else one for one in each)
        return Unseen(self.rows.take(rows), *taken)


def held_out(family: Family, judged: FittedValues, own: FittedValues | None = None) -> Fitted:
    """A sample of the judged rows. Give the fit's `own` rows if those were earlier in time."""
    pieces = [one.take(_is_finite(family, one)) for one in judged.sample]
    if own is None:
        return joined(pieces)
    usual = float(np.median(_errors(family, joined(own.sample))))
    return joined([_either_way(family, one, usual) for one in pieces])


def _either_way(family: Family, stretch: Fitted, usual: float) -> Fitted:
    """A stretch of time that ran high says how far off the next may be, but not to which side."""
    errors = _errors(family, stretch)
    if len(errors) < 2:
        return stretch
    low, middle, high = np.quantile(errors, [0.25, 0.5, 0.75])
    if abs(middle - usual) <= 3 * (high - low) / len(errors) ** 0.5:
        return stretch
    turned = spread_places(len(errors), 0.5)
    # The prediction stays, and y moves to its other side.
    y = stretch.y.copy()
    y[turned] -= (2 * (middle - usual) * family.spread(stretch.eta) * np.ones(len(y)))[turned]
    return replace(stretch, y=np.maximum(y, 0) if family.link == "log" else y)


def _errors(family: Family, rows: Fitted) -> Floats:
    return np.asarray((rows.y - family.predict(rows.eta)[0]) / family.spread(rows.eta))


def _is_finite(family: Family, rows: Fitted) -> Mask:
    return np.asarray(np.isfinite(_errors(family, rows)))


def left_out(
    problem: Problem, estimate: Estimate, regularizer: Regularizer, scores: FittedValues
) -> Unseen:
    """A sample of the training rows, each under the fit that one Newton step without it gives.

    That is exact for least squares and ridge. A network's last layer is all that it refits, so the
    rows that trained the network are passed over.
    """
    family, size = estimate.family, problem.rows.size
    if problem.absorbed:
        return _beside_levels(family, problem.absorbed)
    seen: Ints = np.empty(0, np.intp)
    for network in networks_in(problem.basis.terms):
        seen = fitted_positions(network, problem.rows, problem.seed)
    if size == len(seen):
        return _as_fitted(problem, scores).take(np.arange(0))
    if size > max(SAMPLED_ROWS, _LONG * problem.basis.width) and not len(seen):
        return _as_fitted(problem, scores)
    design, response = problem.design, problem.response
    by_slot = design.to_slots(estimate.shifted)
    if estimate.credibility:
        [root] = estimate.credibility.root
        root = root @ _directions(root.shape[1], problem)
        without = _without_smooths(family, design, by_slot, root, estimate.credibility)
    else:
        curvature, own = family.sensitivity(scores), _as_fitted(problem, scores)
        if curvature and np.isnan([*curvature(own.rows.y, own.rows.eta)]).all():
            # It passes exactly through most rows. If they are many, none of them moves it.
            return own if size > 2 * problem.basis.width else own.take(np.arange(0))
        root = design.to_slots(_root(problem, estimate, regularizer, curvature))
        without = _without(family, by_slot, root, curvature)
    share = min(SAMPLED_ROWS, max(8e9 // root.size, 2_000)) / (size - len(seen))

    def sample(batch: Batch) -> list[tuple[Fitted, Floats]]:
        batch = batch.take(~np.isin(batch.positions, seen)) if len(seen) else batch
        batch = batch.take(spread_places(batch.size, share))
        parts = batch.split(design.block_rows)
        return [without(model_block(design, response, part), part) for part in parts]

    pieces, frees = zip(*problem.rows.flat_map(sample), strict=True)
    rows, free = joined(pieces), np.concatenate(frees)
    usable = _is_usable(family, rows, free)
    return Unseen(rows.take(usable), free[usable] ** -0.5, 1 - free[usable])


def _as_fitted(problem: Problem, scores: FittedValues) -> Unseen:
    return Unseen(joined(scores.sample), leverages=problem.basis.width / problem.rows.size)


def _beside_levels(family: Family, absorbed: Absorbed) -> Unseen:
    """With the errors of new rows in their levels, whose variance is 1 + leverage for their own
    1 − leverage. Leaving a row out would overstate those, as a level may have only two."""
    rows, leverages, summary = absorbed.sample, absorbed.leverages, absorbed.summary
    [curve], free = family.curvature(rows.y, rows.eta), np.sqrt((1 - leverages) / (1 + leverages))
    rows = _stepped(family, rows, curve, free)
    usable = _is_usable(family, rows, 1 - leverages)
    # Only its levels will widen a new row's interval, so the features' part stays in the errors.
    widening = np.sqrt((1 + leverages) / (1 + (summary.kept.sum() - 1) / summary.rows))
    return Unseen(rows.take(usable), widening[usable], 1 - free[usable])


def _is_usable(family: Family, rows: Fitted, free: Floats) -> Mask:
    """No other row determines one of leverage 1, such as a level's only row."""
    return np.asarray((free > 1e-7) & _is_finite(family, rows))


def _stepped(family: Family, rows: Fitted, curvature: Floats | float, free: Floats) -> Fitted:
    """The rows when each is left out. `free` is 1 − leverage."""
    moves = family.slopes(rows.y, rows.eta) / curvature * (1 / free - 1)
    return replace(rows, eta=rows.eta + moves)


def _without(
    family: Family, by_slot: Floats, root: Floats, curvature: Curvature | None
) -> _Without:
    def without(block: ModelBlock, _: Batch) -> tuple[Fitted, Floats]:
        rows, pull = block.scored(by_slot), block.weighted(block.features.squared_lengths(root))
        [curve] = [1.0] if curvature is None else curvature(rows.y, rows.eta)
        free = 1 - pull * curve
        return replace(rows, eta=rows.eta + family.slopes(rows.y, rows.eta) * pull / free), free

    return without


def _without_smooths(
    family: Family, design: Design, by_slot: Floats, root: Floats, credibility: Credibility
) -> _Without:
    [errors] = credibility.level_errors
    wide = [(smooth, own) for smooth, own in design.smooths if own.start >= len(root)]
    narrow = Design(design.terms[: len(design.terms) - len(wide)])
    by_feature, information = np.append(np.zeros(len(root)), errors), family.information()

    def without(block: ModelBlock, batch: Batch) -> tuple[Fitted, Floats]:
        rows = block.scored(by_slot)
        [curve] = information(rows.y, rows.eta) if information else [credibility.curvature]
        variances = [lengths_of(root.T @ narrow.matrix(batch, batch.size), 0) ** 2]
        for smooth, own in wide:
            variances.append(by_feature[own].take(place_of(smooth.margins[0], batch).lower) ** 2)
        # Each part of the posterior takes its share of what the others leave of a row's error.
        leverages = block.weighted(np.array(variances) * curve / credibility.dispersion)
        free = np.prod(1 - leverages.clip(0, 0.999), axis=0)
        return _stepped(family, rows, curve, free), free

    return without


def _directions(width: int, problem: Problem) -> Floats:
    """Columns along which a vector has its own length: exactly, where leverages come near 1."""
    if not 2 * _DIRECTIONS < width < problem.summary.rows / 2:
        return np.eye(width)
    return np.random.default_rng(problem.seed).normal(0, _DIRECTIONS**-0.5, (width, _DIRECTIONS))


def _root(
    problem: Problem, estimate: Estimate, regularizer: Regularizer, curvature: Curvature | None
) -> Floats:
    """A matrix F on the shifted basis, with FᵀF the inverse of the summed, penalized Hessian."""
    method = estimate.method or replace(
        choose(problem, Auto(), regularizer), family=estimate.family
    )
    to_shifted, ridge = method.coordinates.to_shifted, method.ridge_rows
    # The lasso's zeros stay zero when a row is left out.
    active = estimate.named[0, method.coordinates.used] != 0 if regularizer.l1 else slice(None)
    if curvature is None:
        top = method.squared_error.a[:, active]
    else:
        hessian = method.mean_loss.curved(curvature, problem.to_slots(estimate.shifted))
        factor, order, rank, _ = lapack.dpstrf(np.nan_to_num(hessian[active][:, active]))
        top = np.triu(factor)[: max(rank, 1), order.argsort()]
    width = top.shape[1]
    if not width:
        return np.zeros((1, to_shifted.shape[0]))
    triangle = triangle_of(top, 1e-9 * np.eye(width) if ridge is None else dense(ridge)[:, active])
    solved = solve_triangular(triangle, _directions(width, problem), check_finite=False)
    return np.asarray(compact(to_shifted[:, active]) @ solved / problem.summary.weight**0.5).T
