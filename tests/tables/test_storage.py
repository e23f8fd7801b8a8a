import errno
import pickle
import time
import weakref

import numpy as np
import pytest

from app.tables import ReadOptions, Storage, ingest, open_table, read_rows
from app.tables.storage.cache import Cache
from tests.support import eventually

LONG = ("n,p\n" + "".join(f"{n},{'p' * 300}\n" for n in range(12_000))).encode()


def test_a_part_loads_anywhere_without_a_copy(read, storage):
    table = open_table(read("x,town\n1.5,b\nNA,\n3,a\n").stored, storage)
    part = pickle.loads(pickle.dumps(table.parts[0]))
    frame = part.load(["x", "town"])
    np.testing.assert_array_equal(frame["x"], [1.5, np.nan, 3])
    assert (frame["town"].codes.tolist(), list(frame["town"].levels)) == ([0, -1, 1], ["b", "a"])
    assert not frame["x"].flags.owndata
    assert np.shares_memory(frame["x"], table.parts[0].load(["x"])["x"])


def test_rows_are_paged_across_parts(read, storage, small_parts):
    stored = read(LONG).stored
    edge = stored.parts[0].rows
    assert [row["n"] for row in read_rows(stored, storage, edge - 1, 2)] == [edge - 1, edge]
    assert len(read_rows(stored, storage, 11_999, 5)) == 1
    assert read_rows(stored, storage, 12_000, 5) == []


def test_only_parts_are_listed_and_deleting_twice_is_harmless(read, storage, tmp_path):
    key = read("a\n1\n").stored.parts[0].key
    (tmp_path / "parts" / "fitline.db").touch()
    assert list(storage.list()) == [(key, pytest.approx(time.time(), abs=60))]
    storage.delete([key, key])
    assert list(storage.list()) == []


def test_an_interrupted_upload_leaves_nothing(storage, small_parts):
    def interrupted():
        yield LONG
        eventually(lambda: list(storage.list()))
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        ingest(interrupted(), ReadOptions(), storage, max_bytes=1 << 30)
    assert list(storage.list()) == []


def test_a_full_disk_is_enospc_and_leaves_nothing(read, storage, tmp_path, monkeypatch):
    key = "0" * 32 + ".arrow"
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / f"{key}.partial").symlink_to("/dev/full")
    monkeypatch.setattr("uuid.uuid4", lambda: type("Id", (), {"hex": key[:32]}))
    with pytest.raises(OSError, match="space") as raised:
        read("a\n1\n")
    assert raised.value.errno == errno.ENOSPC
    assert list((tmp_path / "parts").iterdir()) == []


def test_parts_on_s3(s3_url, tmp_path):
    storage = Storage(f"{s3_url}/{tmp_path.name}-{time.time_ns()}")
    stored = ingest([b"a\n1\n2\n"], ReadOptions(), storage, max_bytes=100)
    assert open_table(stored, storage).parts[0].load(["a"])["a"].tolist() == [1, 2]
    assert [key for key, _ in storage.list()] == [stored.parts[0].key]
    storage.delete([stored.parts[0].key] * 2)
    assert list(storage.list()) == []


def test_the_cache_forgets_the_least_used_and_the_idle():
    cache = Cache(max_bytes=2, max_entries=10, idle_seconds=60)
    for key in "abac":
        cache.get(key, lambda: ("old", 1))
    assert [cache.get(key, lambda: ("new", 1)) for key in "acb"] == ["old", "old", "new"]

    cache, value = Cache(max_bytes=2, max_entries=10, idle_seconds=0.01), np.zeros(1)
    cache.get("a", [(value, 1)].pop)
    reference = weakref.ref(value)
    del value
    eventually(lambda: reference() is None)


def test_an_extension_shares_parts_and_merges_profiles(read):
    base = read("x,code,town\n1,007,a\n3,008,b\n")
    both = read("Town;X;code\nb;5,5;9\nc;NA;10\n", extends=base)
    assert both.stored.parts[0] == base.stored.parts[0]
    assert both.rows[2:] == [
        {"x": 5.5, "code": "9", "town": "b"},
        {"x": None, "code": "10", "town": "c"},
    ]
    x = both.columns["x"]
    assert (x.min, x.max, x.mean, x.missing, x.whole) == (1, 5.5, pytest.approx(9.5 / 3), 1, False)
    assert both.columns["town"].distinct == 3


def test_an_extension_is_read_as_its_base_was(read):
    base = read("day;x;land\n13/01/2024;2,5;NA\n14/01/2024;-200;ZA\n", missing=["-200"])
    middle = read("day;x;land\n2024-03-01;7;ZA\n", extends=base)
    both = read("day;x;land\n01/02/2024;1.400;NA\n02/02/2024;-200;ZA\n;NA;ZA\n", extends=middle)
    assert both.rows[3] == {"day": "2024-02-01T00:00:00Z", "x": 1400, "land": "NA"}
    assert both["x"][4:] == [None, None]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("x\n1\n", "lacks 'y'"),
        ("x,y,z\n1,$2,3\n", "adds 'z'"),
        ("x,y\n1,$2\nmany,$2\n", "'many'"),
        ("x,y\n1,€2\n", "'€2'"),
    ],
)
def test_an_extension_that_does_not_fit_is_refused(read, refusal, data, cause):
    assert cause in refusal(data, extends=read("x,y\n1,$2\n")).detail
