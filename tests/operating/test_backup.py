"""`fitline backup` and `fitline restore`, between both kinds of database and of storage."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

from app import backup
from app.backup import BackupError
from app.core.errors import ConflictError
from app.settings import Settings
from app.store import datasets, parts, transfer
from app.store.connect import connect
from app.store.paging import Paging
from app.tables import Storage
from tests.services import fitline
from tests.support import (
    ENDLESS,
    body,
    costs,
    everything,
    houses,
    predict,
    started,
    submit,
    train,
    unique,
    upload,
)

RELEASED = Path(__file__).parent.parent / "stored/format_1"


def store(folder):
    return Settings(data_dir=folder, database_url=None, storage_url=None)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def released(tmp_path):
    return Path(shutil.copytree(RELEASED / "data", tmp_path / "released"))


def test_a_busy_store_moves_to_postgresql_and_s3_and_back(
    start_service, postgres_url, s3_url, tmp_path
):
    original = start_service(FITLINE_DATA_DIR=tmp_path / "original", FITLINE_TRAINERS=1)
    api, row, stop = original.api, [{"sqft": 1650}], Event()
    base = upload(api, houses())
    dataset = upload(api, houses(seed=1), extends=base["id"])
    api.delete(f"/datasets/{base['id']}")
    done = train(api, dataset, "price", inputs=["sqft"], model="m")
    unfinished = started(api, submit(api, dataset, "price", solver=ENDLESS))

    def churn():
        last = upload(api, houses())
        while not stop.wait(0.02):
            last, doomed = upload(api, houses()), last
            api.delete(f"/datasets/{doomed['id']}")

    with ThreadPoolExecutor() as threads:
        churning = threads.submit(churn)
        taken = fitline(original.data_dir, "backup", tmp_path / "first")
        stop.set()
        churning.result()
    assert "2 runs, 1 model version" in taken.stdout, taken.stderr
    body(api.post(f"/runs/{unfinished['id']}/cancel"))
    subprocess.run(["sha256sum", "--check", "SHA256SUMS"], cwd=tmp_path / "first", check=True)

    remote = {
        "FITLINE_DATABASE_URL": f"{postgres_url}?options=-c%20timezone%3DAsia/Tokyo",
        "FITLINE_STORAGE_URL": f"{s3_url}/{unique('prefix')}?region=us-east-1",
    }
    restored = fitline(tmp_path / "unused", "restore", tmp_path / "first", **remote)
    assert restored.returncode == 0, restored.stderr
    settings = Settings(**{name[8:].lower(): value for name, value in remote.items()})
    backup.backup(settings, tmp_path / "second")

    for variables in (remote, {"FITLINE_DATA_DIR": tmp_path / "second"}):
        copy = start_service(FITLINE_TRAINERS=1, **variables).api
        for path in (f"/datasets/{dataset['id']}", f"/runs/{done['id']}", "/models/m/versions"):
            assert body(copy.get(path)) == body(api.get(path))
        for each in everything(copy, "/datasets"):
            assert len(body(copy.get(f"/datasets/{each['id']}/rows"))["rows"]) == each["rows"]
        assert predict(copy, "m", row) == predict(api, "m", row)
        assert costs(copy, done) == costs(api, done)
        started(copy, unfinished, attempt=2)
        body(copy.post(f"/runs/{unfinished['id']}/cancel"))
        again = train(copy, dataset, "price", inputs=["sqft"], model="m")
        assert (again["model"], again["cost"]) == ("m:2", done["cost"])
        assert everything(copy, "/runs")[0] == again
        assert upload(copy, houses(), extends=dataset["id"])["rows"] == 3 * 47


def test_an_earlier_releases_store_is_only_read(released, tmp_path):
    before = contents(released)
    assert "2 datasets, 6 runs, 5 model versions" in backup.backup(store(released), tmp_path / "b")
    assert "2 datasets, 6 runs" in backup.restore(store(tmp_path / "restored"), released)
    assert contents(released) == before
    assert {path.name for path in (tmp_path / "b").iterdir()} == {
        "SHA256SUMS",
        "datasets",
        "fitline.db",
    }


def test_a_dataset_that_is_deleted_during_a_backup_is_left_out(released, tmp_path, monkeypatch):
    live = store(tmp_path / "live")
    backup.restore(live, released)
    extension = json.loads((RELEASED / "expected.json").read_text())["dataset"]
    copy_snapshot = transfer.copy_snapshot

    def then_delete(source, target):
        with source.write() as connection:
            connection.exec_driver_sql("UPDATE runs SET status = 'running'")
        copy_snapshot(source, target)
        with source.write() as connection:
            connection.exec_driver_sql("UPDATE runs SET status = 'failed'")
        datasets.remove(source, extension)
        parts.delete_unused(source, Storage(live.storage_location).delete)

    monkeypatch.setattr(transfer, "copy_snapshot", then_delete)
    assert "1 dataset," in backup.backup(live, tmp_path / "backup")
    with closing(connect(store(tmp_path / "backup").database_location)) as copy:
        [kept] = datasets.page(copy, Paging(10)).items
        with copy.read() as connection:
            queued = "SELECT DISTINCT dataset FROM runs WHERE status = 'queued'"
            assert connection.exec_driver_sql(queued).all() == [(kept.id,)]


@pytest.mark.parametrize("keep", [None, 0, 1000])
def test_a_lost_or_cut_file_fails_a_backup_and_is_named(released, tmp_path, keep):
    file = next((released / "datasets").iterdir())
    file.unlink() if keep is None else file.write_bytes(file.read_bytes()[:keep])
    extension = json.loads((RELEASED / "expected.json").read_text())["dataset"]
    with pytest.raises(BackupError, match=f"{file.name}.*{extension}"):
        backup.backup(store(released), tmp_path / "backup")
    assert contents(tmp_path / "backup") == {}


def test_a_damaged_database_fails_a_backup_in_one_line_that_names_it(released, tmp_path):
    with (released / "fitline.db").open("r+b") as file:
        file.seek(90_000)
        file.write(b"not a page " * 5000)
    refusal = fitline(released, "backup", tmp_path / "backup")
    [line] = refusal.stderr.splitlines()
    assert (refusal.returncode, f"{released}/fitline.db is damaged" in line) == (1, True)
    assert contents(tmp_path / "backup") == {}


def test_a_restore_refuses_a_changed_byte_and_leaves_the_store_empty(released, tmp_path):
    backup.backup(store(released), tmp_path / "backup")
    file = next((tmp_path / "backup/datasets").glob("*.arrow"))
    sound = file.read_bytes()
    middle = len(sound) // 2
    file.write_bytes(sound[:middle] + bytes([sound[middle] ^ 1]) + sound[middle + 1 :])
    with pytest.raises(BackupError, match=file.name):
        backup.restore(store(tmp_path / "new"), tmp_path / "backup")
    assert contents(tmp_path / "new/datasets") == {}
    file.write_bytes(sound)
    backup.restore(store(tmp_path / "new"), tmp_path / "backup")


def test_nothing_is_overwritten_and_no_store_is_made_up(released, tmp_path):
    backup.restore(store(tmp_path / "used"), released)
    with pytest.raises(ConflictError, match="not empty"):
        backup.restore(store(tmp_path / "used"), released)
    before = contents(tmp_path)
    for command, settings, folder, words in (
        (backup.backup, store(released), tmp_path / "used", "not empty"),
        (backup.backup, store(tmp_path / "misspelt"), tmp_path / "new", "no store"),
        (backup.restore, store(tmp_path / "new"), tmp_path, "not a finished backup"),
        (backup.restore, store(released), released, "itself"),
    ):
        with pytest.raises(BackupError, match=words):
            command(settings, folder)
    assert contents(tmp_path) == before
