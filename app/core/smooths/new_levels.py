"""Estimates the error that a new level of a shrunk category adds to a row's η."""

import numpy as np

from app.core.formula.factors import Category
from app.core.smooths.sample_fit import SampleFit, SampleFitter


def level_spreads(fitter: SampleFitter, fit: SampleFit) -> dict[Category, float]:
    """For each category, the standard deviation of its random effects and its interactions."""
    owners: dict[Category, list[slice]] = {}
    for term, term_columns in zip(fit.terms, fit.columns, strict=True):
        for basis in term.bases:
            if isinstance(basis.margin, Category):
                owners.setdefault(basis.margin, []).append(term_columns)
    if not owners or fitter.problem.response.classes:
        return {}
    coefficients = np.zeros((len(owners), fitter.matrix.width))
    for row, columns in zip(coefficients, owners.values(), strict=True):
        for term_columns in columns:
            row[term_columns] = fit.coefficients[0, term_columns]
    effects = fitter.matrix.products(fitter.matrix.linear(coefficients))
    weights, spreads = fitter.working.curvatures[0], {}
    postponed = [term.category for term in fitter.postponed]
    for category, effect in zip(owners, effects, strict=True):
        if category in postponed:
            # The other terms were fitted to the group's rows too, so a new group also has their
            # out-of-fold error.
            effect = effect + fitter.working.rows.eta[0] - fitter.out_of_fold.rows.eta[0]
        variance = np.cov(effect, aweights=weights, ddof=0)
        # The variance of few levels is itself uncertain. This factor widens it about as much as
        # Student's t would.
        levels = category.width
        spreads[category] = float((variance * (levels + 2) / max(levels - 2, 1)) ** 0.5)
    return spreads
