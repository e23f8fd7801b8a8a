"""What is doubtful about rows that do get an answer: for `/predict`, files and metrics alike."""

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
from app.core.data.passes import Population
from app.core.errors import Note, listed, quoted
from app.core.formula.expressions import Call, Expression, Name, numbers, spell, spell_number
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.scalars import Row, coder, is_gap
from app.core.formula.terms import categories
from app.core.model.predictor import Predictor
from app.core.reports import Input
from app.core.table import Floats, Labels, Mask, Values, gaps
from app.serving.rows import Reader, Rows, as_column
from app.tables import format_timestamp

CODES = ("out_of_range", "imputed", "averaged")
MAX_NOTES_A_CODE = 20
MAX_SENTENCES_A_ROW = 10

_ALL_LEVELS = {"weekday": 7, "month": 12, "hour": 24, "day": 31}
_HAVE = {
    "out_of_range": "lie outside the range seen in training",
    "imputed": "have gaps that were imputed",
    "averaged": "have new levels, for which the known ones were averaged",
}
_DAY = 86_400_000  # in milliseconds, to which a date's level is spelled
_THE_ROW = np.broadcast_to(True, 1)


class Tally(NamedTuple):
    """How many rows were answered, and how many of them had each kind of warning."""

    rows: int
    out_of_range: int = 0
    imputed: int = 0
    averaged: int = 0


@dataclass(frozen=True)
class Finding:
    code: str
    input: Input
    values: Values
    where: Mask


class Checks:
    def __init__(self, reader: Reader, predictor: Predictor) -> None:
        imputes, averages = predictor.imputes, predictor.unknown_category == "average"
        self._floats = reader.floats
        self._least = [-np.inf if one.min is None else one.min for one in reader.floats]
        self._most = [np.inf if one.max is None else one.max for one in reader.floats]
        self._ranges = [*zip(reader.floats, self._least, self._most, strict=True)]
        self._imputes = imputes
        self._texts = [one for one in reader.inputs if one.type == "text"] if imputes else []
        self._levels = [_own_levels(one) for one in reader.inputs if averages and one.levels]
        checked = {one.input.name for one in self._levels}
        self._levels += [
            _table_levels(one, table)
            for table in predictor.level_effects
            for one in reader.inputs
            if (averages or table.takes_any) and table.of == Name(one.name)
            if one.name not in checked
        ]
        self._computed = [*_computed(predictor)] if averages else []

    def findings(self, rows: Rows) -> list[Finding]:
        found = self._of_one(rows) if rows.size == 1 else self._of_many(rows)
        for one, category in self._computed:
            with np.errstate(all="ignore"):
                if np.count_nonzero(new := category.codes(rows.frame) == category.unknown):
                    found.append(Finding("averaged", one, numbers(category.of, rows.frame), new))
        return found

    def _of_many(self, rows: Rows) -> list[Finding]:
        found = [*self._of_floats(rows)]
        for one in self._texts:
            found += _finding("imputed", one, rows.frame[one.name], gaps)
        for levels in self._levels:
            found += _finding(
                "averaged", levels.input, rows.frame[levels.input.name], levels.are_new
            )
        return found

    def _of_floats(self, rows: Rows) -> Iterator[Finding]:
        floats = rows.floats
        masks = {"out_of_range": ((self._least > floats.T) | (self._most < floats.T)).T}
        if self._imputes:
            masks["imputed"] = np.isnan(floats)
        for code, where in masks.items():
            for place in np.flatnonzero(where.any(axis=1)):
                yield Finding(code, self._floats[place], floats[place], where[place])

    def _of_one(self, rows: Rows) -> list[Finding]:
        """The same, with arrays only for the values that are in doubt."""
        row, found = rows.first, []
        # A gap is not within any range.
        doubted = [one for one, least, most in self._ranges if not least <= row[one.name] <= most]
        doubted += [one for one in self._texts if row[one.name] is None]
        for one in doubted:
            code = "imputed" if is_gap(row[one.name]) else "out_of_range"
            if self._imputes or code != "imputed":
                found.append(Finding(code, one, as_column(row[one.name]), _THE_ROW))
        for one, is_known, are_new in self._levels:
            if not is_known(row):
                found += _finding("averaged", one, as_column(row[one.name]), are_new)
        return found


def _computed(predictor: Predictor) -> Iterator[tuple[Input, Category | LevelEffects]]:
    """The categories of expressions that can have a new level, each as if it were an input."""

    def as_written(of: Expression) -> Expression:
        if not isinstance(of, Call):
            return of
        arguments = tuple(map(as_written, of.arguments))
        return arguments[0] if of.function == "impute" else Call(of.function, arguments)

    leveled: list[Category | LevelEffects] = [*categories(predictor.terms)]
    for one in [*leveled, *predictor.level_effects]:
        if isinstance(one.of, Call) and len(one.levels) != _ALL_LEVELS.get(one.of.function):
            yield Input(name=spell(as_written(one.of)), type=one.type), one


def _finding(code: str, one: Input, values: Values, find: Callable[[Any], Mask]) -> list[Finding]:
    where = find(values)
    return [Finding(code, one, values, where)] if np.count_nonzero(where) else []


class _Levels(NamedTuple):
    input: Input
    # Whether a row's level is surely known.
    is_known: Callable[[Row], bool]
    are_new: Callable[[Any], Mask]


def _own_levels(one: Input) -> _Levels:
    if one.type == "text":
        texts = frozenset(one.levels or ())

        def are_new_texts(labels: Labels) -> Mask:
            return np.array([*(level not in texts for level in labels.levels), False])[labels.codes]

        return _Levels(one, lambda row: row[one.name] in texts, are_new_texts)
    is_time = one.type == "timestamp"
    known = np.sort(np.array(one.levels, "datetime64[ms]" if is_time else None).astype(np.float64))
    each = frozenset((known / _DAY if is_time else known).tolist())

    def are_new(values: Floats) -> Mask:
        values = np.round(values * _DAY) if is_time else values
        differs: Mask = known.take(known.searchsorted(values), mode="clip") != values
        return differs & ~np.isnan(values)

    return _Levels(one, lambda row: row[one.name] in each, are_new)


def _table_levels(one: Input, table: LevelEffects) -> _Levels:
    code, unknown = coder(table), table.unknown

    def are_new(values: Values) -> Mask:
        new: Mask = table.codes({one.name: values}) == unknown
        return new & ~gaps(values)

    return _Levels(one, lambda row: code(row) != unknown, are_new)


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
    """One for each input and kind, naming the first row."""

    def note(finding: Finding) -> Note:
        [rows] = finding.where.nonzero()
        more = f" So it is in {len(rows):,} rows in all." if len(rows) > 1 else ""
        return Note(finding.code, f"In row {rows[0]}, {_sentence(finding, rows[0])}{more}")

    return [
        note(finding)
        for code in CODES
        for finding in islice((one for one in findings if one.code == code), MAX_NOTES_A_CODE)
    ]


def counted_notes(rows: Population, find: Callable[[Batch], list[Finding]]) -> list[Note]:
    """For a dataset: one for each kind, with its count of rows and those of its inputs."""

    def count(batch: Batch) -> Counter[tuple[str, str | None]]:
        findings = find(batch)
        counts = Counter[tuple[str, str | None]]()
        counts.update({(one.code, one.input.name): int(one.where.sum()) for one in findings})
        totals = tally(findings, batch.size)[1:]
        counts.update({(code, None): total for code, total in zip(CODES, totals, strict=True)})
        return counts

    counts = rows.rows.reduce(count, add)

    def note(code: str) -> Note:
        own = [(name, n) for (kind, name), n in counts.most_common() if kind == code and name]
        inputs = listed([f"{quoted(name)} ({n:,})" for name, n in own], MAX_NOTES_A_CODE)
        return Note(code, f"{counts[code, None]:,} of {rows.size:,} rows {_HAVE[code]}: {inputs}.")

    return [note(code) for code in CODES if counts[code, None]]


def column(findings: Sequence[Finding], answered: Mask) -> Any:
    """Each answered row's warnings as one text, or null."""
    counts = np.zeros(len(answered), np.intp)
    # A row's sentences, as places in the list. The first is blank.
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
    """With no row, it leaves out the value, which in a file stands beside it."""
    one, values = finding.input, finding.values
    if finding.code == "imputed":
        return f"{quoted(one.name)} is missing, so it is imputed."
    write = format_timestamp if one.type == "timestamp" else spell_number
    shown = ""
    if row is not None and isinstance(values, Labels):
        shown = quoted(values.levels[values.codes[row]])
    elif row is not None and not isinstance(values, Labels):
        shown = write(values[row])
    if finding.code == "averaged":
        return f"{quoted(one.name)} has the new level {shown}, so the known levels are averaged."
    seen = " to ".join("any" if end is None else write(end) for end in (one.min, one.max))
    return (
        f"{quoted(one.name)} is {shown and f'{shown}, '}outside the range seen in training "
        f"({seen}), so the prediction is an extrapolation."
    )
