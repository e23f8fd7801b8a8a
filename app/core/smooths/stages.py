"""The order of a sample's fits: the main effects, any bands, the search, and the final fits."""

from collections.abc import Generator, Iterator, Sequence
from itertools import filterfalse

import numpy as np

from app.core.formula.smooth import Smooth
from app.core.request.spec import Automatic, RunSpec
from app.core.smooths import tuning
from app.core.smooths.bands import banded
from app.core.smooths.catalogue import Catalogue
from app.core.smooths.sample_fit import SampleFit, SampleFitter
from app.core.smooths.search import Search
from app.core.smooths.terms import SmoothTerm


def sample_fits(
    spec: RunSpec, fitter: SampleFitter, catalogue: Catalogue, named: Sequence[Smooth]
) -> Iterator[SampleFit]:
    """Yields the sample's fits in turn, from the parametric terms alone to the final model."""
    yield fitter.fit
    terms = _initial_terms(
        fitter, catalogue, [smooth for smooth in named if len(smooth.margins) == 1]
    )
    if not isinstance(spec.featurizer, Automatic):
        if fitter.groups and any(map(fitter.groups.is_nested, terms)):
            # The run has a random effect of the groups, which already allows for their dependence.
            fitter.groups = None
        yield from _main_effect_fits(fitter, terms)
        catalogue.learn_effects(fitter.fit, multiply=fitter.family.link != "logit")
        if any(len(smooth.margins) > 1 for smooth in named):
            yield fitter.refit(
                terms := _initial_terms(fitter, catalogue, named), tuning.REML_UPDATES
            )
    else:
        terms = yield from _search_fits(spec, spec.featurizer, fitter, catalogue, terms)
    last_loss = fitter.loss
    if spec.monotone and fitter.fit.posterior.system.columns > tuning.COARSE_FEATURES:
        yield _coarse_fit(fitter, terms)
    for _ in range(tuning.MAX_FINAL_FITS):
        yield fitter.refit(terms, tuning.REML_UPDATES, final=True)
        if fitter.loss >= (1 - tuning.FINAL_GAIN) * last_loss:
            return
        last_loss = fitter.loss


def _coarse_fit(fitter: SampleFitter, terms: list[SmoothTerm]) -> SampleFit:
    """A constrained fit with few features, as active constraints cost the cube of their number.

    Where the rows contradict the constraints, this fit shrinks the terms that are held flat, so
    that they get few features in the final fit. Otherwise the earlier variances are restored,
    because this fit has too little detail to estimate them.
    """
    before = {term: term.variances for term in terms}
    fit = fitter.refit(
        terms, 2 * tuning.REML_UPDATES, final=True, max_features=tuning.COARSE_FEATURES
    )
    active = len(fitter.constraint.active) if fitter.constraint else 0
    if active < tuning.CONTRADICTED_SHARE * tuning.COARSE_FEATURES:
        for term, variances in before.items():
            term.variances = variances
    return fit


def _initial_terms(
    fitter: SampleFitter, catalogue: Catalogue, smooths: Sequence[Smooth]
) -> list[SmoothTerm]:
    """The terms of these smooths. New ones start with equal shares of the variance."""
    terms = [term for smooth in smooths if (term := catalogue.term(smooth.margins)).parts]
    for term in (term for term in terms if not term.variances.any()):
        term.variances = np.full(len(term.parts), fitter.unit / len(terms) / len(term.parts))
    return terms


def _main_effect_fits(fitter: SampleFitter, terms: list[SmoothTerm]) -> Iterator[SampleFit]:
    """Fits the main effects, and again if that changes the IRLS weights or design effects."""
    if fitter.working.family.quadratic and not fitter.groups:
        yield fitter.refit(terms, 2 * tuning.REML_UPDATES)
    else:
        yield fitter.refit(terms, tuning.REML_UPDATES)
        yield fitter.refit(terms if fitter.groups else fitter.fit.terms, tuning.REML_UPDATES)


def _search_fits(
    spec: RunSpec,
    auto: Automatic,
    fitter: SampleFitter,
    catalogue: Catalogue,
    inputs: list[SmoothTerm],
) -> Generator[SampleFit, None, list[SmoothTerm]]:
    """Yields the fits of `auto`, and returns the terms that it chose."""
    # A number that is read as a category would refuse its new values, unless they are averaged.
    takes_codes = spec.unknown_category == "average" and not auto.bands
    codes = catalogue.codes(spec.signs) if takes_codes else []
    if fitter.groups and not spec.absorb:
        is_nested = fitter.groups.is_nested
        whole = map(catalogue.with_all_levels, filter(is_nested, codes))
        fitter.postponed = [*filter(is_nested, inputs), *filter(None, whole)]
        inputs, codes = [*filterfalse(is_nested, inputs)], [*filterfalse(is_nested, codes)]
        for term in fitter.postponed:
            term.variances = np.full(len(term.parts), fitter.unit)
    yield from _main_effect_fits(fitter, inputs)
    if auto.bands:
        fitter.keeps_all = True
        yield fitter.refit(inputs, tuning.REML_UPDATES, final=True)
        bands = banded(fitter, inputs, auto.bands, penalizes_edges=not auto.pairs)
        catalogue = Catalogue(fitter.problem.rows, fitter.sample)
        yield fitter.refit(
            inputs := _initial_terms(fitter, catalogue, bands), 2 * tuning.REML_UPDATES
        )
    catalogue.learn_effects(fitter.fit, multiply=fitter.family.link != "logit")
    max_pairs = (auto.pairs or 0) if auto.bands else auto.pairs
    search = Search(fitter, catalogue, inputs, max_pairs, codes)
    for tried in search.rounds():
        yield fitter.refit(tried, tuning.REML_UPDATES)
    fitter.keeps_all = True
    return search.chosen() + fitter.postponed
