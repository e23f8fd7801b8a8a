"""The columns of a wide table are read together, and must come out as each does alone."""

import random
from dataclasses import replace

import pyarrow as pa
import pytest

from app.tables.cells import block
from app.tables.cells.read import read_cells

SPELLINGS = [
    lambda rng: f"{rng.gauss(0, 3):.5f}",
    lambda rng: f"{rng.gauss(0, 3):.3f}",
    lambda rng: f"{rng.uniform(1, 999):.3f}",
    lambda rng: f"{rng.gauss(0, 1e-5):.2g}",
    lambda rng: f"{rng.randrange(-50, 50)}",
    lambda rng: f"{rng.randrange(2)}.0",
    lambda rng: f"{rng.randrange(2000):04}",
    lambda rng: f"{rng.randrange(1, 9)}e{rng.choice([2, -1])}",
    lambda rng: f"{rng.randrange(2**60)}",
    lambda rng: "",
]
ODD_CELLS = [[], [""], ["NA", ""], ["."], [" 7 "], ["inf"], ["nan"], ["NA", "?"], ["-999"], ["x"]]


def random_columns(rng):
    odd = rng.choice(ODD_CELLS)
    columns = {}
    for index in range(24):
        spell, share = rng.choice(SPELLINGS), rng.choice([0, 0.2]) * bool(odd)
        cells = [rng.choice(odd) if rng.random() < share else spell(rng) for _ in range(12)]
        columns[f"c{index}"] = cells
    return columns


def test_a_block_gives_the_survey_of_each_column():
    together = 0
    for seed in range(40):
        columns = random_columns(random.Random(seed))
        arrays = {
            name: pa.array([c or None for c in one], "string") for name, one in columns.items()
        }
        for name, cells in block.read_blocks(arrays, 12):
            alone = read_cells(name, arrays[name], None, ())
            assert not any(alone.survey.twofold.values())
            expected = replace(alone.survey, twofold={}, plain=cells.survey.plain)
            assert cells.survey == expected, columns[name]
            together += 1
    assert together > 200


@pytest.mark.parametrize("options", [{}, {"text": ["c1", "c2"]}, {"missing": ["-999"]}])
def test_a_wide_table_is_read_as_it_is_column_by_column(read, monkeypatch, options):
    def describe(data):
        dataset = read(data, header=True, **options)
        return dataset.rows, dataset.stored.columns, dataset.notes

    tables = [random_columns(random.Random(seed)) for seed in range(8)]
    files = ["\n".join(map(",".join, [one, *zip(*one.values(), strict=True)])) for one in tables]
    together = [*map(describe, files)]
    monkeypatch.setattr(block, "BLOCK_CELLS", 0)
    monkeypatch.setattr("app.tables.storage.profile.BLOCK_CELLS", 0)
    assert together == [*map(describe, files)]
