import pyarrow as pa
import pytest

from tests.tables.files import as_parquet

NOTE = "possible_missing_code"


def table(values):
    return "x,y\n" + "".join(f"{value},{n % 7}\n" for n, value in enumerate(values))


@pytest.mark.parametrize(
    ("rest", "codes"),
    [
        ([12.5, -3, "", 30], [-999]),
        ([600, 2000, 1500], [-200]),
        ([1, 2, 3, 4, 5], [98, 99]),
        ([-5, 20.5], [-9999, 999.9]),
        ([0.5, 280], [9.96921e36]),
    ],
)
def test_a_repeated_far_code_gets_a_note(read, rest, codes):
    data = table([*codes, *rest * 3, *codes])
    dataset = read(data)
    assert f"'x' ({', '.join(map(str, codes))})" in dataset.notes[NOTE]
    assert f"`missing={codes[0]}`" in dataset.notes[NOTE]
    assert dataset["x"][0] == codes[0]
    assert NOTE not in read(data, missing=[*map(str, codes)]).notes


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3, -999],
        [*range(100)] * 2,
        [-1, 0, 1] * 3,
        [0, 99] * 3,
        [-9, 9, 3, -4] * 2,
        [999] * 4,
    ],
)
def test_ordinary_extremes_get_none(read, values):
    assert NOTE not in read(table(values)).notes


def test_codes_are_counted_over_all_pieces(read, small_parts):
    values = [-999.0, *[1.5, 2.5] * 10_000, -999.0]
    dataset = read(as_parquet(pa.table({"x": values})))
    assert len(dataset.stored.parts) > 1
    assert NOTE in dataset.notes
    values[10_000] = -901.5
    assert NOTE not in read(as_parquet(pa.table({"x": values}))).notes
