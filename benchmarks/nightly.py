"""The manual's nightly job against a plain refit on all clean rows: `python -m benchmarks.nightly`.

Each night appends a feed and starts one run with `"promote": "if_better"`. The next night's rows
then judge the live version. The replay of King County's sales needs FITLINE_REFERENCE_DATA.
"""

import os
import uuid
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.harness import Server, print_row

NIGHTS, CORRUPT_NIGHT = 60, 30
Corruption: TypeAlias = Callable[[pd.DataFrame], pd.DataFrame]
CORRUPTIONS: dict[str, Corruption] = {
    "targets in cents": lambda feed: feed.assign(y=100 * feed.y),
    "targets of 0": lambda feed: feed.assign(y=0.0),
    "targets in the wrong rows": lambda feed: feed.assign(y=feed.y.to_numpy()[::-1]),
    "one target of 99,999": lambda feed: feed.assign(y=[99_999, *feed.y[1:]]),
    "an input in another unit": lambda feed: feed.assign(x0=1_000 * feed.x0),
}


def drifting(seed: int) -> list[pd.DataFrame]:
    """Returns 30 days of history and then the nights' feeds, with 200 rows a day.

    The level rises by a twentieth of the noise each day, and the slopes take random walks.
    """
    random, days = np.random.default_rng(seed), []
    slopes = np.array([4.0, 2, -1, 1, 0])
    for day in range(30 + NIGHTS + 1):
        slopes += random.normal(0, 0.02, 5)
        x = random.normal(size=(200, 5))
        y = 50 + day / 20 + x @ slopes + random.normal(size=200)
        days.append(pd.DataFrame(harness.columns(x, day=day, y=y)))
    return [pd.concat(days[:30]), *days[30:]]


def king_county(file: Path) -> list[pd.DataFrame]:
    """Returns the sales as a history and a feed for each later day. The target is the log price."""
    sales = pd.read_csv(file)
    table = sales[["grade", "lat", "long", "view", "waterfront", "yr_built"]].assign(
        size=np.log(sales.sqft_living),
        day=pd.to_datetime(sales.date).rank(method="dense"),
        y=np.log(sales.price),
    )
    table["trend"] = table.day
    days = [rows for _, rows in table.groupby("day")]
    return [pd.concat(days[: -NIGHTS - 1]), *days[-NIGHTS - 1 :]]


def replay(
    server: Server,
    feeds: Sequence[pd.DataFrame],
    corrupt: Corruption | None,
    attended: bool,
    **options: Any,
) -> list[str]:
    """Returns the cells of a row. If `attended`, someone deletes the corrupt append next day."""
    name, client = uuid.uuid4().hex, server.client
    inputs = [column for column in feeds[0] if column not in ("day", "y")]
    options |= {"inputs": inputs, "model": name, "promote": "if_better"}
    options |= {"validation": {"holdout": 0.25, "time": "day"}}
    clean, errors, promoted, false_alarms = [], [], 0, 0
    went_live = False
    for night, (feed, following) in enumerate(pairwise(feeds)):
        is_corrupt = corrupt is not None and night == CORRUPT_NIGHT
        sent = corrupt(feed) if corrupt and is_corrupt else feed
        path = f"/datasets?{'extends' if night else 'name'}={name}"
        dataset = harness.post_file(server, path, sent.to_csv(index=False).encode()).json()
        promotion = harness.run(server, name, **options)["promotion"]
        promoted += bool(night and promotion["promoted"])
        false_alarms += promotion["suspect_data"] and not is_corrupt
        if is_corrupt and attended and promotion["suspect_data"]:
            client.delete(f"/datasets/{dataset['id']}").raise_for_status()
        clean += [] if is_corrupt else [feed]
        # Once the live version has taken in a corrupt feed, it has more rows than are clean.
        fitted = client.get(f"/models/{name}").json()["metrics"]["rows"]
        went_live |= fitted > sum(map(len, clean))
        request = {"model": name, "columns": following[inputs].to_dict("list")}
        live = client.post("/predict", json=request).json()["predictions"]
        refit = _least_squares(pd.concat(clean), following, inputs)
        errors.append(np.array([live, refit]) - following.y.to_numpy())
    both = np.hstack(errors[1:])
    ours, theirs = np.sqrt((both**2).mean(axis=1))
    bias = " / ".join(f"{one:+.3f}" for one in both.mean(axis=1))
    verdict = "" if corrupt is None else "yes" if went_live else "no"
    return [f"{ours / theirs:.3f}", bias, str(promoted), str(false_alarms), verdict]


def _least_squares(rows: pd.DataFrame, new: pd.DataFrame, inputs: list[str]) -> Any:
    known, asked = (np.c_[np.ones(len(one)), one[inputs]] for one in (rows, new))
    return asked @ np.linalg.lstsq(known, rows.y, rcond=None)[0]


def main() -> None:
    harness.print_header(
        f"{NIGHTS} nights",
        "RMSE, as a ratio to the refit's",
        "Mean error, live / refit",
        "Promotions",
        "False alarms",
        "Corrupt rows went live",
    )
    with harness.fitline() as server:
        for seed, (label, corrupt) in enumerate(CORRUPTIONS.items()):
            feeds = drifting(seed)
            print_row(label, *replay(server, feeds, corrupt, attended=True))
            print_row("the same, never deleted", *replay(server, feeds, corrupt, attended=False))
        tables = {"no corrupt feed": drifting(0)}
        if folder := os.environ.get("FITLINE_REFERENCE_DATA"):
            tables["King County"] = king_county(Path(folder, "real/kc_house_data.csv"))
        for label, feeds in tables.items():
            print_row(label, *replay(server, feeds, None, attended=True))
            without = replay(server, feeds, None, attended=True, refit=False)
            print_row('the same, with `"refit": false`', *without)


if __name__ == "__main__":
    main()
