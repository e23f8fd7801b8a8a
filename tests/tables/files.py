"""Tables as the bytes of each binary format."""

import io
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
from pyarrow import parquet


def as_parquet(table, **options):
    file = io.BytesIO()
    parquet.write_table(table, file, **options)
    return file.getvalue()


def as_arrow(table, new=pa.ipc.new_file, compression=None):
    file = io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return file.getvalue()


def as_workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Sheet{number}")
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def as_zip(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def saved(write, **options):
    """What a method such as `frame.to_parquet` writes."""
    file = io.BytesIO()
    write(file, **options)
    return file.getvalue()


def sample(name):
    return (Path(__file__).with_name("samples") / name).read_bytes()
