"""Implements `fitline backup` and `fitline restore`. A backup of any store is a data folder.

Files never change, and are written before the rows that list them. So a snapshot of the database is
copied first, and then the files that it lists.
"""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from app import disk
from app.backend import explain, open_backend, open_storage
from app.core.errors import FitlineError, listed
from app.settings import DATABASE_FILE, DATASETS_FOLDER, Settings, StartupError, read_settings
from app.store import datasets, marker, parts, transfer
from app.store.connect import connect
from app.store.database import Database
from app.store.errors import UnavailableError
from app.store.parts import Part
from app.store.sqlite import Sqlite
from app.tables import Storage, is_whole_part

# The file of checksums has the format that `sha256sum --check` reads.
CHECKSUMS_FILE = "SHA256SUMS"
THREADS = 4


class BackupError(Exception):
    """A backup or a restore failed. The message says what is wrong and what to do."""


def run(command: Callable[[Settings, Path], str], folder: Path) -> int:
    try:
        print(command(read_settings(), folder))
    except (BackupError, StartupError, FitlineError, OSError) as error:
        message = explain(error) if isinstance(error, UnavailableError) else str(error)
        print(f"fitline: {' '.join(message.split())}", file=sys.stderr)
        return 1
    return 0


def backup(settings: Settings, folder: Path) -> str:
    storage, copies = open_storage(settings), Storage(str(folder / DATASETS_FOLDER))
    # The database gets its real name last, so that `restore` refuses an unfinished backup.
    unfinished = folder / f"{DATABASE_FILE}.partial"
    with closing(connect(settings.database_location)) as source:
        if source.file and not source.file.is_file():
            raise BackupError(
                f"There is no store at {source.file}. Give this command the service's"
                " FITLINE_DATA_DIR or FITLINE_DATABASE_URL."
            )
        with _empty_folder(folder):
            with _snapshot(source, unfinished) as copy:
                checksums = _copy_files(parts.everything(copy), storage, copies, {})
                if len(checksums) < len(parts.everything(copy)):
                    transfer.drop_deleted_datasets(copy, source)
                    parts.delete_unused(copy, copies.delete)
                _check_complete(copy, checksums, "Bring the files back, or delete those datasets.")
                summary = _summary(copy)
                lines = [
                    f"{checksums[part.key]}  {DATASETS_FOLDER}/{part.key}\n"
                    for part in parts.everything(copy)
                ]
                copy.seal()
            (folder / CHECKSUMS_FILE).write_text("".join(lines))
            for file in (folder / CHECKSUMS_FILE, unfinished):
                disk.flush(file)
            unfinished.rename(folder / DATABASE_FILE)
            for each in (folder, folder.resolve().parent):
                disk.flush(each)
    return f"Copied and verified {summary} in {folder}."


def restore(settings: Settings, folder: Path) -> str:
    """Loads any data folder of this release or an earlier one, and only reads that folder."""
    if not (folder / DATABASE_FILE).is_file():
        raise BackupError(f"{folder} has no {DATABASE_FILE}, so it is not a finished backup.")
    if not settings.database_url and settings.data_dir.resolve() == folder.resolve():
        raise BackupError(
            f"The settings name {folder} itself as the store. Name an empty one in"
            " FITLINE_DATA_DIR or FITLINE_DATABASE_URL."
        )
    with (
        open_backend(settings) as backend,
        closing(Sqlite(folder / DATABASE_FILE)) as source,
        tempfile.TemporaryDirectory(prefix="fitline-restore-") as scratch,
    ):
        transfer.check_empty(backend.database)
        with _snapshot(source, Path(scratch, DATABASE_FILE)) as copy:
            wanted, storage = parts.everything(copy), backend.storage
            with _removing_on_failure(storage, wanted):
                originals = Storage(str(folder / DATASETS_FOLDER))
                checksums = _copy_files(wanted, originals, storage, _read_checksums(folder))
                _check_complete(copy, checksums, "Nothing was restored. Use another backup.")
            transfer.load(copy, backend.database)
            backend.guard.mark(marker.read(backend.database), only_if_unused=False)
            return f"Restored {_summary(copy)}."


@contextmanager
def _empty_folder(folder: Path) -> Iterator[None]:
    """Requires a new or empty folder, and empties it again if the block fails."""
    folder.mkdir(parents=True, exist_ok=True)
    # The root of a new volume has a lost+found folder.
    if any(entry.name != "lost+found" for entry in folder.iterdir()):
        raise BackupError(f"{folder} is not empty. Give each backup a new folder.")
    try:
        yield
    except BaseException:
        shutil.rmtree(folder / DATASETS_FOLDER, ignore_errors=True)
        for file in [*folder.glob(f"{DATABASE_FILE}*"), folder / CHECKSUMS_FILE]:
            file.unlink(missing_ok=True)
        raise


@contextmanager
def _removing_on_failure(storage: Storage, wanted: list[Part]) -> Iterator[None]:
    """Deletes the files that the block added if it fails, and spares those that were there."""
    new = {part.key for part in wanted} - {key for key, _ in storage.list()}
    try:
        yield
    except BaseException:
        with suppress(OSError):
            storage.delete(new)
        raise


@contextmanager
def _snapshot(source: Database, file: Path) -> Iterator[Sqlite]:
    with closing(Sqlite(file)) as copy:
        transfer.copy_snapshot(source, copy)
        parts.delete_unused(copy, lambda _: None)
        yield copy


def _copy_files(
    wanted: list[Part], source: Storage, target: Storage, expected: Mapping[str, str]
) -> dict[str, str]:
    """Copies the files durably and returns their checksums, leaving out lost and damaged files."""

    def copy(part: Part) -> str | None:
        try:
            content = source.map(part.key)
        except FileNotFoundError:
            return None
        checksum = _checksum(content)
        if expected.get(part.key, checksum) != checksum or not is_whole_part(content, part.rows):
            return None
        target.write_bytes(part.key, content)
        target.sync(part.key)
        if _checksum(target.map(part.key)) != checksum:
            raise BackupError(f"The copy of {part.key} reads back differently. Check its disk.")
        return checksum

    with ThreadPoolExecutor(THREADS) as threads:
        found = zip(wanted, threads.map(copy, wanted), strict=True)
        checksums = {part.key: checksum for part, checksum in found if checksum}
    if checksums:
        target.sync_folder()
    return checksums


def _check_complete(copy: Database, checksums: Mapping[str, str], remedy: str) -> None:
    if lost := [part.key for part in parts.everything(copy) if part.key not in checksums]:
        raise BackupError(
            f"These files are missing or damaged: {listed(lost, 5)}. They belong to the datasets"
            f" {listed(datasets.holding(copy, set(lost)))}. {remedy}"
        )


def _checksum(content: pa.Buffer) -> str:
    return hashlib.sha256(memoryview(content)).hexdigest()


def _read_checksums(folder: Path) -> dict[str, str]:
    """Returns each file's checksum by its key. A data folder that is not a backup has none."""
    file = folder / CHECKSUMS_FILE
    lines = file.read_text(errors="replace").splitlines() if file.exists() else []
    return {line.rpartition("/")[2]: line.partition(" ")[0] for line in lines}


def _summary(database: Database) -> str:
    counts = transfer.count(database).items()
    return ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts)
