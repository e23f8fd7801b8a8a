"""Unpacks a table from compression, which is streamed, and from archives, which are spooled."""

import bz2
import errno
import gzip
import io
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import IO, Any, TypeAlias

import pyarrow as pa

from app.core.errors import InvalidError, listed, quoted
from app.tables.formats.foreign import refuse_foreign_zip, unsupported
from app.tables.limits import MIB, check_size

# A body is a file in chunks of any size.
Body: TypeAlias = Iterable[bytes]

_MAX_LAYERS = 3
_MAX_TAR_MEMBERS = 1_000
_MAX_DIRECTORY_BYTES = 4 * MIB
# An xz file may ask for any amount of memory, so it gets twice what the strongest preset needs.
_XZ_MEMORY_BYTES = 130 * MIB
_WORKBOOK_MEMBER = re.compile(r"(?i)xl/(workbook\.|worksheets/).*|content\.xml")
# Systems and publishers put metadata, documents and scripts beside a table, and those are skipped.
_NEVER_A_TABLE = re.compile(
    r"(?i)(.*/)?(__MACOSX/.*|\.[^/]*|_SUCCESS|thumbs\.db|desktop\.ini"
    r"|(read_?me|licen[cs]e|copying)(\.txt)?"
    r"|[^/]*\.(md|markdown|rst|adoc|pdf|docx?|odt|rtf|html?|names|bib|cff|png|jpe?g|svg"
    r"|md5|sha1|sha256|sha512|py|r|ipynb))"
)
# A name that is usual for a document is skipped only if another file remains, as a table could be
# called `NOTICE_PERIODS.txt`.
_LIKELY_A_DOCUMENT = re.compile(
    r"(.*/)?((?i:read[-_ ]?me[^/]*|licen[cs]e[-.][^/]*|(data)?package\.json|dataset-metadata\.json)"
    r"|([A-Z]+[-_])?(UN)?LICEN[CS]E[^/]*|LICEN[CS]ES/[^/]*|(MD5|SHA\d+)SUMS(\.txt)?"
    r"|(COPYING|COPYRIGHT|NOTICE|AUTHORS|CITATION|CHANGELOG|CHANGES|MANIFEST|VERSION)([-.][^/]*)?)"
)
_TABLE_SUFFIX = re.compile(r"(?i)\.([cpt]sv|xls[xbm]?|ods|parquet|arrow|feather|jsonl)(\.\w+)?$")
# The decompressors have no common error for a damaged file.
DAMAGE = (
    *(OSError, EOFError, ValueError, NotImplementedError, OverflowError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


def unpacked(body: Body, max_bytes: int, depth: int = 0) -> Generator[bytes, None, None]:
    """Yields full chunks however the bytes arrive, so that timing never changes a result."""
    chunks = _chunks(_Reader(_limited(body, max_bytes)))
    first = next(chunks, b"")
    chunks = chain([first], chunks)
    name = next((name for name, (start, _) in _WRAPPERS.items() if re.match(start, first)), None)
    if name is None:
        yield from chunks
        return
    if depth == _MAX_LAYERS:
        raise unsupported("an archive within archives", "Unpack it, and send the table inside.")
    try:
        with _WRAPPERS[name][1](chunks) as inner:
            if isinstance(inner, _Spool):  # A workbook is a zip file too, but it stays packed.
                yield from _chunks(inner)
            else:
                yield from unpacked(_chunks(inner), max_bytes, depth + 1)
    except DAMAGE as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise  # The fault is the server's own, such as a full disk.
        detail = f"The {name} file is damaged or cut short ({str(error)[:200]}). Send it again."
        raise InvalidError("unreadable_file", detail) from None


def _limited(chunks: Body, max_bytes: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        check_size(size, max_bytes)
        yield chunk


def _chunks(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, MIB), b"")


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Body) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = MIB, /) -> bytes:
        """Returns exactly `size` bytes, unless the file ends first."""
        pieces = []
        while size and (rest := self._rest or memoryview(next(self._chunks, b""))):
            pieces.append(rest[:size])
            self._rest = rest[size:]
            size -= len(pieces[-1])
        return b"".join(pieces)


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    def read(self, size: int = -1, /) -> bytes:
        # zipfile and tarfile read a list of members at once, however long it claims to be.
        check_size(size, _MAX_DIRECTORY_BYTES, "The archive's list of files", "Send one table.")
        return super().read(size)


@contextmanager
def _spooled(chunks: Body) -> Iterator[_Spool]:
    with _Spool(MIB) as file:
        for chunk in chunks:
            file.write(chunk)
        file.seek(0)
        yield file


def zip_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Returns the files by path. Some Windows programs write paths with backslashes."""
    paths = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    return {path: member for path, member in paths.items() if not path.endswith("/")}


@contextmanager
def _open_zip(chunks: Body) -> Iterator[IO[bytes]]:
    with _spooled(chunks) as file, zipfile.ZipFile(file) as archive:
        files = zip_members(archive)
        names = list(files)
        refuse_foreign_zip(names)
        is_workbook = any(map(_WORKBOOK_MEMBER.fullmatch, names))
        members = archive.infolist() if is_workbook else [files[_only_table(names)]]
        if any(member.flag_bits & 1 for member in members):
            raise unsupported("a zip archive with a password", "Send the table inside.")
        # zipfile unpacks the other methods without a bound on memory.
        if {each.compress_type for each in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise unsupported("a zip archive packed by an unusual method", "Pack it with gzip.")
        if is_workbook:
            file.seek(0)
            yield file
        else:
            with archive.open(members[0]) as table:
                yield table


@contextmanager
def _open_tar(chunks: Body) -> Iterator[IO[bytes] | None]:
    with _spooled(chunks) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        members = list(islice(archive, _MAX_TAR_MEMBERS + 1))
        files = {member.name: member for member in members if member.isfile()}
        if len(members) > _MAX_TAR_MEMBERS:
            raise unsupported("an archive of very many files", "Send one table.")
        yield archive.extractfile(files[_only_table(list(files))])


def _only_table(names: list[str]) -> str:
    possible = [name for name in names if not _NEVER_A_TABLE.fullmatch(name)]
    likely = [n for n in possible if _TABLE_SUFFIX.search(n) or not _LIKELY_A_DOCUMENT.fullmatch(n)]
    tables = likely or possible
    if len(tables) == 1:
        return tables[0]
    shown = listed([quoted(name.encode(errors="replace").decode()) for name in tables or names])
    raise InvalidError(
        "unsupported_format",
        f"The archive must hold one table, and it holds {shown or 'nothing'}. Send one file at a "
        "time; `extends` joins them.",
    )


def _xz_chunks(chunks: Body) -> Iterator[bytes]:
    """Decompresses within a memory limit, as `lzma.open` would take whatever the file asks for."""
    unpacker = None
    for data in chunks:
        while unpacker or (data := data.lstrip(b"\0")):  # Zeros may pad a stream.
            unpacker = unpacker or lzma.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES)
            yield unpacker.decompress(data, MIB)
            data = unpacker.unused_data
            if unpacker.eof:
                unpacker = None
            elif unpacker.needs_input:
                break
    if unpacker:
        raise EOFError("it has no end")


# A zstd file starts with a frame of data, or with a skippable frame, as pzstd writes (RFC 8878).
_ZSTD_START = rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"
# Each wrapper is listed with its first bytes and the function that opens it.
_WRAPPERS: dict[str, tuple[bytes, Callable[[Body], Any]]] = {
    "gzip": (rb"\x1f\x8b", lambda chunks: gzip.open(_Reader(chunks))),  # noqa: SIM115
    "bzip2": (rb"BZh\d(1AY&SY|\x17rE8P\x90)", lambda chunks: bz2.open(_Reader(chunks))),  # noqa: SIM115
    "xz": (rb"\xfd7zXZ|\x5d\0\0", lambda chunks: _Reader(_xz_chunks(chunks))),
    "zstd": (_ZSTD_START, lambda chunks: pa.input_stream(_Reader(chunks), "zstd")),
    "zip": (rb"(PK00|PK\x07\x08)?PK\x03\x04|PK\x05\x06", _open_zip),
    "tar": (rb"(?s).{257}ustar(\x0000|  \0)", _open_tar),
}
