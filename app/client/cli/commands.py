"""Implements the commands that `arguments.py` declares."""

import codecs
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from ..client import Client
from ..errors import FitlineError, InvalidError, NotFoundError, UsageError
from ..results import Dataset, Model, Note, Run
from . import reports
from .effects import MAX_EFFECTS, effects_table
from .progress import training_bar, upload_bar
from .spec import given, run_options
from .text import escape_controls


def train(client: Client, flags: Namespace) -> None:
    options = run_options(flags)
    uploaded = None if flags.file is None else _upload(client, flags)
    try:
        with training_bar() as on_event:
            model = client.train(uploaded or flags.dataset, on_event=on_event, **options)
    except (InvalidError, NotFoundError):
        # No run was made, and the corrected command will upload the file again.
        if uploaded:
            with suppress(FitlineError):
                client.delete_dataset(uploaded)
        raise
    notes = uploaded.notes if uploaded else []
    _print(
        flags, model, lambda _: _report(client, flags, model, client.run(model.run or ""), notes)
    )


def predict(client: Client, flags: Namespace) -> None:
    options = given(flags, "ReadOptions") | given(flags, "FileOptions")
    if flags.json:
        if flags.output:
            raise UsageError("conflicting_flags", "--json and --output do not go together.")
        rows = client.predict_table(flags.model, _source(flags), **options).to_pylist()
        _print_json(rows)
        return
    on_screen = not flags.output and sys.stdout.isatty()
    output = flags.output or (cast(IO[bytes], _Screen()) if on_screen else sys.stdout.buffer)
    # A bar would be drawn over the rows.
    with upload_bar("predicting", wanted=not on_screen) as on_progress:
        client.predict_file(flags.model, _source(flags), output, on_progress=on_progress, **options)


def upload(client: Client, flags: Namespace) -> None:
    dataset = _upload(client, flags, name=flags.name, extends=flags.extends)
    _print(flags, dataset, reports.dataset_report)


def derive(client: Client, flags: Namespace) -> None:
    missing: dict[str, list[str]] = {}
    for column, value in flags.missing_value:
        missing.setdefault(column, []).append(value)
    options = given(flags, "DeriveOptions")
    dataset = client.derive(flags.dataset, types=dict(flags.type), missing=missing, **options)
    _print(flags, dataset, reports.dataset_report)


def value_counts(client: Client, flags: Namespace) -> None:
    counts = client.value_counts(flags.dataset, flags.column, limit=flags.limit)
    _print(flags, counts, reports.values_table)


def default_inputs(client: Client, flags: Namespace) -> None:
    found = client.default_inputs(flags.dataset, **given(flags, "InputsOptions"))
    _print(flags, found, reports.inputs_report)


def list_datasets(client: Client, flags: Namespace) -> None:
    _print(flags, list(client.datasets(limit=flags.limit)), reports.datasets_table)


def rename_dataset(client: Client, flags: Namespace) -> None:
    _print(flags, client.rename_dataset(flags.dataset, flags.name), reports.dataset_report)


def list_runs(client: Client, flags: Namespace) -> None:
    runs = client.runs(limit=flags.limit, **given(flags, "RunFilters"))
    _print(flags, list(runs), reports.runs_table)


def list_workers(client: Client, flags: Namespace) -> None:
    _print(flags, list(client.workers(limit=flags.limit)), reports.workers_table)


def list_models(client: Client, flags: Namespace) -> None:
    _print(flags, list(client.models(limit=flags.limit)), reports.models_table)


def list_versions(client: Client, flags: Namespace) -> None:
    _print(flags, list(client.versions(flags.model, limit=flags.limit)), reports.models_table)


def show(client: Client, flags: Namespace) -> None:
    if flags.run_id is not None:
        _print(flags, client.run(flags.run_id), reports.run_report)
    elif flags.dataset is not None:
        _print(flags, client.dataset(flags.dataset), reports.dataset_report)
    else:
        _print(flags, client.model(flags.model), partial(_report, client, flags))


def effects(client: Client, flags: Namespace) -> None:
    found = client.effects(flags.model, limit=flags.limit, inputs=flags.inputs)
    _print(flags, found, lambda _: effects_table(found.effects))


def evaluate(client: Client, flags: Namespace) -> None:
    options = given(flags, "EvaluationOptions")
    _print(flags, client.evaluate(flags.model, flags.dataset, **options), reports.evaluation_report)


def promote(client: Client, flags: Namespace) -> None:
    model = client.promote(flags.model, flags.version, dry_run=flags.dry_run)
    _print(flags, model, reports.promotion_report)


def export(client: Client, flags: Namespace) -> None:
    options = given(flags, "ExportOptions")
    if flags.json and (kind := options.get("format", "json")) != "json":
        raise UsageError("conflicting_flags", f"--json and --format {kind} do not go together.")
    text = client.export(flags.model, **options)
    output = _Screen() if sys.stdout.isatty() else sys.stdout.buffer
    output.write(text.removesuffix("\n").encode() + b"\n")


def import_model(client: Client, flags: Namespace) -> None:
    document = sys.stdin.buffer.read() if flags.file == "-" else Path(flags.file).read_bytes()
    model = client.import_model(document, flags.model, promote=flags.promote)
    _print(flags, model, partial(_report, client, flags))


def cancel(client: Client, flags: Namespace) -> None:
    _print(flags, client.cancel(flags.id), reports.run_report)


def delete(client: Client, flags: Namespace) -> None:
    if (name := flags.run_id) is not None:
        client.delete_run(name)
    elif (name := flags.dataset) is not None:
        client.delete_dataset(name)
    else:
        client.delete_model(name := flags.model)
    _print(flags, {"deleted": name}, lambda _: f"deleted {name}")


def _report(
    client: Client,
    flags: Namespace,
    model: Model,
    run: Run | None = None,
    notes: Iterable[Note] = (),
) -> str:
    try:
        found = client.effects(model, limit=None if flags.all else MAX_EFFECTS + 1).effects
    except InvalidError as error:
        # An older model may have no effects, and the rest of it is still worth showing.
        found, notes = [], [*notes, Note(error.code, error.detail)]
    return reports.model_report(model, found, run, notes, flags.all)


def _source(flags: Namespace) -> Any:
    return sys.stdin.buffer if flags.file == "-" else flags.file


def _upload(client: Client, flags: Namespace, **options: Any) -> Dataset:
    with upload_bar("reading") as on_progress:
        options |= given(flags, "ReadOptions")
        return client.upload(_source(flags), on_progress=on_progress, **options)


def _print(flags: Namespace, result: Any, report: Callable[[Any], str]) -> None:
    if flags.json:
        _print_json(result)
    else:
        print(report(result))


def _print_json(result: Any) -> None:
    # msgspec writes dates and turns NaN into null; json escapes all that a terminal would obey.
    text = json.dumps(json.loads(msgspec.json.encode(result, enc_hook=str)))
    print(msgspec.json.format(text, indent=2))


class _Screen:
    """Writes to a terminal, and escapes any control characters that a file's cells hold."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, chunk: bytes) -> None:
        sys.stdout.write(escape_controls(self._decoder.decode(chunk)))
