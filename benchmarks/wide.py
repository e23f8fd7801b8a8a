"""Every other job at a usual size and at ten times it: `python -m benchmarks.wide [JOB ...]`.

Each job is given a number of rows, and returns our way and the obvious peer's. Ours goes over HTTP,
and a run includes its standard errors. Peers run in this process, on data already in memory.
"""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import linear_model
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

from benchmarks import harness
from benchmarks.harness import Server, columns, correlated, post_file, timed, train, upload

Pair = tuple[Callable[[], Any], Callable[[], Any]]
# From our result and the peer's, the numbers that must agree.
Shared = Callable[[Any, Any], tuple[Any, Any]]
JOBS: dict[str, tuple[Callable[[Server, int], Pair], str, int, str, Shared | None]] = {}
random = np.random.default_rng()


def job(title: str, rows: int, peer: str, shared: Shared | None = None) -> Callable[[Any], Any]:
    return lambda make: JOBS.setdefault(make.__name__, (make, title, rows, peer, shared))


def same_fit(model: Any, peer: Any) -> tuple[Any, Any]:
    return harness.estimates(model), harness.coefficients(peer)


def same_errors(model: Any, errors: Any) -> tuple[Any, Any]:
    return harness.estimates(model, "std_error"), errors


def linear(rows: int, width: int = 20) -> tuple[Any, Any]:
    x = correlated(rows, width, random)
    return x, x @ random.normal(size=width) + random.normal(size=rows)


def training(server: Server, data: Any, **spec: Any) -> Callable[[], Any]:
    dataset = upload(server, data)
    return lambda: train(server, dataset, **spec)


def cholesky() -> Any:
    """scikit-learn's fastest least squares."""
    return linear_model.Ridge(0, solver="cholesky")


@job("2,000 features", 5_000, "`Ridge(0)`", same_fit)
def many_features(server: Server, rows: int) -> Pair:
    x, y = linear(rows, 2000)
    return training(server, columns(x, y=y)), lambda: cholesky().fit(x, y)


@job("ridge, 2,000 features", 500, "`Ridge`")
def wide_ridge(server: Server, rows: int) -> Pair:
    x, y = linear(rows, 2000)
    peer = make_pipeline(StandardScaler(), linear_model.Ridge(0.1 * rows))
    return training(server, columns(x, y=y), penalty={"strength": 0.1}), lambda: peer.fit(x, y)


@job("lasso path with 5 folds, 1,000 features", 200, "`LassoCV`")
def wide_lasso(server: Server, rows: int) -> Pair:
    x = correlated(rows, 1000, random)
    y = x[:, :10] @ random.normal(size=10) + random.normal(size=rows)
    ours = training(server, columns(x, y=y), penalty={"strength": "auto", "l1_ratio": 1})
    peer = make_pipeline(StandardScaler(), linear_model.LassoCV(cv=5, eps=1e-4))
    return ours, lambda: peer.fit(x, y)


@job("ill-conditioned, 20 inputs", 100_000, "`LinearRegression`")
def ill_conditioned(server: Server, rows: int) -> Pair:
    x, y = linear(rows)
    x[:, 10:] = x[:, :10] + 1e-7 * x[:, 10:]
    return training(server, columns(x, y=y)), lambda: linear_model.LinearRegression().fit(x, y)


@job("weights, 20 inputs", 100_000, "`Ridge(0)`", same_fit)
def weights(server: Server, rows: int) -> Pair:
    (x, y), w = linear(rows), random.uniform(0.5, 2, rows)
    return training(server, columns(x, y=y, w=w), weights="w"), lambda: cholesky().fit(x, y, w)


@job("filter, 20 inputs", 100_000, "a mask, `Ridge(0)`", same_fit)
def filtered(server: Server, rows: int) -> Pair:
    x, y = linear(rows)
    middle = np.median(x[:, 0])
    return (
        training(server, columns(x, y=y), filter=f"x0 > {middle}"),
        lambda: cholesky().fit(x[kept := x[:, 0] > middle], y[kept]),
    )


@job("imputation, 20 inputs", 100_000, "`SimpleImputer`, `Ridge(0)`", same_fit)
def imputation(server: Server, rows: int) -> Pair:
    x, y = linear(rows)
    x[random.random(x.shape) < 0.05] = np.nan
    peer = make_pipeline(SimpleImputer(), cholesky())
    return training(server, columns(x, y=y), missing="impute"), lambda: peer.fit(x, y)


@job("HC3, 20 inputs", 100_000, "statsmodels", same_errors)
def hc3(server: Server, rows: int) -> Pair:
    x, y = linear(rows)
    return (
        training(server, columns(x, y=y), standard_errors="hc3"),
        lambda: sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC3").bse,
    )


@job("3 splines of 8", 100_000, "`SplineTransformer`, `Ridge(0)`")
def splines(server: Server, rows: int) -> Pair:
    x, y = linear(rows, 3)
    featurizer = {"kind": "custom", "features": [f"spline(x{j}, 8)" for j in range(3)]}
    peer = make_pipeline(SplineTransformer(7, knots="quantile", include_bias=False), cholesky())
    return training(server, columns(x, y=y), featurizer=featurizer), lambda: peer.fit(x, y)


@job("10 classes, 20 inputs", 30_000, "`LogisticRegression`, to 1e-8")
def many_classes(server: Server, rows: int) -> Pair:
    x = correlated(rows, 20, random)
    scores = (x - x.mean(axis=0)) @ random.normal(0, 0.2, (20, 10))
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    peer = linear_model.LogisticRegression(C=np.inf, tol=1e-8, max_iter=1000)
    scaled = make_pipeline(StandardScaler(), peer)
    return training(server, columns(x, y=y), task="classification"), lambda: scaled.fit(x, y)


@job("5 epochs of mini-batches, 20 inputs", 100_000, "`SGDRegressor`")
def mini_batches(server: Server, rows: int) -> Pair:
    x, y = linear(rows)
    solver = {"kind": "gradient_descent", "learning_rate": 0.05, "batch_size": 256}
    ours = training(server, columns(x, y=y), solver=solver | {"max_iterations": 5})
    peer = make_pipeline(StandardScaler(), linear_model.SGDRegressor(max_iter=5, tol=None))
    return ours, lambda: peer.fit(x, y)


@job("learned features, 5 inputs", 10_000, "`MLPRegressor`")
def learned(server: Server, rows: int) -> Pair:
    x = correlated(rows, 5, random)
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 5 + random.normal(0, 0.3, rows)
    peer = make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=[32], activation="tanh"))
    return training(server, columns(x, y=y), featurizer={"kind": "learned"}), lambda: peer.fit(x, y)


def mixed_table(rows: int) -> pd.DataFrame:
    table = pd.DataFrame(columns(linear(rows, 8)[0].round(3) * 1000))
    table.loc[random.random(rows) < 0.05, "x0"] = np.nan
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1500, rows), "D")
    return table.assign(kind=random.choice(["brick", "steel", "timber"], rows), day=days)


@job("upload of an untidy CSV, 10 columns", 100_000, "`read_csv`, told the format")
def untidy_csv(server: Server, rows: int) -> Pair:
    style: Any = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
    text = mixed_table(rows).to_csv(index=False, na_rep="n/a", float_format="%.2f", **style)
    content = ("Sales report\n\n" + text).encode()
    return (
        lambda: upload(server, content),
        lambda: pd.read_csv(io.BytesIO(content), skiprows=2, parse_dates=["day"], **style),
    )


@job("upload of a CSV, 2,000 columns", 500, "`read_csv`")
def wide_csv(server: Server, rows: int) -> Pair:
    content = pd.DataFrame(columns(linear(rows, 2000)[0].round(5))).to_csv(index=False).encode()
    return lambda: upload(server, content), lambda: pd.read_csv(io.BytesIO(content))


@job("upload of a workbook, 10 columns", 10_000, "`read_excel` with calamine")
def workbook(server: Server, rows: int) -> Pair:
    mixed_table(rows).to_excel(sink := io.BytesIO(), index=False)
    content = sink.getvalue()
    return (
        lambda: upload(server, content),
        lambda: pd.read_excel(io.BytesIO(content), engine="calamine"),
    )


@job("upload of JSON rows, 10 columns", 30_000, "`read_json`")
def json_rows(server: Server, rows: int) -> Pair:
    content = mixed_table(rows).to_json(orient="records", date_format="iso").encode()
    return lambda: upload(server, content), lambda: pd.read_json(io.BytesIO(content))


def served(server: Server, rows: int) -> tuple[str, Any, pd.DataFrame]:
    x, y = linear(rows, 10)
    table = pd.DataFrame(columns(x.round(5)))
    return training(server, {**table, "y": y})()["name"], cholesky().fit(table, y), table


@job("`/predict/file`, 10 inputs", 100_000, "`read_csv`, `predict`, `to_csv`")
def predict_file(server: Server, rows: int) -> Pair:
    name, peer, table = served(server, rows)
    content = table.to_csv(index=False).encode()
    return (
        lambda: post_file(server, f"/predict/file?model={name}", content),
        lambda: pd.read_csv(io.BytesIO(content)).assign(prediction=peer.predict).to_csv(),
    )


@job("`explain`, 10 inputs", 1_000, "`read_json`, a product, `to_json`")
def explain(server: Server, rows: int) -> Pair:
    name, peer, table = served(server, rows)
    cells = table.to_json(orient="records")
    content = f'{{"model": "{name}", "explain": true, "rows": {cells}}}'.encode()
    return (
        lambda: post_file(server, "/predict", content),
        lambda: (pd.read_json(io.StringIO(cells)) * peer.coef_).to_json(orient="records"),
    )


def main() -> None:
    warnings.simplefilter("ignore")
    harness.print_header(
        "Job", "Peer", "Rows", "fitline", "Speed-up", "At 10× the rows", "Speed-up"
    )
    with harness.fitline() as server:
        for name in sys.argv[1:] or JOBS:
            make, title, rows, peer, shared = JOBS[name]
            cells = []
            for size in (rows, 10 * rows):
                times, results = zip(*(timed(way, 0.7) for way in make(server, size)), strict=True)
                if shared:
                    harness.agree(peer, *shared(*results), tolerance=1e-8)
                ours, theirs = times
                cells += [harness.duration(ours), harness.speed_up(theirs / ours)]
            harness.print_row(title, peer, f"{rows:,}", *cells)


if __name__ == "__main__":
    main()
