"""A job that appends rows and trains every night stays quick, and its store stays small."""

import pytest

from app.tables import ReadOptions, Storage, ingest, open_table
from tests.support import (
    body,
    estimates,
    everything,
    finish,
    houses,
    predict,
    problem,
    stored_files,
    train,
    train_model,
    unique,
    upload,
)


def test_appended_rows_train_exactly_as_one_upload_does(api):
    name, nights = unique(), [houses(20, seed) for seed in range(12)]
    nights[3]["frame"] = [None] * 20
    nights[5]["frame"] = ["glass"] * 20
    for number, night in enumerate(nights):
        shuffled = dict(sorted(night.items(), reverse=number % 2))
        upload(api, shuffled if number else night, **{"extends" if number else "name": name})
    whole = upload(api, {key: [x for night in nights for x in night[key]] for key in nights[0]})
    spec = {"missing": "impute", "validation": {"holdout": 0.3}}
    appended, at_once = (train_model(api, one, "price", **spec) for one in (name, whole))
    assert estimates(appended) == pytest.approx(estimates(at_once), rel=1e-12)
    # A holdout is drawn part by part, so it is the same only if the parts are.
    assert appended["validation_metrics"] == pytest.approx(at_once["validation_metrics"])


def test_many_tiny_appends_are_merged_and_earlier_datasets_stay_whole(api, service):
    before, name, datasets, rows = stored_files(service), unique(), [], []
    for night in range(70):
        new = [{"x": 5 * night + n, "town": f"t{night}-{n}" if n else None} for n in range(5)]
        sent = [dict(sorted(row.items(), reverse=night % 2 == 0)) for row in new]
        datasets.append(upload(api, sent, **{"extends" if night else "name": name}))
        rows += new
    for dataset in (datasets[20], datasets[40], datasets[-1]):
        page = body(api.get(f"/datasets/{dataset['id']}/rows?limit=1000"))
        assert page["rows"] == rows[: dataset["rows"]]
    for dataset in datasets[:-1]:
        api.delete(f"/datasets/{dataset['id']}")
    # Without merging there would be 70.
    assert len(stored_files(service) - before) <= 10
    assert train_model(api, name, "x", inputs=[])["metrics"]["rows"] == 350
    api.delete(f"/datasets/{datasets[-1]['id']}")
    assert stored_files(service) == before


def test_small_files_are_joined_and_large_ones_are_not(tmp_path):
    storage, stored, start = Storage(str(tmp_path)), None, 0
    for rows in (3, 300, 2, 30_000, 5, 30_000, 4, 4):
        lines = "".join(f"{row},t{row % 999}\n" for row in range(start, start + rows))
        start += rows
        file = [f"x,town\n{lines}".encode()]
        stored = ingest(file, ReadOptions(), storage, max_bytes=2**30, extends=stored)
    table = open_table(stored, storage)
    assert [part.rows for part in table.parts] == [305, 30_000, 5, 30_000, 8]
    sheets = [part.load(["town", "x"]) for part in table.parts]
    assert [x for sheet in sheets for x in sheet["x"]] == list(range(start))
    towns = [one["town"].levels[code] for one in sheets for code in one["town"].codes]
    assert towns == [f"t{row % 999}" for row in range(start)]


def test_small_files_on_s3_are_fetched_once_whichever_columns_are_read(s3_url, monkeypatch):
    storage, stored, fetched = Storage(f"{s3_url}/{unique('prefix')}"), None, []
    for file in (b"x,note,z\n1,,\n", b"note,z,x\nlate,5,2\n", b"x,note,z\n3,,6\n"):
        stored = ingest([file], ReadOptions(), storage, max_bytes=2**20, extends=stored)
    map_many = storage.map_many
    monkeypatch.setattr(storage, "map_many", lambda keys: fetched.append(keys) or map_many(keys))
    [part] = open_table(stored, storage).parts
    assert list(part.load(["x"])["x"]) == [1, 2, 3]
    assert list(part.load(["note", "z"])["note"].codes) == [-1, 0, -1]
    assert len(fetched) == 1


def test_keep_versions_spares_the_newest_the_live_one_and_other_models(api, service):
    dataset, name, other = upload(api, houses()), unique(), unique()

    def kept(name):
        versions = [one["version"] for one in everything(api, f"/models/{name}/versions")]
        runs = everything(api, "/runs", model=name, status="succeeded")
        assert [run["model"] for run in runs] == [f"{name}:{version}" for version in versions]
        return versions

    spec = {"inputs": ["sqft"], "solver": {"kind": "gradient_descent"}}
    _, second, *_ = [
        train(api, dataset, "price", model=one, **spec) for one in [name] * 4 + [other] * 3
    ]
    predict(api, f"{name}:2", [{"sqft": 1}])
    failed = finish(api, dataset, "price", model=name, keep_versions=1, filter="sqft < 0")
    assert (failed["status"], kept(name)) == ("failed", [4, 3, 2, 1])

    train(api, dataset, "price", model=name, keep_versions=2)
    assert kept(name) == [5, 4, 1]
    problem(api.post("/predict", json={"model": f"{name}:2", "rows": [{"sqft": 1}]}), 404)
    assert service.query(f"SELECT 1 FROM cost_chunks WHERE run = '{second['id']}'") == []
    train(api, dataset, "price", model=name, keep_versions=1, promote=True)
    assert (kept(name), kept(other)) == ([6], [3, 2, 1])
    request = {"dataset": dataset["id"], "target": "price", "keep_versions": 0}
    assert "keep_versions" in problem(api.post("/runs", json=request), 422)["detail"]


def test_a_search_ignores_case_in_any_script(api):
    tag = unique()
    dataset = upload(api, houses(), name=f"Ärzte Straße {tag}")
    run = train(api, dataset, "price")
    for search in (f"ärzte straße {tag}", f"A\u0308RZTE STRASSE {tag}"):
        assert everything(api, "/runs", search=search) == [run]
    body(api.patch(f"/datasets/{dataset['id']}", json={"name": f"ВРАЧИ {tag}"}))
    assert everything(api, "/runs", search=f"врачи {tag}") == [run]
    assert everything(api, "/runs", search=f"straße {tag}") == []
