"""The client's methods, one or two for each route."""

import io
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Self, Unpack

from .bodies import Data, OnProgress, open_body
from .connection import Call, Connection, once, segment
from .encoding import Inputs, prediction_json, request_json
from .errors import FitlineError, UsageError, run_error
from .events import follow
from .options import FileOptions, ReadOptions, RunOptions
from .results import (
    Dataset,
    Effects,
    Evaluation,
    Event,
    Model,
    Point,
    Predictions,
    Rows,
    Run,
    Status,
    Worker,
)

if TYPE_CHECKING:
    import pyarrow

DEFAULT_URL = "http://127.0.0.1:8000"
# Short enough that a proxy does not take a held answer for a dead one.
POLL_SECONDS = 25
MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "arrow": "application/vnd.apache.arrow.file",
}


class Client:
    """Calls one fitline service. Threads may share it.

    `url` and `key` default to FITLINE_URL and FITLINE_KEY. `timeout` is the longest silence in one
    request. A request that fails in a way that may pass is repeated for `retry_seconds`.
    A `Model` stands for its own version, and a bare name for whichever version is live.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 300,
        retry_seconds: float = 30,
    ) -> None:
        url = url or os.environ.get("FITLINE_URL") or DEFAULT_URL
        key = os.environ.get("FITLINE_KEY", "") if key is None else key
        self._service = Connection(url.strip(), key.strip(), timeout, retry_seconds)

    def __repr__(self) -> str:
        return f"Client({self._service.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._service.close()

    # Datasets

    def upload(
        self,
        data: Data,
        name: str | None = None,
        *,
        extends: Dataset | str | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[ReadOptions],
    ) -> Dataset:
        """Sends a path, bytes, an open file or a DataFrame. By default an append keeps the name
        of the dataset that it `extends`, and otherwise a path gives the name."""
        if name is None and extends is None and isinstance(data, str | os.PathLike):
            name = Path(data).stem.encode(errors="replace").decode()
        query = {"name": name, "extends": extends and _id(extends), **options}
        with open_body(data) as body:
            call = Call("POST", "/datasets", query, body, once(), on_progress)
            return self._service.ask(call, Dataset)

    def dataset(self, dataset: Dataset | str) -> Dataset:
        return self._service.ask(Call("GET", _path("datasets", dataset)), Dataset)

    def datasets(self, *, limit: int | None = None) -> Iterator[Dataset]:
        """Newest first, as every list is."""
        return self._service.items("/datasets", Dataset, limit)

    def rows(
        self, dataset: Dataset | str, *, offset: int = 0, limit: int = 100
    ) -> list[dict[str, Any]]:
        call = Call("GET", f"{_path('datasets', dataset)}/rows", {"offset": offset, "limit": limit})
        return self._service.ask(call, Rows).rows

    def rename_dataset(self, dataset: Dataset | str, name: str | None) -> Dataset:
        call = Call("PATCH", _path("datasets", dataset), body=request_json({"name": name}))
        return self._service.ask(call, Dataset)

    def delete_dataset(self, dataset: Dataset | str) -> None:
        self._service.send(Call("DELETE", _path("datasets", dataset)))

    # Runs

    def train(
        self,
        dataset: Dataset | str,
        target: str,
        *,
        on_event: Callable[[Event], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> Model:
        """Waits for the new version, or raises RunFailedError. Ctrl-C cancels the run."""
        submission, run = _submission(dataset, target, options), None
        try:
            # A short run then needs no second request.
            query = {"wait": None if on_event else min(1, self._service.timeout / 2)}
            run = self._service.ask(replace(submission, query=query), Run)
            if on_event:
                with closing(self.events(run)) as events:
                    for event in events:
                        on_event(event)
            run = run if run.has_ended else self.wait(run)
        except KeyboardInterrupt:
            with suppress(FitlineError):
                # If the answer was not in yet, the same Idempotency-Key finds the run.
                run = run or self._service.ask(replace(submission, retry=False, timeout=5), Run)
                self._service.send(replace(_cancellation(run), retry=False, timeout=5))
            raise
        if run.model is None:
            raise run_error(run)
        return self.model(run.model)

    def submit(self, dataset: Dataset | str, target: str, **options: Unpack[RunOptions]) -> Run:
        """Starts a run, and does not wait for it."""
        return self._service.ask(_submission(dataset, target, options), Run)

    def run(self, run: Run | str) -> Run:
        return self._service.ask(Call("GET", _path("runs", run)), Run)

    def runs(
        self,
        *,
        dataset: Dataset | str | None = None,
        status: Status | None = None,
        model: str | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Run]:
        """`search` is part of a model's or a dataset's name, in any case."""
        filters = {"dataset": dataset and _id(dataset), "status": status, "model": model}
        return self._service.items("/runs", Run, limit, search=search, **filters)

    def wait(self, run: Run | str, seconds: float = math.inf) -> Run:
        """The run at its end, or as it is after `seconds`. Read its `status`."""
        deadline = time.monotonic() + seconds
        while True:
            hold = max(0, min(POLL_SECONDS, deadline - time.monotonic()))
            timeout = hold + self._service.timeout
            call = Call("GET", _path("runs", run), {"wait": f"{hold:.3f}"}, timeout=timeout)
            run = self._service.ask(call, Run)
            if run.has_ended or time.monotonic() >= deadline:
                return run

    def events(self, run: Run | str) -> Generator[Event, None, None]:
        """Points, progress and changes of status as they happen; last, the ended run."""
        return follow(self._service, _path("runs", run))

    def costs(self, run: Run | str) -> Generator[Point, None, None]:
        """Every recorded point from the first, until the run ends in whatever way."""
        with closing(self.events(run)) as events:
            yield from (event for event in events if isinstance(event, Point))

    def cancel(self, run: Run | str) -> Run:
        return self._service.ask(_cancellation(run), Run)

    def delete_run(self, run: Run | str) -> None:
        self._service.send(Call("DELETE", _path("runs", run)))

    def workers(self, *, limit: int | None = None) -> Iterator[Worker]:
        """The processes that train, with the runs that each has."""
        return self._service.items("/workers", Worker, limit)

    # Models

    def model(self, model: Model | str) -> Model:
        return self._service.ask(Call("GET", _path("models", model)), Model)

    def models(self, *, limit: int | None = None) -> Iterator[Model]:
        """The live version of each name."""
        return self._service.items("/models", Model, limit)

    def versions(self, model: Model | str, *, limit: int | None = None) -> Iterator[Model]:
        name = _id(model).partition(":")[0]
        return self._service.items(f"{_path('models', name)}/versions", Model, limit)

    def promote(self, model: Model | str, version: int | None = None) -> Model:
        """Makes a version live: `promote(model)`, `promote("name:2")` or `promote("name", 2)`."""
        name, _, number = _id(model).partition(":")
        if version is None and not number.isdecimal():
            raise UsageError("no_version", f"Say which version to promote, as in {name}:2.")
        body = request_json({"version": int(number) if version is None else version})
        return self._service.ask(Call("PUT", f"{_path('models', name)}/live", body=body), Model)

    def evaluate(
        self,
        model: Model | str,
        dataset: Dataset | str,
        *,
        filter: str | None = None,
        interval: float | None = None,
        threshold: float | None = None,
    ) -> Evaluation:
        """Metrics on every row that the model can predict, and the drift of each input."""
        options = {"filter": filter, "interval": interval, "threshold": threshold}
        body = request_json({"dataset": _id(dataset), **options})
        call = Call("POST", f"{_path('models', model)}/evaluate", body=body)
        return self._service.ask(call, Evaluation)

    def effects(self, model: Model | str, *, limit: int | None = None) -> Effects:
        """What each input, or set of inputs, does to the prediction; the most important first."""
        call = Call("GET", f"{_path('models', model)}/effects", {"limit": limit})
        return self._service.ask(call, Effects)

    def diagnostics(self, model: Model | str) -> dict[str, Any]:
        """A sample of fitted values and residuals, and tests of the noise; for two classes,
        also the `thresholds` and `calibration` tables."""
        call = Call("GET", f"{_path('models', model)}/diagnostics")
        return self._service.ask(call, dict[str, Any])

    def export(
        self,
        model: Model | str,
        format: Literal["json", "sql"] = "json",
        *,
        dialect: Literal["sqlite", "postgresql"] | None = None,
        table: str | None = None,
        probabilities: bool = False,
    ) -> str:
        """The text of a JSON document for `import_model`, or of a SQL query."""
        query = {
            "format": format,
            "dialect": dialect,
            "table": table,
            "probabilities": probabilities or None,
        }
        return self._service.send(Call("GET", f"{_path('models', model)}/export", query)).text

    def import_model(self, document: str | bytes, name: str, *, promote: bool = False) -> Model:
        """Adds the text that `export` gave as a new version of `name`."""
        body = document.encode() if isinstance(document, str) else document
        call = Call("POST", "/models", {"name": name, "promote": promote}, body, once())
        return self._service.ask(call, Model)

    def delete_model(self, model: Model | str) -> None:
        """One version, or with a bare name all of them."""
        self._service.send(Call("DELETE", _path("models", model)))

    # Predictions

    def predict(
        self,
        model: Model | str,
        inputs: Inputs,
        *,
        interval: float | None = None,
        threshold: float | None = None,
        explain: bool | Literal["inputs"] = False,
    ) -> Predictions:
        """For one row, rows, columns or a DataFrame. A row with no answer raises InvalidError."""
        options = {"interval": interval, "threshold": threshold, "explain": explain}
        body = prediction_json(inputs, {"model": _id(model), **options})
        return self._service.ask(Call("POST", "/predict", body=body), Predictions)

    def predict_file(
        self,
        model: Model | str,
        data: Data,
        output: str | os.PathLike[str] | IO[bytes],
        *,
        format: Literal["csv", "parquet", "arrow"] | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[FileOptions],
    ) -> str:
        """Writes the input's columns, `prediction` and `error`; returns the version that answered.

        The format is by default that of the output's suffix, or else CSV.
        """
        suffix = Path(output).suffix[1:].lower() if isinstance(output, str | os.PathLike) else ""
        accept = {"Accept": MEDIA_TYPES[format or (suffix if suffix in MEDIA_TYPES else "csv")]}
        with ExitStack() as stack:
            body = stack.enter_context(open_body(data))
            query = {"model": _id(model), **options}
            call = Call("POST", "/predict/file", query, body, accept, on_progress)
            response = stack.enter_context(self._service.stream(call))
            # Opened only now, so that a refusal leaves an older file as it was.
            if isinstance(output, str | os.PathLike):
                output = stack.enter_context(open(output, "wb"))
            for chunk in response.iter_bytes():
                output.write(chunk)
            return str(response.headers.get("fitline-model", _id(model)))

    def predict_table(
        self, model: Model | str, data: Data, **options: Unpack[FileOptions]
    ) -> "pyarrow.Table":
        """What `predict_file` writes, as an Arrow table. The quickest way for a large DataFrame."""
        from .frames import read_table

        answer = io.BytesIO()
        self.predict_file(model, data, answer, format="arrow", **options)
        return read_table(answer)


def _id(thing: Dataset | Run | Model | str) -> str:
    if isinstance(thing, Dataset | Run):
        return thing.id
    if isinstance(thing, Model | str):
        return thing if isinstance(thing, str) else thing.ref
    detail = f"Give an id, a name or a result of this client, not {type(thing).__name__}."
    raise UsageError("unsupported_data", f"{detail} Data goes to `upload` first.")


def _path(kind: str, thing: Dataset | Run | Model | str) -> str:
    return f"/{kind}/{segment(_id(thing))}"


def _submission(dataset: Dataset | str, target: str, options: RunOptions) -> Call:
    body = request_json({"dataset": _id(dataset), "target": target, **options})
    return Call("POST", "/runs", body=body, headers=once())


def _cancellation(run: Run | str) -> Call:
    return Call("POST", f"{_path('runs', run)}/cancel")
