"""An unbalanced panel with single-row levels, chains of them, and levels that are all zeros."""

import numpy as np


def workers(rows=900):
    """The legacy generator's draws never change, and fixest's figures are of these."""
    rng = np.random.RandomState(0)
    person = (rng.uniform(size=rows) ** 2 * 260).astype(int)
    firm = np.where(rng.uniform(size=rows) < 0.7, person % 50, rng.randint(0, 110, rows))
    year = rng.randint(2000, 2006, rows)
    ability, pay = rng.normal(size=260)[person], rng.normal(size=110)[firm]
    x, z = ability + rng.normal(size=rows), pay + rng.normal(size=rows)
    eta, hours = 0.5 * x - 0.3 * z + ability + pay + (year - 2000) / 5, rng.uniform(1, 3, rows)
    return {
        "person": person,
        "firm": [f"firm {one}" for one in firm],
        "year": year,
        "town": person // 10,
        "x": x,
        "z": z,
        "w": rng.uniform(0.5, 2, rows),
        "hours": hours,
        "y": eta + rng.normal(size=rows) * (1 + np.abs(x)),
        "count": rng.poisson(hours * np.exp(eta / 2 - 1)),
    }
