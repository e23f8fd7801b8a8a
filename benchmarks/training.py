"""Training against the fastest peers: `python -m benchmarks.training [JOB ...]`.

Our time is a whole run over HTTP on an uploaded dataset, from the POST to the finished model with
its standard errors in hand. Peers run in this process, on data already in memory.
"""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars_ds
import pyarrow as pa
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from pyarrow import csv
from sklearn import linear_model
from sklearn.preprocessing import PolynomialFeatures

from benchmarks import harness
from benchmarks.harness import (
    Server,
    agree,
    coefficients,
    columns,
    correlated,
    estimates,
    timed,
    train,
    upload,
)

ROWS = 1_000_000
random = np.random.default_rng()


@dataclass(frozen=True)
class Job:
    title: str
    ours: Callable[[], Any]
    # Each gives the same answer as ours, to within `tolerance` of its largest number.
    peers: dict[str, Callable[[], Any]]
    tolerance: float = 1e-8
    # For a peer that is timed on a fraction of the work.
    peer_scale: float = 1.0
    check_against: Callable[[], Any] | None = None
    # Peers in another language: their seconds, and their answers.
    timed_elsewhere: dict[str, tuple[float, Any]] = field(default_factory=dict)


def with_intel(name: str, fit: Callable[[Any], Any]) -> dict[str, Callable[[], Any]]:
    """The same fit by scikit-learn and, on processors that it is built for, by its extension."""
    peers = {f"scikit-learn `{name}`": lambda: fit(getattr(linear_model, name))}
    if find_spec("sklearnex"):
        from sklearnex import linear_model as intel

        peers["scikit-learn-intelex"] = lambda: fit(getattr(intel, name))
    return peers


def linear_data(width: int) -> tuple[Any, Any]:
    x = correlated(ROWS, width, random)
    return x, 3 + x @ random.normal(size=width) + random.normal(size=ROWS)


def layouts(rows: int, width: int) -> Iterator[tuple[str, Any, Callable[..., Callable[[], Any]]]]:
    """Inputs as they suit fitline and as they suit the peers, with what uploads and fits them."""

    def fitting(x: Any, unused: int, server: Server, y: Any) -> Callable[[], Any]:
        inputs = columns(x)
        stored = [
            *inputs.items(),
            *((f"unused{n}", random.normal(size=rows)) for n in range(unused)),
        ]
        stored = [stored[at] for at in random.permutation(len(stored))] if unused else stored
        dataset = upload(server, dict(stored, y=y))
        return lambda: estimates(train(server, dataset, inputs=list(inputs)))

    size = f"{'1M' if rows == ROWS else f'{rows:,}'} × {width}"
    x = correlated(rows, width, random)
    yield f"{size}, correlated and off centre", x, partial(fitting, x, 0)
    x = random.standard_normal((rows, width))
    yield f"{size}, well scaled, shuffled among unused columns", x, partial(fitting, x, width // 5)


def least_squares(server: Server) -> Iterator[Job]:
    for title, x, laid_out in layouts(ROWS, 50):
        y = 3 + x @ random.normal(size=50) + random.normal(size=ROWS)
        yield Job(f"least squares, {title}", laid_out(server, y), least_squares_peers(x, y))


def least_squares_peers(x: Any, y: Any) -> dict[str, Callable[[], Any]]:
    frame = pl.DataFrame(columns(x, y=y))
    regression = polars_ds.lin_reg(*frame.columns[:-1], target="y", add_bias=True, singular_x_tol=0)
    return with_intel("LinearRegression", lambda kind: coefficients(kind().fit(x, y))) | {
        "scikit-learn `Ridge(0)`": lambda: coefficients(linear_model.Ridge(0).fit(x, y)),
        "polars-ds": lambda: np.roll(frame.select(regression).item().to_numpy(), 1),
    }


def textbook(server: Server) -> Iterator[Job]:
    x, y = linear_data(50)
    dataset = upload(server, columns(x, y=y))
    spreads = x.std(axis=0)
    z = (x - x.mean(axis=0)) / spreads

    def loop(steps: int = 20) -> Any:
        w, b = np.zeros(50), 0.0
        for _ in range(steps):
            errors = z @ w + b - y
            w, b = w - 0.05 * (errors @ z) / ROWS, b - 0.05 * errors.mean()
        return w / spreads

    def descend(steps: int) -> Any:
        solver = {"kind": "gradient_descent", "learning_rate": 0.05, "tolerance": 0}
        return estimates(train(server, dataset, solver=solver | {"max_iterations": steps}))[1:]

    yield Job(
        "1,000 textbook steps, 1M × 50",
        lambda: descend(1000),
        {"a numpy loop, scaled from 20 steps": loop},
        peer_scale=50,
        check_against=lambda: descend(20),
    )


def quadratic(server: Server) -> Iterator[Job]:
    x, y = linear_data(10)
    y += x[:, 0] * x[:, 1]
    dataset, expand = upload(server, columns(x, y=y)), PolynomialFeatures(2, include_bias=False)
    yield Job(
        "degree 2, 1M × 10",
        lambda: estimates(train(server, dataset, featurizer={"kind": "polynomial", "degree": 2})),
        with_intel(
            "LinearRegression", lambda kind: coefficients(kind().fit(expand.fit_transform(x), y))
        ),
    )


def category(server: Server) -> Iterator[Job]:
    x, y = linear_data(10)
    codes = random.integers(0, 1000, ROWS)
    y += random.normal(size=1000)[codes]
    frame = pd.DataFrame(
        columns(x, g=pd.Categorical.from_codes(codes, [f"g{n:03}" for n in range(1000)]))
    )
    dataset = upload(server, {**frame, "y": y})
    glum = GeneralizedLinearRegressor(family="normal", alpha=0, drop_first=True)
    yield Job(
        "1M × 10 and a 1,000-level category",
        lambda: estimates(train(server, dataset)),
        {"glum": lambda: coefficients(glum.fit(frame, y))},
    )


def lasso(server: Server) -> Iterator[Job]:
    x, y = linear_data(50)
    dataset, spreads = upload(server, columns(x, y=y)), x.std(axis=0)
    z, penalty = (x - x.mean(axis=0)) / spreads, {"strength": "auto", "l1_ratio": 1}
    # The folds differ, so the strengths that are chosen do too, a little.
    yield Job(
        "lasso path with 5 folds, 1M × 50",
        lambda: estimates(train(server, dataset, penalty=penalty))[1:],
        {
            "scikit-learn `LassoCV`": lambda: (
                linear_model.LassoCV(cv=5, eps=1e-4).fit(z, y).coef_ / spreads
            )
        },
        1e-2,
    )


def csv_upload(server: Server) -> Iterator[Job]:
    x, y = linear_data(20)
    sink = io.BytesIO()
    csv.write_csv(pa.table(columns(x.round(8), y=y.round(8))), sink)
    content = sink.getvalue()
    yield Job(
        f"upload of a 1M × 21 CSV ({len(content) / 1e6:.0f} MB), durable and profiled",
        lambda: harness.post_file(server, "/datasets", content).json()["rows"],
        {"pyarrow's bare parse": lambda: csv.read_csv(pa.BufferReader(content)).num_rows},
    )


def tiny(server: Server) -> Iterator[Job]:
    x = correlated(47, 2, random)
    frame = pd.DataFrame(columns(x, y=x @ [1, 2] + random.normal(size=47)))
    dataset = upload(server, {**frame})

    def formula() -> Any:
        fitted = smf.ols("y ~ x0 + x1", frame).fit()
        fitted.summary()
        return fitted.params.to_numpy()

    peers = {"statsmodels' formula fit and summary": formula}
    yield Job("POST to finished model, 47 rows", lambda: estimates(train(server, dataset)), peers)


def report(job: Job) -> None:
    ours, answer = timed(job.ours)
    answer = job.check_against() if job.check_against else answer
    times = {}
    measured = {name: timed(peer) for name, peer in job.peers.items()} | job.timed_elsewhere
    for name, (seconds, theirs) in measured.items():
        agree(name, answer, theirs, job.tolerance)
        times[name] = seconds * job.peer_scale
    fastest, *others = (
        f"{name} {harness.duration(times[name])}" for name in sorted(times, key=times.__getitem__)
    )
    harness.print_row(
        job.title,
        harness.duration(ours),
        fastest,
        harness.speed_up(min(times.values()) / ours),
        "; ".join(others),
    )


def main(every: Sequence[Callable[[Server], Iterator[Job]]]) -> None:
    harness.print_header("Job", "fitline", "Fastest peer", "Speed-up", "Other peers")
    with harness.fitline() as server:
        for jobs in every:
            if not sys.argv[1:] or jobs.__name__ in sys.argv[1:]:
                for job in jobs(server):
                    report(job)


if __name__ == "__main__":
    main([least_squares, textbook, quadratic, category, lasso, csv_upload, tiny])
