"""Keeps the parts of datasets in a local folder, or under a prefix in an S3 bucket."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Literal, TypeVar
from urllib.parse import parse_qsl

import pyarrow as pa
from pyarrow import fs

from app import disk
from app.tables.limits import MIB

PARTIAL = ".partial"
# The options of an `s3://` URL have Arrow's names.
S3_OPTIONS = ("region", "endpoint_override", "scheme")
_DOWNLOADS = 8

_KEY = re.compile(rf"[0-9a-f]{{32}}\.arrow(?:{re.escape(PARTIAL)})?")

Result = TypeVar("Result")


def new_key() -> str:
    return f"{uuid.uuid4().hex}.arrow"


class Storage:
    """A folder of files that are each written once.

    The object holds only the folder's address, so it can be pickled.
    """

    def __init__(self, url: str) -> None:
        """Raises ValueError for a malformed URL, with a message that follows the URL's name."""
        self.is_local = not url.startswith("s3://")
        self._options: dict[str, str] = {}
        # Release 0.1 took the URL's options for part of the prefix, and its files are still there.
        self._old_root: str | None = None
        if self.is_local:
            if "://" in url.removeprefix("file://"):
                raise ValueError("must be a folder or look like s3://bucket/prefix")
            self.root = os.path.abspath(url.removeprefix("file://"))
            return
        path, _, query = url.removeprefix("s3://").partition("?")
        self.root = path.rstrip("/")
        self._options = dict(parse_qsl(query, keep_blank_values=True))
        if query:
            self._old_root = f"{path}?{query}".rstrip("/")
        if not re.fullmatch(r"[\w.-]+", self.root.partition("/")[0]):
            raise ValueError("must look like s3://bucket/prefix, with any keys in AWS_ variables")
        scheme = self._options.get("scheme", "https")
        if self._options.keys() - S3_OPTIONS or scheme not in ("http", "https"):
            raise ValueError("takes only the options region, endpoint_override and scheme=http")

    def write(self, key: str, batch: pa.RecordBatch) -> None:
        """Writes an Arrow IPC file, which is durable after `sync` and `sync_folder`."""
        # One large write lands in large pages, which a run then maps with far fewer faults.
        size = pa.ipc.get_record_batch_size(batch) + MIB
        with self._creating(key, size) as file, pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)

    def write_bytes(self, key: str, content: pa.Buffer) -> None:
        with self._creating(key) as file:
            file.write(content)

    def sync(self, key: str) -> None:
        if self.is_local:
            disk.flush(self._path(key))

    def sync_folder(self) -> None:
        if self.is_local:
            disk.flush(self.root)

    def map(self, key: str) -> pa.Buffer:
        """Maps a file into memory. A file on S3 is first downloaded to a temporary file."""
        if self.is_local:
            return map_file(self._path(key))
        with self._find(key, self._files().open_input_stream) as remote, scratch_file() as path:
            with open(path, "wb") as copy:
                shutil.copyfileobj(remote, copy, 16 * MIB)
            return map_file(path)

    def map_many(self, keys: Sequence[str]) -> Sequence[pa.Buffer]:
        """Maps small files, or fetches them from S3 into memory, several at a time."""
        if self.is_local:
            return [*map(self.map, keys)]

        def fetch(key: str) -> pa.Buffer:
            # A file knows its size, so it is read in one request, where a stream takes several.
            with self._find(key, self._files().open_input_file) as remote:
                return remote.read_buffer()

        with ThreadPoolExecutor(_DOWNLOADS, "download") as threads:
            return [*threads.map(fetch, keys)]

    def holds(self, key: str) -> bool:
        """Says whether the file exists. Raises OSError if the storage cannot be read."""
        try:
            with self._find(key, self._files().open_input_file):
                return True
        except FileNotFoundError:
            return False

    def touch(self, name: str) -> None:
        """Writes an empty file durably. Several processes may write the same one at once."""
        self._create_folder()
        self._files().open_output_stream(self._path(name)).close()
        self.sync(name)
        self.sync_folder()

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self._find(key, self._files().delete_file)

    def list(self) -> Iterator[tuple[str, float]]:
        """Yields each part's key and Unix time of writing, and skips the folder's other files."""
        for info in self._entries():
            if _KEY.fullmatch(info.base_name) and info.mtime_ns is not None:
                yield info.base_name, info.mtime_ns / 1e9

    def names_starting_with(self, prefix: str) -> Sequence[str]:
        return [info.base_name for info in self._entries() if info.base_name.startswith(prefix)]

    def _entries(self) -> Sequence[fs.FileInfo]:
        return self._files().get_file_info(fs.FileSelector(self.root, allow_not_found=True))

    def _create_folder(self) -> None:
        if self.is_local and not os.path.isdir(self.root):
            os.makedirs(self.root, exist_ok=True)
            disk.flush(os.path.dirname(self.root))

    @contextmanager
    def _creating(self, key: str, buffer_size: int | None = None) -> Iterator[pa.NativeFile]:
        """Creates a file atomically, so that a copy of the folder has the whole file or nothing."""
        files, path = self._files(), self._path(key)
        if not self.is_local:
            with files.open_output_stream(path, buffer_size=buffer_size) as file:
                yield file
            return
        self._create_folder()
        try:
            with files.open_output_stream(path + PARTIAL, buffer_size=buffer_size) as file:
                yield file
            os.replace(path + PARTIAL, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(path + PARTIAL)
            raise

    def _find(self, key: str, use: Callable[[str], Result]) -> Result:
        try:
            return use(self._path(key))
        except FileNotFoundError:
            if self._old_root is None or "//" in self._old_root:
                raise
            return use(f"{self._old_root}/{key}")

    def _path(self, key: str) -> str:
        return f"{self.root}/{key}"

    def _files(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        given, variable = self._options.get, os.environ.get
        return _s3(
            given("endpoint_override")
            or variable("AWS_ENDPOINT_URL_S3")
            or variable("AWS_ENDPOINT_URL"),
            given("region") or variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"),
            "http" if given("scheme") == "http" else "https",
        )


@cache
def _s3(
    endpoint: str | None, region: str | None, scheme: Literal["http", "https"]
) -> fs.FileSystem:
    """Returns the process's one client, which finds its keys where AWS's own tools do."""
    return fs.S3FileSystem(
        endpoint_override=endpoint, region=region, scheme=scheme, connect_timeout=5
    )


@contextmanager
def scratch_file() -> Iterator[str]:
    """Yields the path of a temporary file that has no name, so not even a crash leaves it."""
    with tempfile.TemporaryFile() as file:
        yield f"/dev/fd/{file.fileno()}"


def map_file(path: str) -> pa.Buffer:
    """Maps a file into memory. Unlike Python's own mmap, this keeps no descriptor open."""
    with pa.memory_map(path) as file:
        return file.read_buffer()
