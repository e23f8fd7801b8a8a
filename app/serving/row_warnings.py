"""Finds the warnings about rows that do get an answer, for `/predict`, files and metrics."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.data.batches import Batch
from app.core.data.rows import Rows as TableRows
from app.core.errors import Note, listed, quoted
from app.core.formula.expressions import (
    Name,
    band_names,
    evaluate,
    spell,
    spell_number,
    without_imputation,
)
from app.core.formula.extrapolation import LaterError
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.scalars import Row, coder, is_gap
from app.core.model.predictor import Predictor
from app.core.reports import Input
from app.core.table import Labels, Mask, Values, gaps
from app.serving.rows import Rows, as_column
from app.tables import format_timestamp

CODES = ("out_of_range", "imputed", "averaged")
MAX_NOTES_A_CODE = 20
MAX_SENTENCES_A_ROW = 10
# New rows are always later than the training rows, so a date gets no warning until it is past their
# end by a share of their span.
_LATER_SHARE = 0.25

_PHRASES = {
    "out_of_range": "lie outside the range seen in training",
    "imputed": "have gaps that were imputed",
    "averaged": "have new levels, for which the known ones were averaged",
}
_ONE_ROW_MASK = np.broadcast_to(True, 1)


class Tally(NamedTuple):
    """How many rows were answered, and how many of them had each kind of warning."""

    rows: int
    out_of_range: int = 0
    imputed: int = 0
    averaged: int = 0


@dataclass(frozen=True)
class Finding:
    """One input's warning. `where` marks the rows that it applies to."""

    code: str
    input: Input
    values: Values
    where: Mask


class _Levels(NamedTuple):
    """A category or a table of effects that takes new levels."""

    input: Input
    leveled: Category | LevelEffects
    code: Callable[[Row], int]


class Checks:
    """Finds the inputs that are out of range, imputed or at a new level."""

    def __init__(self, inputs: Sequence[Input], predictor: Predictor) -> None:
        self._imputes = predictor.imputes
        self._floats = [one for one in inputs if one.type != "text"]
        self._least = [-np.inf if one.min is None else one.min for one in self._floats]
        later = predictor.extrapolation.later if predictor.extrapolation else None
        self._most = [_upper_limit(one, later) for one in self._floats]
        self._ranges = [*zip(self._floats, self._least, self._most, strict=True)]
        self._texts = [one for one in inputs if one.type == "text" and predictor.imputes]
        by_name = {Name(one.name): one for one in inputs}
        self._levels = [
            _Levels(by_name[of] if isinstance(of, Name) else _as_input(one), one, coder(one))
            for of, one in {one.of: one for one in predictor.averaging}.items()
        ]

    def findings(self, rows: Rows) -> list[Finding]:
        if rows.size == 1:
            row = rows.first
            found = self._of_one(row)
            suspects = [one for one in self._levels if one.code(row) == one.leveled.unknown]
        else:
            found, suspects = [*self._of_many(rows)], self._levels
        for one, leveled, _ in suspects:
            with np.errstate(all="ignore"):
                if (new := leveled.codes(rows.frame) == leveled.unknown).any():
                    values = evaluate(leveled.of, rows.frame)
                    if (new := new & ~gaps(values)).any():
                        if bands := band_names(leveled.of):
                            values = Labels(
                                np.nan_to_num(np.asarray(values)).astype(np.intp), bands
                            )
                        found.append(Finding("averaged", one, values, new))
        return found

    def _of_many(self, rows: Rows) -> Iterator[Finding]:
        floats = np.array([rows.frame[one.name] for one in self._floats])
        floats = floats.reshape(len(self._floats), rows.size)
        masks = {"out_of_range": ((self._least > floats.T) | (self._most < floats.T)).T}
        if self._imputes:
            masks["imputed"] = np.isnan(floats)
        for code, where in masks.items():
            for place in np.flatnonzero(where.any(axis=1)):
                yield Finding(code, self._floats[place], floats[place], where[place])
        for one in self._texts:
            if (where := gaps(rows.frame[one.name])).any():
                yield Finding("imputed", one, rows.frame[one.name], where)

    def _of_one(self, row: Row) -> list[Finding]:
        """Does what `_of_many` does for one row, and makes arrays only if there is a warning."""
        # A gap is not within any range.
        suspects = [one for one, least, most in self._ranges if not least <= row[one.name] <= most]
        suspects += [one for one in self._texts if row[one.name] is None]
        found = []
        for one in suspects:
            code = "imputed" if is_gap(row[one.name]) else "out_of_range"
            if self._imputes or code != "imputed":
                found.append(Finding(code, one, as_column(row[one.name]), _ONE_ROW_MASK))
        return found


def _upper_limit(one: Input, later: LaterError | None) -> float:
    """Returns the largest value that gets no warning. A time may be somewhat past its maximum."""
    if one.min is None or one.max is None:
        return np.inf if one.max is None else one.max
    is_time = one.type == "timestamp" or (later and later.knots.of == Name(one.name))
    return one.max + (_LATER_SHARE * (one.max - one.min) if is_time else 0)


def _as_input(computed: Category | LevelEffects) -> Input:
    return Input(name=spell(without_imputation(computed.of)), type=computed.type)


def tally(findings: Sequence[Finding], size: int, answered: Mask | None = None) -> Tally:
    rows = size if answered is None else int(np.count_nonzero(answered))
    if not findings:
        return Tally(rows)
    if size == 1 and answered is None:
        return Tally(1, *(any(one.code == code for one in findings) for code in CODES))
    masks = {code: np.zeros(size, np.bool_) for code in CODES}
    for finding in findings:
        masks[finding.code] |= finding.where if answered is None else finding.where & answered
    return Tally(rows, *(int(np.count_nonzero(mask)) for mask in masks.values()))


def notes(findings: Sequence[Finding]) -> list[Note]:
    """A warning for each input and code, which names the first row that it applies to."""

    def note(finding: Finding) -> Note:
        [rows] = finding.where.nonzero()
        more = f" The same applies to {len(rows):,} rows in all." if len(rows) > 1 else ""
        return Note(finding.code, f"In row {rows[0]}, {_sentence(finding, rows[0])}{more}")

    return [
        note(finding)
        for code in CODES
        for finding in islice((one for one in findings if one.code == code), MAX_NOTES_A_CODE)
    ]


def counted_notes(rows: TableRows, find: Callable[[Batch], list[Finding]]) -> list[Note]:
    """A dataset's warnings: one for each code, with its count of rows in all and by input."""

    def count(batch: Batch) -> Counter[tuple[str, str | None]]:
        findings = find(batch)
        counts = Counter[tuple[str, str | None]]()
        counts.update({(one.code, one.input.name): int(one.where.sum()) for one in findings})
        totals = tally(findings, batch.size)[1:]
        counts.update({(code, None): total for code, total in zip(CODES, totals, strict=True)})
        return counts

    counts = rows.reduce(count, add)

    def note(code: str) -> Note:
        own = [(name, n) for (kind, name), n in counts.most_common() if kind == code and name]
        inputs = listed([f"{quoted(name)} ({n:,})" for name, n in own], MAX_NOTES_A_CODE)
        return Note(
            code, f"{counts[code, None]:,} of {rows.size:,} rows {_PHRASES[code]}: {inputs}."
        )

    return [note(code) for code in CODES if counts[code, None]]


def column(findings: Sequence[Finding], answered: Mask) -> Any:
    """Each answered row's warnings as one text, or null."""
    counts = np.zeros(len(answered), np.intp)
    # Each column of `places` holds one row's indices into `sentences`, where 0 is the blank
    # sentence.
    sentences, places = [""], np.zeros((MAX_SENTENCES_A_ROW, len(answered)), np.int32)
    for finding in findings:
        rows = np.flatnonzero(finding.where & answered & (counts < MAX_SENTENCES_A_ROW))
        if finding.code == "averaged":
            values = finding.values.codes if isinstance(finding.values, Labels) else finding.values
            _, first, which = np.unique(values[rows], return_index=True, return_inverse=True)
            places[counts[rows], rows] = len(sentences) + which
            sentences += [f"Column {_sentence(finding, row)} " for row in rows[first]]
        else:
            places[counts[rows], rows] = len(sentences)
            sentences.append(f"Column {_sentence(finding, None)} ")
        counts[rows] += 1
    if not counts.any():
        return pa.nulls(len(answered), pa.string())
    written: Any = pa.array(sentences)
    pieces = [written.take(pa.array(one, mask=counts == 0)) for one in places[: counts.max()]]
    return pc.ascii_rtrim(pc.call_function("binary_join_element_wise", [*pieces, ""]), " ")


def _sentence(finding: Finding, row: int | None) -> str:
    """Words a finding. Without a `row` the value is left out, as a scored file shows it already."""
    one, values = finding.input, finding.values
    if finding.code == "imputed":
        return f"{quoted(one.name)} is missing, so it is imputed."
    write = format_timestamp if one.type == "timestamp" else spell_number
    if row is None:
        shown = ""
    elif isinstance(values, Labels):
        shown = quoted(values.levels[values.codes[row]])
    else:
        shown = write(values[row])
    if finding.code == "averaged":
        return f"{quoted(one.name)} has the new level {shown}, so the known levels are averaged."
    seen = " to ".join("any" if end is None else write(end) for end in (one.min, one.max))
    return (
        f"{quoted(one.name)} is {shown and f'{shown}, '}outside the range seen in training "
        f"({seen}), so the prediction is an extrapolation."
    )
