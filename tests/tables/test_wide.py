"""The columns of a wide table are read together, and must come out as each does alone."""

import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from app.tables import ReadOptions, read_rows
from app.tables.cells import matrix
from app.tables.cells.read import read_columns
from app.tables.formats import delimited, read_pieces
from app.tables.formats.source import Source
from app.tables.formats.upload import Upload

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
    lambda rng: rng.choice(['"a, b"', '"say ""hi"""', '""', '"7"', '"two\nlines"', "é"]),
]
ODD_CELLS = [[], [""], ["NA", ""], ["."], [" 7 "], ["inf"], ["nan"], ["NA", "?"], ["-999"], ["x"]]


def random_file(rng):
    """Lines of a table that is mostly plain numbers."""
    odd, columns = rng.choice(ODD_CELLS), []
    for index in range(40):
        spell = rng.choice(SPELLINGS + SPELLINGS[:1] * 5)
        share = rng.choice([0, 0.2]) * bool(odd)
        cells = [rng.choice(odd) if rng.random() < share else spell(rng) for _ in range(20)]
        columns.append([f"c{index}", *cells])
    return [*map(",".join, zip(*columns, strict=True))]


@pytest.fixture
def all_wide(monkeypatch):
    monkeypatch.setattr(delimited, "FEWEST_COLUMNS", 2)
    monkeypatch.setattr(delimited, "is_mostly_plain", bool)
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 300)


@pytest.mark.parametrize("options", [{}, {"missing": ["-999", "x"]}])
def test_the_matrix_gives_each_column_its_own_survey_and_values(all_wide, options):
    together = 0
    for seed in range(30):
        rng = random.Random(seed)
        data = rng.choice(["\n", "\r\n"]).join([*random_file(rng), *[""] * (seed % 2)])
        with closing(Upload([data.encode()], 1 << 20)) as upload:
            source = Source(upload, ReadOptions(header=True, **options))
            (piece,) = read_pieces(source)
        alone = read_columns(piece(), source.options, {})
        for name, cells in (piece.read_columns() or {}).items():
            expected = alone[name].survey
            if cells.survey.plain:
                assert not any(expected.ambiguous.values())
                expected = replace(expected, ambiguous={}, plain=cells.survey.plain)
                together += 1
            assert cells.survey == expected, alone[name].array
            np.testing.assert_array_equal(cells.floats("."), alone[name].floats("."))
    assert together > 400


def whole_numbers(last):
    rows = [[f"r{n}", *(str(n * k) for k in range(1, 40))] for n in range(1, 7)]
    return [",".join(f"c{k}" for k in range(40)), *map(",".join, rows), last]


SUMS = [str(21 * k) for k in range(1, 40)]


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (random_file(random.Random(0)), {}),
        (random_file(random.Random(1)), {"text": ["c1", "C2", "c3"]}),
        (whole_numbers(",".join(["Total", *SUMS])), {}),
        ([line.partition(",")[2] for line in whole_numbers(",".join(["", *SUMS[:-1], ""]))], {}),
        (whole_numbers("Source: the lab" + "," * 39), {}),
        (whole_numbers("," * 39), {}),
        (whole_numbers(",".join(['5" pipe', *SUMS])), {}),
        (whole_numbers(",".join(["r7", "1x2", *SUMS[1:]])), {}),
    ],
)
def test_a_wide_table_is_stored_as_it_is_column_by_column(
    read, request, monkeypatch, lines, options
):
    def describe():
        dataset = read("\n".join(lines), header=True, **options)
        return dataset.rows, dataset.stored.columns, dataset.notes

    with monkeypatch.context() as patch:
        patch.setattr("app.tables.storage.profile.BLOCK_CELLS", 0)
        alone = describe()
    request.getfixturevalue("all_wide")
    assert describe() == alone


def test_a_late_word_turns_a_wide_tables_numbers_to_text_as_written(read, small_parts):
    names, row = ",".join(f"c{k}" for k in range(100)), ",".join(["1.50"] * 100)
    dataset = read("\n".join([names, *[row] * 5_000, "word" + row[4:]]))
    assert len(dataset.stored.parts) > 1
    assert dataset.columns["c0"].distinct == 2
    assert read_rows(dataset.stored, dataset.storage, 0, 1)[0] == {
        **dict.fromkeys(names.split(","), 1.5),
        "c0": "1.50",
    }
