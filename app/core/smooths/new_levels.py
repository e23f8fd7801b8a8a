"""How far the η of a row may be off when its level of a shrunk category is new."""

import numpy as np

from app.core.formula.factors import Category
from app.core.smooths.sample_fit import SampleFit, SampleFitter


def level_spreads(fitter: SampleFitter, fit: SampleFit) -> dict[Category, float]:
    """For each category, the standard deviation of its random effects, with those of its pairs."""
    owners: dict[Category, list[slice]] = {}
    for term, own in zip(fit.terms, fit.columns, strict=True):
        for basis in term.bases:
            if isinstance(basis.margin, Category):
                owners.setdefault(basis.margin, []).append(own)
    if not owners or fitter.problem.response.classes:
        return {}
    coefficients = np.zeros((len(owners), fitter.matrix.width))
    for row, columns in zip(coefficients, owners.values(), strict=True):
        for own in columns:
            row[own] = fit.coefficients[0, own]
    effects = fitter.matrix.products(fitter.matrix.linear(coefficients))
    weights, spreads = fitter.working.curvatures[0], {}
    postponed = [term.category for term in fitter.postponed]
    for category, effect in zip(owners, effects, strict=True):
        if category in postponed:
            # The other terms have also seen the group, and a new one goes without that too.
            effect = effect + fitter.working.rows.eta[0] - fitter.out_of_fold.rows.eta[0]
        variance = np.cov(effect, aweights=weights, ddof=0)
        # Few levels show their own spread poorly. This factor is close to that of Student's t.
        levels = category.width
        spreads[category] = float((variance * (levels + 2) / max(levels - 2, 1)) ** 0.5)
    return spreads
