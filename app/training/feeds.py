"""Finds corrupt feeds, so that a nightly run can leave them out or hold its version back.

A feed is the rows of one append. A refit uses every row, so none is left to test it.
So the live version judges each feed that it has not seen, by how its loss compares with that on
the rows before.

While the latest feed is suspect, it may be the start of a real change, so the new version is held
back. Once a sound feed has followed, the suspect one is left out and training goes on. Each version
lists the rows that it left out, and the next run leaves them out too.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from app.core.compare import row_losses
from app.core.data.rows import Rows, Workers, is_within
from app.core.design.response import Response
from app.core.errors import InvalidError, Note, listed
from app.core.learning.classes import learn_classes
from app.core.model.predictor import Predictor
from app.core.progress import Progress
from app.core.reports import ModelReport, RowRange
from app.core.request.plan import Plan
from app.core.request.usable_rows import usable_rows
from app.core.table import Floats, Mask, Table
from app.store.records import Champion
from app.tables import readings_of, reconciled

# An unusual feed has this many times the usual loss, or, in least squares, 2.5 times the error.
_UNUSUAL_RATIO = 6.25
# An unusual feed also has this many times the loss of the worst stretch of as many recent rows. So
# a kind of day that the model has met before, such as a weekend that it has no input for, is sound.
_PRECEDENT_RATIO = 3
# Outliers must add this many times the largest recent loss, as insurance claims often have a few.
_OUTLIER_RATIO = 25
# For a normal error e, log(e²) has the standard deviation π/√2.
_LOG_LOSS_SD = math.pi / math.sqrt(2)
# An unusual feed other than the latest counts only if it adds a tenth to the loss of all the rows.
# So a holiday in a long history holds the model back for one night only.
_HARMFUL_SHARE = 0.1
# A high loss in this many of the latest feeds is a real change, and becomes the usual loss.
_LASTING_FEEDS = 3
# Rows that were left out come back once their loss is under this many times the usual one, as it is
# after a correction. At `_UNUSUAL_RATIO`, a borderline feed would come back by chance.
_CORRECTED_RATIO = 2
# The usual loss is that of the last quarter of the rows that the live version has seen, as drift
# makes older ones a poor guide. The number of rows is kept within these limits.
_REFERENCE_ROWS = 200, 1_000_000


@dataclass(frozen=True, eq=False)
class Feed:
    """Consecutive rows of a dataset, with the live version's loss on each usable one."""

    rows: RowRange
    losses: Floats

    @property
    def mean(self) -> float:
        return float(self.losses.mean())

    @property
    def log_mean(self) -> float:
        """The mean of the losses' logs, which a few huge losses hardly move."""
        return float(np.log(self.losses).mean())


@dataclass(frozen=True)
class Suspects:
    """The feeds that look corrupt to the live version."""

    # The live version has `left_out` some of them, and the `unseen` ones came after it.
    left_out: list[Feed]
    unseen: list[Feed]
    # The latest sound feed starts at this row.
    last_sound_row: int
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
    followed = [feed for feed in suspects.unseen if feed.rows.start < suspects.last_sound_row]
    if not (ranges := tuple(feed.rows for feed in suspects.left_out + followed)):
        return plan
    warning = Note(
        "suspect_rows",
        f"Rows {listed([*map(spell_rows, ranges)])} (from 0) were left out, as "
        f"{champion.identity.ref} predicts them far worse than the rows around them. If they are "
        "right, promote the version that they held back.",
    )
    return replace(plan, suspect_rows=ranges, warnings=[*plan.warnings, warning])


def find_suspects(champion: Champion, response: Response, usable: Rows) -> Suspects:
    """Judges the `usable` rows that the live version left out, and those that it has not seen."""
    left_out = ModelReport.model_validate_json(champion.report).suspect_rows or []
    edges = [*champion.feed_starts, usable.table.rows]
    seen, (least, most) = edges[0], _REFERENCE_ROWS
    recent = RowRange(start=max(seen - min(max(seen // 4, least), most), 0), stop=seen)
    unseen = [RowRange(start=start, stop=stop) for start, stop in pairwise(edges)]
    sound = usable.within([recent]).without(left_out)
    if not ((unseen or left_out) and sound.size):
        return Suspects([], [], 0, math.nan)
    live = Predictor.from_json(champion.predictor)
    judged = usable.within([*left_out, recent, *unseen])
    positions, losses = row_losses(response, live, judged, sound, as_read_by(live, usable.table))
    is_left_out = is_within(positions, left_out)

    def feed_of(rows: RowRange, among: Mask) -> Feed:
        places = slice(*positions.searchsorted([rows.start, rows.stop]))
        return Feed(rows, losses[places][among[places]])

    reference = feed_of(recent, ~is_left_out)
    uncorrected = [
        feed
        for feed in (feed_of(rows, is_left_out) for rows in left_out)
        if len(feed.losses) and feed.mean > _CORRECTED_RATIO * reference.mean
    ]
    feeds = [feed for rows in unseen if len((feed := feed_of(rows, ~is_left_out)).losses)]
    largest, family = reference.losses.max(), live.response.family
    if family.link != "identity" and not family.estimates_dispersion:
        # An event too rare for the reference rows to have one still costs about the log of their
        # number, and is no outlier.
        largest = max(largest, math.log(len(reference.losses)))
    suspects = [*_suspect_feeds(reference, largest, feeds, usable.size)]
    last_sound_row = max((feed.rows.start for feed in feeds if feed not in suspects), default=0)
    return Suspects(uncorrected, suspects, last_sound_row, reference.mean)


def spell_rows(rows: RowRange) -> str:
    return f"{rows.start:,} to {rows.stop - 1:,}"


def as_read_by(model: Predictor, table: Table) -> Table:
    return reconciled(table, readings_of(model.response, model.inputs, None), "dataset")


def _suspect_feeds(
    reference: Feed, largest: float, feeds: Sequence[Feed], rows: int
) -> Iterator[Feed]:
    """Yields the feeds that look corrupt. The model is fitted to `rows` rows in all.

    Either most of such a feed's rows are far off, by a two-sample z-test of the log losses at three
    standard errors, or else outliers raise its mean loss. No sound row's loss is above `largest`.
    """
    mean, log_mean = reference.mean, reference.log_mean
    if len(latest := feeds[-_LASTING_FEEDS:]) == _LASTING_FEEDS:
        # The lowest loss is taken, so that one sound feed among the latest keeps the usual one low.
        mean = max(mean, min(feed.mean for feed in latest))
        log_mean = max(log_mean, min(feed.log_mean for feed in latest))
    for feed in feeds:
        size = len(feed.losses)
        margin = 3 * _LOG_LOSS_SD * math.sqrt(1 / size + 1 / len(reference.losses))
        is_mostly_off = feed.log_mean - log_mean > max(math.log(_UNUSUAL_RATIO), margin)
        excess = size * (feed.mean - mean)
        has_outliers = feed.mean > _UNUSUAL_RATIO * mean and excess > _OUTLIER_RATIO * largest
        matters = feed is feeds[-1] or excess > _HARMFUL_SHARE * rows * mean
        if (is_mostly_off or has_outliers) and matters and not _has_precedent(feed, reference):
            yield feed


def _has_precedent(feed: Feed, reference: Feed) -> bool:
    """Whether an equally long stretch of the reference has nearly the feed's two mean losses."""
    size = min(len(feed.losses), len(reference.losses))

    def moving_means(values: Floats) -> Floats:
        sums = np.append(0, values.cumsum())
        return np.asarray((sums[size:] - sums[:-size]) / size)

    is_alike = moving_means(reference.losses) > feed.mean / _PRECEDENT_RATIO
    is_alike &= moving_means(np.log(reference.losses)) > feed.log_mean - math.log(_PRECEDENT_RATIO)
    return bool(is_alike.any())
