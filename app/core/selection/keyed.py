"""Splits rows by time or by group. Rows are ordered by a key, and equal keys stay together."""

from collections.abc import Callable
from hashlib import blake2b
from typing import TypeAlias

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.errors import InvalidError, quoted
from app.core.formula.expressions import Name, numbers
from app.core.request.spec import Validation
from app.core.table import Floats, Frame, Ints, Labels

# The cuts between parts are chosen on a sample of at most this many rows.
MAX_SORTED_ROWS = 2_000_000
Keys: TypeAlias = Callable[[Frame], Floats]


def time_keys(name: str) -> Keys:
    """Orders rows by time. A missing time sorts first, so its row is never used for validation."""
    return lambda frame: np.fmax(numbers(Name(name), frame), -np.inf)


def group_keys(name: str, seed: int) -> Keys:
    """Orders groups at random by a salted hash, which needs no table of the groups."""
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)

    def keys(frame: Frame) -> Floats:
        values = frame[name]
        if isinstance(values, Labels):
            used = values.used()
            digests = [blake2b(level.encode(), digest_size=8).digest() for level in used.levels]
            bits = np.frombuffer(b"".join([*digests, bytes(8)]), "<u8")[used.codes]
        else:
            bits = (np.fmax(values, -np.inf) + 0.0).view(np.uint64)
        # The finalizer of SplitMix64 mixes all the bits, so that neighbouring ids get unrelated
        # keys.
        bits = bits ^ salt
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        return np.asarray((bits ^ (bits >> 31)) >> 11, float)

    return keys


def keyed_parts(
    keys: Keys, rows: Rows, validation: Validation, seed: int, flexible: bool
) -> tuple[Callable[[Batch], Ints], int]:
    """Returns a function that gives each row's part, and the number of parts.

    Too few distinct keys are an error, unless `flexible` allows fewer parts.
    """
    ordered = np.sort(keys(rows.sample(MAX_SORTED_ROWS, seed, [validation.by]).frame))
    # An edge is a position in the sorted rows where a new key begins.
    edges = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    size, parts = len(ordered), (validation.folds or 2) + bool(validation.folds and validation.time)
    if parts > len(edges) + 1 and not flexible:
        raise _too_few(validation, parts, len(edges) + 1)
    parts = min(parts, len(edges) + 1)
    if validation.holdout is None:
        wanted = size * np.arange(1, parts) / parts
    else:
        wanted = np.array([size - int(size * validation.holdout + 0.5)], float)
    cuts = ordered[_nearest(edges, wanted)]
    return lambda batch: cuts.searchsorted(keys(batch), side="right"), parts


def horizon_parts(rows: Rows, validation: Validation) -> tuple[Callable[[Batch], Ints], int]:
    """Like `keyed_parts`, but every part except the first is a stretch of length `horizon`.

    The last stretch ends at the latest time. A stretch that has no rows is left out.
    """
    keys, horizon, folds = time_keys(validation.by), validation.horizon, validation.folds
    assert horizon is not None
    assert folds is not None
    end = max(rows.map(lambda batch: float(keys(batch).max(initial=-np.inf))))

    def stretch_of(batch: Batch) -> Floats:
        """The last stretch is 0, and earlier ones are negative."""
        # The margin puts a time that rounding moved, such as an hour in days, on its proper side.
        return -np.fmin(np.floor((end - keys(batch)) / horizon + 1e-7), folds)

    stretches = np.unique(np.concatenate(rows.map(lambda batch: np.unique(stretch_of(batch)))))
    if stretches[0] > -folds or len(stretches) < 2:
        unit = " days" * (rows.columns[validation.by].type == "timestamp")
        raise InvalidError(
            "too_few_rows",
            f"{folds:,} folds of {horizon:g}{unit} leave no earlier rows of "
            f"{quoted(validation.by)} to fit. Use fewer `folds`, or a shorter `horizon`.",
            "validation.horizon",
        )
    return lambda batch: stretches.searchsorted(stretch_of(batch)), len(stretches)


def _nearest(edges: Ints, wanted: Floats) -> Ints:
    """Returns the nearest edge to each wanted position, and never the same edge twice."""
    places, steps = ((edges[1:] + edges[:-1]) / 2).searchsorted(wanted), np.arange(len(wanted))
    rising = np.maximum.accumulate(places - steps).clip(0, len(edges) - len(wanted)) + steps
    return np.asarray(edges[rising])


def _too_few(validation: Validation, needed: int, found: int) -> InvalidError:
    way, things = ("time", "distinct times") if validation.time else ("group", "groups")
    asked = f"{validation.folds:,} folds by {way} need" if validation.folds else "A holdout needs"
    fewer = "fewer `folds`, or " if validation.folds and found > 1 + bool(validation.time) else ""
    return InvalidError(
        "too_few_rows",
        f"{asked} {needed:,} {things}, but {quoted(validation.by)} has {found:,} in the rows used. "
        f"Use {fewer}another column.",
        f"validation.{way}",
    )
