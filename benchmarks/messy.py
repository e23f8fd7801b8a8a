"""`auto` on raw tables against LightGBM on cleaned columns: `python -m benchmarks.messy FOLDER`.

fitline gets each table's cells as they were published, with only a target, and a family where one
suits. The peers get the columns as an analyst would clean them with pandas. They are LightGBM with
its defaults, and LightGBM bagged over five folds with early stopping.
"""

import argparse
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import pandas as pd

from benchmarks import harness
from benchmarks.automatic import error, losses
from benchmarks.automatic_peer import bagged, for_trees
from benchmarks.automatic_tables import RealTable
from benchmarks.harness import Server, print_header, print_row


def first_number(cells: pd.Series) -> pd.Series:
    return cells.str.extract(r"([\d.]*\d)")[0].astype(float)


def hours(cells: pd.Series, pattern: str) -> pd.Series:
    parts = cells.str.extract(pattern).astype(float).fillna(0)
    return parts[0] + parts[1] / 60


def cars(raw: pd.DataFrame) -> dict[str, pd.Series]:
    return {name: first_number(raw[name]) for name in ("mileage", "engine", "max_power", "torque")}


def houses(raw: pd.DataFrame) -> dict[str, pd.Series]:
    ends = raw["total_sqft"].str.extract(r"^([\d.]+)(?: - ([\d.]+))?$").astype(float)
    return {"total_sqft": ends.mean(axis=1), "size": first_number(raw["size"])}


def flights(raw: pd.DataFrame) -> dict[str, pd.Series]:
    return {
        "Date_of_Journey": pd.to_datetime(raw["Date_of_Journey"], dayfirst=True, utc=True),
        "Dep_Time": hours(raw["Dep_Time"], r"(\d+):(\d+)"),
        "Arrival_Time": hours(raw["Arrival_Time"], r"(\d+):(\d+)"),
        "Duration": hours(raw["Duration"], r"^(?:(\d+)h)? ?(?:(\d+)m)?"),
        "Total_Stops": first_number(raw["Total_Stops"]).fillna(0),
    }


def dated(name: str, format: str, raw: pd.DataFrame) -> dict[str, pd.Series]:
    return {name: pd.to_datetime(raw[name], format=format, utc=True)}


@dataclass(frozen=True)
class Messy:
    file: str
    target: str
    # This returns the columns that need more cleaning than pandas' own inference.
    clean: Callable[[pd.DataFrame], dict[str, pd.Series]] = lambda raw: {}
    # These are fields of `RealTable`: the family, and the split if it is in time.
    split: dict[str, Any] = field(default_factory=dict)
    exposure: str | None = None
    left_out: tuple[str, ...] = ()


TABLES = (
    Messy("used_cars.csv", "selling_price", cars),
    Messy("bengaluru_houses.csv", "price", houses, {"family": {"kind": "gamma"}}),
    Messy(
        "flight_fares.xlsx",
        "Price",
        flights,
        {"time": "Date_of_Journey", "horizon": 14, "origins": 2},
    ),
    Messy(
        "metro_traffic.csv",
        "traffic_volume",
        partial(dated, "date_time", "%d/%m/%Y %H:%M"),
        {"time": "date_time", "horizon": 180, "origins": 2},
    ),
    Messy(
        "retail_sales.csv",
        "y",
        partial(dated, "ds", "%Y-%m-%d"),
        {"time": "ds", "horizon": 730, "origins": 3},
    ),
    Messy(
        "motor_claims.csv.gz",
        "ClaimNb",
        split={"family": {"kind": "poisson"}},
        exposure="Exposure",
        left_out=("ClaimOcc", "ClaimAmount"),
    ),
)


def load(folder: Path, messy: Messy) -> tuple[pd.DataFrame, RealTable]:
    """Returns the cells as text, and the cleaned table."""
    read: Any = pd.read_csv
    if messy.file.endswith(".xlsx"):
        read = partial(pd.read_excel, engine="calamine")
    raw = read(folder / messy.file, dtype=str, keep_default_na=False)
    cleaned = read(folder / messy.file).assign(**messy.clean(raw))
    inputs = cleaned.drop(columns=[messy.target, *messy.left_out])
    y = cleaned[messy.target].to_numpy(float)
    table = RealTable(messy.file, inputs, y, classes=0, aside=False, **messy.split)
    return raw.drop(columns=[*messy.left_out]), table


def by_fitline(server: Server, messy: Messy, raw: pd.DataFrame, table: RealTable, held: Any) -> Any:
    spec = {"target": messy.target, "featurizer": {"kind": "auto"}}
    spec |= {"family": table.family} if table.family else {}
    spec |= {"offset": f"log({messy.exposure})"} if messy.exposure else {}
    dataset = harness.upload(server, raw[table.training(held)].to_csv(index=False).encode())
    model = harness.run(server, dataset, **spec)["model"]
    rows = raw[held].drop(columns=messy.target).to_csv(index=False).encode()
    answer = harness.post_file(server, f"/predict/file?model={model}", rows)
    return pd.read_csv(io.BytesIO(answer.content), low_memory=False)["prediction"].to_numpy()


def by_default_trees(table: RealTable, held: Any) -> Any:
    x, training = for_trees(table.inputs, calendar=bool(table.time)), table.training(held)
    objective = str(table.family.get("kind", "regression"))
    peer = lightgbm.LGBMRegressor(objective=objective, verbose=-1, n_jobs=1)
    return peer.fit(x[training], table.y[training]).predict(x[held])


def judged(table: RealTable, predict: Callable[[Any], Any]) -> float:
    return error(table, [losses(table, held, predict(held)) for held in table.splits()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only the files whose names hold one of these")
    parser.add_argument("--peers", type=Path, help="a JSON file that keeps the peers' results")
    arguments = parser.parse_args()
    print_header("Table", "Set aside", "Error", "÷ LightGBM's", "÷ bagged LightGBM's")
    with harness.fitline() as server:
        for messy in TABLES:
            if arguments.names and not any(name in messy.file for name in arguments.names):
                continue
            raw, table = load(arguments.folder, messy)
            own = judged(table, partial(by_fitline, server, messy, raw, table))
            peers = [
                harness.cached(
                    arguments.peers,
                    f"{messy.file} {peer.__name__}",
                    partial(judged, table, partial(peer, table)),
                )
                for peer in (by_default_trees, bagged)
            ]
            print_row(messy.file, table.split, f"{own:.4g}", *(f"{own / one:.2f}" for one in peers))


if __name__ == "__main__":
    main()
