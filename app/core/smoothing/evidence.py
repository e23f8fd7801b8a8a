"""How much likelier a term makes the rows, as the log of a Bayes factor."""

from collections.abc import Mapping, Sequence

import numpy as np

from app.core.smoothing.axes import Axis
from app.core.smoothing.fitter import Fit
from app.core.smoothing.terms import SmoothTerm
from app.core.smoothing.working import WorkingRows
from app.core.table import Floats

# The variances that are tried, in units of the least sampling variance of any feature.
_TRIED = 4.0 ** np.arange(-2, 6)
_MOST_TWISTED = 25


def screen(term: SmoothTerm, working: WorkingRows, dispersion: float) -> float:
    """For a term that is not in the model, from the residuals. Sets its variances and excess.

    The features are taken to be uncorrelated, so this takes a few sums by node and no matrix.
    """
    cells, slopes = term.cells(), working.slopes / dispersion
    information = term.sums(cells, working.curvatures / dispersion, 2)
    scores, excess = term.sums(cells, slopes) ** 2, np.ones_like(information)
    if term.category:
        # A level may have very few rows, and only how they agree with each other is evidence.
        scores += information - term.sums(cells, slopes**2)
    else:
        # Where the residuals are wider than the family expects, a score says less.
        excess = np.fmax(term.sums(cells, slopes**2, 2) / information, 1)
        scores /= excess
    best = 0.0
    for part, shape in enumerate(term.shapes):
        felt = shape > 1e-4 * shape.max()
        known, told = ((one[:, felt] * shape[felt]).ravel() for one in (information, scores))
        variances = _TRIED[:, None] / known.max()
        widening = 1 + variances * known
        evidence = (variances * told / widening - np.log(widening)).sum(axis=1) / 2
        if evidence.max() > best:
            best, variance = float(evidence.max()), variances[evidence.argmax(), 0]
            term.variances = variance * np.where(np.arange(len(term.shapes)) == part, 1, 0.2)
            shares = told / widening[evidence.argmax()]
            term.excess = float(excess[:, felt].ravel() @ shares / shares.sum())
    return best


def twisted(axes: Sequence[Axis], working: WorkingRows) -> list[tuple[str, str]]:
    """The pairs of curves whose product follows the residuals by more than chance would.

    One product of matrices tries them all, so it finds pairs whose inputs do nothing alone.
    """
    curves = [axis for axis in axes if axis.basis is not None]
    ranks = np.array([axis.nearest for axis in curves], np.float32).reshape(-1, len(working.rows.y))
    ranks -= ranks.mean(axis=1, keepdims=True)
    scores = np.zeros((len(curves), len(curves)))
    for slopes in working.slopes:
        pulls = ranks * (slopes / np.abs(slopes).max()).astype(np.float32)
        scores = np.fmax(scores, (pulls @ ranks.T) ** 2 / (pulls**2 @ ranks.T**2))
    found = np.argwhere(np.triu(scores, 1) > 4 * np.log(len(curves) + 1))
    best = sorted(found, key=lambda pair: -scores[*pair])[:_MOST_TWISTED]
    return [(curves[a].name, curves[b].name) for a, b in best]


def unsupported(fit: Fit, needed: Mapping[SmoothTerm, float]) -> dict[SmoothTerm, float]:
    """The terms whose evidence, given all the others, is less than they need; with that evidence.

    They are taken out one at a time, weakest first, so that of two that say the same, one stays.
    """
    posterior, slices = fit.posterior, dict(zip(fit.terms, fit.slices, strict=True))
    spreads, coupling = np.sqrt(posterior.prior), posterior.information.coupling
    # In units of the prior, a term's evidence is its prior's density at 0 over its posterior's.
    means, variances = fit.coefficients / spreads, posterior.variances / posterior.prior
    weak, narrow, features = {}, {}, list[int]()
    for term in needed:
        own = slices[term]
        if own.stop <= posterior.dense:
            narrow[term] = slice(len(features), len(features) + len(term.used))
            features += range(own.start, own.stop)
        else:
            each = means[:, own] ** 2 / variances[:, own] + np.log(variances[:, own]) / coupling
            if each.sum() / 2 < needed[term]:
                weak[term] = float(each.sum()) / 2

    roots = (root[features] / spreads[features][:, None] for root in posterior.roots)
    covariances, means = np.array([root @ root.T for root in roots]), means[:, features][..., None]

    def block(own: slice) -> Floats:
        return np.asarray(covariances[:, own, own] + 1e-12 * np.eye(own.stop - own.start))

    def surplus(term: SmoothTerm) -> float:
        own = narrow[term]
        distance = np.vdot(means[:, own], np.linalg.solve(block(own), means[:, own]))
        volume = np.linalg.slogdet(block(own))[1].sum() / coupling
        return float(distance + volume) / 2 - needed[term]

    first = {term: surplus(term) for term in narrow}
    for term in sorted((term for term in narrow if first[term] < 0), key=first.__getitem__):
        if (left := surplus(term)) < 0:
            weak[term] = left + needed[term]
            own = narrow[term]
            gain = np.linalg.solve(block(own), covariances[:, own]).transpose(0, 2, 1)
            means -= gain @ means[:, own]
            covariances -= gain @ covariances[:, own]
    return weak
