"""PostgreSQL databases whose settings, privileges or tables are not the usual ones."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import make_url

from app.backend import open_backend
from app.backup import backup
from app.settings import Settings, StartupError
from app.store.connect import connect
from tests.support import body, costs, everything, houses, train, unique, upload

psycopg = pytest.importorskip("psycopg", reason="needs the `postgres` extra")

UNUSUAL = {
    "DateStyle": "German, DMY",
    "TimeZone": "Asia/Kathmandu",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-10",
    "bytea_output": "escape",
    "client_encoding": "LATIN1",
    "standard_conforming_strings": "off",
    "default_transaction_isolation": "serializable",
}


def execute(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def changed(url, **parts):
    return make_url(url).set(**parts).render_as_string(hide_password=False)


def start(url, folder):
    with open_backend(Settings(data_dir=folder, database_url=url, storage_url=None)):
        pass


def test_no_default_of_the_server_changes_an_answer(start_service, postgres_url, tmp_path):
    alter = f"ALTER DATABASE {make_url(postgres_url).database} SET"
    execute(postgres_url, *(f"{alter} {name} = '{value}'" for name, value in UNUSUAL.items()))
    service = start_service(FITLINE_DATABASE_URL=postgres_url, FITLINE_TRAINERS=1)
    api = service.api
    dataset = upload(api, houses(), name="Ärzte 東京 \\ 100%")
    assert body(api.get(f"/datasets/{dataset['id']}")) == dataset
    run = train(api, dataset, "price", solver={"kind": "gradient_descent"})
    assert everything(api, "/runs", search="ärzte 東京 \\ 100%") == [run]
    assert run["cost"] == costs(api, run)[-1]["cost"]
    [worker], [model] = everything(api, "/workers"), everything(api, "/models")
    for moment in (run["finished_at"], worker["last_seen_at"], model["created_at"]):
        assert abs(datetime.fromisoformat(moment) - datetime.now(UTC)) < timedelta(minutes=5)
    assert body(api.get("/health"))["status"] == "ok"
    with closing(connect(postgres_url)) as database, database.write() as connection:
        assert connection.exec_driver_sql("SHOW transaction_isolation").scalar() == "read committed"
    store = Settings(data_dir=service.data_dir, database_url=postgres_url, storage_url=None)
    assert "1 dataset, 1 run" in backup(store, tmp_path / "backup")


def test_a_missing_privilege_is_named_with_its_remedy(postgres_url, tmp_path):
    user = unique("user").replace("-", "_")
    url = changed(postgres_url, username=user, password="secret")
    creating = f"CREATE USER {user} PASSWORD 'secret'"
    execute(postgres_url, creating, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    try:
        with pytest.raises(StartupError, match=r"GRANT.*permission denied for schema public$"):
            start(url, tmp_path)
        with pytest.raises(StartupError, match="search_path"):
            start(f"{url}?options=-csearch_path%3Dabsent", tmp_path)
        execute(postgres_url, f"GRANT ALL ON SCHEMA public TO {user}")
        start(url, tmp_path)
    finally:
        execute(postgres_url, f"DROP OWNED BY {user}", f"DROP USER {user}")


@pytest.mark.parametrize(
    ("table", "value"),
    [("alembic_version", "ae1027a6acf"), ("alembic_version", "0004"), ("runs", "theirs")],
)
def test_the_tables_of_another_application_are_named_and_left_alone(
    postgres_url, tmp_path, table, value
):
    execute(postgres_url, f"CREATE TABLE {table} AS SELECT text '{value}' AS version_num")
    with pytest.raises(StartupError, match=f"another application.*{table}.*schema"):
        start(postgres_url, tmp_path)
    execute(postgres_url, "CREATE SCHEMA own")
    start(f"{postgres_url}?options=-csearch_path%3Down", tmp_path)
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute(f"SELECT * FROM {table}").fetchall() == [(value,)]


def test_an_encoding_that_cannot_hold_all_text_is_refused(postgres_url, tmp_path):
    name = unique("latin").replace("-", "_")
    execute(postgres_url, f"CREATE DATABASE {name} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    try:
        with pytest.raises(StartupError, match=r"LATIN1.*UTF8"):
            start(changed(postgres_url, database=name), tmp_path)
    finally:
        execute(postgres_url, f"DROP DATABASE {name} WITH (FORCE)")
