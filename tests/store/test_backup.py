"""The backup and restore of docs/deploying.md, taken while the service is training."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

from tests.support import ENDLESS, body, costs, houses, predict, started, submit, train, upload


def test_a_backup_restores_datasets_models_and_unfinished_runs(start_service, request, tmp_path):
    original = start_service(FITLINE_TRAINERS=1)
    dataset, row = upload(original.api, houses()), [{"sqft": 1650}]
    done = train(original.api, dataset, "price", inputs=["sqft"], model="m")
    unfinished = started(original.api, submit(original.api, dataset, "price", solver=ENDLESS))

    backup = tmp_path / "backup"
    settings = {"FITLINE_DATA_DIR": backup, "FITLINE_TRAINERS": 1}
    shutil.copytree(original.data_dir / "datasets", backup / "datasets")
    if url := original.environment.get("FITLINE_DATABASE_URL"):
        empty = settings["FITLINE_DATABASE_URL"] = request.getfixturevalue("postgres_url")
        dump = backup / "fitline.dump"
        subprocess.run(["pg_dump", "--format=custom", "--file", dump, url], check=True)
        subprocess.run(["pg_restore", "--no-owner", "--dbname", empty, dump], check=True)
    else:
        with closing(sqlite3.connect(original.data_dir / "fitline.db")) as connection:
            connection.execute("VACUUM INTO ?", [str(backup / "fitline.db")])

    api = start_service(**settings).api
    assert predict(api, "m", row) == predict(original.api, "m", row)
    assert costs(api, done) == costs(original.api, done)
    assert body(api.get(f"/runs/{unfinished['id']}"))["status"] == "running"
    again = train(api, dataset, "price", inputs=["sqft"], model="m")
    assert (again["model"], again["cost"]) == ("m:2", done["cost"])
