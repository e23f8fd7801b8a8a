import sys
from contextlib import closing

import psutil
import pytest
from sqlalchemy import make_url

from app.store import models
from app.store.connect import connect
from app.store.errors import DiskFullError
from app.store.migrate import migrate
from app.store.records import Documents
from tests.support import (
    ENDLESS,
    body,
    costs,
    eventually,
    houses,
    predict,
    problem,
    started,
    stored_files,
    submit,
    train,
    upload,
)


@pytest.mark.skipif(sys.platform != "linux", reason="needs to set another process's limits")
def test_a_file_that_cannot_be_written_is_a_507_and_passes(start_service):
    service = start_service(FITLINE_TRAINERS=0)
    process, table = psutil.Process(service.process.pid), b"x\n" + b"1.5\n" * 500_000
    unlimited = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (400_000, unlimited[1]))
    problem(service.api.post("/datasets", content=table), 507, "disk_full")
    assert stored_files(service) == set()
    process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    assert upload(service.api, table)["rows"] == 500_000


def test_a_full_sqlite_file_is_told_from_a_lost_one(tmp_path):
    with closing(connect(f"sqlite:///{tmp_path}/fitline.db")) as database:
        migrate(database)
        with database.read() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 100")
        with pytest.raises(DiskFullError):
            models.add(database, "m", Documents(b"{}", None, bytes(10_000_000)))
        assert models.add(database, "m", Documents(b"{}", None, b"{}")).version == 1


def test_a_lost_database_is_a_503_while_predictions_and_runs_go_on(start_service, postgres_url):
    import psycopg

    api = start_service(FITLINE_DATABASE_URL=postgres_url).api
    dataset, row = upload(api, houses()), [{"sqft": 1650}]
    train(api, dataset, "price", inputs=["sqft"], model="m")
    prediction = predict(api, "m", row)
    run = started(api, submit(api, dataset, "price", solver=ENDLESS))

    url = make_url(postgres_url)
    server = url.set(database="postgres").render_as_string(hide_password=False)
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS false")
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s",
            [url.database],
        )
        # For longer than the cache goes between its looks at the registry.
        for _ in range(15):
            problem(api.get("/health"), 503, "database_unavailable")
            assert predict(api, "m", row) == prediction
            admin.execute("SELECT pg_sleep(0.1)")
        problem(api.post("/datasets", content=b"x\n1\n"), 503, "database_unavailable")
        admin.execute(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS true")

    train(api, dataset, "price")
    before = len(costs(api, run))
    eventually(lambda: len(costs(api, run)) > before)
    iterations = [point["iteration"] for point in costs(api, run)][:10_000]
    assert iterations == list(range(len(iterations)))
    assert body(api.get(f"/runs/{run['id']}"))["attempt"] == 1
