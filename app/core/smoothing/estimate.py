"""A whole fit with smooths: their variances from a sample, and their coefficients from all rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.design.design import Design
from app.core.design.finite import check_finite
from app.core.design.model_matrix import ModelMatrix
from app.core.design.response import Response
from app.core.errors import Note
from app.core.estimate import Credibility, Estimate
from app.core.formula.expressions import keeps_gaps, spell
from app.core.formula.factors import Number
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth
from app.core.formula.terms import Term, simple_factors, single, smooth_of
from app.core.learning.learn import learn
from app.core.problem.problem import Problem, SmoothProblem, pose
from app.core.reports import Point
from app.core.request.plan import Plan
from app.core.request.spec import Automatic
from app.core.smoothing.all_rows import fits_to_all_rows
from app.core.smoothing.catalogue import Catalogue
from app.core.smoothing.fitter import Fit, Fitter
from app.core.smoothing.search import ROUNDS, Search
from app.core.smoothing.terms import SmoothTerm
from app.core.solvers.history import History
from app.core.table import Floats

# A table of up to so many rows is its own sample. A longer one gives fewer, as all its rows follow.
WHOLE_ROWS, SAMPLE_ROWS = 50_000, 32_000
_SAMPLE_VALUES = 6_000_000
# Of the variances, between one set of cross-products and the next.
_UPDATES = 4
_MAX_REFITS = 6
# So many of the judging rows give the cost of a fit that is not the last.
_JUDGING_ROWS = 10_000
_UNCLUSTERED = Note(
    "no_standard_errors",
    "The model has no bands or standard errors, as smooths have no clustered ones with more than "
    "two classes, or with a category of hundreds of levels. Leave that category out, or `cluster`.",
)


def estimate_smooths(
    plan: Plan,
    response: Response,
    training: Rows,
    history: History,
    judged: Rows | None = None,
) -> tuple[SmoothProblem, Estimate]:
    seed, progress = plan.spec.seed, history.progress
    searches = isinstance(plan.spec.featurizer, Automatic)
    training = training.during(progress.still())
    terms = learn(plan, plan.blank_terms(None, penalized=False), response, training, history)
    if not searches:
        _check_defined(terms, training)
    unsmoothed = [term for term in terms if not smooth_of(term)]
    plain = pose(unsmoothed, response, training, seed, shrinks=False)[0]

    sample = _sample(plain, len(terms))
    fitter = Fitter(plain, sample, plan.max_features, required=not searches)
    catalogue = Catalogue(training, sample)
    named = [smooth for smooth in map(smooth_of, terms) if smooth]
    some = judged
    if judged is not None and judged.size > _JUDGING_ROWS:
        some = judged.over(judged.sample(_JUDGING_ROWS, seed))
    for done, fit in enumerate(_fits(plan, fitter, catalogue, named), 1):
        _record(history, fitter, fit, some)
        progress(0.7 * min(done / (ROUNDS + 3), 1))

    problem = SmoothProblem.of(plain, [term.term() for term in fit.terms])
    if sample.rows < training.size:
        for done, fit in enumerate(fits_to_all_rows(fitter, problem), 1):
            _record(history, fitter, fit, some)
            progress(1 - 0.3 / done)
    if some is not judged:
        _record(history, fitter, fit, judged)
    history.flush()
    asked = [] if searches else [catalogue.term(smooth.margins) for smooth in named]
    warnings = [
        Note("redundant_feature", f"{term.label} is constant, so it is left out.")
        for term in asked
        if not term.parts
    ]
    if plan.spec.cluster and (
        fit.posterior.dense < len(fit.posterior.prior) or len(fit.coefficients) > 1
    ):
        warnings.append(_UNCLUSTERED)
    return problem, _estimate(fitter, fit, problem, warnings)


def _check_defined(terms: Sequence[Term], training: Rows) -> None:
    read = dict.fromkeys(one.of for one in simple_factors(terms) if isinstance(one, Knots))
    computed = [single(Number(of), spell(of)) for of in read if not keeps_gaps(of)]
    check_finite(computed, training)


def _sample(plain: Problem, terms: int) -> Sample:
    training, width = plain.rows, plain.basis.width
    most = WHOLE_ROWS if training.size <= WHOLE_ROWS else SAMPLE_ROWS
    return training.sample(max(min(most, _SAMPLE_VALUES // (terms + width)), 2 * width), plain.seed)


def _fits(
    plan: Plan, fitter: Fitter, catalogue: Catalogue, named: Sequence[Smooth]
) -> Iterator[Fit]:
    """The sample's fits in turn, from that of the plain terms to the one that is kept."""
    spec, quadratic = plan.spec, fitter.working.family.quadratic
    yield fitter.fit

    def started(smooths: Sequence[Smooth]) -> list[SmoothTerm]:
        terms = [term for smooth in smooths if (term := catalogue.term(smooth.margins)).parts]
        for term in (term for term in terms if not term.variances.any()):
            term.variances = np.full(len(term.parts), fitter.unit / len(terms) / len(term.parts))
        return terms

    terms = started([smooth for smooth in named if len(smooth.margins) == 1])
    yield fitter.refit(terms, 2 * _UPDATES if quadratic else _UPDATES)
    if not quadratic:
        yield fitter.refit(fitter.fit.terms, _UPDATES)
    catalogue.learn_effects(fitter.fit, multiply=fitter.family.link != "logit")
    if isinstance(spec.featurizer, Automatic):
        # A number that stood as a category would refuse its new values.
        codes = spec.unknown_category == "average"
        search = Search(fitter, catalogue, terms, spec.featurizer.pairs, codes)
        for tried in search.rounds():
            yield fitter.refit(tried, _UPDATES)
        terms, fitter.required = search.chosen(), True
    elif any(len(smooth.margins) > 1 for smooth in named):
        yield fitter.refit(terms := started(named), _UPDATES)
    for _ in range(_MAX_REFITS):
        last = fitter.loss
        yield fitter.refit(terms, _UPDATES, final=True)
        if fitter.loss >= 0.98 * last:
            return


def _record(history: History, fitter: Fitter, fit: Fit, judged: Rows | None) -> None:
    point: Point = {"iteration": 0, "cost": fit.cost, "gradient_norm": fit.gradient_norm}
    if judged is not None:
        design = Design([*fitter.problem.basis.terms, *(term.term() for term in fit.terms)])
        shifted = (fitter.coordinates(design.width) @ fit.coefficients.T).T
        matrix = ModelMatrix(design, fitter.problem.response, judged)
        point["validation_cost"] = matrix.cost(fitter.family, shifted)
    history.add(lambda: point)


def _estimate(fitter: Fitter, fit: Fit, problem: Problem, warnings: list[Note]) -> Estimate:
    kept, posterior, working = problem.summary.kept, fit.posterior, fitter.informing
    to_shifted = fitter.coordinates(problem.basis.width)
    shifted: Floats = (to_shifted @ fit.coefficients.T).T
    for smooth, own in problem.design.smooths:
        if smooth.category:
            # The levels then average 0, which is what an unknown one scores.
            mean = shifted[:, own] @ np.array(smooth.category.shares)
            shifted[:, own] -= mean[:, None]
            shifted[:, 0] += mean
    to_dense = fitter.coordinates(posterior.dense + int(np.count_nonzero(~kept)))
    roots = np.array([to_dense @ root for root in posterior.roots])
    marginal: Floats | None = roots
    if posterior.dense < len(posterior.prior) and len(roots) == 1:
        marginal = None
        if fitter.matrix and fitter.sample.rows == problem.rows.size:
            taken = fitter.matrix.taken_by_levels(working, posterior)
            marginal = np.array([to_dense @ posterior.marginal_root(taken)])
    credibility = Credibility(
        roots,
        np.sqrt(posterior.variances[:, posterior.dense :]),
        marginal,
        posterior.roots[0] / np.sqrt(posterior.prior[: posterior.dense, None]),
        np.append(kept * float(len(shifted)), posterior.freedom[np.count_nonzero(kept) :]),
        posterior.dispersion,
        float(working.curvatures.sum() / working.rows.weight),
    )
    unfinished = Note("not_converged", "The cost was still falling after the last pass.")
    return Estimate(
        fitter.family,
        shifted,
        np.asarray(problem.basis.to_named @ shifted.T).T,
        np.pad(kept, (0, problem.basis.width - len(kept)), constant_values=True),
        fit.cost,
        not_converged=None if fit.converged else unfinished,
        credibility=credibility,
        warnings=warnings,
    )
