"""Times features through HTTP, the client, the command line and the dashboard, at two sizes.

`python -m benchmarks.features [GROUP ...]` takes the names in `GROUPS`, and by default all of them.
It needs `chromium-headless-shell` on the PATH.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from playwright.sync_api import Page, sync_playwright
from pyarrow import csv

from app.client import Client
from benchmarks import harness
from benchmarks.harness import Server, duration, timed

ROWS, SCALES = 20_000, (1, 10)
AUTO = {"featurizer": {"kind": "auto"}}
# A view is ready when nothing is loading, and every chart within two screens has been drawn.
SHOW = """async ([address, button]) => {
    const isDue = (chart) => chart.getBoundingClientRect().top < 2 * innerHeight;
    const ready = async () => {
        do await new Promise(requestAnimationFrame);
        while (document.querySelector("[aria-busy], .loading")
            || [...document.querySelectorAll(".chart:empty")].some(isDue));
    };
    (await import("./dashboard/lib/routes.js")).go(address);
    await ready();
    if (button) await ready(document.querySelector(`[aria-label="${button}"]`).click());
    const error = document.querySelector(".notice.bad")?.textContent;
    if (error) throw new Error(error);
    document.querySelector("dialog[open]")?.close();
}"""


class Job(NamedTuple):
    """One piece of work, as each interface asks for it."""

    name: str
    http: Callable[[], object] | None
    client: Callable[[], object] | None
    command: str
    # The dashboard shows the same at this address, after a click on any button with this label.
    view: str = ""
    button: str = ""


def loans(rows: int) -> pa.Table:
    """Borrowers with gaps, a column of many levels, and both a price and a default to predict."""
    random = np.random.default_rng(rows)
    age, income = random.integers(18, 80, rows), random.lognormal(10.5, 0.6, rows).round()
    debt, lat, long = random.beta(2, 5, rows), random.random(rows), random.random(rows)
    branch, purpose = random.zipf(1.3, rows) % (rows // 100), random.integers(0, 8, rows)
    risk = 3 * debt - np.log(income / 4e4) + 20 / age + np.sin(5 * lat) * long + debt * purpose / 4
    risk += random.normal(0, 0.4, rows)[branch]
    inputs = {"age": age, "income": pa.array(income, mask=random.random(rows) < 0.05)}
    inputs |= {"debt": debt.round(3), "lat": lat.round(4), "long": long.round(4)}
    inputs |= {"branch": np.char.mod("b%d", branch), "purpose": np.char.mod("p%d", purpose)}
    late, rate = random.logistic(size=rows) < risk - 3, np.exp(random.normal(risk / 4, 0.2))
    return pa.table(inputs | {"late": late, "rate": rate.round(3)})


def as_csv(table: pa.Table, path: Path) -> Path:
    csv.write_csv(table, path)
    return path


def training(server: Server, client: Client, name: str, flags: str, **spec: Any) -> Job:
    return Job(
        name,
        partial(harness.train, server, **spec),
        partial(client.train, **spec),
        f"train --dataset {spec['dataset']} --target {spec['target']} {flags}",
    )


def forecasts(server: Server, client: Client, rows: int) -> Iterator[Job]:
    """Shops of different sizes sell daily for 1,000 days, and some of them opened late."""
    random = np.random.default_rng(rows)
    shop, day = np.divmod(np.arange(rows), 1_000)
    level = random.normal(0, 0.01, (rows // 1_000, 1_000)).cumsum(axis=1).ravel()
    price = random.uniform(8, 12, rows).round(1)
    mean = np.exp(3 + shop % 7 / 4 + level + (day % 7 == 5) / 3 + np.sin(day / 58) / 5 - price / 10)
    table = {"day": np.datetime64("2022-01-01") + day, "shop": np.char.mod("s%d", shop)}
    table |= {"price": price, "sold": random.poisson(10 * mean)}
    dataset = harness.upload(server, pa.table(table).filter(day >= shop * 37 % 200 - 100))
    spec = {"dataset": dataset, "target": "sold", "model": "sold", **AUTO}
    job = partial(training, server, client, **spec)
    yield job("forecast of daily series", "--featurizer auto --model sold")
    yield Job(
        "its forecast's chart",
        partial(_call, server, "GET", "/models/sold/diagnostics"),
        partial(client.diagnostics, "sold"),
        "",
        "#/models/sold/fit",
    )
    flags = "--featurizer auto --folds 3 --time day --horizon 28"
    yield job("its backtest, 3 folds", flags, validation={"folds": 3, "time": "day", "horizon": 28})


def signing(server: Server, client: Client, rows: int) -> Iterator[Job]:
    dataset = harness.upload(server, loans(rows).drop_columns("rate"))
    ways = {"debt": "increasing", "income": "decreasing"}
    spec = {"dataset": dataset, "target": "late", "missing": "impute"}
    job, flags = partial(training, server, client, **spec), "--featurizer auto --missing impute"
    yield job("`auto`, for comparison", flags, **AUTO)
    flags += " --monotone debt=increasing --monotone income=decreasing"
    yield job("`monotone`", flags, monotone=ways, **AUTO)
    banded = {"kind": "auto", "bands": 8}
    yield job("`monotone` and `bands`", f"{flags} --bands 8", monotone=ways, featurizer=banded)


def explaining(server: Server, client: Client, rows: int) -> Iterator[Job]:
    table = loans(rows).drop_columns("rate")
    spec = {"target": "late", "missing": "impute", **AUTO}
    model = harness.run(server, harness.upload(server, table), **spec)["model"]
    path, output = as_csv(table, server.folder / "loans.csv"), server.folder / "scored.csv"
    for option, value in (("reasons", 4), ("explain", "inputs")):
        query = f"/predict/file?model={model}&{option}={value}"
        yield Job(
            f"a file with `{option}={value}`",
            partial(harness.post_file, server, query, path.read_bytes()),
            partial(client.predict_file, model, path, output, **{option: value}),
            f"predict {model} {path} -o {output} --{option} {value}",
        )
    for name, options in (
        ("table export with `points`", {"format": "table", "points": 20}),
        ("SQL with `explain=inputs`", {"format": "sql", "explain": "inputs"}),
    ):
        yield Job(
            name,
            partial(_call, server, "GET", f"/models/{model}/export", params=options),
            partial(client.export, model, **options),
            f"export {model} " + " ".join(f"--{key} {value}" for key, value in options.items()),
        )
    for inputs in ([], ["lat", "long", "branch"]):
        yield Job(
            "three inputs' combined effect" if inputs else "effects",
            partial(_call, server, "GET", f"/models/{model}/effects", params={"inputs": inputs}),
            partial(client.effects, model, inputs=inputs),
            f"effects {model} {'--inputs' * bool(inputs)} {' '.join(inputs)}",
            f"#/models/{model}/effects?" + "&".join(f"combine={name}" for name in inputs),
        )


def evaluating(server: Server, client: Client, rows: int) -> Iterator[Job]:
    trained, later = (
        harness.upload(server, loans(n).drop_columns("late")) for n in (rows + 1, rows)
    )
    spec = {"target": "rate", "target_transform": "log", "missing": "impute", **AUTO}
    model = harness.run(server, trained, **spec)["model"]
    for by in (None, "prediction", "branch"):
        request = {"dataset": later, "by": by}
        yield Job(
            f"evaluation `by` {by}" if by else "weak spots and drift",
            partial(_call, server, "POST", f"/models/{model}/evaluate", json=request),
            partial(client.evaluate, model, **request),
            f"evaluate {model} {later}" + (f" --by {by}" if by else ""),
            f"#/models/{model}/evaluate?dataset={later}&by={by or ''}",
        )
    yield Job("report", None, None, "", f"#/models/{model}/report?dataset={later}")


def datasets(server: Server, client: Client, rows: int) -> Iterator[Job]:
    random = np.random.default_rng(rows)
    hours, minutes = random.integers(0, 24, rows), random.integers(0, 60, rows)
    table = loans(rows).select(["age", "income", "branch"]).to_pydict()
    table["weight"] = np.char.mod("%.2f kg", random.gamma(4, 2, rows))
    table["departs"] = [f"{h:02}:{m:02}" for h, m in zip(hours, minutes, strict=True)]
    table["takes"] = [f"{h}h {m}m" for h, m in zip(hours[::-1], minutes, strict=True)]
    path = as_csv(pa.table(table), server.folder / "parcels.csv")
    yield Job(
        "upload with units, times and durations",
        partial(harness.upload, server, path.read_bytes()),
        partial(client.upload, path),
        f"upload {path}",
    )
    dataset = harness.upload(server, path.read_bytes())
    changes = {"types": {"age": "text"}, "missing": {"branch": ["b1"]}, "filter": "weight>3"}
    yield Job(
        "derive",
        partial(_call, server, "POST", f"/datasets/{dataset}/derive", json=changes),
        partial(client.derive, dataset, **changes),
        f"derive {dataset} --type age=text --missing-value branch=b1 --filter weight>3",
    )
    yield Job(
        "a column's values",
        partial(_call, server, "GET", f"/datasets/{dataset}/values", params={"column": "income"}),
        partial(client.value_counts, dataset, "income"),
        f"values {dataset} income",
        f"#/datasets/{dataset}",
        "Change income",
    )


def panels(server: Server, client: Client, rows: int) -> Iterator[Job]:
    """Firms of uneven sizes are seen over 20 years."""
    random = np.random.default_rng(rows)
    firm, year = (random.random(rows) ** 2 * rows / 20).astype(int), random.integers(0, 20, rows)
    x = harness.correlated(rows, 5, random)
    y = (x - x.mean(axis=0)).sum(axis=1) / 4 + np.sin(firm) + np.cos(year) / 2
    y += random.logistic(size=rows)
    others = {"firm": firm, "year": year, "y": y, "won": y > 0, "n": random.integers(1, 9, rows)}
    dataset = harness.upload(server, harness.columns(x, **others))
    inputs = [*harness.columns(x)]
    flags = f"--inputs {','.join(inputs)}"
    job = partial(training, server, client, dataset=dataset, inputs=inputs, target="y")
    both = ["firm", "year"]
    yield job("two-way clusters", f"{flags} --cluster firm,year", cluster=both)
    yield job("logistic `absorb`", f"{flags} --absorb firm,year", target="won", absorb=both)
    weighted = {"target": "won", "weights": "n", "weight_kind": "sampling"}
    yield job("sampling weights", f"{flags} --weights n --weight-kind sampling", **weighted)
    yield job(
        "`keep_versions`", f"{flags} --model kept --keep-versions 2", model="kept", keep_versions=2
    )


GROUPS = {
    one.__name__: one for one in (forecasts, signing, explaining, evaluating, datasets, panels)
}


def _call(server: Server, method: str, path: str, **request: Any) -> bytes:
    return server.client.request(method, path, **request).raise_for_status().content


def _command(server: Server, words: str) -> None:
    variables = {"FITLINE_URL": str(server.client.base_url), "FITLINE_KEY": harness.KEY}
    command = [sys.executable, "-m", "app.cli", *words.split()]
    subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def _dashboard(server: Server) -> Iterator[Page]:
    with sync_playwright() as driver:
        program = shutil.which("chromium-headless-shell")
        page = driver.chromium.launch(executable_path=program, args=["--disable-gpu"]).new_page()
        page.add_init_script(f"sessionStorage.setItem('fitline-key', '{harness.KEY}')")
        page.goto(str(server.client.base_url))
        yield page


def main() -> None:
    harness.print_header("Job", "Rows", "HTTP", "Client", "Command line", "Dashboard")
    with (
        harness.fitline() as server,
        Client(str(server.client.base_url), harness.KEY) as client,
        _dashboard(server) as page,
    ):
        for group in sys.argv[1:] or GROUPS:
            for rows in (ROWS * scale for scale in SCALES):
                for job in GROUPS[group](server, client, rows):
                    command = job.command and partial(_command, server, job.command)
                    view = job.view and partial(page.evaluate, SHOW, [job.view, job.button])
                    ways = job.http, job.client, command, view
                    times = (duration(timed(way, seconds=0.5)[0]) if way else "" for way in ways)
                    harness.print_row(job.name, f"{rows:,}", *times)


if __name__ == "__main__":
    main()
