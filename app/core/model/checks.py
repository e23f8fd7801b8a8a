"""Checks that a predictor's parts fit together, which those of an imported one might not."""

from collections.abc import Sequence

from app.core.errors import InvalidError
from app.core.families import NamedFamily, family_of_classes
from app.core.formula.binding import bind
from app.core.formula.expressions import Expression, Name, column_names
from app.core.formula.factors import Category, Network, Number, Spline
from app.core.formula.knots import Knots
from app.core.formula.terms import (
    feature_count,
    simple_factors,
    smooth_of,
)
from app.core.model.distributions import BINS, Distributions, numeric_names
from app.core.model.effects import groups_of
from app.core.model.predictor import Predictor
from app.core.reports import Input
from app.core.table import Column


def check_predictor(predictor: Predictor) -> None:
    """Raises ValueError with the reason if the predictor is inconsistent."""
    _check_smooths(predictor)
    _check_shapes(predictor)
    _check_statistics(predictor)
    for term in predictor.terms:
        wide = [factor for factor in term.factors if not isinstance(factor, Number)]
        if sum(suffixed for _, suffixed in term.labels) != len(wide):
            raise ValueError("a term's labels do not fit its factors")
        if any(isinstance(factor, Network) and not factor.layers for factor in wide):
            raise ValueError("a network has no layers")
    try:
        _check_factors(predictor)
        _check_level_effects(predictor)
        _check_response(predictor)
    except InvalidError as error:
        raise ValueError(error.detail) from None


def _check_smooths(predictor: Predictor) -> None:
    for term in predictor.terms:
        if smooth := smooth_of(term):
            if (
                len(term.factors) > 1
                or not smooth.width
                or bool(smooth.category) == bool(smooth.bases)
            ):
                raise ValueError("a smooth is multiplied, or its bases do not fit its inputs")
            if not all(
                one.knots if isinstance(one, Knots) else not one.skip_first
                for one in smooth.margins
            ):
                raise ValueError("a smooth lacks knots, or one of its levels")


def _check_shapes(predictor: Predictor) -> None:
    width, family = feature_count(predictor.terms), predictor.response.family
    shape, uncertainty = predictor.shifted_coefficients.shape, predictor.uncertainty
    if (
        not width
        or shape[0] not in (family.outputs(False), family.outputs(True))
        or {shape, predictor.coefficients.shape} != {(shape[0], width)}
    ):
        raise ValueError("the coefficients do not fit the terms and the classes")
    if (identities := predictor.identities) and (
        identities.combinations.shape != (len(identities.features), width)
        or max(identities.features, default=width) >= width
    ):
        raise ValueError("the identities do not fit the terms")
    if predictor.calibration and predictor.response.classes:
        raise ValueError("only a regression has a calibration")
    if uncertainty and not family.quadratic:
        raise ValueError("only least squares has such an uncertainty")
    if uncertainty and uncertainty.root.shape[1] != width:
        raise ValueError("the uncertainty does not fit the terms")


def _check_statistics(predictor: Predictor) -> None:
    effects, trained = predictor.effects, predictor.distributions
    if effects is None and trained is None:
        return
    if effects is None or trained is None:
        raise ValueError("the effects and the distributions come together")
    (outputs, width), groups = predictor.coefficients.shape, groups_of(predictor.design)
    errors, freedoms, degrees = effects.level_errors, effects.freedoms, effects.effect_degrees
    entries = sum(len(effects.rooted(group)) ** 2 for group in groups)
    if (
        (effects.means.shape, effects.spreads.shape) != ((1, width), (outputs, len(groups)))
        or (effects.spreads < 0).any()
        or (effects.roots is not None and effects.roots.shape != (outputs, entries))
        or (errors is None) != (freedoms is None)
        or (errors is not None and (len(errors) != outputs or errors.shape[1] >= width))
        or (freedoms is not None and freedoms.shape != (1, len(groups)))
        or (degrees is not None and (degrees.shape != (1, len(groups)) or (degrees < 0).any()))
        or (effects.classical and predictor.design.smooths)
        or (effects.classical and predictor.uncertainty is None)
    ):
        raise ValueError("the effects do not fit the terms")
    count, by_input = len(numeric_names(predictor.inputs)), trained.categories(predictor.terms)
    texts = {Name(one.name) for one in predictor.inputs if one.type == "text"}
    shares = [*trained.shares.flat, *trained.gaps.flat]
    shares += [share for one in by_input.values() for share in one.shares]
    if (
        (trained.quantiles.shape, trained.shares.shape) != ((count, BINS + 1), (count, BINS))
        or trained.gaps.shape != (1, len(predictor.inputs))
        or (trained.quantiles[:, 1:] < trained.quantiles[:, :-1]).any()
        or not all(0 <= share <= 1 + 1e-9 for share in shares)
        or not _summaries_fit(trained, predictor.inputs)
        or not texts <= by_input.keys()
        or not all(one.of in texts and one.type == "text" for one in trained.texts)
    ):
        raise ValueError("the distributions do not fit the inputs")


def _summaries_fit(trained: Distributions, inputs: Sequence[Input]) -> bool:
    types: dict[Expression, str] = {Name(one.name): one.type for one in inputs}
    axes = [*trained.codes, *(axis for pair in trained.pairs for axis in pair.axes)]
    values = trained.percentiles
    return all(types.get(axis.of) == axis.type and axis.levels for axis in axes) and (
        values is None or (len(values) == len(trained.quantiles) and values.shape[1] > 0)
    )


def _check_factors(predictor: Predictor) -> None:
    columns = _columns_of(predictor.inputs)
    if len(columns) != len(predictor.inputs):
        raise ValueError("two inputs share a name")
    levels: dict[Expression, object] = {}
    factors = set(simple_factors(predictor.terms))
    if beyond := predictor.extrapolation:
        factors.update(Number(Name(one.name)) for one in beyond.edges)
        factors.update([beyond.later.knots, *beyond.later.by] if beyond.later else [])
    for factor in factors:
        bound, kind = bind(factor.of, columns, stored=True)
        is_text = isinstance(factor, Category) and factor.type == "text"
        if (kind == "text") != is_text or column_names(bound) != column_names(factor.of):
            raise ValueError("a factor does not fit the inputs")
        if not isinstance(factor, Number) and not column_names(bound):
            raise ValueError("a factor names no input")
        if isinstance(factor, Spline) and not factor.knots:
            raise ValueError("a spline has no knots")
        if (
            isinstance(factor, Category)
            and levels.setdefault(factor.of, factor.levels) != factor.levels
        ):
            raise ValueError("two categories of one input differ in their levels")


def _check_level_effects(predictor: Predictor) -> None:
    columns = _columns_of(predictor.inputs)
    for table in predictor.level_effects:
        table.check()
        bound, kind = bind(table.of, columns, stored=True)
        names = column_names(bound)
        if (
            (kind == "text") != (table.type == "text")
            or not names
            or names != column_names(table.of)
        ):
            raise ValueError("the effects of some levels do not fit the inputs")
        if len(predictor.coefficients) > 1:
            raise ValueError("the effects of levels are for a model of one output")
    sizes = dict(enumerate(table.unknown for table in predictor.level_effects))
    for one in predictor.components:
        if [sizes.get(place) or -1 for place in one.tables] != [*map(len, one.labels)]:
            raise ValueError("the components do not fit the effects of levels")


def _check_response(predictor: Predictor) -> None:
    response, family = predictor.response, predictor.response.family
    if classes := response.classes:
        count = len(set(response.labels))
        fits = 2 <= count == len(classes.levels) and family == family_of_classes(
            count, getattr(family, "threshold", None)
        )
        fits &= (classes.of, classes.type) == (Name(response.target), response.type)
    else:
        fits = response.type != "text" and isinstance(family, NamedFamily) and not family.estimates
    if response.swapped and len(response.labels) != 2:
        raise ValueError("only two classes can be swapped")
    if not fits or (response.log and family.link != "identity"):
        raise ValueError("the target does not fit its family or its classes")
    if response.offset and (
        len(predictor.coefficients) > 1 or not _is_number(response.offset, predictor.inputs)
    ):
        raise ValueError("the offset does not fit the inputs")


def _is_number(expression: Expression, inputs: Sequence[Input]) -> bool:
    bound, kind = bind(expression, _columns_of(inputs))
    return bound == expression and kind != "text"


def _columns_of(inputs: Sequence[Input]) -> dict[str, Column]:
    return {one.name: Column(one.name, one.type) for one in inputs}
