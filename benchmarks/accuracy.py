"""Correct digits on NIST's regression sets: `python -m benchmarks.accuracy FOLDER`.

FOLDER holds each set as CSV, and NIST's values in `certified.json`. statsmodels uses QR, its
most exact method; the others have their defaults.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LinearRegression

from benchmarks import harness


def digits(values: Any, certified: list[str]) -> str:
    """Of the worst value: −log10 of its relative error, up to the 15 digits that NIST prints."""
    right = np.array(certified, float)
    worst = np.max(np.abs(values - right) / np.where(right == 0, 1, np.abs(right)))
    return f"{max(0, -np.log10(max(worst, 1e-15))):.1f}" if np.isfinite(worst) else "0.0"


def by_estimator(estimator: Any, x: Any, y: Any, certified: list[str]) -> str:
    try:
        estimator.fit(x, y)
    except np.linalg.LinAlgError:
        return "fails"
    return digits(harness.coefficients(estimator)[-len(certified) :], certified)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    harness.print_header(
        "Set",
        "fitline",
        "scikit-learn",
        "statsmodels",
        "glum",
        "fitline's errors",
        "statsmodels' errors",
    )
    with harness.fitline() as server:
        for name, right in json.loads((folder / "certified.json").read_text()).items():
            file, degree, intercept = (
                folder / f"{name}.csv",
                right["degree"] or 1,
                right["intercept"],
            )
            dataset = harness.upload(server, file.read_bytes())
            featurizer = {"kind": "polynomial", "degree": degree}
            ours = harness.train(server, dataset, featurizer=featurizer, intercept=intercept)
            frame = pd.read_csv(file, dtype=float, float_precision="round_trip")
            y = frame.pop("y").to_numpy()
            x = np.hstack([frame.to_numpy() ** power for power in range(1, degree + 1)])
            ols = sm.OLS(y, sm.add_constant(x) if intercept else x).fit(method="qr")
            glum = GeneralizedLinearRegressor(family="normal", alpha=0, fit_intercept=intercept)
            harness.print_row(
                name.capitalize(),
                digits(harness.estimates(ours), right["coefficients"]),
                by_estimator(
                    LinearRegression(fit_intercept=intercept), x, y, right["coefficients"]
                ),
                digits(ols.params, right["coefficients"]),
                by_estimator(glum, x, y, right["coefficients"]),
                digits(harness.estimates(ours, "std_error"), right["std_errors"]),
                digits(ols.bse, right["std_errors"]),
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
