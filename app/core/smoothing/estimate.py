"""A whole fit with smooths: their variances from a sample, and their coefficients from all rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from app.core.data.passes import Population
from app.core.design.design import Design
from app.core.design.finite import check_finite
from app.core.errors import Note
from app.core.estimate import Credibility, Estimate
from app.core.formula.expressions import Name, spell
from app.core.formula.factors import Number
from app.core.formula.knots import Knots
from app.core.formula.terms import Term, simple_factors, single, smooth_of
from app.core.learning.learn import learn
from app.core.objective import MeanLoss
from app.core.plan import Plan
from app.core.problem.model_matrix import ModelMatrix
from app.core.problem.problem import SmoothProblem, pose
from app.core.problem.response import Response
from app.core.reports import Point
from app.core.smoothing.catalogue import Catalogue
from app.core.smoothing.fitter import Fit, Fitter
from app.core.smoothing.posterior import Information, Posterior
from app.core.smoothing.search import ROUNDS, Search
from app.core.smoothing.terms import SmoothTerm
from app.core.solvers.history import History
from app.core.spec import Automatic
from app.core.table import Floats

SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 6_000_000
# Of the variances, between one set of cross-products and the next.
_UPDATES = 5
_MAX_REFITS, _MAX_PASSES = 6, 200
# So many of the judging rows give the cost of a fit that is not the last.
_JUDGING_ROWS = 10_000


def estimate_smooths(
    plan: Plan,
    response: Response,
    training: Population,
    history: History,
    judged: Population | None = None,
) -> tuple[SmoothProblem, Estimate]:
    spec, progress = plan.spec, history.progress
    training = training.during(progress.still())
    terms = learn(plan, plan.blank_terms(None, penalized=False), response, training, history)
    computed = {one.of for one in simple_factors(terms) if isinstance(one, Knots)}
    written = [single(Number(of), spell(of)) for of in computed if not isinstance(of, Name)]
    if not isinstance(spec.featurizer, Automatic):
        check_finite(sorted(written, key=Term.names), training.rows)
    plain = [term for term in terms if not smooth_of(term)]
    problem = pose(plain, response, training, spec.seed, shrinks=False)[0]

    most = min(SAMPLE_ROWS, _SAMPLE_VALUES // (len(terms) + problem.basis.width))
    sample = training.sample(max(most, 2 * problem.basis.width), spec.seed)
    fitter = Fitter(problem, sample, plan.max_features, not isinstance(spec.featurizer, Automatic))
    catalogue = Catalogue(training, sample)
    named = [
        catalogue.term(smooth.margins, term.labels[0][0])
        for term in terms
        if (smooth := smooth_of(term))
    ]
    reporter = _Reporter(fitter, history, judged, spec.seed)
    varying = [term for term in named if term.parts]
    for done, fit in enumerate(_fits(plan, fitter, catalogue, varying), 1):
        reporter.add_sampled(fit)
        progress(0.7 * min(done / (ROUNDS + 3), 1))

    smooths = [term.term() for term in fitter.fit.terms]
    whole = SmoothProblem.of(problem, smooths)
    constants = [term.label for term in named if not term.parts and fitter.required]
    found = _on_all_rows(fitter, whole, reporter, history)
    notes = [
        Note("redundant_feature", f"{one} is constant, so it is left out.") for one in constants
    ]
    history.flush()
    return whole, replace(found, warnings=notes)


def _fits(
    plan: Plan, fitter: Fitter, catalogue: Catalogue, terms: Sequence[SmoothTerm]
) -> Iterator[Fit]:
    """The sample's fits in turn, from that of the plain terms to the one that is kept."""
    spec, quadratic = plan.spec, fitter.working.family.quadratic
    yield fitter.fit
    for term in terms:
        term.variances = np.full(len(term.parts), fitter.unit / len(terms) / len(term.parts))
    yield fitter.refit(terms, 2 * _UPDATES if quadratic else _UPDATES)
    if not quadratic:
        yield fitter.refit(fitter.fit.terms, _UPDATES)
    if isinstance(spec.featurizer, Automatic):
        # A number that stood as a category would refuse its new values.
        codes = spec.unknown_category == "average"
        search = Search(fitter, catalogue, terms, spec.featurizer.pairs, codes)
        for tried in search.rounds():
            yield fitter.refit(tried, _UPDATES)
        terms = search.chosen()
        fitter.required = True
    ahead = min(fitter.problem.population.size / fitter.sample.rows, 4)
    for _ in range(_MAX_REFITS):
        last = fitter.working.loss
        yield fitter.refit(terms, 2 * _UPDATES, ahead)
        if fitter.working.loss > 0.98 * last:
            return


def _on_all_rows(
    fitter: Fitter, problem: SmoothProblem, reporter: "_Reporter", history: History
) -> Estimate:
    """The sample's Hessian is nearly that of all the rows, so a few passes reach their minimum."""
    fit, family, weight = fitter.fit, fitter.working.family, problem.summary.weight
    posterior, coefficients, note = fit.posterior, fitter.uncentred(fit.coefficients), None
    to_shifted = fitter.coordinates(problem.basis.width)
    cost, norm = fitter.cost()
    if fitter.sample.rows < problem.population.size:
        posterior = Posterior(_scaled_up(fitter, weight), fitter.dispersion, posterior.prior)
        matrix = ModelMatrix(problem.design, problem.response, problem.population)
        loss = partial(_summed, MeanLoss(family, matrix, to_shifted, len(coefficients)), weight)
        # The sampling error is about half the degrees of freedom.
        enough = 0.1 + posterior.freedom.sum() / 50
        for done, step in enumerate(islice(posterior.descend(loss, coefficients), _MAX_PASSES), 1):
            coefficients, scale = step.theta, fitter.dispersion / weight
            cost, norm = step.cost * scale, step.gradient_norm * scale**0.5
            history.progress(1 - 0.3 / done)
            if (step.gap or 0) < enough:
                break
            reporter.add(problem.design, (to_shifted @ coefficients.T).T, cost, norm)
        if (step.gap or 0) > 50 * enough:
            note = Note("not_converged", f"The cost was still falling after {done} passes.")

    shifted = (to_shifted @ coefficients.T).T
    for term, own in zip(fit.terms, fit.slices, strict=True):
        if term.category:
            # The levels then average 0, which is what an unknown one scores.
            levels = shifted[:, own.start + fitter.left_out : own.stop + fitter.left_out]
            mean = levels @ np.array(term.category.shares)
            levels -= mean[:, None]
            shifted[:, 0] += mean
    reporter.add(problem.design, shifted, cost, norm, last=True)

    dense = posterior.dense + fitter.left_out
    to_dense = to_shifted[:dense, : posterior.dense]
    credibility = Credibility(
        np.array([to_dense @ root for root in posterior.roots]),
        np.sqrt(posterior.variances[:, posterior.dense :]),
        np.append(problem.summary.kept * 1.0, posterior.freedom[len(fitter.to_shifted.T) :]),
        posterior.dispersion,
        float(fitter.working.curvatures.sum() / fitter.working.rows.weight),
    )
    used = np.pad(
        problem.summary.kept, (0, len(shifted.T) - len(fitter.to_shifted)), constant_values=1
    )
    named = np.asarray(problem.basis.to_named @ shifted.T).T
    reported = family if problem.response.family.smooth else problem.response.family
    return Estimate(
        reported, shifted, named, used, cost, not_converged=note, credibility=credibility
    )


def _summed(loss: MeanLoss, weight: float, coefficients: Floats) -> tuple[float, Floats]:
    mean, gradient = loss.evaluate(coefficients.ravel())
    return mean * weight, gradient.reshape(coefficients.shape) * weight


def _scaled_up(fitter: Fitter, weight: float) -> Information:
    """The sample's, with what a level's share of all rows implies for one that it barely met."""
    fit, working = fitter.fit, fitter.working
    information, times = fit.posterior.information, weight / working.rows.weight
    shares = np.zeros(fit.coefficients.shape[1])
    shares[: len(fitter.to_shifted.T)] = 1
    for term, own in zip(fit.terms, fit.slices, strict=True):
        if term.category:
            shares[own] = term.category.shares
    totals = working.curvatures.sum(axis=1, keepdims=True) * information.coupling * times
    expected, dense = totals * shares, fit.posterior.dense
    matrices = [matrix * times for matrix in information.matrices]
    for matrix, own in zip(matrices, expected, strict=True):
        barely = np.flatnonzero(matrix.diagonal() < own[:dense] / 10)
        matrix[barely, barely] = np.maximum(matrix[barely, barely], own[barely] / 2)
    return replace(information, matrices=matrices, diagonals=expected[:, dense:])


class _Reporter:
    """Records each fit as an iteration."""

    def __init__(self, fitter: Fitter, history: History, judged: Population | None, seed: int):
        self._fitter, self._history, self._judged = fitter, history, judged
        self._some = judged
        if judged is not None and judged.size > _JUDGING_ROWS:
            self._some = judged.over(judged.sample(_JUDGING_ROWS, seed))

    def add_sampled(self, fit: Fit) -> None:
        fitter = self._fitter
        point = _point(*fitter.cost())
        if self._some is not None:
            design = Design([*fitter.problem.basis.terms, *(term.term() for term in fit.terms)])
            shifted = fitter.coordinates(design.width) @ fitter.uncentred(fit.coefficients).T
            point["validation_cost"] = self._cost(design, shifted.T, self._some)
        self._history.add(lambda: point)

    def add(
        self, design: Design, shifted: Floats, cost: float, norm: float, last: bool = False
    ) -> None:
        point, rows = _point(cost, norm), self._judged if last else self._some
        if rows is not None:
            point["validation_cost"] = self._cost(design, shifted, rows)
        self._history.add(lambda: point)

    def _cost(self, design: Design, shifted: Floats, rows: Population) -> float:
        response, family = self._fitter.problem.response, self._fitter.working.family
        matrix = ModelMatrix(design, response, rows)
        judging = family if response.family.smooth else response.family
        [loss], weight = matrix.losses(judging, [shifted], checked=False)
        return float(loss / weight)


def _point(cost: float, gradient_norm: float) -> Point:
    return {"iteration": 0, "cost": cost, "gradient_norm": gradient_norm}
