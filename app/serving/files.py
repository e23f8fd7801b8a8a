"""Scores a file of inputs, with one row of output for each row of input."""

import io
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from app.cancellation import CancellableFrame
from app.core.data.batches import Batch as SomeRows
from app.core.model.explain import contribution_columns
from app.core.table import Floats, Frame, Ints, Mask
from app.serving import row_warnings
from app.serving.csv_text import CsvWriter
from app.serving.model import Options, ServedModel
from app.serving.row_warnings import Tally
from app.serving.rows import Rows
from app.tables import Body, ReadOptions, read_as

STEP_VALUES = 2**16
EXPLAINED_STEP_VALUES = 2**19

# The first type is the default. Each writer takes a sink and a schema, and has `write_batch` and
# `close`.
WRITERS: dict[str, Callable[[Any, pa.Schema], Any]] = {
    "text/csv": CsvWriter,
    "application/vnd.apache.parquet": parquet.ParquetWriter,
    "application/x-parquet": parquet.ParquetWriter,
    "application/parquet": parquet.ParquetWriter,
    "application/vnd.apache.arrow.stream": pa.ipc.new_stream,
    "application/vnd.apache.arrow.file": pa.ipc.new_file,
}


@dataclass(frozen=True)
class FileJob:
    model: ServedModel
    options: Options
    with_probabilities: bool
    read_options: ReadOptions
    max_bytes: int
    media_type: str
    count_rows: Callable[[Tally], None]


def answer_chunks(job: FileJob, body: Body) -> Generator[bytes, None, None]:
    """The first chunk comes once the whole body is read and found sound."""
    sink = _Sink()
    with closing(_scored_batches(job, body)) as batches:
        batch = next(batches)
        with closing(WRITERS[job.media_type](sink, batch.schema)) as writer:
            writer.write_batch(batch)
            yield sink.take()
            for batch in batches:
                writer.write_batch(batch)
                yield sink.take()
    yield sink.take()


def _scored_batches(job: FileJob, body: Body) -> Generator[pa.RecordBatch, None, None]:
    inputs = job.model.reader(job.options).inputs
    step = STEP_VALUES // (len(job.model.labels) + 4) + 1
    if job.options.needs_effects:
        width = len(job.model.explanation("inputs").names) * max(len(job.model.labels), 1)
        step = min(step, EXPLAINED_STEP_VALUES // width + 1)
    with closing(read_as(body, job.read_options, inputs, max_bytes=job.max_bytes)) as batches:
        for batch in batches:
            for rows in SomeRows(batch.frame, slice(0, len(batch.cells))).split(step):
                start = int(rows.positions[0]) if rows.size else 0
                unreadable = {
                    row: batch.unreadable[start + row]
                    for row in range(rows.size if batch.unreadable else 0)
                    if start + row in batch.unreadable
                }
                added = _added_columns(job, rows, rows.size, unreadable)
                cells = batch.cells.slice(start, rows.size)
                names = [*_made_distinct(cells.schema.names, list(added)), *added]
                yield pa.record_batch([*cells.columns, *added.values()], names=names)


def _added_columns(
    job: FileJob, frame: Frame, size: int, unreadable: dict[int, str]
) -> dict[str, Any]:
    model, interval = job.model, job.options.interval
    result = model.predicting.predict(
        CancellableFrame(frame), size, interval, job.options.threshold
    )
    bad = result.bad
    bad[list(unreadable)] = False
    errors = np.full(size, None, object)
    if bad.any():
        faults = model.predicting.faults(frame, np.flatnonzero(bad), interval is not None)
        errors[list(faults)] = [
            f"{one.detail[0].upper()}{one.detail[1:]}." for one in faults.values()
        ]
    errors[list(unreadable)] = list(unreadable.values())
    bad[list(unreadable)] = True
    findings = model.findings(model.reader(job.options).with_gaps(frame, size), job.options)
    job.count_rows(row_warnings.tally(findings, size, ~bad))

    column = partial(pa.array, mask=bad)
    added: dict[str, Any] = {"prediction": column(result.values)}
    if result.probabilities is not None:
        added["prediction"] = _label_array(model.labels).take(added["prediction"])
        if job.with_probabilities:
            for name, values in zip(model.label_names, result.probabilities, strict=True):
                added[f"probability_{name}"] = column(values)
    if result.lower is not None and result.upper is not None:
        added |= {"lower": column(result.lower), "upper": column(result.upper)}
    if job.options.needs_effects:
        added |= _explaining_columns(job, Rows(frame, size), result.values, bad)
    warnings = row_warnings.column(findings, ~bad)
    return added | {"error": pa.array(errors, pa.string()), "warning": warnings}


@np.errstate(all="ignore")
def _explaining_columns(
    job: FileJob, rows: Rows, predicted: Floats | Ints, bad: Mask
) -> dict[str, Any]:
    effects, columns = job.model.explanation("inputs"), {}
    contributions = effects.contributions(rows, slice(0, rows.size))
    if most := job.options.reasons:
        places = np.full((most, rows.size), -1)
        found = effects.reasons(contributions, predicted, most).T
        places[: len(found)] = found
        names: Any = pa.array(effects.effect_names, pa.string())
        for rank, own in enumerate(places, 1):
            columns[f"reason_{rank}"] = names.take(pa.array(own, mask=bad | (own < 0)))
    if job.options.explain:
        headers = contribution_columns(effects.names, job.model.label_names)
        for header, values in zip(headers, chain(*contributions), strict=True):
            columns[header] = pa.array(values, mask=bad)
    return columns


def _label_array(labels: Sequence[Any]) -> Any:
    return pa.array(labels, pa.float64() if float in map(type, labels) else None)


def _made_distinct(names: list[str], ours: list[str]) -> Iterator[str]:
    """Renames an input column that clashes with an added one, as to `input_prediction`."""
    taken = {*names, *ours}
    for name in names:
        if name in ours:
            while name in taken:
                name = f"input_{name}"
            taken.add(name)
        yield name


class _Sink(io.RawIOBase):
    """Holds what a writer has written until it is taken."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._chunks.append(bytes(data))
        return len(self._chunks[-1])

    def take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)
