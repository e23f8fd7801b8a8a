"""Fits with no service, for tests that set the blocks and threads or need many fits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from app.core.data.batches import Batch, Sample
from app.core.data.rows import Workers
from app.core.request.plan import plan_run
from app.core.request.spec import RunSpec
from app.core.table import Column, Labels, Table
from app.core.train import fit


@dataclass
class Recorder:
    points: list = field(default_factory=list)
    fractions: list = field(default_factory=list)

    def point(self, point):
        self.points.append(point)

    def progress(self, fraction):
        self.fractions.append(fraction)

    def bowl(self, bowl):
        pass


def columns(x, y, **more):
    return {f"x{j}": values for j, values in enumerate(x.T)} | {"y": y} | more


def frame_of(data):
    def values(cells):
        if not any(isinstance(cell, str) for cell in cells[:1000]):
            return np.array(cells, float)
        levels = sorted({str(cell) for cell in cells if cell is not None})
        code_of = {level: code for code, level in enumerate(levels)}
        return Labels(np.array([code_of.get(cell, -1) for cell in cells]), levels)

    return {name: values(cells) for name, cells in data.items()}


def table_of(data, part_rows=None):
    frame = frame_of(data)
    size = len(next(iter(frame.values())))
    cuts = [
        slice(start, start + (part_rows or size)) for start in range(0, size, part_rows or size)
    ]
    textual = [name for name, values in frame.items() if isinstance(values, Labels)]
    numeric = [name for name in frame if name not in textual]
    parts = [Sample.of(Batch(frame, np.arange(size)[cut]), numeric, textual) for cut in cuts]
    return Table([_profile(name, values) for name, values in frame.items()], parts)


def _profile(name, values):
    if isinstance(values, Labels):
        return Column(name, "text", int((values.codes < 0).sum()), distinct=len(values.levels))
    known = values[~np.isnan(values)]
    whole = bool((known == np.rint(known)).all())
    return Column(
        name,
        "number",
        len(values) - len(known),
        float(known.min()),
        float(known.max()),
        float(np.clip(known.mean(), known.min(), known.max())),
        whole=whole,
    )


def fitted(data, target="y", part_rows=None, threads=1, observer=None, **spec):
    table = data if isinstance(data, Table) else table_of(data, part_rows)
    plan = plan_run(RunSpec(dataset="", target=target, **spec), table, None, 5_000)
    with ThreadPoolExecutor(threads) as executor:
        return fit(plan, table, None, Workers(executor, threads), observer or Recorder())


def column(outcome, name="estimate"):
    return np.array([getattr(one, name) for one in outcome.model.report.coefficients], float)


def exact_least_squares(features, response, weights=None):
    """Solves the normal equations in fractions. `features` is a list of columns."""
    weights = [Fraction(w) for w in ([1] * len(response) if weights is None else weights)]
    columns = [[Fraction(x) for x in one] for one in [*features, response]]
    rows = [
        [sum(w * a * b for w, a, b in zip(weights, left, right, strict=True)) for right in columns]
        for left in columns[:-1]
    ]
    for i in range(len(rows)):
        rows[i] = [x / rows[i][i] for x in rows[i]]
        for j in set(range(len(rows))) - {i}:
            rows[j] = [x - rows[j][i] * y for x, y in zip(rows[j], rows[i], strict=True)]
    return [row[-1] for row in rows]
