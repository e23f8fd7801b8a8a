"""Finds corrupt feeds, so that a nightly run can leave them out or hold its version back.

A feed is the rows of one append. A refit takes in every feed, and no holdout can judge it there.
So the live version judges each feed that it has not seen, by how its loss compares with that on
the rows before.

While the latest feed is suspect, it may be the start of a real change, so the new version is held
back. Once a sound feed has followed, the suspect one is left out and training goes on. Each version
lists the rows that it left out, and the next run takes them over.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from app.core.compare import Stretch, losses_by_stretch
from app.core.data.rows import Rows, Workers
from app.core.design.response import Response
from app.core.errors import InvalidError, Note, listed
from app.core.learning.classes import learn_classes
from app.core.model.predictor import Predictor
from app.core.progress import Progress
from app.core.reports import ModelReport, RowRange
from app.core.request.plan import Plan
from app.core.request.usable_rows import usable_rows
from app.core.table import Table
from app.store.records import Champion
from app.tables import readings_of, reconciled

# A feed is unusual if its geometric mean loss, or its mean loss, is this many times the usual one.
# For least squares, these are 2.5 times the typical error and 5 times the RMSE.
_TYPICAL_RATIO, _MEAN_RATIO = 6.25, 25
# For a normal error e, log(e²) has the standard deviation π/√2.
_LOG_LOSS_SD = math.pi / math.sqrt(2)
# An unusual feed other than the latest counts only if it adds a tenth to the loss of all the rows.
# So a holiday in a long history holds the model back for one night only.
_HARMFUL_SHARE = 0.1
# A high loss that lasts for several feeds in a row is a real change, and becomes the usual loss.
_LASTING_FEEDS = 3
# Rows that were left out come back once their mean loss is under this many times the usual one, as
# it is if they were corrected. The ratio is low, so that chance does not let a corrupt feed in.
_CORRECTED_RATIO = 2


@dataclass(frozen=True)
class Suspects:
    """The feeds that look corrupt to the live version."""

    # The `known` feeds are those that the live version left out, and the `new` ones came after it.
    known: list[Stretch]
    new: list[Stretch]
    includes_latest: bool
    usual_loss: float


def without_corrupt_feeds(
    plan: Plan, champion: Champion, table: Table, workers: Workers, progress: Progress
) -> Plan:
    """Returns the plan with the suspect rows that it must leave out, and a warning about them."""
    try:
        usable, _ = usable_rows(
            plan.response,
            plan.inputs,
            table,
            workers,
            progress,
            row_filter=plan.filter,
            imputes=plan.imputes,
        )
        response = learn_classes(plan.response, plan.spec, usable, [])
        suspects = find_suspects(champion, response, usable)
    except InvalidError:
        return plan  # The fit or the comparison meets the same fault, and reports it.
    feeds = suspects.known + ([] if suspects.includes_latest else suspects.new)
    if not (ranges := tuple(RowRange(start=feed.start, stop=feed.stop) for feed in feeds)):
        return plan
    spans = [f"{one.start:,} to {one.stop - 1:,}" for one in ranges]
    warning = Note(
        "suspect_rows",
        f"Rows {listed(spans)} (from 0) were left out, as {champion.identity.ref} "
        "predicts them far worse than the rows around them. If they are right, train once with "
        '"promote": true.',
    )
    return replace(plan, suspect_rows=ranges, warnings=[*plan.warnings, warning])


def find_suspects(champion: Champion, response: Response, usable: Rows) -> Suspects:
    """Judges the `usable` rows that the live version left out, and those that it has not seen."""
    live, rows = Predictor.from_json(champion.predictor), usable.table.rows
    left_out = ModelReport.model_validate_json(champion.report).suspect_rows or []
    table, starts = as_read_by(live, usable.table), champion.feed_starts
    edges = [_reference_start(starts[0] if starts else rows), *starts, rows]
    reference, *feeds = losses_by_stretch(response, live, usable.without(left_out), table, edges)
    known = [
        feed
        for one in left_out
        for feed in losses_by_stretch(response, live, usable, table, [one.start, one.stop])
        if feed.mean > _CORRECTED_RATIO * reference.mean
    ]
    feeds = [feed for feed in feeds if feed.rows]
    new = [*_suspect_feeds(reference, feeds, usable.size)] if reference.rows else []
    return Suspects(known, new, bool(new) and new[-1] is feeds[-1], reference.mean)


def as_read_by(model: Predictor, table: Table) -> Table:
    return reconciled(table, readings_of(model.response, model.inputs, None), "dataset")


def _reference_start(seen: int) -> int:
    """Returns the first of the latest rows that set the usual loss. Drift makes older ones poor."""
    return max(seen - max(seen // 4, 200), 0)


def _suspect_feeds(reference: Stretch, feeds: Sequence[Stretch], rows: int) -> Iterator[Stretch]:
    """Yields the feeds that look corrupt. The model is fitted to `rows` rows in all.

    A feed is unusual if its mean log loss is too high, by a two-sample z-test at three standard
    errors and by `_TYPICAL_RATIO`. It is also unusual if outliers raise its mean loss.
    """
    for place, feed in enumerate(feeds):
        mean, log_mean = reference.mean, reference.log_mean
        if len(feeds) >= _LASTING_FEEDS:
            # The window is the feed and those after it, or the latest feeds if too few have
            # followed.
            nearby = feeds[: place + _LASTING_FEEDS][-_LASTING_FEEDS:]
            mean = max(mean, min(one.mean for one in nearby))
            log_mean = max(log_mean, min(one.log_mean for one in nearby))
        margin = 3 * _LOG_LOSS_SD * math.sqrt(1 / feed.rows + 1 / reference.rows)
        is_mostly_off = feed.log_mean - log_mean > max(math.log(_TYPICAL_RATIO), margin)
        excess = feed.rows * (feed.mean - mean)
        # The second condition spares heavy tails, such as the sizes of insurance claims.
        has_outliers = feed.mean > _MEAN_RATIO * mean and excess > _MEAN_RATIO * reference.largest
        is_harmful = excess > _HARMFUL_SHARE * rows * mean
        if (is_mostly_off or has_outliers) and (is_harmful or feed is feeds[-1]):
            yield feed
