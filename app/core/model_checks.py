"""Whether a predictor's pieces fit together, as those of an imported one might not."""

from app.core.errors import InvalidError
from app.core.features.binding import bind
from app.core.features.expressions import Expression, column_names
from app.core.features.factors import Category, Network, Number, Spline
from app.core.features.terms import (
    feature_count,
    simple_factors,
)
from app.core.model import Goal, Predictor
from app.core.table import Column


def check_predictor(predictor: Predictor) -> None:
    """Raises ValueError, with the reason."""
    _check_shapes(predictor)
    for term in predictor.terms:
        wide = [factor for factor in term.factors if not isinstance(factor, Number)]
        if sum(suffixed for _, suffixed in term.labels) != len(wide):
            raise ValueError("a term's labels do not fit its factors")
        if any(isinstance(factor, Network) and not factor.layers for factor in wide):
            raise ValueError("a network has no layers")
    try:
        _check_factors(predictor)
        _check_filter(predictor.goal)
    except InvalidError as error:
        raise ValueError(error.detail) from None


def _check_shapes(predictor: Predictor) -> None:
    width, classes = feature_count(predictor.terms), predictor.goal.classes
    outputs = [1] if classes is None else [len(classes.levels) - 1, len(classes.levels)]
    shape, uncertainty = predictor.weights.shape, predictor.uncertainty
    if (
        not width
        or shape[0] not in outputs
        or {shape, predictor.coefficients.shape} != {(shape[0], width)}
    ):
        raise ValueError("the weights do not fit the terms and the classes")
    if classes is not None and (len(classes.known) < 2 or None in classes.levels or uncertainty):
        raise ValueError("a classifier needs two classes or more, and has no intervals")
    if uncertainty and uncertainty.root.shape[1] != width:
        raise ValueError("the uncertainty does not fit the terms")


def _check_factors(predictor: Predictor) -> None:
    columns = {one.name: Column(one.name, one.type) for one in predictor.inputs}
    if len(columns) != len(predictor.inputs):
        raise ValueError("two inputs share a name")
    levels: dict[Expression, object] = {}
    for factor in set(simple_factors(predictor.terms)):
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


def _check_filter(goal: Goal) -> None:
    columns = {one.name: Column(one.name, one.type) for one in goal.filter_inputs}
    if goal.filter is not None and bind(goal.filter, columns)[1] == "text":
        raise ValueError("the filter is not a condition")
