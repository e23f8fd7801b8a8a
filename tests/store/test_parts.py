"""Datasets that extend one another share their parts, in rows and in files."""

import json
import random

from app.store import datasets, marker, parts, uploads
from app.store.migrate import migrate
from tests.support import body, stored_files, upload


def test_appends_grow_the_database_by_the_same_each_time(api, service):
    files, chain = stored_files(service), [upload(api, b"x,town\n0,a\n1,b\n")]
    [[rows]] = service.query("SELECT count(*) FROM parts")
    for number in range(1, 31):
        text = f"x,town\n{2 * number},a\n{2 * number + 1},b\n"
        chain.append(upload(api, text, extends=chain[-1]["id"]))
    # Each append adds a part, and three of them also merge eight earlier ones.
    assert service.query("SELECT count(*) FROM parts") == [(rows + 33,)]
    lengths = dict(service.query("SELECT id, length(stored) FROM datasets"))
    assert lengths[chain[-1]["id"]] < lengths[chain[1]["id"]] + 30
    for dataset in chain[:-1]:
        api.delete(f"/datasets/{dataset['id']}")
    last = f"/datasets/{chain[-1]['id']}"
    assert [row["x"] for row in body(api.get(f"{last}/rows"))["rows"]] == list(range(62))
    api.delete(last)
    assert stored_files(service) == files


def test_exactly_the_files_that_no_dataset_has_are_deleted(database, monkeypatch):
    """Random trees of extensions, against plain lists."""
    monkeypatch.setattr(parts, "KEYS_PER_QUERY", 3)
    migrate(database)
    generator, keys_of, files = random.Random(0), {}, set()
    for step in range(120):
        if keys_of and generator.random() < (0.4 if step < 90 else 1):
            id = generator.choice(sorted(keys_of))
            datasets.remove(database, id)
            del keys_of[id]
        elif step < 90:
            base = generator.choice([None, *sorted(keys_of)])
            own = [f"{step}-{number}" for number in range(generator.randint(1, 4))]
            # An extension that merges or retypes its base's parts shares only some, or none.
            shared = keys_of[base][: None if step % 3 else generator.randint(0, 4)] if base else []
            keys = keys_of[f"d{step}"] = shared + own
            stored = json.dumps({"rows": 1, "parts": [{"key": key, "rows": 1} for key in keys]})
            new = datasets.NewDataset(f"d{step}", None, base, stored)
            datasets.add(database, new, uploads.begin(database, marker.read(database)), None)
            files.update(own)
        if step % 3 == 2:
            parts.delete_unused(database, files.difference_update)
            assert files == {key for keys in keys_of.values() for key in keys}
            assert files == {part.key for part in parts.everything(database)}
            for id, keys in keys_of.items():
                listed = json.loads(datasets.get_stored(database, id))["parts"]
                assert [part["key"] for part in listed] == keys
    assert not files


def test_the_first_releases_lists_become_chains(database):
    migrate(database, "0001")
    keys_of = {"base": "ab", "one": "abc", "other": "abde", "alone": "f"}
    with database.write() as connection:
        for id, keys in keys_of.items():
            stored = json.dumps({"rows": 1, "parts": [{"key": key, "rows": 2} for key in keys]})
            connection.exec_driver_sql(
                f"INSERT INTO datasets (id, stored, created_at) VALUES ('{id}', '{stored}',"
                " '2027-01-01 00:00:00')"
            )
        # Those of a deleted dataset, which extended the base.
        connection.exec_driver_sql("INSERT INTO parts (key) VALUES ('a'), ('b'), ('z')")
    migrate(database)
    deleted = []
    datasets.remove(database, "base")
    datasets.remove(database, "one")
    parts.delete_unused(database, deleted.extend)
    assert sorted(deleted) == ["c", "z"]
    assert json.loads(datasets.get_stored(database, "other")) == {
        "rows": 1,
        "parts": [{"key": key, "rows": 2} for key in "abde"],
    }
