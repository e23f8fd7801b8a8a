"""H and y together, a block at a time: what every pass of a fit runs over."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import TypeVar

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import KEPT_VALUES, Rows
from app.core.design.block import Block, Linear
from app.core.design.design import Design, block_rows_for
from app.core.design.finite import non_finite
from app.core.design.response import Response, linear_predictor
from app.core.errors import InvalidError
from app.core.families.family import Family
from app.core.families.fitted import Fitted, FittedValues
from app.core.formula.terms import INTERCEPT
from app.core.linalg.matrices import Matrix
from app.core.reports import Metrics
from app.core.table import Floats, Ints

Result = TypeVar("Result")


@dataclass(slots=True)
class ModelBlock:
    features: Block
    y: Floats
    weights: Floats | None
    offset: Floats | None

    @property
    def weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    def values_held(self) -> int:
        return self.features.values_held() + len(self.y)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def eta(self, by_slot: Floats) -> Floats:
        return linear_predictor(self.features, Linear(by_slot), self.offset)

    def scored(self, by_slot: Floats) -> Fitted:
        offset = 0.0 if self.offset is None else self.offset
        return Fitted(self.y, self.eta(by_slot), self.weights, offset)

    def take(self, rows: slice | Ints) -> "ModelBlock":
        weights = None if self.weights is None else self.weights[rows]
        offset = None if self.offset is None else self.offset[rows]
        return ModelBlock(self.features.take(rows), self.y[rows], weights, offset)


def model_block(
    design: Design, response: Response, rows: Batch, in_place: bool = False
) -> ModelBlock:
    return ModelBlock(
        design.block_in_place(rows) if in_place else design.block(rows, rows.size),
        response.observed(rows),
        response.weights_of(rows),
        response.offset_of(rows, rows.size),
    )


def model_blocks(
    design: Design, response: Response, batch: Batch, in_place: bool = False
) -> Iterator[ModelBlock]:
    most = design.rows_in_place if in_place and batch.is_run else design.block_rows
    # With many classes, η is wider than H.
    most = min(most, block_rows_for(response.family.outputs()))
    return (model_block(design, response, part, in_place) for part in batch.split(most))


def _kept(make: Callable[[Batch], Iterable[ModelBlock]]) -> Callable[[Batch], Iterable[ModelBlock]]:
    """Keeps each chunk's blocks if there is room, which is judged by the first of them."""
    kept: dict[int, list[ModelBlock]] = {}
    held: list[int] = []

    def blocks(batch: Batch) -> Iterable[ModelBlock]:
        if batch.chunk not in kept:
            first = next(others := iter(make(batch)))
            values = first.values_held() * batch.size // max(len(first.y), 1)
            if sum(held) + values > KEPT_VALUES:
                return chain(iter([first]), others)
            held.append(values)
            kept[batch.chunk] = [first, *others]
        return kept[batch.chunk]

    return blocks


@dataclass(frozen=True)
class ModelMatrix:
    design: Design
    response: Response
    rows: Rows
    # Whether blocks stay in memory from one pass to the next, as far as there is room.
    keeps: bool = False
    # Whether products may be taken with the columns where they lie. See `InPlaceBlock`.
    in_place: bool = False

    @property
    def intercept(self) -> bool:
        return self.design.terms[0] == INTERCEPT

    @cached_property
    def _for_products(self) -> Callable[[Batch], Iterable[ModelBlock]]:
        blocks = partial(model_blocks, self.design, self.response, in_place=self.in_place)
        return _kept(blocks) if self.keeps else blocks

    def map(self, measure: Callable[[ModelBlock], Result]) -> list[Result]:
        """What `measure` gives for each block that has rows. They are written out in full."""
        written = partial(model_blocks, self.design, self.response)
        blocks = written if self.in_place else self._for_products
        return self.rows.flat_map(
            lambda batch: [measure(block) for block in blocks(batch) if len(block.y)]
        )

    def total(self, measure: Callable[[ModelBlock], list[Floats]]) -> list[Floats]:
        """Adds up the new arrays that `measure` gives. The blocks serve for products alone."""
        blocks = self._for_products
        return self.rows.total(lambda batch: map(measure, blocks(batch)))

    def scores(self, by_slot: Floats) -> FittedValues:
        blocks, rows = self._for_products, self.rows
        source = rows, lambda batch: (one.scored(by_slot) for one in blocks(batch))
        return FittedValues([source], rows.size, self.intercept, log_target=self.response.log)

    def judge(self, family: Family, coefficients: Floats) -> tuple[Metrics, FittedValues]:
        """Of a model that was not fitted to these rows. An unknown level scores as the average."""
        scores = replace(self.scores(self.design.to_slots(coefficients)), sorts_all=True)
        scores = scores if family.quadratic else scores.kept(len(coefficients))
        metrics = family.metrics(scores)
        if metrics.cost is None or not math.isfinite(metrics.cost):
            raise self._non_finite()
        return metrics, scores

    def _non_finite(self) -> InvalidError:
        return non_finite([*self.design.terms, *self.response.terms], self.rows)

    def losses(
        self, family: Family, models: Sequence[Floats], checked: bool = True
    ) -> tuple[Floats, float]:
        """Each model's summed loss, and the rows' weight. `models` are coefficients of H."""
        by_slot = [self.design.to_slots(one) for one in models]

        def measure(block: ModelBlock) -> list[Floats]:
            each = [
                family.summed_loss(block.y, block.eta(one), block.weights)[0] for one in by_slot
            ]
            return [np.array([*each, block.weight])]

        [totals] = self.total(measure)
        if checked and not np.isfinite(totals[:-1]).any():
            raise self._non_finite()
        return totals[:-1], float(totals[-1])

    def cost(self, family: Family, coefficients: Floats) -> float:
        """The mean loss, whether or not it is finite."""
        [loss], weight = self.losses(family, [coefficients], checked=False)
        return float(loss / weight)

    def cross_products(
        self, coordinates: Matrix, weigh: Callable[[ModelBlock], Iterable[Floats]]
    ) -> list[Floats]:
        """The weighted mean of u·x·xᵀ for each u that `weigh` gives, with x = h·`coordinates`."""
        design = self.design
        # Few coordinates are quicker to form first.
        few = 2 * coordinates.shape[1] <= design.width and isinstance(coordinates, np.ndarray)
        by_slot = design.to_slots(coordinates.T) if few else None

        def measure(block: ModelBlock) -> list[Floats]:
            x = block.features if by_slot is None else Block(block.features.times(by_slot), [])
            grams = x.each_cross_products(map(block.weighted, weigh(block)))
            return [np.array(block.weight, float), *grams]

        weight, *pieces = self.total(measure)
        if not few:
            pieces = [coordinates.T @ (gram.T @ coordinates) for gram in design.grams(pieces)]
        return [piece / weight for piece in pieces]
