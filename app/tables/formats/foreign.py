"""Recognizes unsupported formats by their first bytes, so that a refusal can name them."""

import re

from app.core.errors import InvalidError

_EXPORT = "Export the table as CSV or Parquet."
_UNPACK = "Unpack it, or pack it with zip or gzip."
_NO_TABLE = "Send the table itself, as delimited text, JSON, a workbook, Parquet or Arrow IPC."
_SAVE = "Open it in a spreadsheet, and save the table as xlsx or CSV."

# Each entry has the file's first bytes, the name of its format, and the remedy.
_FOREIGN = (
    (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0", "a Stata file", _EXPORT),
    (rb"\$FL[23]@|.{40}ASCII SPSS PORT FILE", "an SPSS file", _EXPORT),
    (rb"\0{12}\xc2\xea\x81[\x60\x63]|HEADER RECORD\*{7}LIB", "a SAS file", _EXPORT),
    (rb"X\n\0\0\0[\x02\x03]|RD[ABX][23]\n[ABX]\n", "an R data file (RDS or RData)", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"\x89HDF\r\n|CDF[\x01\x02\x05]", "an HDF5 or netCDF file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT),
    (rb"\x80(?:[\x04\x05]\x95|[\x02\x03][c\]}])", "a Python pickle", _EXPORT),
    (rb"ORC.{0,3}[\0-\x08]", "an ORC file", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"FEA1\0", "a Feather file of version 1", _EXPORT),
    (rb"PARE.{0,3}\0", "an encrypted Parquet file", "Export the table with no encryption."),
    (rb"SQLite format 3\0", "a SQLite database", _EXPORT),
    (rb".{8}DUCK.\0\0\0", "a DuckDB database", _EXPORT),
    (rb"\0\x01\0\0Standard (?:Jet|ACE) DB", "an Access database", _EXPORT),
    (rb"[\x03\x30\x83].[\x01-\x0c][\x01-\x1f].{8}\0\0", "a dBase file", _EXPORT),
    (rb"%PDF-", "a PDF document", _NO_TABLE),
    (rb"\{\\rtf1", "an RTF document", _NO_TABLE),
    (rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP", "an image", _NO_TABLE),
    (rb"(?:\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml|table)\b", "HTML or XML", _SAVE),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (
        rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY|\x1f\x9d",
        "packed by LZ4, Snappy or compress",
        _UNPACK,
    ),
    (rb"version https://git-lfs\.", "a Git LFS pointer", "Fetch the file with `git lfs pull`."),
)
# Formats that are zip files are recognized by the name of a member.
_FOREIGN_ZIPS = (
    (r"word/document\.xml", "a Word document", _NO_TABLE),
    (r"ppt/presentation\.xml", "a PowerPoint presentation", _NO_TABLE),
    (r"Index/Document\.iwa", "an Apple Numbers or Pages document", "Export it as xlsx or CSV."),
)


def refuse_foreign(head: bytes) -> None:
    for start, what, remedy in _FOREIGN:
        if re.match(start, head, re.DOTALL):
            raise unsupported(what, remedy)


def refuse_foreign_zip(members: list[str]) -> None:
    for name, what, remedy in _FOREIGN_ZIPS:
        if any(re.fullmatch(name, member) for member in members):
            raise unsupported(what, remedy)


def unsupported(what: str, remedy: str) -> InvalidError:
    return InvalidError("unsupported_format", f"The file is {what}. {remedy}")
