"""Classes, counts, costs and robust fits against their peers: `python -m benchmarks.families`.

Timed as in `benchmarks.training`. With `Rscript` on the path, the quantile's peer is R's quantreg.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy.special import expit
from sklearn import linear_model

from benchmarks.harness import Server, coefficients, columns, estimates, train, upload
from benchmarks.training import ROWS, Job, layouts, main, random, with_intel

# With an infinite C the extension would fall back to plain scikit-learn.
UNPENALIZED = {"C": 1e12, "tol": 1e-6, "max_iter": 1000}
QUANTREG = """
data <- matrix(readBin(commandArgs(TRUE)[1], "double", 11e6), ncol = 11)
x <- cbind(1, data[, 1:10])
times <- replicate(3, system.time(fit <<- quantreg::rq.fit.pfn(x, data[, 11], 0.9))[["elapsed"]])
cat(median(times), format(fit$coefficients, digits = 15))
"""


def logistic(server: Server) -> Iterator[Job]:
    for rows, width in [(ROWS, 50), (ROWS, 10), (100_000, 200)]:
        for title, x, laid_out in layouts(rows, width):
            scores = (x - x.mean(axis=0)) @ random.normal(0, width**-0.5, width)
            y = (scores + random.logistic(size=rows) > 0) * 1.0
            ours, peers = laid_out(server, y), logistic_peers(x, y)
            yield Job(f"logistic, {title}", ours, peers, 1e-3)
            if width == 200 and "well scaled" in title:
                peers = {name: partial(with_errors, x, fit) for name, fit in peers.items()}
                yield Job("the same, if the peers add standard errors in numpy", ours, peers, 1e-3)


def with_errors(x: Any, fit: Callable[[], Any]) -> Any:
    """Returns a peer's coefficients, after also computing their standard errors."""
    found = fit()
    chances = expit(found[0] + x @ found[1:])
    roots = np.sqrt(chances * (1 - chances))[:, None]
    weighted = np.hstack([roots, x * roots])
    np.sqrt(np.linalg.inv(weighted.T @ weighted).diagonal())
    return found


def logistic_peers(x: Any, y: Any) -> dict[str, Callable[[], Any]]:
    newton = linear_model.LogisticRegression(solver="newton-cholesky", **UNPENALIZED)
    glum = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-6)
    # Off centre, L-BFGS needs a smaller gradient to come as near to the minimum as the others.
    lbfgs = UNPENALIZED | {"tol": 1e-7} if abs(x.mean(axis=0)).max() > 1 else UNPENALIZED
    return with_intel("LogisticRegression", lambda kind: coefficients(kind(**lbfgs).fit(x, y))) | {
        "scikit-learn `newton-cholesky`": lambda: coefficients(newton.fit(x, y)),
        "glum": lambda: coefficients(glum.fit(x, y)),
    }


def categories(server: Server) -> Iterator[Job]:
    x = random.standard_normal((ROWS, 10))
    frame, eta = pd.DataFrame(columns(x)), x @ random.normal(0, 0.1, 10)
    for count in (4, 10, 25, 50, 200):
        codes = random.integers(0, count, ROWS)
        frame[f"g{count}"] = pd.Categorical.from_codes(codes, [f"{n:03}g" for n in range(count)])
        eta += random.normal(0, 0.2, count)[codes]

    def job(kind: str, y: Any, **spec: Any) -> Job:
        dataset = upload(server, {**frame, "y": y})
        glum = GeneralizedLinearRegressor(family=kind, alpha=0, drop_first=True, gradient_tol=1e-6)
        return Job(
            f"{kind}, 1M × 10 and five categories of 289 levels",
            lambda: estimates(train(server, dataset, **spec)),
            {"glum": lambda: coefficients(glum.fit(frame, y))},
            1e-3,
        )

    yield job("binomial", (eta + random.logistic(size=ROWS) > 0) * 1.0)
    yield job("poisson", random.poisson(np.exp(eta)) * 1.0, family={"kind": "poisson"})
    yield job("gamma", random.gamma(2, np.exp(eta) / 2), family={"kind": "gamma"})


def robust(server: Server) -> Iterator[Job]:
    x = random.standard_normal((ROWS, 10))
    y = 3 + x @ random.normal(size=10) + random.standard_t(3, ROWS)
    dataset = upload(server, columns(x, y=y))
    # scikit-learn estimates the scale in another way, so the fits differ a little.
    yield Job(
        "Huber, 1M × 10",
        lambda: estimates(train(server, dataset, family={"kind": "huber"})),
        {"scikit-learn": lambda: coefficients(linear_model.HuberRegressor(alpha=0).fit(x, y))},
        1e-2,
    )
    upper, has_r = {"kind": "quantile", "quantile": 0.9}, shutil.which("Rscript")
    yield Job(
        "quantile 0.9, 1M × 10",
        lambda: estimates(train(server, dataset, family=upper)),
        {}
        if has_r
        else {"statsmodels": lambda: sm.QuantReg(y, sm.add_constant(x)).fit(0.9).params},
        1e-4,
        timed_elsewhere={"R quantreg's `pfn`": by_quantreg(x, y)} if has_r else {},
    )


def by_quantreg(x: Any, y: Any) -> tuple[float, Any]:
    with tempfile.NamedTemporaryFile() as values:
        np.vstack([x.T, y]).tofile(values.name)
        command = ["Rscript", "-", values.name]
        done = subprocess.run(command, input=QUANTREG.encode(), capture_output=True, check=True)
    seconds, *found = map(float, done.stdout.split())
    return seconds, found


if __name__ == "__main__":
    main([logistic, categories, robust])
