"""Generated tables whose reference figures come from R."""

import numpy as np


def workers(rows=900):
    """An unbalanced panel with single-row levels, chains of them, and levels that are all zeros.

    The legacy generator's draws never change, and fixest's figures are of these.
    """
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
        "hired": 1.0 * (eta / 2 + rng.logistic(size=rows) > 0),
        "cost": rng.gamma(2, np.exp(eta / 2)),
    }


def curves(rows=1_200):
    """Two curves and a random effect, with a target for each of four families.

    The legacy generator's draws never change, and mgcv's figures are of these.
    """
    rng = np.random.RandomState(1)
    (a, b), group = rng.uniform(size=(2, rows)), rng.randint(0, 30, rows)
    treated = 1.0 * (rng.uniform(size=rows) < 0.3 + 0.4 * a)
    eta = np.sin(2 * np.pi * a) + 4 * (b - 0.5) ** 2 + 0.4 * treated + rng.normal(0, 0.5, 30)[group]
    return {
        "a": a,
        "b": b,
        "group": [f"g{one:02}" for one in group],
        "treated": treated,
        "gaussian": eta + rng.normal(0, 0.7, rows),
        "poisson": rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(3, np.exp(eta) / 3),
        "binomial": 1.0 * (eta + rng.logistic(size=rows) > 0.5),
    }


def precise(rows=300):
    """Rows with very uneven precision weights, and heavy tails. R's `rlm` was fitted to these."""
    rng = np.random.RandomState(2)
    x, w = rng.normal(size=rows), np.exp(1.5 * rng.normal(size=rows))
    w[0] = w[1:].sum()
    return {"x": x, "w": w, "y": 1 + 2 * x + rng.standard_t(3, rows) / np.sqrt(w)}


def states():
    """An unbalanced panel of 12 states, 3 of them treated. R's clubSandwich was run on these."""
    rng = np.random.RandomState(3)
    state, year = np.repeat(np.arange(12), rng.randint(5, 40, 12)), rng.randint(0, 6, 500)
    year, x = year[: len(state)], rng.normal(size=12)[state] + rng.normal(size=len(state))
    eta = rng.normal(size=12)[state] / 2 + rng.normal(size=(12, 6))[state, year] / 2 + x / 4
    return {
        "state": state,
        "year": year,
        "x": x,
        "policy": 1.0 * (state < 3) * (year > 2),
        "y": eta + rng.normal(size=len(state)),
        "count": rng.poisson(np.exp(eta + 1)),
    }
