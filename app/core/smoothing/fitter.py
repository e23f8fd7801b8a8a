"""Fits a set of smooths to a sample, with their variances. Each fit starts from the last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import sparse

from app.core.data.batches import Sample
from app.core.families.family import Family
from app.core.families.fitted import Fitted, FittedValues
from app.core.problem.problem import Problem
from app.core.smoothing.matrix import SampleMatrix
from app.core.smoothing.posterior import Posterior, SummedLoss
from app.core.smoothing.prior import Prior
from app.core.smoothing.terms import SmoothTerm
from app.core.smoothing.working import WorkingRows
from app.core.table import Floats, Ints

# A fit takes about rows × features² steps for the cross-products, and features³ for each update.
_MAX_STEPS, _MAX_FEATURES = 6e10, 1_600
_MAX_MATRIX_VALUES = 20_000_000
# A feature is worth computing if its prior variance is this many times its sampling variance.
# On a long table, one of a pair must also matter beside the noise of so many rows.
_LEAST_SIGNAL, _ROWS_A_SIGNAL = 0.08, 40_000
# The share of the features that a fit gets if more terms may yet be tried.
_DRAFT = 0.7
MAX_NARROW_LEVELS = 300
# The variances have settled when an update moves less than this share of the degrees of freedom.
_SETTLED = 0.007


@dataclass(frozen=True)
class Fit:
    # Those of many levels come last.
    terms: list[SmoothTerm]
    slices: list[slice]
    coefficients: Floats
    posterior: Posterior
    # J, and the norm of its gradient in coordinates where it curves alike every way.
    cost: float
    gradient_norm: float
    converged: bool = True


class Fitter:
    """`problem` holds the plain terms. They are whitened, and left free."""

    def __init__(self, problem: Problem, sample: Sample, max_features: int, required: bool) -> None:
        """With `required`, every term keeps a feature, however little it does."""
        summary, design, response = problem.summary, problem.design, problem.response
        self.problem, self.sample, self.required = problem, sample, required
        self.to_shifted = summary.inverse[:, summary.kept] * summary.weight**0.5
        by_slot = design.to_slots(self.to_shifted.T)
        self._plain = np.hstack([one.times(by_slot) for one, _ in design.blocks(sample.batch())])
        # Coefficients are measured from here, so that a large mean costs no digits.
        self._constant = problem.null.constant
        family = response.family.rounded(problem.rows.size)
        if family.quadratic:
            self._constant = float(summary.z[0] / summary.r[0, 0])
        elif not response.family.smooth:
            self._constant = family.start(problem.null.rows)
        rows = response.scored_at(self._constant, sample.frame, sample.rows)
        self._origin = rows.eta
        outputs = response.family.outputs(penalized=True)
        self.working = WorkingRows(family, replace(rows, eta=rows.eta.repeat(outputs, axis=0)))
        self._estimates = self.working.family.estimates
        self._estimate_parameter()

        self.dispersion = self._first_dispersion = self.working.dispersion(0) or 1.0
        self._least_dispersion = self.working.family.least_dispersion(rows, self.dispersion)
        # About the variance of η that there is to explain.
        self.unit = float(self.dispersion / self.working.curvatures.mean())
        if response.family.link != "identity":
            self.unit = min(self.unit, 4.0)
        room = min(_MAX_FEATURES, (_MAX_STEPS / sample.rows) ** 0.5) / outputs**0.3
        room = min(room, (_MAX_MATRIX_VALUES / outputs) ** 0.5, max_features - design.width)
        # Far more features than rows tell no more than these.
        room = min(room, 2 * sample.rows + 300)
        self._budget = max(int(room), 0)
        self._shared: dict[str, float] = {}
        self._last: dict[SmoothTerm | None, tuple[Ints, Floats]] = {}
        self.fit = self.refit([], 0)

    def refit(self, terms: Sequence[SmoothTerm], updates: int, final: bool = False) -> Fit:
        """A fit that is not `final` makes do with fewer features."""
        narrow, wide = self._choose_features(terms, final)
        terms, plain, working = [*narrow, *wide], len(self._plain), self.working
        single = self._is_rough_enough(plain + sum(len(term.used) for term in narrow))
        self.matrix: SampleMatrix | None = None
        matrix = self.matrix = SampleMatrix(
            self._plain, narrow, wide, self.problem.rows.workers, single
        )
        # The rows as the posterior has them. `working` moves on, to serve the next fit.
        self.informing, information = working, matrix.information(working)
        prior = Prior(terms, plain, self._shared, self.unit, self.sample.rows)
        least = max(self._first_dispersion * (1e-6 if single else 1e-14), self._least_dispersion)

        def loss(coefficients: Floats) -> tuple[float, Floats]:
            moved = self._moved(matrix, coefficients)
            return moved.loss, matrix.transposed_times(moved.slopes)

        # With one matrix for all of it, the loss's quadratic approximation needs no rows.
        summarized = len(information.matrices) == 1 and not wide
        response = working.curvatures * (working.rows.eta - self._origin) - working.slopes
        pull = matrix.transposed_times(response)
        coefficients = self._carried_over(terms, matrix)
        freedom = np.full(matrix.width, np.inf)
        for update in range(updates + 1):
            self.problem.rows.progress(0)
            posterior = Posterior(information, self.dispersion, prior.allowed)
            fitted = posterior.freedom.sum() + prior.freedom
            change, freedom = np.abs(posterior.freedom - freedom).sum(), posterior.freedom
            is_last = update == updates or change < _SETTLED * fitted
            if summarized:
                coefficients = posterior.unwhitened(posterior.whitened(pull / self.dispersion))
            if is_last and not working.family.quadratic:
                coefficients = _reined_in(loss, coefficients)
            if is_last or not summarized:
                enough = 0.01 + fitted / (1_000 if is_last else 100)
                for done, step in enumerate(islice(posterior.descend(loss, coefficients), 30)):
                    if (step.gap or 0) < (enough if done else 0.01):
                        break
                coefficients = step.theta
            if is_last:
                break
            prior.update(coefficients, freedom)
            if working.family.quadratic:
                self.dispersion = max(self._moved(matrix, coefficients).dispersion(fitted), least)

        self.working = self._moved(matrix, coefficients)
        asked, constant = self.problem.response.family, self._constant
        if asked.smooth:
            self._estimate_parameter()
        else:
            # The fit draws rows onto the loss's corner, so its own errors show far too little
            # noise, and too few of them lie in the tail.
            unseen = self.working.left_out(posterior.freedom.sum(), working.curvatures.mean())
            centred = unseen.eta + _best_shift(working.family, unseen)
            self._estimate_parameter(replace(unseen, eta=centred))
            constant += _best_shift(asked, unseen)
        self.dispersion = max(self.working.dispersion(fitted), least)
        self._last = {None: (np.arange(plain), coefficients[:, :plain])}
        for term, own in zip(terms, matrix.slices, strict=True):
            self._last[term] = term.used, coefficients[:, own]
        for term, own in zip(narrow, matrix.slices, strict=False):
            term.importance = information.spread(own, coefficients[:, own])
        scale, uncentred = posterior.dispersion / working.rows.weight, coefficients.copy()
        uncentred[:, 0] += constant / self.to_shifted[0, 0]
        cost, norm = step.cost * scale, step.gradient_norm * scale**0.5
        self.fit = Fit(terms, matrix.slices, uncentred, posterior, cost, norm)
        return self.fit

    @property
    def loss(self) -> float:
        """What there is left for terms to gain."""
        return self.working.usual_loss(self.dispersion)

    @property
    def family(self) -> Family:
        """The run's own, with any parameter as it is now estimated."""
        asked = self.problem.response.family
        return self.working.family if asked.smooth else asked

    def coordinates(self, width: int) -> sparse.csr_array:
        """From a fit's coefficients to those of a model's shifted basis, of this width."""
        smooths = sparse.eye_array(width - len(self.to_shifted))
        return sparse.csr_array(sparse.block_diag([self.to_shifted, smooths]))

    def _moved(self, matrix: SampleMatrix, coefficients: Floats) -> WorkingRows:
        eta = self._origin + matrix.times(coefficients)
        return WorkingRows(self.working.family, replace(self.working.rows, eta=eta))

    def _estimate_parameter(self, unseen: Fitted | None = None) -> None:
        if self._estimates:
            family, rows = self.working.family, self.working.rows
            value = family.estimate(FittedValues.of(unseen or rows, self.problem.rows), None)
            self.working = WorkingRows(family.with_parameter(value), rows, unseen)

    def _is_rough_enough(self, features: int) -> bool:
        """Whether single precision saves time, and loses nothing beside the noise."""
        return (
            self.sample.rows * features**2 > 1e8
            and len(self._plain) == 1
            and self.dispersion > 1e-4 * self._first_dispersion
            and all(1e-20 < size < 1e20 for size in (self.unit, self.dispersion))
        )

    def _choose_features(
        self, terms: Sequence[SmoothTerm], final: bool
    ) -> tuple[list[SmoothTerm], list[SmoothTerm]]:
        """Sets what each term uses, and gives those in the matrix and those of many levels."""
        room, wide = self._budget, []
        for term in sorted((t for t in terms if t.category), key=lambda t: t.shapes.size):
            term.used = np.arange(levels := term.shapes.size)
            if levels <= MAX_NARROW_LEVELS and room - levels >= self._budget / 2:
                room -= levels
            else:
                wide.append(term)

        # All of a longer table's rows will be fitted, and can tell more detail than the sample's.
        ahead = min(self.problem.rows.size / self.sample.rows, 2) if final else 0.5
        room, curvatures = room if final else int(_DRAFT * room), self.working.curvatures
        typical = curvatures.mean(axis=0, keepdims=True) * min(len(curvatures), 3)
        uneven = len(self._last) > 1 and self.working.family.link != "logit"
        squares = self.working.slopes**2
        vectors = [typical, squares * (typical.sum() / squares.sum())] if uneven else [typical]
        signals = {}
        for term in (term for term in terms if not term.category):
            variances = term.variances + [self._shared.get(part, 0) for part in term.parts]
            expected, *seen = term.sums(term.cells(), np.vstack(vectors), 2)
            if seen:
                term.noise = np.fmax(seen[0] / expected, 1)
            information = expected / term.noise * (ahead / self.dispersion)
            # A new term's variances are only a guess.
            signals[term] = variances @ term.shapes * information * (1 if term in self._last else 3)
            if len(term.axes) == 1:
                # Among very many inputs, lines that each say little may say much together.
                signals[term][0] *= max(10 * len(terms) / self.sample.rows, 1)
            else:
                signals[term][signals[term] < self.sample.rows / _ROWS_A_SIGNAL] *= 1e-9
        ranked = np.sort(np.concatenate([np.zeros(room + 1), *signals.values()]))
        least = max(_LEAST_SIGNAL, ranked[-room - 1])
        for term, signal in signals.items():
            term.used = np.flatnonzero(signal > least)
            if self.required and not len(term.used):
                term.used = signal.argmax(keepdims=True)
        return [term for term in terms if len(term.used) and term not in wide], wide

    def _carried_over(self, terms: Sequence[SmoothTerm], matrix: SampleMatrix) -> Floats:
        coefficients = np.zeros((len(self.working.rows.eta), matrix.width))
        if None in self._last:
            coefficients[:, : len(self._plain)] = self._last[None][1]
        for term, own in zip(terms, matrix.slices, strict=True):
            if term in self._last:
                used, values = self._last[term]
                _, before, now = np.intersect1d(used, term.used, True, return_indices=True)
                coefficients[:, own.start + now] = values[:, before]
        return coefficients


def _best_shift(family: Family, rows: Fitted) -> float:
    return family.start(replace(rows, offset=rows.eta[0]))


def _reined_in(loss: SummedLoss, coefficients: Floats) -> Floats:
    """The quadratic approximation's minimum may overshoot, and by far under a log link."""
    cost = loss(coefficients)[0]
    for _ in range(100):
        if (less := loss(0.7 * coefficients)[0]) >= cost and np.isfinite(cost):
            break
        coefficients, cost = 0.7 * coefficients, less
    return coefficients
