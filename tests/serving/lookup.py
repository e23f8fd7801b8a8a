"""Applies an exported table as the manual describes, with no knowledge of the model."""

import csv
import io
import math
from collections import defaultdict
from datetime import UTC, datetime
from itertools import pairwise, product


def exported_table(api, ref, **options):
    response = api.get(f"/models/{ref}/export", params={"format": "table", **options})
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/csv")
    return list(csv.DictReader(io.StringIO(response.text)))


def as_number(value):
    """Timestamps count in days."""
    try:
        return float({"true": 1, "false": 0}.get(value, value))
    except ValueError:
        if "/" in value:
            return as_number(value.split("/")[0]) / as_number(value.split("/")[1])
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def is_in_band(value, band):
    if band.startswith("<"):
        return value < as_number(band[1:])
    if band.startswith(">="):
        return value >= as_number(band[2:])
    low, high = map(as_number, band[1:-1].split(", "))
    return low <= value < high


def matching_levels(value, levels):
    """The levels of one axis that a value takes, with their weights. `levels` gives each kind."""
    kind = next(iter(levels.values()))
    known = [level for level in levels if levels[level] == kind]
    if value is None:
        return [("(missing)", 1)]
    if kind == "level":
        if isinstance(value, str) and not known[0].endswith("Z"):
            return [(value if value in known else "(new)", 1)]
        return [(next((one for one in known if as_number(one) == as_number(value)), "(new)"), 1)]
    value = as_number(value)
    if kind == "band":
        return [(next(band for band in known if is_in_band(value, band)), 1)]
    if kind == "knot":
        value = min(max(value, as_number(known[0])), as_number(known[-1]))
    for low, high in pairwise(known):
        if value <= as_number(high) or high == known[-1]:
            fraction = (value - as_number(low)) / (as_number(high) - as_number(low))
            return [(low, 1 - fraction), (high, fraction)]
    return [(known[0], 1)]


class Lookup:
    def __init__(self, table, column="contribution"):
        assert table[0]["effect"] == "baseline"
        self.baseline, self.parts = float(table[0][column]), []
        grouped = defaultdict(list)
        for line in table[1:]:
            grouped[line["effect"], line.get("part")].append(line)
        for (effect, _), lines in grouped.items():
            sides = [side for side in ("", "_2", "_3") if lines[0].get(f"input{side}")]
            axes = [
                (
                    lines[0][f"input{side}"],
                    {one[f"level{side}"]: one[f"kind{side}"] for one in lines},
                )
                for side in sides
            ]
            cells = {
                tuple(one[f"level{side}"] for side in sides): float(one[column]) for one in lines
            }
            self.parts.append((effect, axes, cells))

    def effects(self, value_of):
        """`value_of` gives the row's value for each `input` of the table."""
        totals = defaultdict(float, baseline=self.baseline)
        for effect, axes, cells in self.parts:
            matches = [matching_levels(value_of(name), levels) for name, levels in axes]
            for corner in product(*matches):
                levels, weights = zip(*corner, strict=True)
                totals[effect] += cells[levels] * math.prod(weights)
        return dict(totals)

    def total(self, row):
        return sum(self.effects(row.get).values())
