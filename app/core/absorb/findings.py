"""What inference needs of a finished fit: degrees of freedom, gradients by cluster, warnings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from app.core.absorb.components import components_of
from app.core.absorb.panel import Grouping
from app.core.absorb.pruning import Pruning
from app.core.absorb.reweighting import Iterate, Reweighting
from app.core.absorb.slabs import Slab
from app.core.data.batches import Batch
from app.core.errors import Note, listed, quoted
from app.core.families.fitted import SAMPLED_ROWS, Fitted, FittedValues, Squares, spread_places
from app.core.linalg.matrices import indicators, length
from app.core.problem.absorbed import Absorbed
from app.core.request.spec import RunSpec
from app.core.table import Floats, Mask


def findings(
    fitting: Reweighting,
    columns: list[str],
    pruning: Pruning,
    spec: RunSpec,
    last: Iterate,
    before: Iterate,
) -> Absorbed:
    """As fixest counts them, each column has one effect fewer than the levels that are fitted."""
    summary, counts = (
        last.within.summary,
        [int(np.count_nonzero(one)) - 1 for one in pruning.counts],
    )
    cluster = spec.cluster
    clusters = None if cluster is None else fitting.panel.groupings[cluster]
    if cluster in columns:
        # fixest then looks for no other column that is nested.
        nested = counts[columns.index(cluster)]
    else:
        pairs = zip(counts, fitting.groupings, strict=True)
        nested = sum(n for n, one in pairs if clusters and one.lies_in(clusters, pruning.kept))
    scores = _scores(fitting, pruning.kept, last)
    unbounded, notes = _separation(fitting, last, before)
    return Absorbed(
        summary,
        replace(scores, parameters=int(summary.kept.sum() + sum(counts))),
        last.within.spanned,
        unbounded,
        nested,
        partial(_cluster_products, fitting, last, clusters),
        *_leverages(fitting, pruning, last),
        partial(components_of, [fitting.panel.groupings[name] for name in spec.absorb or ()]),
        [*_set_aside(columns, pruning), *notes],
    )


def _scores(fitting: Reweighting, kept: Mask, last: Iterate) -> FittedValues:
    panel, rows, weights = fitting.panel, fitting.problem.rows, fitting.weights
    ends = np.cumsum([0, *rows.counts])

    def score(batch: Batch) -> list[Fitted]:
        chunk = slice(*ends[batch.chunk : batch.chunk + 2])

        def own(values: Floats) -> Floats:
            return values[chunk][kept[chunk]]

        offset = own(panel.offset) if isinstance(panel.offset, np.ndarray) else panel.offset
        given = None if panel.weights is None else own(panel.weights)
        return [Fitted(own(panel.y), own(last.eta)[None], given, offset)]

    # No column is read.
    chunks = replace(rows, columns={}, selectors=())
    scores = FittedValues([(chunks, score)], int(np.count_nonzero(kept)), intercept=True)
    scores = replace(scores, log_target=fitting.problem.response.log)
    if not fitting.problem.family.quadratic:
        return scores.kept()
    y = panel.y - panel.offset
    y -= y @ weights / weights.sum()
    y *= weights if panel.weights is None else np.sqrt(weights)
    return replace(scores, squares=Squares(last.within.summary.rest, length(y)))


def _leverages(fitting: Reweighting, pruning: Pruning, last: Iterate) -> tuple[Fitted, Floats]:
    """Each grouping takes the row's share of its level, as if every level met every other."""
    panel, summary, kept = fitting.panel, last.within.summary, pruning.kept
    even = fitting.problem.family.quadratic and panel.weights is None
    rows = spread_places(len(kept), SAMPLED_ROWS / summary.rows)
    rows = rows[kept[rows]]
    free = np.full(len(rows), 1 - (summary.kept.sum() - 1) / summary.rows)
    for one, counts in zip(fitting.groupings, pruning.counts, strict=True):
        totals = counts if even else np.bincount(one.codes, last.weights)
        free *= 1 - last.weights[rows] / totals[one.codes[rows]]
    given = None if panel.weights is None else panel.weights[rows]
    return Fitted(panel.y[rows], last.eta[None, rows], given), 1 - free


def _cluster_products(
    fitting: Reweighting, last: Iterate, clusters: Grouping | None, bread: Floats, unit: float
) -> tuple[Floats, int]:
    assert clusters is not None
    family, y, weights = fitting.problem.family, fitting.panel.y, fitting.weights

    def measure(slab: Slab) -> list[Floats]:
        rows = slab.rows
        slopes = family.slopes(y[rows], last.eta[None, rows])[0] / unit
        values = np.where(weights[rows] > 0, slopes * weights[rows], 0)
        members = indicators(clusters.codes[rows], clusters.size, values).T
        return [members @ column for column in slab.within(last.within.tables)[:-1]]

    # The slabs lack the intercept, and end in the response.
    images = np.reshape(fitting.slabs.total(measure), (-1, clusters.size)).T @ bread[0, 1:]
    aside = np.bincount(clusters.codes[weights == 0], minlength=clusters.size)
    return images.T @ images, int(np.count_nonzero(clusters.counts > aside))


def _set_aside(columns: list[str], pruning: Pruning) -> Iterator[Note]:
    def by_column(counts: list[int]) -> str:
        return listed([f"{quoted(c)} ({n:,})" for c, n in zip(columns, counts, strict=True) if n])

    total, tail = len(pruning.kept), "so `metrics` and the standard errors do not count them"
    if any(singles := pruning.single_rows):
        yield Note(
            "singletons",
            f"{sum(singles):,} of {total:,} rows are alone in their level of {by_column(singles)}. "
            f"Their levels' effects fit them exactly, {tail}.",
        )
    if pruning.zero_rows:
        levels = by_column(pruning.zero_levels)
        yield Note(
            "separation",
            f"{pruning.zero_rows:,} of {total:,} rows are in levels that are all zero, of "
            f"{levels}. Those levels predict next to 0 whatever the features, {tail}.",
        )


def _separation(fitting: Reweighting, last: Iterate, before: Iterate) -> tuple[Mask, list[Note]]:
    """Zeros that go on falling at the minimum, and the named coefficients that take them there."""
    problem = fitting.problem
    rows = 0 if last.far is None else np.count_nonzero(last.far)
    if not rows or last.step > 1e-3:
        return np.zeros(problem.basis.width, np.bool_), []
    moves = np.abs(problem.basis.to_named @ (last.shifted - before.shifted))
    unbounded = moves * problem.named_lengths / problem.summary.weight**0.5 > 1e-4
    names = [name for name, own in zip(problem.names[1:], unbounded[1:], strict=True) if own]
    cause = f"{listed(names)}, whose estimates have" if names else "the effects, some of which have"
    detail = (
        f"{rows:,} rows of zeros are told from all others by {cause} no bound and no standard "
        "error. Those rows are predicted next to 0, and the other estimates are sound."
    )
    return unbounded, [Note("separation", detail)]
