import gzip
import io
import json
import random
import zipfile
from contextlib import suppress

import pyarrow as pa
import pytest
from pydantic import ValidationError

from app.core.errors import FitlineError, TooLargeError
from app.core.reports import Input
from app.tables import ReadOptions, limits, read_as
from app.tables.formats import parquet_file
from app.tables.limits import MAX_CELL_BYTES, MAX_COLUMNS, MAX_JSON_DEPTH, MAX_ROW_BYTES
from tests.tables.files import as_arrow, as_parquet, as_workbook


def test_the_size_limit_is_exact(read, refusal):
    assert read("a\n1\n", max_bytes=4).rows == [{"a": 1}]
    assert isinstance(refusal("a\n1\n", max_bytes=3), TooLargeError)


def zip_bomb():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 3_000_000)
    return file.getvalue()


@pytest.mark.parametrize(
    "make",
    [
        lambda: gzip.compress(b"a,b\n" + b"1,2\n" * 1_000_000),
        zip_bomb,
        lambda: as_parquet(pa.table({"a": pa.repeat("x" * 1_000, 3_000)})),
        lambda: as_parquet(pa.table({"a": pa.repeat(1, 3_000_000)})),
    ],
)
def test_size_is_counted_after_decompression(refusal, make):
    data = make()
    assert len(data) < 100_000
    assert isinstance(refusal(data, max_bytes=2_000_000), TooLargeError)


@pytest.mark.parametrize(
    "write",
    [
        lambda table: as_arrow(table, compression="zstd"),
        lambda table: as_arrow(table, pa.ipc.new_stream, "lz4"),
        lambda table: as_arrow(pa.table({"a": table["a"].dictionary_encode()}), compression="zstd"),
        lambda table: as_parquet(table, use_dictionary=False),
        as_parquet,
    ],
)
def test_a_block_is_measured_before_it_is_unpacked(read, refusal, monkeypatch, write):
    data = write(pa.table({"a": ["x" * 500_000]}))
    assert read(data).stored.rows == 1
    monkeypatch.setattr(limits, "MAX_BLOCK_BYTES", 400_000)
    assert "compressed block" in refusal(data).detail


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_strings_that_share_prefixes_are_unpacked_a_few_at_a_time(read, monkeypatch, version):
    data = as_parquet(
        pa.table({"a": pa.repeat("x" * 10_000, 1_000)}),
        use_dictionary=False,
        column_encoding="DELTA_BYTE_ARRAY",
        data_page_version=version,
    )
    monkeypatch.setattr(parquet_file, "MAX_UNPACKED_BYTES", 1_000_000)
    batches = parquet_file._batches(io.BytesIO(data), 1 << 30)
    assert max(batch.nbytes for batch in batches) < 1_010_000
    assert read(data)["a"] == ["x" * 10_000] * 1_000


def test_a_run_of_one_long_string_counts_as_written_out(refusal):
    run = pa.RunEndEncodedArray.from_arrays([100_000], ["x" * 500_000])
    assert isinstance(refusal(as_arrow(pa.table({"a": run}))), TooLargeError)


def test_a_vast_row_never_leaves_the_workbook_process(refusal):
    book = zipfile.ZipFile(io.BytesIO(as_workbook([["a"], ["cell"]])))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in book.namelist():
            archive.writestr(
                name, book.read(name).replace(b">cell<", b">%b<" % (b"x" * MAX_ROW_BYTES))
            )
    assert refusal(file.getvalue()).detail.startswith("A row is over")


@pytest.mark.parametrize(
    ("code", "make"),
    [
        ("too_many_columns", lambda: "a," * MAX_COLUMNS + "a\n" + "1," * MAX_COLUMNS + "1\n"),
        ("cell_too_long", lambda: "a,b\n1," + "x" * (MAX_CELL_BYTES + 1)),
        ("row_too_long", lambda: "x" * 2 * MAX_ROW_BYTES),
        ("row_too_long", lambda: "a\n" + "1\n" * 500 + '"' + ("x" * 99 + "\n") * 300_000),
        ("name_too_long", lambda: "x" * 2_000 + "\n1\n"),
        ("too_deep", lambda: "[" * 100_000),
        (
            "too_deep",
            lambda: '[{"a":' + "[" * (MAX_JSON_DEPTH + 1) + "]" * (MAX_JSON_DEPTH + 1) + "}]",
        ),
        ("too_sparse", lambda: json.dumps([{f"k{n}": 1} for n in range(5_000)])),
    ],
)
def test_stated_limits(refusal, code, make):
    error = refusal(make())
    assert (type(error), error.code) == (TooLargeError, code)
    assert len(error.detail) < 500


@pytest.mark.parametrize(
    "options", [{"delimiter": "ab"}, {"delimiter": '"'}, {"encoding": "zlib"}, {"delimeter": ";"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValidationError):
        ReadOptions(**options)


TOKENS = [
    *(",", ",", ";", "\t", "|", "\n", "\n", "\r", '"', " ", "\0", "[", "]", "{", "}", ":", "é"),
    *("a", "b", "1", "0", ".", "-", "1,400", "2.5", "1e999", "NA", "true", "$", "%", "Total"),
    *("01/02/2024", "2024-01-31", "T10:00", "9" * 20, "sep=", "null", '"a"', "\ufeff"),
]
OPTIONS = [
    *[{}] * 8,
    *({"header": False}, {"header": True}, {"skip_rows": 1}, {"decimal": ","}, {"text": ["a"]}),
    *({"delimiter": " "}, {"missing": ["1", "b"]}, {"encoding": "utf-16"}, {"date_order": "mdy"}),
]
TABLE = pa.table({"a": [1.5, None, 3], "b": ["x", "NA", "y"], "c": pa.array([1, 2, 3], "date32")})
SAMPLES = [
    b'a,b,c\n1.5,x,2024-01-31\n2,"y, z",2024-02-01\nNA,,\n',
    b'[{"a": 1.5, "b": "x"}, {"a": null, "b": [1]}]',
    b'{"a": 1.5, "b": "x"}\n{"a": "2", "b": true}\n',
    gzip.compress(b"a;b\n1,5;x\n"),
    as_parquet(TABLE),
    as_arrow(TABLE),
    as_arrow(TABLE, compression="zstd"),
    as_arrow(TABLE, pa.ipc.new_stream),
]


def random_file(rng):
    def words(most):
        return "".join(rng.choices(TOKENS, k=rng.randrange(most)))

    kind = rng.random()
    if kind < 0.2:
        return words(30).encode()
    if kind < 0.5:
        return "\n".join(
            ["a,b", *(f"{words(3)},{words(3)}" for _ in range(rng.randrange(5)))]
        ).encode()
    data = bytearray(rng.choice(SAMPLES) if kind < 0.99 else as_workbook([["a"], [1]]))
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data))
        change = rng.choice([rng.randbytes(1), words(3).encode()])
        data[start : start + rng.choice([len(change), len(change), 0])] = change
    return bytes(data)


def check_any_file(read, rng):
    data, options = random_file(rng), rng.choice(OPTIONS)
    types = {"a": rng.choice(["number", "text", "boolean", "timestamp"])}
    inputs = [Input(name=name, type=kind) for name, kind in types.items()]
    with suppress(FitlineError):
        for batch in read_as([data], ReadOptions(**options), inputs, max_bytes=1 << 20):
            assert len(batch.frame["a"]) == len(batch.cells)
    try:
        dataset = read(data, max_bytes=1 << 20, **options)
    except FitlineError as error:
        error.detail.encode()
        return False
    json.dumps(dataset.rows, allow_nan=False)
    for column in dataset.stored.columns:
        assert column.missing == dataset[column.name].count(None)
    return True


def test_any_bytes_give_a_table_or_a_refusal(read):
    loaded = [check_any_file(read, random.Random(seed)) for seed in range(500)]
    assert 50 < sum(loaded) < 450


def test_a_damaged_parquet_footer_does_not_abort_the_process(read):
    data = as_parquet(pa.table({"a": ["x", "y"]}), store_schema=False)
    for position in range(len(data)):
        with suppress(FitlineError):
            read(data[:position] + b"\0" + data[position + 1 :])
