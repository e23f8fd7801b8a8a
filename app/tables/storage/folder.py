"""Where the parts of datasets live: a local folder, or a prefix in an S3 bucket."""

import mmap
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

import pyarrow as pa
from pyarrow import fs

from app.tables.limits import MIB

_KEY = re.compile(r"[0-9a-f]{32}\.arrow")


def new_key() -> str:
    return f"{uuid.uuid4().hex}.arrow"


class Storage:
    """Files are written once, under a new key. Only the address is held, so this pickles."""

    def __init__(self, url: str) -> None:
        self.is_local = not url.startswith("s3://")
        if self.is_local:
            self.root = os.path.abspath(url.removeprefix("file://"))
        else:
            self.root = url.removeprefix("s3://").rstrip("/")

    def write(self, key: str, batch: pa.RecordBatch) -> None:
        """Write an Arrow IPC file, which is durable after `sync` and `sync_folder`."""
        if self.is_local and not os.path.isdir(self.root):
            os.makedirs(self.root, exist_ok=True)
            _fsync(os.path.dirname(self.root))
        # One large write lands in large pages, which a run then maps with far fewer faults.
        size = pa.ipc.get_record_batch_size(batch) + MIB
        with (
            self._files().open_output_stream(self._path(key), buffer_size=size) as file,
            pa.ipc.new_file(file, batch.schema) as writer,
        ):
            writer.write_batch(batch)

    def sync(self, key: str) -> None:
        if self.is_local:
            _fsync(self._path(key))

    def sync_folder(self) -> None:
        if self.is_local:
            _fsync(self.root)

    def map(self, key: str) -> pa.Buffer:
        """A file's bytes, off the heap. From S3 they go through an anonymous temporary file."""
        if self.is_local:
            with pa.memory_map(self._path(key)) as file:
                return file.read_buffer()
        with (
            self._files().open_input_stream(self._path(key)) as remote,
            tempfile.TemporaryFile() as copy,
        ):
            shutil.copyfileobj(remote, copy, 16 * MIB)
            copy.flush()
            return pa.py_buffer(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self._files().delete_file(self._path(key))

    def list(self) -> Iterator[tuple[str, float]]:
        """Each part's key and Unix time of writing. Other files in the folder are not listed."""
        for info in self._files().get_file_info(fs.FileSelector(self.root, allow_not_found=True)):
            if _KEY.fullmatch(info.base_name) and info.mtime_ns is not None:
                yield info.base_name, info.mtime_ns / 1e9

    def _path(self, key: str) -> str:
        return f"{self.root}/{key}"

    def _files(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        return _s3(
            os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
            os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
        )


@cache
def _s3(endpoint: str | None, region: str | None) -> fs.FileSystem:
    """One client a process. It finds its keys in the standard AWS variables and files."""
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=5)


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
