"""What reaches the disk or the bucket, how it grows, and what is said when it is full or wrong."""

import fcntl
import os
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

from app import disk
from app.backend import open_backend
from app.settings import Settings, StartupError
from app.store import models
from app.store.records import Documents
from app.tables import Storage, new_key
from app.tables.storage.scan import scan
from app.tables.storage.stored import StoredPart
from tests.support import body, problem, unique

RELEASED = Path(__file__).parent.parent / "stored/format_1/data"
BATCH = pa.record_batch({"x": [1.5]})


def opened(folder, **settings):
    return open_backend(Settings(data_dir=folder, database_url=None, **settings))


@contextmanager
def files_limited_to(size):
    """To a writer, much like a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_on_macos_files_and_the_database_are_flushed_through_the_drives_cache(
    tmp_path, monkeypatch
):
    with opened(tmp_path) as backend, backend.database.write() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
    calls = []
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    if psutil.LINUX:  # Which refuses the command, as a network volume does.
        disk.flush(tmp_path)
        assert calls.pop() == "fsync"
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    storage, key = Storage(str(tmp_path)), new_key()
    storage.write(key, BATCH)
    storage.sync(key)
    storage.sync_folder()
    assert calls == [51, 51]


def test_a_part_has_its_name_only_once_it_is_whole(tmp_path, monkeypatch):
    storage, key, new_file = Storage(str(tmp_path)), new_key(), pa.ipc.new_file
    listings = []

    def look_first(*arguments):
        listings.append([key for key, _ in storage.list()])
        return new_file(*arguments)

    monkeypatch.setattr(pa.ipc, "new_file", look_first)
    storage.write(key, BATCH)
    assert listings == [[f"{key}.partial"]]  # Listed, so that it is swept after a crash.
    assert [path.name for path in tmp_path.iterdir()] == [key]


@pytest.mark.parametrize(("start", "end"), [(0, None), (50_000, None), (0, 8800), (90_000, 98_800)])
def test_a_damaged_database_is_named_at_start_and_left_as_it_is(tmp_path, start, end):
    file, damaged = tmp_path / "fitline.db", bytearray((RELEASED / "fitline.db").read_bytes())
    damaged[start:end] = b"not a page " * 800
    file.write_bytes(damaged)
    with pytest.raises(StartupError, match=f"{file} is damaged.*fitline restore"), opened(tmp_path):
        pass
    assert file.read_bytes() == damaged


@pytest.mark.parametrize("is_new", [True, False])
def test_a_full_disk_is_named_at_start(tmp_path, is_new):
    if not is_new:
        shutil.copy(RELEASED / "fitline.db", tmp_path)
    with pytest.raises(StartupError, match="is full"), files_limited_to(1000), opened(tmp_path):
        pass
    with opened(tmp_path) as backend:
        backend.database.check()


@pytest.mark.parametrize("is_new", [True, False])
def test_sqlite_gives_back_the_space_of_what_was_deleted(tmp_path, is_new):
    def size():
        return sum(file.stat().st_size for file in tmp_path.glob("fitline.db*"))

    if not is_new:
        shutil.copy(RELEASED / "fitline.db", tmp_path)
    with opened(tmp_path) as backend:
        database = backend.database
        models.add(database, "large", Documents(b"{}", None, bytes(10_000_000)))
        models.add(database, "kept", Documents(b"{}", None, b"[1]"))
        models.remove(database, "large")
        assert size() > 10_000_000
        database.shrink()
        assert size() < 500_000
        assert models.get_with_predictor(database, "kept")[1] == b"[1]"
    with closing(sqlite3.connect(tmp_path / "fitline.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_scan_after_an_append_reads_only_the_new_part(tmp_path):
    storage, parts, rows = Storage(str(tmp_path)), [], []
    for number in range(40):
        towns = pa.array([f"t{number % 7}", None]).dictionary_encode()
        columns = [("x", [number, 0.5]), ("town", towns)]
        batch = pa.record_batch(dict(columns[:: -1 if number % 3 else 1]))
        parts.append(StoredPart(key=new_key(), rows=2))
        storage.write(parts[-1].key, batch)
        rows += batch.to_pylist()
        batches = list(scan(storage, parts))
        assert [row for batch in batches for row in batch.to_pylist()] == rows
        assert len(batches) == len(parts).bit_count()
        storage.delete([parts[-1].key])

    for large in ({"x": [1.0] * 100_000}, {"x": pa.array(["long" * 500_000]).dictionary_encode()}):
        batch = pa.record_batch(large)
        parts = [StoredPart(key=new_key(), rows=len(batch)) for _ in range(3)]
        for part in parts:
            storage.write(part.key, batch)
        assert list(scan(storage, parts)) == [batch] * 3


def test_parts_from_s3_hold_no_descriptors(s3_url):
    storage, key = Storage(f"{s3_url}/{unique('prefix')}"), new_key()
    storage.write(key, BATCH)
    storage.map(key)
    before = psutil.Process().num_fds()
    files = [storage.map(key) for _ in range(30)]
    assert psutil.Process().num_fds() < before + 10
    assert all(pa.ipc.open_file(file).get_batch(0).equals(BATCH) for file in files)


def test_an_s3_urls_options_are_no_part_of_its_keys(s3_url, monkeypatch):
    plain, key, old_key = f"{s3_url}/{unique('prefix')}", new_key(), new_key()
    first_release = Storage(plain)
    first_release.root += "?region=eu-west-1"
    first_release.write(old_key, BATCH)
    storage = Storage(f"{plain}?region=eu-west-1")
    storage.write(key, BATCH)
    assert [key for key, _ in Storage(plain).list()] == [key]
    assert storage._files().region == "eu-west-1"
    assert storage.map(old_key).equals(storage.map(key))
    storage.delete([old_key])
    assert not storage.holds(old_key)

    address = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    assert Storage(f"{plain}?endpoint_override={address}&scheme=http").holds(key)


@pytest.mark.parametrize("url", ["s3://b/x?regoin=eu", "s3://id:secret@b/x", "s3://", "gs://b/x"])
def test_a_malformed_storage_url_is_refused_at_start(tmp_path, url):
    refused = pytest.raises(StartupError, match="FITLINE_STORAGE_URL")
    with refused as refusal, opened(tmp_path, storage_url=url):
        pass
    assert "secret" not in str(refusal.value)


def test_health_names_a_wrong_s3_secret_and_a_full_disk(start_service, s3_url, tmp_path):
    service = start_service(
        FITLINE_DATA_DIR=tmp_path,
        FITLINE_STORAGE_URL=f"{s3_url}/{unique('prefix')}",
        AWS_SECRET_ACCESS_KEY="wrong",
        FITLINE_TRAINERS=0,
    )
    api = service.api
    detail = problem(api.get("/health"), 503, "storage_unavailable")["detail"]
    assert "credentials" in detail
    assert s3_url.removeprefix("s3://") not in detail
    if psutil.LINUX:
        psutil.Process(service.process.pid).rlimit(psutil.RLIMIT_FSIZE, (100_000, -1))
        problem(api.get("/health"), 503, "disk_full")
    body(api.get("/health/ready"))
