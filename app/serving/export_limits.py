"""Bounds on an imported model. A short document can describe a model that is vast once built."""

import math

import msgspec

from app.core.design.design import MAX_DENSE_LEVELS
from app.core.errors import InvalidError
from app.core.formula.factors import Category, Network, Number
from app.core.formula.featurizers import check_feature_count
from app.core.formula.terms import Term, feature_count, simple_factors, smooth_of
from app.core.model.predictor import Predictor

# The bounds grow with FITLINE_MAX_FEATURES, but a setting below the default does not shrink them.
USUAL_FEATURES = 5_000


class _Matrix(msgspec.Struct):
    shape: tuple[int, int]


class _Factor(msgspec.Struct):
    of: str = ""
    inputs: list["_Factor"] = []
    layers: list[_Matrix] = []
    margins: list["_Factor"] = []
    bases: list[_Matrix] = []


class _Term(msgspec.Struct):
    factors: list[_Factor]


class _Uncertainty(msgspec.Struct):
    root: _Matrix


class _Effects(msgspec.Struct):
    means: _Matrix
    spreads: _Matrix
    roots: _Matrix | None = None
    level_errors: _Matrix | None = None
    freedoms: _Matrix | None = None


class _PairShares(msgspec.Struct):
    axes: list[_Factor]
    shares: _Matrix


class _Distributions(msgspec.Struct):
    quantiles: _Matrix
    shares: _Matrix
    gaps: _Matrix
    texts: list[_Factor]
    percentiles: _Matrix | None = None
    codes: list[_Factor] = []
    pairs: list[_PairShares] = []


class _Identities(msgspec.Struct):
    combinations: _Matrix


class _Calibration(msgspec.Struct):
    quantiles: _Matrix


class _LaterError(msgspec.Struct):
    knots: _Factor
    sds: _Matrix
    by: list[_Factor] = []


class _Extrapolation(msgspec.Struct):
    later: _LaterError | None = None
    edges: list[msgspec.Raw] = []


class _Outline(msgspec.Struct):
    """The parts of a stored `Predictor` that state a size. Decoding skips all the others."""

    terms: list[_Term]
    shifted_coefficients: _Matrix
    coefficients: _Matrix
    uncertainty: _Uncertainty | None
    calibration: _Calibration | None = None
    level_effects: list[_Factor] = []
    components: list[msgspec.Raw] = []
    effects: _Effects | None = None
    distributions: _Distributions | None = None
    identities: _Identities | None = None
    table_shares: _Matrix | None = None
    extrapolation: _Extrapolation | None = None


def check_outline(predictor: bytes, max_features: int) -> None:
    """Checks the sizes that the document states, before any expression or matrix is decoded."""
    outline = msgspec.json.decode(predictor, type=_Outline)
    scale = max(max_features, USUAL_FEATURES)
    factors = [factor for term in outline.terms for factor in term.factors]
    if not any(factor.margins for factor in factors):
        check_feature_count(min(outline.shifted_coefficients.shape[1], 10**18) - 1, max_features)
    _bound("categories with an effect for each level", len(outline.level_effects), scale)
    _bound("pairs of such categories", len(outline.components), scale)
    factors += outline.level_effects
    factors += [inner for factor in factors for inner in (*factor.inputs, *factor.margins)]
    matrices = [outline.shifted_coefficients, outline.coefficients]
    matrices += [one for factor in factors for one in (*factor.layers, *factor.bases)]
    matrices += [outline.uncertainty.root] if outline.uncertainty else []
    if effects := outline.effects:
        matrices += [effects.means, effects.spreads, *filter(None, [effects.roots])]
        matrices += filter(None, [effects.level_errors, effects.freedoms])
    if trained := outline.distributions:
        matrices += [trained.quantiles, trained.shares, trained.gaps]
        matrices += [*filter(None, [trained.percentiles]), *(one.shares for one in trained.pairs)]
        factors += [*trained.texts, *trained.codes]
        factors += [axis for one in trained.pairs for axis in one.axes]
    matrices += [outline.identities.combinations] if outline.identities else []
    matrices += [outline.calibration.quantiles] if outline.calibration else []
    matrices += [outline.table_shares] if outline.table_shares else []
    if beyond := outline.extrapolation:
        _bound("ranges of inputs", len(beyond.edges), 4 * scale)
        matrices += [beyond.later.sds] if beyond.later else []
        factors += [beyond.later.knots, *beyond.later.by] if beyond.later else []
    entries = sum(math.prod(max(side, 1) for side in matrix.shape) for matrix in matrices)
    _bound("entries of matrices", entries, 3 * scale**2)
    _bound("terms and factors", len(outline.terms) + len(factors), 40 * scale)
    _bound("characters of expressions", sum(len(factor.of) for factor in factors), 500 * scale)


def check_sizes(predictor: Predictor, max_features: int) -> None:
    """Checks the sizes that the terms will have, before they are named or compiled."""
    scale = max(max_features, USUAL_FEATURES)
    terms = [term for term in predictor.terms if not smooth_of(term)]
    check_feature_count(min(feature_count(terms), 10**18) - 1, max_features)
    factors = {factor for term in terms for factor in term.factors} | set(simple_factors(terms))
    networks = [factor for factor in factors if isinstance(factor, Network)]
    slots = sum(map(_slots, terms))
    rows = len(predictor.shifted_coefficients) + len(
        predictor.uncertainty.root if predictor.uncertainty else ()
    )
    rows += len(predictor.identities.features) if predictor.identities else 0
    levels = [len(factor.levels) for factor in factors if isinstance(factor, Category)]
    _bound("inputs", len(predictor.inputs), 4 * scale)
    readings = [one.reading for one in predictor.inputs if one.reading]
    marks = (len(one.missing) + len(one.gaps) + len(one.kept) for one in readings)
    _bound("marks of gaps", max(marks, default=0), 10_000)
    _bound("classes", len(predictor.shifted_coefficients), scale)
    _bound("values of factors", sum(abs(factor.width) for factor in factors), 4 * scale)
    _bound("inputs of networks", sum(network.fan_in for network in networks), 4 * scale)
    _bound("layers of networks", sum(len(network.hidden) for network in networks), 100)
    _bound("pairs of levels", sum(count**2 for count in levels), 4 * scale**2)
    _bound("combinations of levels", slots, 50 * scale)
    _bound("weights on combinations of levels", rows * slots, 4 * scale**2)
    _check_smooths([term for term in predictor.terms if smooth_of(term)], rows, scale)
    _bound("multiplications", sum(t.width * len(t.factors) ** 2 for t in terms), 1_000 * scale)
    _bound("characters of names", sum(t.width * _longest_name(t) for t in terms), 10_000 * scale)


def _check_smooths(terms: list[Term], rows: int, scale: int) -> None:
    """`rows` is the number of sets of coefficients that are evaluated at the nodes."""
    smooths = [*filter(None, map(smooth_of, terms))]
    nodes = sum(max(one.nodes, math.prod(map(len, one.bases))) for one in smooths)
    _bound("smooths", len(smooths), 4 * scale)
    _bound("features of smooths", sum(one.width for one in smooths if one.bases), 4 * scale)
    _bound("nodes of smooths", nodes, 1_000 * scale)
    _bound("weights on nodes of smooths", rows * nodes, 2 * scale**2)
    if any(
        len(basis) > max(2 * basis.shape[1], one.width) for one in smooths for basis in one.bases
    ):
        raise ValueError("a smooth has more functions than its nodes or its features call for")
    _bound("characters of names", sum(t.width * _longest_name(t) for t in terms), 40_000 * scale)


def _slots(term: Term) -> int:
    """Counts a term's weights. Wide categories have one for every combination of their codes."""
    categories = [factor for factor in term.factors if isinstance(factor, Category)]
    width = math.prod(category.width for category in categories)
    if width <= MAX_DENSE_LEVELS:
        return term.width
    return term.width // width * math.prod(category.unknown + 1 for category in categories)


def _longest_name(term: Term) -> int:
    wide = [factor for factor in term.factors if not isinstance(factor, Number)]
    suffixes = sum(max(map(len, factor.suffixes()), default=0) for factor in wide)
    return suffixes + sum(len(label) + 1 for label, _ in term.labels)


def _bound(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InvalidError(
            "too_many_features",
            f"The model has more than {limit:,} {what}. The limit grows with FITLINE_MAX_FEATURES.",
        )
