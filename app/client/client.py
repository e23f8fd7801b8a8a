"""Defines the client, which has one or two methods for each route."""

import io
import math
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Self, Unpack

from .bodies import Data, OnProgress, open_body
from .connection import Call, Connection, idempotency_header
from .encoding import Inputs, prediction_json, request_json
from .errors import UsageError, run_error
from .events import follow
from .names import id_of, path_of
from .options import (
    DeriveOptions,
    EvaluationOptions,
    ExportOptions,
    FileOptions,
    InputsOptions,
    ReadOptions,
    RunFilters,
    RunOptions,
)
from .results import (
    Dataset,
    DefaultInputs,
    Effects,
    Evaluation,
    Event,
    Model,
    Point,
    Predictions,
    Rows,
    Run,
    ValueCounts,
    Worker,
)
from .waiting import run_to_end, wait_for

if TYPE_CHECKING:
    import pyarrow

DEFAULT_URL = "http://127.0.0.1:8000"
MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "arrow": "application/vnd.apache.arrow.file",
}


class Client:
    """Calls one fitline service. Threads may share it.

    `url` and `key` default to FITLINE_URL and FITLINE_KEY. `timeout` is the longest silence in one
    request, in seconds. After a temporary failure, a request is retried for `retry_seconds`. A
    `Model` stands for its own version, and a bare name for whichever version is live.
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
        """Uploads a path, bytes, an open file or a DataFrame.

        By default, an append keeps the name of the dataset that it `extends`, and a path gives its
        file's name.
        """
        if name is None and extends is None and isinstance(data, str | os.PathLike):
            name = Path(data).stem.encode(errors="replace").decode()
        query = {"name": name, "extends": extends and id_of(extends), **options}
        with open_body(data) as body:
            call = Call("POST", "/datasets", query, body, idempotency_header(), on_progress)
            return self._service.ask(call, Dataset)

    def derive(
        self,
        dataset: Dataset | str,
        *,
        types: Mapping[str, str] | None = None,
        missing: Mapping[str, Sequence[str | float]] | None = None,
        **options: Unpack[DeriveOptions],
    ) -> Dataset:
        """Makes a dataset with other `types`, more `missing` values, or the rows of a `filter`.

        The source, which may be given by its name, stays as it is.
        """
        path = f"{path_of('datasets', dataset)}/derive"
        body = request_json({"types": types or {}, "missing": missing or {}, **options})
        return self._service.ask(Call("POST", path, {}, body, idempotency_header()), Dataset)

    def dataset(self, dataset: Dataset | str) -> Dataset:
        return self._service.ask(Call("GET", path_of("datasets", dataset)), Dataset)

    def datasets(self, *, limit: int | None = None) -> Iterator[Dataset]:
        """Lists the datasets. Like every list, it begins with the newest."""
        return self._service.items("/datasets", Dataset, limit)

    def rows(
        self, dataset: Dataset | str, *, offset: int = 0, limit: int = 100
    ) -> list[dict[str, Any]]:
        query = {"offset": offset, "limit": limit}
        call = Call("GET", f"{path_of('datasets', dataset)}/rows", query)
        return self._service.ask(call, Rows).rows

    def value_counts(self, dataset: Dataset | str, column: str, *, limit: int = 100) -> ValueCounts:
        """Returns a column's commonest values, with the number of rows that hold each."""
        query = {"column": column, "limit": limit}
        call = Call("GET", f"{path_of('datasets', dataset)}/values", query)
        return self._service.ask(call, ValueCounts)

    def default_inputs(
        self, dataset: Dataset | str, **options: Unpack[InputsOptions]
    ) -> DefaultInputs:
        """Returns the inputs that a run with these options would take, and why it skips others."""
        call = Call("GET", f"{path_of('datasets', dataset)}/inputs", options)
        return self._service.ask(call, DefaultInputs)

    def rename_dataset(self, dataset: Dataset | str, name: str | None) -> Dataset:
        call = Call("PATCH", path_of("datasets", dataset), body=request_json({"name": name}))
        return self._service.ask(call, Dataset)

    def delete_dataset(self, dataset: Dataset | str) -> None:
        self._service.send(Call("DELETE", path_of("datasets", dataset)))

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
        run = run_to_end(self._service, _submission(dataset, target, options), on_event)
        if run.model is None:
            raise run_error(run)
        return self.model(run.model)

    def submit(self, dataset: Dataset | str, target: str, **options: Unpack[RunOptions]) -> Run:
        """Starts a run, and does not wait for it."""
        return self._service.ask(_submission(dataset, target, options), Run)

    def run(self, run: Run | str) -> Run:
        return self._service.ask(Call("GET", path_of("runs", run)), Run)

    def runs(
        self,
        *,
        dataset: Dataset | str | None = None,
        limit: int | None = None,
        **filters: Unpack[RunFilters],
    ) -> Iterator[Run]:
        """Lists runs. `search` finds part of a model's or a dataset's name, ignoring case."""
        query = {"dataset": dataset and id_of(dataset), **filters}
        return self._service.items("/runs", Run, limit, **query)

    def wait(self, run: Run | str, seconds: float = math.inf) -> Run:
        """Returns the run when it has ended or `seconds` have passed, so check its `status`."""
        return wait_for(self._service, run, seconds)

    def events(self, run: Run | str) -> Generator[Event, None, None]:
        """Yields points, progress and changes of status as they happen, and last the ended run."""
        return follow(self._service, path_of("runs", run))

    def costs(self, run: Run | str) -> Generator[Point, None, None]:
        """Yields every recorded point from the first, until the run ends."""
        with closing(self.events(run)) as events:
            yield from (event for event in events if isinstance(event, Point))

    def cancel(self, run: Run | str) -> Run:
        return self._service.ask(Call("POST", f"{path_of('runs', run)}/cancel"), Run)

    def delete_run(self, run: Run | str) -> None:
        self._service.send(Call("DELETE", path_of("runs", run)))

    def workers(self, *, limit: int | None = None) -> Iterator[Worker]:
        """Lists the processes that train, with their runs."""
        return self._service.items("/workers", Worker, limit)

    # Models

    def model(self, model: Model | str) -> Model:
        return self._service.ask(Call("GET", path_of("models", model)), Model)

    def models(self, *, limit: int | None = None) -> Iterator[Model]:
        """Lists the live version of each model."""
        return self._service.items("/models", Model, limit)

    def versions(self, model: Model | str, *, limit: int | None = None) -> Iterator[Model]:
        name = id_of(model).partition(":")[0]
        return self._service.items(f"{path_of('models', name)}/versions", Model, limit)

    def promote(
        self, model: Model | str, version: int | None = None, *, dry_run: bool = False
    ) -> Model:
        """Makes a version live: `promote(model)`, `promote("name:2")` or `promote("name", 2)`.

        A `dry_run` changes nothing, and its `warnings` say what callers would notice.
        """
        name, _, number = id_of(model).partition(":")
        if version is None and not number.isdecimal():
            raise UsageError("no_version", f"Say which version to promote, as in {name}:2.")
        asked = {"version": int(number) if version is None else version}
        body = request_json(asked | {"dry_run": True} if dry_run else asked)
        return self._service.ask(Call("PUT", f"{path_of('models', name)}/live", body=body), Model)

    def evaluate(
        self, model: Model | str, dataset: Dataset | str, **options: Unpack[EvaluationOptions]
    ) -> Evaluation:
        """Returns the model's metrics, drift, and either weak spots or segments `by` a column."""
        body = request_json({"dataset": id_of(dataset), **options})
        call = Call("POST", f"{path_of('models', model)}/evaluate", body=body)
        return self._service.ask(call, Evaluation)

    def effects(
        self, model: Model | str, *, limit: int | None = None, inputs: Sequence[str] | None = None
    ) -> Effects:
        """Returns the effect of each input or set of inputs, the most important first.

        With `inputs`, the answer is one effect: the sum of all those that read only these inputs.
        """
        query = {"limit": limit, "inputs": inputs}
        call = Call("GET", f"{path_of('models', model)}/effects", query)
        return self._service.ask(call, Effects)

    def diagnostics(self, model: Model | str) -> dict[str, Any]:
        """Returns a sample of fitted values and residuals, and tests of the noise.

        A model of two classes also has the tables `thresholds` and `calibration`.
        """
        call = Call("GET", f"{path_of('models', model)}/diagnostics")
        return self._service.ask(call, dict[str, Any])

    def export(
        self,
        model: Model | str,
        format: Literal["json", "sql", "table"] = "json",
        **options: Unpack[ExportOptions],
    ) -> str:
        """Returns the model as JSON for `import_model`, as a SQL query, or as a CSV table."""
        query = {"format": format, **options}
        return self._service.send(Call("GET", f"{path_of('models', model)}/export", query)).text

    def import_model(self, document: str | bytes, name: str, *, promote: bool = False) -> Model:
        """Adds the text that `export` gave as a new version of `name`."""
        body = document.encode() if isinstance(document, str) else document
        call = Call(
            "POST", "/models", {"name": name, "promote": promote}, body, idempotency_header()
        )
        return self._service.ask(call, Model)

    def delete_model(self, model: Model | str) -> None:
        """Deletes one version or, given a bare name, all the versions."""
        self._service.send(Call("DELETE", path_of("models", model)))

    # Predictions

    def predict(
        self,
        model: Model | str,
        inputs: Inputs,
        *,
        interval: float | None = None,
        threshold: float | None = None,
        explain: bool | Literal["inputs"] = False,
        reasons: int | None = None,
    ) -> Predictions:
        """Predicts a row, rows, columns or a DataFrame. One bad row raises InvalidError."""
        options = {"interval": interval, "threshold": threshold, "explain": explain}
        options |= {} if reasons is None else {"reasons": reasons}
        body = prediction_json(inputs, {"model": id_of(model), **options})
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
        """Writes the input's rows with their predictions, and returns the version that answered.

        The format is by default that of the output's suffix, or else CSV.
        """
        suffix = Path(output).suffix[1:].lower() if isinstance(output, str | os.PathLike) else ""
        accept = {"Accept": MEDIA_TYPES[format or (suffix if suffix in MEDIA_TYPES else "csv")]}
        with ExitStack() as stack:
            body = stack.enter_context(open_body(data))
            query = {"model": id_of(model), **options}
            call = Call("POST", "/predict/file", query, body, accept, on_progress)
            response = stack.enter_context(self._service.stream(call))
            # The file is opened only now, so that a refusal leaves an older one as it was.
            if isinstance(output, str | os.PathLike):
                output = stack.enter_context(open(output, "wb"))
            for chunk in response.iter_bytes():
                output.write(chunk)
            return str(response.headers.get("fitline-model", id_of(model)))

    def predict_table(
        self, model: Model | str, data: Data, **options: Unpack[FileOptions]
    ) -> "pyarrow.Table":
        """Returns what `predict_file` writes, as an Arrow table. It suits large DataFrames."""
        from .frames import read_table

        answer = io.BytesIO()
        self.predict_file(model, data, answer, format="arrow", **options)
        return read_table(answer)


def _submission(dataset: Dataset | str, target: str, options: RunOptions) -> Call:
    body = request_json({"dataset": id_of(dataset), "target": target, **options})
    return Call("POST", "/runs", body=body, headers=idempotency_header())
