"""Has today's service write a small store to keep: `python -m tests.stored.write_store NAME`.

Run it once for each released format. What it has written is never changed.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.services import Service
from tests.support import body, finish, houses, predict, train, upload

FEATURES = [
    "poly(sqft, 2)",
    "log(sqft)*frame",
    "spline(sold, 4)",
    "fourier(sold, 365, 1)",
    "garden",
]
MODELS = {
    "line": {"inputs": ["sqft"], "solver": {"kind": "gradient_descent", "learning_rate": 0.5}},
    "custom": {
        "featurizer": {"kind": "custom", "features": FEATURES},
        "missing": "impute",
        "filter": "beds > 0",
        "weights": "beds",
        "target_transform": "log",
    },
    "learned": {"inputs": ["sqft", "frame"], "featurizer": {"kind": "learned", "hidden": [3]}},
    "classes": {"target": "frame", "inputs": ["price"], "penalty": {"strength": [0.1, 1]}},
    "counts": {
        "target": "beds",
        "inputs": ["price", "frame"],
        "family": {"kind": "negative_binomial"},
        "offset": "log(sqft)",
    },
    "auto": {"inputs": ["sqft", "frame", "sold"], "featurizer": {"kind": "auto"}},
    "absorbed": {"inputs": ["sqft"], "absorb": ["frame"], "cluster": "beds"},
    "collinear": {"featurizer": {"kind": "custom", "features": ["frame", "frame == 'steel'"]}},
    "banded": {
        "inputs": ["sqft", "frame"],
        "featurizer": {"kind": "auto", "bands": 3},
        "monotone": {"sqft": "increasing"},
        "family": {"kind": "gamma"},
    },
    "counted": {"inputs": ["sqft"], "weights": "beds", "weight_kind": "frequency"},
    "flag": {"target": "garden", "inputs": ["sqft"], "positive_class": False, "threshold": 0.7},
}


def table(seed):
    columns = houses(30, seed)
    columns["sold"] = [f"2024-{row % 12 + 1:02}-{row % 9 + 20}" for row in range(30)]
    columns["garden"] = [None if row == 4 else row % 4 == 0 for row in range(30)]
    return columns


def fill(api):
    """What the service answers once it is filled: to GETs by path, and to predictions."""
    first = upload(api, table(0), name="houses")
    dataset = upload(api, table(1), extends=first["id"])
    runs = [
        train(api, dataset, **{"target": "price"} | spec, model=n) for n, spec in MODELS.items()
    ]
    runs.append(train(api, first, "price", inputs=["beds"], model="line"))
    runs.append(
        finish(api, first, "price", solver={"kind": "gradient_descent", "learning_rate": 9})
    )
    paths = [f"/datasets/{one['id']}{end}" for one in (first, dataset) for end in ("", "/rows")]
    paths += [f"/runs/{run['id']}{end}" for run in runs for end in ("", "/costs")]
    paths += [f"/models/{name}{end}" for name in MODELS for end in ("/versions", "/diagnostics")]
    paths += [f"/models/{name}/effects" for name in MODELS]
    rows = body(api.get(f"/datasets/{first['id']}/rows?limit=6"))["rows"]
    options = {
        name: {"interval": 0.9} if name not in ("classes", "flag") else {} for name in MODELS
    }
    return {
        "dataset": dataset["id"],
        "answers": {path: body(api.get(path)) for path in paths},
        "rows": rows,
        "predictions": {n: [options[n], predict(api, n, rows, **options[n])] for n in MODELS},
    }


def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        service = Service([], {"FITLINE_DATA_DIR": scratch}, Path(scratch, "log"))
        service.start()
        try:
            (folder / "expected.json").write_text(json.dumps(fill(service.api)))
            for name in MODELS:
                export = service.api.get(f"/models/{name}/export?format=json").raise_for_status()
                (folder / f"{name}.export.json").write_bytes(export.content)
            service.stop()
        finally:
            service.close()
        shutil.copytree(Path(scratch, "datasets"), folder / "data/datasets")
        for marker in Path(scratch).glob("fitline-store-*"):
            shutil.copy(marker, folder / "data")
        with closing(sqlite3.connect(Path(scratch, "fitline.db"))) as database:
            database.execute("VACUUM INTO ?", [str(folder / "data/fitline.db")])


if __name__ == "__main__":
    main(Path(__file__).parent / sys.argv[1])
