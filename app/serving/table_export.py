"""A model as one CSV table of levels, bands and knots, which may be scaled as a scorecard."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from app.cancellation import raise_if_cancelled
from app.core.errors import InvalidError
from app.core.formula.expressions import band_names, spell, spell_number
from app.core.model.explain import Explaining
from app.core.model.lookup import MAX_AXES, Axis, Layout, Table, not_a_table
from app.core.model.lookup_shares import table_shares
from app.core.table import Floats
from app.serving.csv_text import CsvWriter
from app.tables import format_timestamp

MAX_ROWS = 5_000_000
_SUFFIXES = ["", *(f"_{number}" for number in range(2, MAX_AXES + 1))]
_NUMBERS = ("contribution", "factor", "share", "points", "minimum", "maximum")


@dataclass(frozen=True)
class Scorecard:
    """The score is `base_points` − `points`·log₂(`base_odds` · the positive class's odds)."""

    points: float
    base_points: float = 600
    base_odds: float = 50

    def of_effect(self, log_odds: Floats) -> Floats:
        return 0.0 - self.points / math.log(2) * log_odds

    def of_baseline(self, log_odds: Floats) -> Floats:
        return self.base_points + self.of_effect(log_odds + math.log(self.base_odds))


@np.errstate(all="ignore")
def export_table(explaining: Explaining, scorecard: Scorecard | None) -> bytes:
    response, layout = explaining.predictor.response, Layout(explaining.predictor)
    if scorecard and len(response.labels) != 2:
        detail = "`points` makes a scorecard, which needs a model of two classes."
        raise InvalidError("invalid_request", detail, "points")
    is_multiclass = len(response.labels) > 2
    if sum(table.size for table in layout.tables) * len(explaining.by_class()) > MAX_ROWS:
        raise not_a_table(f"it would have more than {MAX_ROWS:,} rows")

    names = ["effect", *(f"level{suffix}" for suffix in _SUFFIXES), "contribution"]
    names += ["factor"] * (response.log or response.family.link != "identity") + ["share"]
    names += ["points"] * bool(scorecard) + ["class"] * is_multiclass
    names += ["part"] * (len(layout.tables) > len(explaining.effect_names))
    depth = max((len(table.axes) for table in layout.tables), default=1)
    names += [name + suffix for suffix in _SUFFIXES[:depth] for name in ("input", "kind")]
    names += ["offset"] * bool(response.offset)
    names += [name for name in ("minimum", "maximum") if getattr(response, name) is not None]
    schema = pa.schema([(one, pa.float64() if one in _NUMBERS else pa.string()) for one in names])

    sink = io.BytesIO()
    writer = CsvWriter(sink, schema)
    for columns in _pieces(explaining, layout, scorecard):
        raise_if_cancelled()
        size = len(columns["contribution"])
        columns["factor"] = np.exp(columns["contribution"])
        arrays = [_array(columns.get(one.name), one.type, size) for one in schema]
        writer.write_batch(pa.record_batch(arrays, schema=schema))
    return sink.getvalue()


def _pieces(
    explaining: Explaining, layout: Layout, scorecard: Scorecard | None
) -> Iterator[dict[str, Any]]:
    """The columns of the baseline's row and of each table, class by class."""
    predictor, means = explaining.predictor, explaining.decomposition.means
    response, shares = predictor.response, [*table_shares(predictor, layout.tables)]
    labels = response.label_names if len(response.labels) > 2 else [""]
    for label, (baseline, effects) in zip(labels, explaining.by_class(), strict=True):
        values = np.array([baseline])
        yield {
            "effect": "baseline",
            "contribution": values,
            "share": np.ones(1),
            "points": scorecard and scorecard.of_baseline(values),
            "class": label,
            "offset": response.offset and spell(response.offset),
            "minimum": np.array([response.minimum], float),
            "maximum": np.array([response.maximum], float),
        }
        effect, part, weights = -1, 0, means[:0]
        for table, share in zip(layout.tables, shares, strict=True):
            if table.effect != effect:
                effect, part = table.effect, 0
                weights = effects[:, [effect]].toarray().ravel()
            part += 1
            values = layout.contributions(table, weights, means)
            yield _level_columns(table) | {
                "effect": explaining.effect_names[effect],
                "part": str(part),
                "contribution": values,
                "share": share,
                "points": scorecard and scorecard.of_effect(values),
                "class": label,
            }


def _level_columns(table: Table) -> dict[str, Any]:
    rows = np.indices([axis.size for axis in table.axes]).reshape(len(table.axes), -1)
    columns: dict[str, Any] = {}
    for suffix, axis, own in zip(_SUFFIXES, table.axes, rows, strict=False):
        extra = ["missing"] * (axis.gaps_of is not None) + ["new"] * axis.takes_new
        levels: Any = pa.array(
            [*_spelled_points(axis), *(f"({one})" for one in extra)], pa.string()
        )
        kinds: Any = pa.array([axis.key.kind] * len(axis.points) + extra, pa.string())
        columns[f"level{suffix}"], columns[f"kind{suffix}"] = levels.take(own), kinds.take(own)
        columns[f"input{suffix}"] = axis.name
    return columns


def _spelled_points(axis: Axis) -> list[str]:
    if isinstance(axis.points, tuple):
        return list(axis.points)
    points = axis.points.tolist()
    if bands := band_names(axis.key.of):
        return [bands[int(point)] for point in points]
    if axis.type == "boolean":
        return ["true" if point else "false" for point in points]
    return [*map(format_timestamp if axis.type == "timestamp" else spell_number, points)]


def _array(values: Any, kind: Any, size: int) -> Any:
    """A column from its values, or from the one text or null that all of its rows have."""
    if values is None or isinstance(values, str):
        return pa.repeat(pa.scalar(values, kind), size)
    return pa.array(values, kind, from_pandas=True) if isinstance(values, np.ndarray) else values
