"""Estimates the memory that a model holds, and the time and answer size that each row takes."""

from dataclasses import dataclass
from typing import NamedTuple

from app.core.formula.expressions import walk
from app.core.formula.factors import Category, Spline
from app.core.formula.terms import networks_in, simple_factors
from app.core.model.predictor import Predictor

NUMBER_BYTES = 25


class Cost(NamedTuple):
    """The nanoseconds that something takes, and the bytes that it adds to an answer."""

    nanoseconds: int
    answer_bytes: int


@dataclass(frozen=True)
class Footprint:
    """A model's memory and costs. Times are in nanoseconds, and need only be roughly right."""

    memory_bytes: int
    call_time: int
    row_time: int
    interval_row_time: int
    row_bytes: int
    # `by_feature` is the cost of explaining one row by feature.
    by_feature: Cost


def footprint(predictor: Predictor) -> Footprint:
    design, labels = predictor.design, predictor.response.labels
    factors = set(simple_factors(predictor.terms))
    networks = networks_in(predictor.terms)
    network_size = sum(layer.size for network in networks for layer in network.layers)
    root_rows = len(predictor.uncertainty.root) if predictor.uncertainty else 0
    outputs, computed = max(len(labels), 1), design.values_a_row
    nodes = sum(1 for factor in factors for _ in walk(factor.of))
    names = sum(map(len, predictor.names))
    tables = predictor.level_effects
    nodes += 4 * len(tables)
    # Text levels are held as strings in a dict, and numeric levels in arrays.
    levels = sum(table.unknown * (190 if table.type == "text" else 60) for table in tables)
    levels += sum(labels.nbytes for one in predictor.components for labels in one.labels)

    values = (2 * outputs + root_rows) * (design.width + design.slots) + network_size
    values += sum(25 * f.width**2 for f in factors if isinstance(f, Spline))
    values += sum(f.width**2 for n in networks for f in n.inputs if isinstance(f, Category))
    if predictor.effects and predictor.effects.roots is not None:
        values += predictor.effects.roots.size
    if predictor.extrapolation and predictor.extrapolation.later:
        values += predictor.extrapolation.later.sds.size
    values += predictor.calibration.quantiles.size if predictor.calibration else 0
    if (trained := predictor.distributions) and trained.percentiles is not None:
        values += trained.percentiles.size + sum(pair.shares.size for pair in trained.pairs)
    values += sum(basis.size for smooth, _ in design.smooths for basis in smooth.bases)
    # A smooth's nodes are only numbers in a table, so they do not count as objects.
    slots = design.slots + sum(one.width - one.nodes for one, _ in design.smooths)
    objects = slots + nodes + sum(len(term.factors) + 1 for term in predictor.terms)
    return Footprint(
        memory_bytes=50_000 + 8 * values + 500 * objects + 2 * names + levels,
        call_time=2_000 * (nodes + len(predictor.inputs)) + 50 * computed + network_size,
        row_time=computed * (2 + outputs // 8) + network_size // 4 + 20 * nodes + 60 * outputs,
        interval_row_time=root_rows * (computed // 2 + 10) + 100,
        row_bytes=NUMBER_BYTES * (outputs + 2) + max(map(len, map(str, labels)), default=0),
        by_feature=Cost(
            150 * slots * outputs,
            (NUMBER_BYTES * design.width + names) * (outputs if outputs > 2 else 1)
            + sum(NUMBER_BYTES + len(table.name) for table in tables),
        ),
    )


def cost_by_effect(whole: Footprint, names: list[str], classes: int) -> Cost:
    """The cost of explaining one row by the effects that have these names."""
    sets = classes if classes > 2 else 1
    return Cost(
        2 * whole.row_time + 150 * len(names) * sets,
        (NUMBER_BYTES * len(names) + sum(map(len, names))) * sets,
    )
