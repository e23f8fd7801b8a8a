"""Whether a target suits its family, and which family would suit it if not."""

from typing import get_args

import numpy as np

from app.core.data.batches import Batch
from app.core.data.passes import Rows
from app.core.errors import InvalidError, listed, quoted
from app.core.families import NamedFamily
from app.core.families.family import Family
from app.core.problem.response import Response
from app.core.table import Column


def check_column(response: Response, target: Column) -> None:
    """From the column's profile, for a run that uses all of its rows."""
    if target.min is not None and not _takes(response.family, target.min):
        raise _unsuited(response, target.min, "")
    if response.family.link == "log" and target.max == 0:
        detail = f"{quoted(target.name)} is 0 in every row, so the log of its mean is not finite."
        raise InvalidError("invalid_target", detail, "target")


def check_support(response: Response, rows: Rows) -> None:
    family, least = response.family, rows.columns[response.target].min
    if least is None or _takes(family, least):
        return

    def lowest(batch: Batch) -> list[tuple[float, int]]:
        y = response.observed(batch)
        return [(y.min(), batch.positions[y.argmin()])] if batch.size else []

    least, row = min(rows.flat_map(lowest))
    if not _takes(family, least):
        raise _unsuited(response, least, f" in row {row:,} (from 0)")


def _takes(family: Family, value: float) -> bool:
    return bool(family.takes(np.array([value]))[0])


def _unsuited(response: Response, least: float, where: str) -> InvalidError:
    family = response.family
    suited = [one for kind in get_args(NamedFamily) if _takes(one := kind(), least)]
    alike = [one for one in suited if one.link == family.link] or suited
    return InvalidError(
        "invalid_target",
        f"The family `{family.kind}` takes a target that is {family.support}, but "
        f"{quoted(response.target)} is {least:g}{where}. Use a family that takes it "
        f"({listed([f'`{one.kind}`' for one in alike])}), or leave such rows out with `filter`.",
        "family",
    )
