"""Learns the limits of an automatic model's predictions from its training targets.

The model's effects add up, or multiply under a log link. So a row that combines values which never
met in training can get a prediction far outside anything that was seen, such as a negative price.
"""

import math
from dataclasses import replace

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.response import Response

# Under a log link, no prediction is above this many times the largest training target.
_CEILING = 2


def with_limits(response: Response, rows: Rows) -> Response:
    """Adds the limits that these training rows call for.

    There is no upper limit beside an offset, which may scale a prediction to any size.
    """
    if response.classes or response.family.link == "logit":
        return response

    def extremes(batch: Batch) -> list[float]:
        y = response.observed(batch)
        return [y.min(), y.max()] if batch.size else []

    ends = np.array(rows.flat_map(extremes))
    if not response.exponentiates:
        return replace(response, minimum=0.0) if ends.min() >= 0 else response
    if response.offset or not (response.log or ends.max() > 0):
        return response
    largest = float(ends.max()) if response.log else math.log(ends.max())
    return (
        replace(response, maximum=largest + math.log(_CEILING)) if largest < math.inf else response
    )
