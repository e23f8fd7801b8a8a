"""A process uses only the storage that belongs to its database."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from app.backend import open_backend
from app.settings import Settings
from app.storage_guard import WrongStorageError
from app.store import datasets, parts
from app.store.schema import new_id
from app.tables import ReadOptions
from app.training.intake import Upload, add_dataset
from tests.services import fitline
from tests.support import (
    body,
    eventually,
    everything,
    houses,
    problem,
    stored_files,
    train,
    unique,
    upload,
)

STORED = Path(__file__).parent.parent / "stored"


def opened(folder, storage=None):
    url = storage and str(storage)
    return open_backend(Settings(data_dir=folder, database_url=None, storage_url=url))


def add(backend, chunks=(b"x\n1\n",)):
    return add_dataset(backend, Upload(new_id(), None, ReadOptions()), chunks)


def test_a_host_whose_storage_is_not_mounted_writes_trains_and_deletes_nothing(
    start_service, postgres_url, tmp_path
):
    healthy = start_service(FITLINE_DATABASE_URL=postgres_url, FITLINE_TRAINERS=1)
    (mount := tmp_path / "mount").mkdir()
    other = start_service(**healthy.environment | {"FITLINE_STORAGE_URL": mount}).api

    def check_refusals():
        refusal = problem(other.post("/datasets", content=b"x\n1\n"), 503, "storage_unavailable")
        assert "mounted" in refusal["detail"]
        problem(other.get("/health"), 503, "storage_unavailable")
        assert list(mount.iterdir()) == []

    check_refusals()
    dataset, doomed = upload(healthy.api, houses()), upload(healthy.api, houses())
    check_refusals()
    unable, ready = everything(other, "/workers")
    assert (unable["status"], ready["status"]) == ("unable", "ready")
    assert {train(other, dataset, "price")["worker"] for _ in range(3)} == {ready["id"]}
    assert other.delete(f"/datasets/{doomed['id']}").status_code == 204
    eventually(lambda: len(stored_files(healthy)) == 1)
    taken = fitline(healthy.data_dir, "backup", tmp_path / "b", FITLINE_DATABASE_URL=postgres_url)
    assert taken.returncode == 0, taken.stderr

    mount.rmdir()
    mount.symlink_to(healthy.data_dir / "datasets")
    train(healthy.api, upload(other, houses()), "price")
    eventually(lambda: {worker["status"] for worker in everything(other, "/workers")} == {"ready"})


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_an_upgrade_marks_the_storage_that_has_the_oldest_dataset(tmp_path, release):
    data, stray = shutil.copytree(STORED / release / "data", tmp_path / "data"), tmp_path / "stray"
    with opened(data, stray) as backend:
        # An earlier release could write the newest dataset into an empty mount point.
        stray.mkdir()
        oldest = parts.of_oldest_dataset(backend.database)
        [newest] = [file for file in (data / "datasets").iterdir() if file.name != oldest]
        newest.rename(stray / newest.name)
        with pytest.raises(WrongStorageError):
            add(backend)
        assert [file.name for file in stray.iterdir()] == [newest.name]
    with opened(data) as backend:
        add(backend)
        (data / "datasets" / oldest).unlink()
        add(backend)  # From now on the marker is the proof.


def test_a_volume_that_is_unmounted_during_an_upload_fails_it(tmp_path):
    def unmounting():
        (tmp_path / "datasets").rename(tmp_path / "away")
        yield b"x\n1\n"

    with opened(tmp_path) as backend:
        with pytest.raises(WrongStorageError):
            add(backend, unmounting())
        with pytest.raises(WrongStorageError):
            add(backend)
        assert parts.everything(backend.database) == []


def test_a_store_can_change_its_storage_only_while_it_has_no_dataset(tmp_path):
    with opened(tmp_path) as first, opened(tmp_path, tmp_path / "new") as second:
        dataset = add(first)
        with pytest.raises(WrongStorageError):
            add(second)
        datasets.remove(first.database, dataset.id)
        add(second)
        with pytest.raises(WrongStorageError):
            add(first)


def test_a_new_database_refuses_the_storage_of_another(tmp_path):
    with opened(tmp_path / "one") as one, opened(tmp_path / "two", one.storage.root) as two:
        add(one)
        with pytest.raises(WrongStorageError, match="another database") as refusal:
            add(two)
        Path(one.storage.root, re.search(r"delete (\S+)", refusal.value.detail)[1]).unlink()
        add(two)


def test_health_piles_up_no_versions_in_a_bucket(s3_url, tmp_path):
    bucket, prefix = "fitline-test-versioned", unique("prefix")

    def s3(method, query="", content=""):
        keys = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
        signing = ["--aws-sigv4", f"aws:amz:{os.environ['AWS_REGION']}:s3", "--user", keys]
        url = f"{os.environ['AWS_ENDPOINT_URL']}/{bucket}{query}"
        digest = hashlib.sha256(content.encode()).hexdigest()
        sending = ["-X", method, "-H", f"x-amz-content-sha256: {digest}", "--data", content]
        sending += ["-H", "Content-Type: application/xml"]
        command = ["curl", "--silent", "--noproxy", "*", *signing, *sending, url]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def versions():
        return len(re.findall("<Version>|<DeleteMarker>", s3("GET", f"?prefix={prefix}&versions=")))

    s3("PUT")  # The bucket may exist already.
    enabled = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
    s3("PUT", "?versioning=", enabled)
    for starts in (1, 2):
        with opened(tmp_path, f"s3://{bucket}/{prefix}") as backend:
            for _ in range(5):
                assert backend.guard.reading.problem() is backend.guard.writing.problem() is None
        assert versions() == starts


def test_a_replica_that_only_predicts_needs_no_storage(service, api, start_service, tmp_path):
    upload(api, houses())
    own = {"FITLINE_STORAGE_URL": tmp_path / "none", "FITLINE_TRAINERS": 0}
    health = body(start_service(**service.environment | own).api.get("/health"))
    assert (health["status"], health["problems"][0]["code"]) == ("degraded", "storage_unavailable")
    assert not (tmp_path / "none").exists()
