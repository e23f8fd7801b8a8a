"""A run's target, task, weights and offset, checked against the table's columns."""

from dataclasses import replace

from app.core.errors import InvalidError, blaming, quoted
from app.core.families.binomial import Binomial
from app.core.families.gaussian import Gaussian
from app.core.formula import featurizers
from app.core.formula.binding import Columns, bind_number, find_column, refuse_strays
from app.core.formula.expressions import Name
from app.core.formula.factors import Category
from app.core.problem.response import Response, label_number
from app.core.problem.support import check_column
from app.core.reports import Task
from app.core.spec import (
    RunSpec,
)
from app.core.table import Column


def plan_response(request: RunSpec, columns: Columns) -> Response:
    with blaming("target"):
        target = find_column(request.target, columns)
        if request.task != "classification":
            refuse_strays(target, '"task": "classification"')
    discrete = default_task(target) == "classification"
    if request.positive_class is not None:
        discrete |= label_number(request.positive_class) in (target.min, target.max)
    classifies = request.task == "classification" or (
        not (request.task or request.family) and discrete
    )
    if target.type == "text" and not classifies:
        raise InvalidError(
            "invalid_target",
            f'The target {quoted(target.name)} is text, so it needs "task": "classification", '
            "and no `family`.",
            "family" if request.family else "task",
        )
    response = Response(
        target.name,
        target.type,
        # For classes, until the rows say how many there are.
        Binomial() if classifies else request.family or Gaussian(),
        log=request.target_transform == "log",
        classes=Category(Name(target.name), target.type) if classifies else None,
        target_reading=target.reading,
    )
    if request.filter is None:
        check_column(response, target)
    if request.weights is not None:
        with blaming("weights"):
            weights = find_column(request.weights, columns)
            response = replace(response, weights=_weights(weights), weights_reading=weights.reading)
    if request.offset is not None:
        with blaming("offset"):
            offset = bind_number(featurizers.expression_of(request.offset, columns), columns)
            response = replace(response, offset=offset)
            if target.name in response.offset_inputs:
                raise target_as_input(target.name)
    return response


def default_task(target: Column) -> Task:
    return "classification" if target.type == "text" or target.is_flag else "regression"


def target_as_input(target: str, field: str | None = None) -> InvalidError:
    detail = f"The target {quoted(target)} cannot be an input too."
    return InvalidError("target_as_input", detail, field)


def _weights(column: Column) -> str:
    refuse_strays(column)
    if column.type not in ("number", "boolean"):
        raise InvalidError(
            "invalid_weights",
            f"Weights must be numbers, but {quoted(column.name)} is {column.type}.",
        )
    return column.name
