"""Actual against predicted, and the metrics, for each level or range of a column."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from app.core.data.batches import Batch
from app.core.design.response import Response
from app.core.errors import InvalidError, blaming, quoted
from app.core.families.family import Family
from app.core.families.fitted import Fitted, FittedValues, joined
from app.core.formula.binding import bind
from app.core.formula.codes import is_named_as_code
from app.core.formula.expressions import Call, Expression, Name, band_names, column_names, evaluate
from app.core.formula.factors import Category
from app.core.formula.parser import parse
from app.core.formula.terms import categories
from app.core.model.evaluation_set import EvaluationSet
from app.core.model.predict import Predicting
from app.core.model.predictor import Predictor
from app.core.model.ranges import (
    MISSING,
    Range,
    even_cuts,
    level_at,
    level_name,
)
from app.core.reports import Metrics, Segment, finite
from app.core.table import (
    Column,
    ColumnType,
    Floats,
    Ints,
    Labels,
    Mask,
    Values,
    join_values,
    match_name,
    numbered,
)

PREDICTION = "prediction"
RANGES = 10
# A number with no more values than the days of a month gets a segment for each.
_FEW_VALUES = 31
MAX_SEGMENTS = 10_000
# Every row's linear predictor is held in memory, with one value for each output.
MAX_VALUES = 20_000_000


@dataclass(frozen=True)
class Grouping:
    """What `by` asks for. `of` is None for the prediction."""

    of: Expression | None = None
    type: ColumnType = "number"
    # `has_levels` says whether each value is a segment, however many there are.
    has_levels: bool = False

    @property
    def columns(self) -> list[str]:
        return column_names(self.of) if self.of else []


def grouping_of(by: str, predictor: Predictor, columns: Mapping[str, Column]) -> Grouping:
    if by.strip() == PREDICTION:
        return Grouping()
    with blaming("by"):
        if name := match_name(by, columns):
            return Grouping(Name(name), columns[name].type, has_levels(predictor, columns[name]))
        match parse(by):
            case Call("category", (inner,)):
                forced = True
            case inner:
                forced = False
        of, kind = bind(inner, columns)
    if not column_names(of):
        raise InvalidError("invalid_expression", f"{quoted(by)} names no column.", "by")
    is_code = isinstance(of, Name) and has_levels(predictor, columns[of.name])
    return Grouping(of, kind, forced or is_code or bool(band_names(of)))


def has_levels(predictor: Predictor, column: Column) -> bool:
    """Whether a column's values are labels, such as zip codes, and not amounts."""
    if column.type == "text" or (column.whole and is_named_as_code(column.name)):
        return True
    used = [one.of for one in categories(predictor.terms)]
    used += [table.of for table in predictor.level_effects]
    name = match_name(column.name, [of.name for of in used if isinstance(of, Name)])
    # A measure such as a weight in carats may have an effect for each value beside its curve.
    is_measure = not column.whole and any(
        x.name == name and x.min is not None for x in predictor.inputs
    )
    return name is not None and not is_measure


def actual_and_predicted(response: Response, rows: Fitted) -> tuple[Floats, Floats]:
    """Each row's target and prediction in the target's units, or for each class in turn."""
    values, probabilities = response.predict(rows.eta)
    if probabilities is None:
        return (np.exp(rows.y) if response.log else rows.y)[None], np.asarray(values, float)[None]
    # Adding 0·y keeps an absent target NaN.
    actual = (rows.y == np.arange(len(probabilities))[:, None]) + 0 * rows.y
    return (actual[1:], probabilities[1:]) if len(actual) == 2 else (actual, probabilities)


def rounded_for_ties(predictions: Floats) -> Floats:
    """Rounds to 40 bits, as the predictions of equal rows may differ in their last digits."""
    fractions, exponents = np.frexp(predictions)
    return np.asarray(np.ldexp(np.rint(fractions * 2.0**40), exponents - 40))


@np.errstate(all="ignore")
def segments_of(
    predicting: Predicting,
    evaluation_set: EvaluationSet,
    grouping: Grouping,
    family: Family | None,
    interval: float | None = None,
) -> list[Segment]:
    """Takes one pass over the rows. `family` gives the metrics, and is None without a target."""
    predictor, response = predicting.predictor, predicting.predictor.response
    if evaluation_set.rows.size > (most := MAX_VALUES // len(predictor.coefficients)):
        detail = f"`by` takes at most {most:,} rows for this model. Pick fewer with `filter`."
        raise InvalidError("too_many_rows", detail, "by")

    def measure(batch: Batch) -> list[tuple[Fitted, Values, Mask]]:
        if not batch.size:
            return []
        rows, covered = evaluation_set.fitted(batch), np.zeros(0, np.bool_)
        if family and interval is not None:
            covered = predicting.predict(batch, batch.size, interval).covers(batch[response.target])
        keys = evaluate(grouping.of, batch) if grouping.of else _predictions(response, rows)
        return [(rows, keys, covered)]

    pieces, each_keys, each_covered = zip(*evaluation_set.rows.flat_map(measure), strict=True)
    rows, covered = joined(pieces), np.concatenate(each_covered)
    names, codes = _segment_codes(join_values(each_keys), grouping)
    order, sizes = codes.argsort(kind="stable"), np.bincount(codes)
    # Once the rows are sorted, each segment is a slice, and one sum gives every segment's means.
    rows, covered = rows.take(order), covered[order] if len(covered) else covered
    names, sizes = [*compress(names, sizes)], sizes[sizes > 0]
    starts = sizes.cumsum() - sizes
    weights = np.add.reduceat(rows.weighted(np.ones(len(order))), starts)
    actual, predicted = (
        (np.add.reduceat(rows.weighted(values), starts, axis=1) / weights).T.tolist()
        for values in actual_and_predicted(response, rows)
    )

    def metrics_of(places: slice, family: Family) -> Metrics:
        segment_rows = rows.take(places)
        metrics = family.metrics(
            FittedValues.of(segment_rows, evaluation_set.rows, predictor.intercept, response.log)
        )
        if len(covered):
            metrics = metrics.model_copy(update={"coverage": float(covered[places].mean())})
        return metrics

    return [
        Segment(
            segment=names[k],
            rows=size,
            actual=_reported(response, actual[k]) if family else None,
            predicted=_reported(response, predicted[k]),
            metrics=metrics_of(slice(start, start + size), family) if family else None,
        )
        for k, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True))
    ]


def _predictions(response: Response, rows: Fitted) -> Values:
    """Past two classes there is no one number to order the rows by, so the class stands in."""
    if len(response.labels) > 2:
        return Labels(np.asarray(response.predict(rows.eta)[0], np.intp), response.label_names)
    return rounded_for_ties(actual_and_predicted(response, rows)[1][0])


def _reported(response: Response, means: list[float]) -> float | dict[str, float] | None:
    return dict(zip(response.label_names, means, strict=True)) if means[1:] else finite(means[0])


def _segment_codes(keys: Values, grouping: Grouping) -> tuple[list[str], Ints]:
    """The segments' names in order, with gaps last, and each row's place among them."""
    if not isinstance(keys, Labels):
        keys = np.where(np.isfinite(keys), keys, np.nan)
        ordered = np.sort(keys[~np.isnan(keys)])
        few = _FEW_VALUES if grouping.of else 0
        if not grouping.has_levels and np.count_nonzero(np.diff(ordered)) + 1 > few:
            cuts = even_cuts(ordered, RANGES)
            names = [*_range_names(ordered, cuts.tolist(), grouping), MISSING]
            codes: Ints = ordered[cuts].searchsorted(keys, "right")
            return names, np.where(np.isnan(keys), len(cuts) + 1, codes).astype(np.int16)
    distinct, codes = numbered(keys)
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:MAX_SEGMENTS].tolist()
    levels = {code: level_at(distinct, code) for code in commonest}
    shown = sorted(levels, key=lambda code: (levels[code] is None, levels[code]))
    places = np.full(len(distinct), len(shown), np.int16)
    places[shown] = np.arange(len(shown))
    spelled = Category(grouping.of or Name(""), grouping.type).spell_level
    return [*(spelled(levels[code]) for code in shown), "(other)"], places[codes]


def _range_names(ordered: Floats, cuts: list[int], grouping: Grouping) -> Iterator[str]:
    for start, stop in pairwise([0, *cuts, len(ordered)]):
        if grouping.of and start < stop and ordered[start] == ordered[stop - 1]:
            yield level_name(float(ordered[start]), grouping.type)
        else:
            yield Range.of(ordered, start, stop, grouping.type).name(grouping.type)
