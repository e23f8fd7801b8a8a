import bz2
import gzip
import io
import lzma
import pickle
import sqlite3
import struct
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import orc
from scipy.io import savemat

from app.core.errors import TooLargeError
from tests.tables.files import as_parquet, as_workbook, as_zip, saved

CSV = b"a,b\n1,x\n2,y\n"
ROWS = [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
FRAME = pd.DataFrame(ROWS)


def as_tar(data):
    file, member = io.BytesIO(), tarfile.TarInfo("folder/table.csv")
    member.size = len(data)
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("folder/._table.csv"))
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


WRAPPERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "xz in two streams": lambda data: b"\0\0\0\0".join(
        lzma.compress(some, preset=0) for some in (data[:5], data[5:])
    ),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zstd from pzstd": lambda data: b"".join(
        b"P*M\x18" + struct.pack("<II", 4, len(frame)) + frame
        for frame in (pa.compress(some, "zstd", asbytes=True) for some in (data[:5], data[5:]))
    ),
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
    "zip from Windows": lambda data: as_zip(
        {"d\\": "", "d\\t.csv": data, "d\\README.txt": "About", "d\\Thumbs.db": "?"}
    ),
    "zip": lambda data: as_zip({"table.csv": data}),
    "zip from a Mac": lambda data: as_zip(
        {"d/": "", "d/t.csv": data, "__MACOSX/d/._t.csv": "?", "d/README.txt": "About"}
    ),
    "tar.gz": lambda data: gzip.compress(as_tar(data)),
}
wrappers = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@wrappers
def test_a_packed_table_loads(read, wrap):
    assert read(wrap(CSV)).rows == ROWS
    assert read(wrap(as_parquet(pa.table(FRAME)))).rows == ROWS


DOCUMENTS = [
    *("README.rst", "README", "Readme_first.txt", "LICENSE-MIT", "LICENSE-2.0.txt", "MIT-LICENSE"),
    *("COPYING", "COPYING.LESSER", "NOTICE", "CITATION.cff", "LICENSES/CC0-1.0.txt", "SHA256SUMS"),
]


@pytest.mark.parametrize("table", ["t.csv", "data", "LICENSES.csv", "license_fees.txt"])
def test_the_documents_beside_a_table_are_passed_over(read, table):
    assert read(as_zip(dict.fromkeys(DOCUMENTS, "About") | {table: CSV})).rows == ROWS


def test_a_table_that_is_named_like_a_document_is_not_lost(read, refusal):
    assert read(as_zip({"AUTHORS.txt": CSV, "README.md": "About"})).rows == ROWS
    assert "'LICENSE-fees.csv'" in refusal(as_zip({"LICENSE-fees.csv": CSV, "b.csv": CSV})).detail


def test_a_zip_that_could_have_been_split_loads(read):
    assert read(b"PK00" + as_zip({"t.csv": CSV})).rows == ROWS


def test_a_workbook_with_backslashes_in_its_paths_loads(read):
    book = zipfile.ZipFile(io.BytesIO(as_workbook([["a", "b"], [1, "x"], [2, "y"]])))
    members = {name.replace("/", "\\"): book.read(name) for name in book.namelist()}
    assert read(as_zip(members)).rows == ROWS


def test_a_zipped_workbook_loads(read):
    book = as_workbook([["a", "b"], [1, "x"], [2, "y"]])
    assert read(as_zip({"book.xlsx": book})).rows == read(gzip.compress(book)).rows == ROWS


@wrappers
def test_the_limit_counts_unpacked_bytes(read, refusal, wrap):
    cell = b"x" * 998
    data = wrap(b"a\n" + (cell + b"\n") * 1_200)
    assert read(data).stored.rows == 1_200
    assert isinstance(refusal(data, max_bytes=1_100_000), TooLargeError)


@wrappers
def test_a_packed_table_cut_short_is_refused(refusal, wrap):
    assert refusal(wrap(CSV * 50)[:-9]).code == "unreadable_file"


def test_a_wrong_checksum_in_a_zip_is_refused(refusal):
    data = as_zip({"t.csv": CSV}, zipfile.ZIP_STORED)
    assert refusal(data.replace(b"2,y", b"3,y")).code == "unreadable_file"


def with_password():
    data = bytearray(as_zip({"t.csv": CSV}))
    data[data.index(b"PK\1\2") + 8] |= 1
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (as_zip({"a.csv": CSV, "b.csv": CSV}), "'a.csv', 'b.csv'"),
        (as_zip({}), "holds nothing"),
        (as_zip({"paper.pdf": "%PDF-"}), "paper.pdf"),
        (as_zip({"t.csv": CSV}, zipfile.ZIP_BZIP2), "unusual method"),
        (with_password(), "password"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV)))), "within archives"),
        (as_zip({"[Content_Types].xml": "", "word/document.xml": ""}), "Word"),
        (saved(FRAME.to_stata, version=114), "Stata"),
        (saved(FRAME.to_stata, version=118), "Stata"),
        (gzip.compress(b"X\n\0\0\0\3\0\4\3\1\0\3\5\0"), "RDS"),
        (lzma.compress(b"RDX3\nX\n\0\0\0\3", preset=0), "RData"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf"), "SAS"),
        (saved(np.savez, x=np.ones(3)), "NumPy"),
        (pickle.dumps(FRAME), "pickle"),
        (saved(savemat, mdict={"x": 1}), "MATLAB"),
        (saved(lambda file: orc.write_table(pa.table(FRAME), file)), "ORC"),
        (b"7z\xbc\xaf'\x1c", "7z"),
        (b"\x89PNG\r\n\x1a\n", "image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(refusal, data, cause):
    error = refusal(data)
    assert error.code == "unsupported_format"
    assert cause in error.detail


def write_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as database:
        frame.to_sql("t", database)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_sqlite, "SQLite"),
        (pyreadstat.write_sav, "SPSS"),
        (pyreadstat.write_por, "SPSS"),
        (pyreadstat.write_xport, "SAS"),
    ],
)
def test_another_programs_file_is_named(refusal, tmp_path, write, name):
    write(FRAME, str(tmp_path / "file"))
    assert name in refusal((tmp_path / "file").read_bytes()).detail


@pytest.mark.parametrize("name", ["ORCID", "PARENT", "CDF", "X", "Obj", "BZh", "PK", "MATLAB"])
def test_a_name_that_starts_like_a_signature_is_a_name(read, name):
    assert read(f"{name}\n1\n").rows == read(f"{name}\n1\n".encode("utf-16")).rows == [{name: 1}]
