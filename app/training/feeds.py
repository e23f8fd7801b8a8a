"""Looks for a corrupt feed among the rows that the live version has not seen.

A feed is the rows of one append. A refit takes in every feed, and no holdout can judge it there.
So the live version judges each feed, by how its loss compares with that on the rows before.
"""

import math
from collections.abc import Sequence

from app.core.compare import Stretch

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


def reference_start(seen: int) -> int:
    """Returns the first of the latest rows that set the usual loss. Drift makes older ones poor."""
    return max(seen - max(seen // 4, 200), 0)


def suspect_feed(reference: Stretch, feeds: Sequence[Stretch], rows: int) -> Stretch | None:
    """Returns the first feed that looks corrupt. The model is fitted to `rows` rows in all.

    A feed is unusual if its mean log loss is too high, by a two-sample z-test at three standard
    errors and by `_TYPICAL_RATIO`. It is also unusual if outliers raise its mean loss.
    """
    feeds = [feed for feed in feeds if feed.rows]
    if not reference.rows:
        return None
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
            return feed
    return None
