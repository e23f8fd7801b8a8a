"""Against fixest and pyfixest: `python -m benchmarks.absorb [--cpu] [JOB ...]`.

Our time is a whole run over HTTP on an uploaded dataset, from the POST to the finished model with
its clustered errors in hand. The peers have the data in memory, and every core. fixest is timed if
`Rscript` is on the path and has it, as after `micromamba create -n r -c conda-forge r-fixest`.
`--cpu` compares processor time with the peers on one thread, which a busy machine disturbs less.
"""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyfixest
from threadpoolctl import threadpool_limits

from benchmarks import harness
from benchmarks.harness import Server, agree, duration, estimates, print_row, speed_up, timed

CPU = "--cpu" in sys.argv
ROWS, PEOPLE, FIRMS = 1_000_000, 100_000, 5_000
INPUTS = [f"x{place}" for place in range(5)]
FORMULA = f"y ~ {' + '.join(INPUTS)} | person + firm"
# Each with its title, the share of rows at a firm other than the person's own, and its options.
JOBS: dict[str, tuple[str, float, dict[str, Any]]] = {
    "linked": ("least squares", 1.0, {}),
    "text": ("the same, with levels of text", 1.0, {"text": True}),
    "few": ("only 3% of rows link the levels", 0.03, {}),
    "near": ("3%, and only to nearby firms", 0.03, {"reach": 50}),
    "poisson": ("Poisson", 1.0, {"counts": True}),
}
FIXEST = """
library(fixest)
setFixest_notes(FALSE)
given <- commandArgs(TRUE)
cpu <- given[6] == "True"
setFixest_nthreads(as.integer(cpu))
clock <- function() if (cpu) sum(proc.time()[1:2]) else as.numeric(Sys.time())
names <- strsplit(given[2], ",")[[1]]
data <- as.data.frame(matrix(readBin(given[1], "double", 1e8), ncol = length(names)))
names(data) <- names
for (name in c("person", "firm")) {
  data[[name]] <- as.integer(data[[name]])
  if (given[5] == "True") data[[name]] <- paste0("id", data[[name]])
}
times <- c()
while (sum(times) < 4) {
  start <- clock()
  table <- coeftable(get(given[4])(as.formula(given[3]), data, cluster = ~person))
  times <- c(times, clock() - start)
}
cat(sprintf("%.17g", c(median(if (length(times) > 1) times[-1] else times), table[, 1:2])))
"""


def panel(moving: float, reach: int = FIRMS, counts: bool = False) -> pd.DataFrame:
    """The inputs are correlated with both effects."""
    random = np.random.default_rng()
    person = random.integers(0, PEOPLE, ROWS)
    moves = (random.random(ROWS) < moving) * random.integers(1, reach + 1, ROWS)
    firm = (random.integers(0, FIRMS, PEOPLE)[person] + moves) % FIRMS
    effects = random.normal(size=PEOPLE)[person] + random.normal(size=FIRMS)[firm]
    x = harness.correlated(ROWS, len(INPUTS), random) + effects[:, None] / 2
    eta = x @ random.normal(size=len(INPUTS)) + effects
    y = (
        random.poisson(np.exp((eta - eta.mean()) / eta.std() / 2 + 1))
        if counts
        else eta + random.normal(size=ROWS)
    )
    return pd.DataFrame(harness.columns(x, y=y, person=person, firm=firm))


def by_fixest(data: pd.DataFrame, function: str, text: bool) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as folder:
        script, values = Path(folder, "fit.R"), Path(folder, "values")
        script.write_text(FIXEST)
        data.to_numpy(float).T.tofile(values)
        given = [script, values, ",".join(data), FORMULA, function, str(text), str(CPU)]
        printed = subprocess.run(["Rscript", *given], stdout=subprocess.PIPE, check=True).stdout
    seconds, *table = map(float, printed.split())
    return seconds, np.reshape(table, (2, -1))


def by_pyfixest(data: pd.DataFrame, function: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    def fit(**options: Any) -> Any:
        found = getattr(pyfixest, function)(FORMULA, data, vcov={"CRV1": "person"}, **options)
        return np.array([found.coef(), found.se()])

    yield "pyfixest", fit
    yield "pyfixest's LSMR", lambda: fit(demeaner=pyfixest.LsmrDemeaner())


def processor_time(server: Server) -> float:
    processes = [server.process, *server.process.children(recursive=True)]
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def compare(server: Server, title: str, moving: float, text: bool = False, **options: Any) -> None:
    data = numbered = panel(moving, **options)
    if text:
        data = data.assign(**{name: "id" + data[name].astype(str) for name in ("person", "firm")})
    kind, function = ("poisson", "fepois") if options.get("counts") else ("gaussian", "feols")
    spec = {"absorb": ["person", "firm"], "cluster": "person", "family": {"kind": kind}}
    dataset = harness.upload(server, dict(data))
    clock = partial(processor_time, server) if CPU else time.perf_counter
    seconds, model = timed(lambda: harness.train(server, dataset, **spec), 3, clock)
    ours = np.array([estimates(model, field)[1:] for field in ("estimate", "std_error")])

    peers = {"fixest": by_fixest(numbered, function, text)} if shutil.which("Rscript") else {}
    cells = []
    for name, fit in by_pyfixest(data, function):
        try:
            peers[name] = timed(fit, 3, time.process_time if CPU else time.perf_counter)
        except ValueError:
            cells.append(f"{name} does not converge")
    for name, (_, theirs) in peers.items():
        agree(name, ours[0], theirs[0], 1e-5)
        agree(name, ours[1], theirs[1], 1e-3)
    cells[:0] = [
        f"{name} {duration(own)} ({speed_up(own / seconds)})"
        for name, (own, _) in sorted(peers.items(), key=lambda peer: peer[1][0])
    ]
    print_row(title, duration(seconds), "; ".join(cells))


def main() -> None:
    # pyfixest has every library log its requests.
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="pyfixest")
    if CPU:
        os.environ["RAYON_NUM_THREADS"] = "1"
        threadpool_limits(1)
    harness.print_header("Job", "fitline", "Peers, and fitline's speed-up")
    with harness.fitline() as server:
        for name in [one for one in sys.argv[1:] if one != "--cpu"] or JOBS:
            title, moving, options = JOBS[name]
            compare(server, title, moving, **options)


if __name__ == "__main__":
    main()
