"""A table with every type of column, and models of it that use every kind of feature."""

from datetime import datetime, timedelta

import numpy as np

FRAMES = ["brick", "crépi", "o'neil \\ sons", "steel"]


def homes(rows=400, seed=0):
    generator = np.random.default_rng(seed)
    sqft, beds = generator.uniform(800, 4500, rows).round(1), generator.integers(1, 6, rows)
    frame, pool = generator.choice(FRAMES, rows), generator.random(rows) < 0.4
    hours = generator.integers(0, 24 * 1500, rows)
    price = 90 + 0.1 * sqft + 9 * beds + 30 * (frame == "steel") + 15 * pool + hours / 2000
    price += generator.normal(0, 10, rows)
    noisy = price + generator.normal(0, 80, rows)
    columns = {
        "sqft": sqft,
        "beds": beds,
        "year": generator.integers(1990, 2025, rows),
        "zip": generator.integers(98001, 98031, rows),
        "frame": frame,
        "pool": pool,
        "sold": np.array([str(datetime(2020, 1, 1) + timedelta(hours=int(h))) for h in hours]),
        "trust": generator.uniform(0.5, 2, rows),
        "price": price,
        "dear": noisy > 420,
        "band": np.array(["high", "low", "mid"])[np.digitize(noisy, [350, 480]) - 2],
    }
    return {name: values.tolist() for name, values in columns.items()}


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _custom(*features, **spec):
    return {"featurizer": {"kind": "custom", "features": features}, **spec}


PLAIN = ["sqft", "beds", "frame", "pool", "sold"]
SPECS = {
    "plain": {"inputs": PLAIN},
    "weighted": {"inputs": ["sqft"], "weights": "trust"},
    "logged": _custom("log(sqft)", "beds", target_transform="log"),
    "ridge": {"inputs": PLAIN, "penalty": {"strength": 0.1}, "intercept": False},
    "lenient": _custom(
        *PLAIN, "category(zip)", "log(sqft)", missing="impute", unknown_category="average"
    ),
    "sextic": {"inputs": ["year", "beds"], "featurizer": {"kind": "polynomial", "degree": 6}},
    "zips": _custom("category(zip)", "sqft*frame", "log(beds)*log(sqft)", "beds/year"),
    "curves": _custom(
        "spline(sqft, 5)*frame",
        "fourier(sold, 365.25, 2)*beds",
        "spline(year, 3)*spline(trust, 3)",
        "category(month(sold))",
        "category(pool)*category(beds > 2)",
        intervals="calibrated",
    ),
    "functions": _custom(
        "sqrt(sqft) + exp(-beds) - tanh(trust)^2",
        "log1p(trust/1e5) + log2(sqft) * floor(log10(sqft))",
        "min(beds, 3, trust) / max(beds, 2) + abs(sin(year)) * cos(beds)",
        "(beds >= 3 and not pool) or frame == 'steel'",
        "(frame < 'd') / (1 + (sold > '2022-03-01'))",
        "minute(sold) + holiday(sold, 115, 704, 10101, 30502, 50501, 60203, 110404)/1000",
        "year(sold) + day(sold)/31 + weekday(sold)*hour(sold) + yearday(sold)",
        "trust^beds + 1/2",
    ),
    "smooths": _custom(
        "smooth(log(sqft))",
        "beds",
        "smooth(sold)",
        "smooth(category(zip))",
        "smooth(sqft, frame)",
        "smooth(year, sqft)",
        "smooth(sqft, pool, frame)",
        unknown_category="error",
    ),
    "bands": _custom(
        "cut(sqft, 1500, 2500.5, 1e4)",
        "cut(sold, '2021-01-01', '2022-06-01 12:00')*pool",
        "category(cut(log(trust), -0.3, 1/3), '[-0.3, 1/3)')",
        "zip in (98010, 98011, -1)",
        "frame not in ('steel', 'o''neil \\ sons')",
        "cut(year, 2000, 2010) in ('<2000', '>=2010')",
    ),
    "smooth bands": _custom(
        "smooth(cut(sqft, 500, 1500, 2500, 3500))",
        "smooth(cut(year, 2000, 2010), frame)",
        "cut(beds, 0, 2, 4)",
        "frame in ('steel', 'brick')",
        missing="impute",
        unknown_category="average",
    ),
    "auto": {"inputs": [*PLAIN, "zip"], "featurizer": {"kind": "auto"}},
    "auto classes": {"target": "band", "inputs": PLAIN, "featurizer": {"kind": "auto"}},
    "learned": {
        "inputs": PLAIN,
        "featurizer": {"kind": "learned", "hidden": [5, 3]},
    },
    "counts": {
        "target": "beds",
        "inputs": ["sqft", "frame"],
        "family": {"kind": "poisson"},
        "offset": "log(trust)",
        "missing": "impute",
    },
    "upper": {"inputs": PLAIN, "family": {"kind": "quantile", "quantile": 0.9}, "offset": "beds"},
    "collinear": _custom(
        "frame == 'steel'",
        "frame",
        "sqft",
        "beds",
        "max(sqft, 0) + beds",
        unknown_category="average",
    ),
    "absorbed": {"inputs": ["sqft"], "absorb": ["zip", "frame", "pool"]},
    "absorbed counts": {
        "target": "beds",
        "inputs": ["sqft", "frame"],
        "absorb": ["year", "zip", "frame"],
        "family": {"kind": "poisson"},
        "missing": "impute",
        "unknown_category": "average",
    },
    "binary": {"target": "dear", "inputs": ["sqft", "frame"]},
    "classes": {"target": "band", "inputs": ["sqft", "beds"]},
    "penalized classes": {"target": "band", "inputs": PLAIN, "penalty": {"strength": 0.01}},
    "numbered classes": {"target": "beds", "task": "classification", "inputs": ["price", "sqft"]},
}
HOMES = homes()
NEW = rows_of(homes(40, seed=1))
ROW = NEW[0]
AWKWARD = [
    *(ROW | {name: None} for name in ROW),
    *(ROW | {"sqft": value} for value in (0.0, -5.0, 1000.0, 1e5, 1e-200, 1e200)),
    *(ROW | {"beds": value} for value in (0, -1, 2_000_000_000)),
    *(ROW | {"frame": value} for value in ("straw", "Steel", " steel ", "", "cre\u0301pi")),
    *(ROW | {"sold": value} for value in ("1969-12-31 23:00:00", "2024-02-29 08:00:00")),
    ROW | {"zip": 12345},
    ROW | {"year": 0},
]
