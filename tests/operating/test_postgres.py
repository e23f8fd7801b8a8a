"""A PostgreSQL server that is restored, frozen, demoted and pooled under a running service."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.settings import StartupError
from app.store import models
from app.store.connect import connect
from app.store.errors import UnavailableError
from app.store.records import Documents
from tests.databases import pgbouncer, postgres
from tests.support import (
    ENDLESS,
    body,
    ended,
    eventually,
    predict,
    problem,
    samples,
    started,
    submit,
    train,
    unique,
    upload,
)

pytest.importorskip("psycopg", reason="needs the `postgres` extra")

LINES = {"x": [1, 2, 3], **{f"y{n}": [n, 2 * n, 3 * n] for n in (1, 2, 1000)}}


@pytest.fixture(scope="module")
def server():
    with postgres() as server:
        yield server


@pytest.fixture(scope="module")
def direct(server, start_module_service):
    return start_module_service(FITLINE_DATABASE_URL=server.url, FITLINE_TRAINERS=1)


@pytest.fixture(scope="module")
def pooled(server, direct, start_module_service, tmp_path_factory):
    """A replica behind PgBouncer. With a temporary folder of its own, it is as on another host."""
    with pgbouncer(server) as bouncer:
        own = {"FITLINE_DATABASE_URL": bouncer.url, "TMPDIR": tmp_path_factory.mktemp("host")}
        yield start_module_service(**direct.environment | own | {"FITLINE_TRAINERS": 0})


@pytest.fixture(scope="module")
def lines(direct):
    return upload(direct.api, LINES)


def slope(api, ref):
    response = api.post("/predict", json={"model": ref, "rows": [{"x": 1}]})
    return round(response.json()["predictions"][0]) if response.is_success else None


def recovered(*apis):
    eventually(lambda: all(api.get("/health").is_success for api in apis))


def test_behind_pgbouncer_every_request_succeeds_and_no_session_is_changed(pooled, lines):
    def client(_):
        return ended(pooled.api, submit(pooled.api, lines, "y1", inputs=["x"]))["status"]

    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(client, range(30))) == {"succeeded"}
    for _ in range(3):
        assert pooled.query("SELECT name FROM pg_prepared_statements") == []
        assert pooled.query("SHOW idle_in_transaction_session_timeout") == [("0",)]


def test_a_version_that_is_made_again_after_a_restore_replaces_the_cached_one(
    server, direct, pooled, lines
):
    name, replicas = unique(), (direct.api, pooled.api)
    train(direct.api, lines, "y1", inputs=["x"], model=name)
    dump = subprocess.run(["pg_dump", "--clean", server.url], capture_output=True, check=True)
    train(direct.api, lines, "y2", inputs=["x"], model=name, promote=True)
    # The other host has loaded version 1 unasked, and has a second to follow the promotion.
    eventually(lambda: {slope(api, ref) for api in replicas for ref in (name, f"{name}:2")} == {2})

    # Asleep through it all, this replica never sees the moment without a version 2.
    with pooled.suspended():
        restore = ["psql", "--quiet", "--set=ON_ERROR_STOP=1", server.url]
        subprocess.run(restore, input=dump.stdout, capture_output=True, check=True)
        eventually(lambda: (slope(direct.api, name), slope(direct.api, f"{name}:2")) == (1, None))
        again = train(direct.api, lines, "y1000", inputs=["x"], model=name, promote=True)
    assert again["model"] == f"{name}:2"
    for api in replicas:
        eventually(lambda api=api: slope(api, name) == slope(api, f"{name}:2") == 1000)


def test_a_frozen_server_gives_503s_and_leaves_predictions_alone(server, direct, pooled, lines):
    name, replicas = unique(), (direct.api, pooled.api)
    train(direct.api, lines, "y2", inputs=["x"], model=name)
    assert [slope(api, name) for api in replicas] == [2, 2]
    run = started(direct.api, submit(direct.api, lines, "y1", inputs=["x"], solver=ENDLESS))

    def check(api):
        # Left to TCP, none of these would ever be answered.
        problem(api.get("/health", timeout=10), 503, "database_unavailable")
        problem(api.get("/runs", timeout=10), 503, "database_unavailable")
        assert samples(api)["fitline_database_up",] == 0
        assert body(api.get("/health/live")) == body(api.get("/health/ready")) == {"status": "ok"}
        assert predict(api, name, [{"x": 3}] * 1000)["predictions"] == pytest.approx([6] * 1000)

    with server.frozen(), ThreadPoolExecutor(50) as threads:
        list(threads.map(check, replicas * 25))
    recovered(*replicas)
    assert body(direct.api.post(f"/runs/{run['id']}/cancel"))["attempt"] == 1


def test_replicas_that_nobody_asks_follow_every_change(
    server, direct, pooled, lines, start_service
):
    api, (rolled_back, deleted, new) = direct.api, (unique() for _ in range(3))
    for name, target in ((rolled_back, "y1"), (rolled_back, "y2"), (deleted, "y2")):
        train(api, lines, target, inputs=["x"], model=name, promote=True)
    # The other host may have loaded version 1 unasked, and has a second to follow the promotion.
    eventually(lambda: [slope(pooled.api, name) for name in (rolled_back, deleted)] == [2, 2])
    body(api.put(f"/models/{rolled_back}/live", json={"version": 1}))
    api.delete(f"/models/{deleted}")
    train(api, lines, "y1000", inputs=["x"], model=new)
    unnamed = train(api, lines, "y2", inputs=["x"])["model"]
    # The others have had far more than their second by the time that this one is ready.
    fresh = start_service(**pooled.environment).api

    def slopes(replica):
        return [slope(replica, ref) for ref in (rolled_back, f"{rolled_back}:1", deleted, new)]

    with server.frozen(), ThreadPoolExecutor() as threads:
        assert slope(fresh, unnamed) == 2
        assert list(threads.map(slopes, (api, pooled.api, fresh))) == [[1, 1, None, 1000]] * 3
    recovered(api, pooled.api)


def test_a_read_only_server_refuses_writes_with_503s_until_it_is_not(server, direct, lines):
    api, name = direct.api, unique()
    train(api, lines, "y2", inputs=["x"], model=name)
    with server.read_only():
        eventually(lambda: not api.get("/health").is_success)
        for response in (
            api.get("/health"),
            api.post("/datasets", content=b"x\n1\n"),
            api.post("/runs", json={"dataset": lines["id"], "target": "y1"}),
            api.put(f"/models/{name}/live", json={"version": 1}),
            api.delete(f"/datasets/{lines['id']}"),
        ):
            assert "read-only" in problem(response, 503, "database_unavailable")["detail"]
        assert slope(api, name) == 2
        assert body(api.get(f"/datasets/{lines['id']}")) == lines
    recovered(api)
    train(api, lines, "y1", inputs=["x"])


def test_of_several_hosts_the_one_that_takes_writes_is_used(server, direct):
    def add(database):
        try:
            return models.add(database, unique(), Documents(b"{}", None, b"{}"))
        except UnavailableError:
            return None

    with postgres(standby_of=server) as standby:
        hosts = f"127.0.0.1:{standby.port},127.0.0.1:{server.port}"
        with closing(connect(f"postgresql://postgres@{hosts}/postgres")) as database:
            assert add(database)
            standby.execute("SELECT pg_promote()")
            with server.read_only():
                eventually(lambda: add(database) is None)
                added = eventually(lambda: add(database))
        assert standby.execute(f"SELECT 1 FROM model_names WHERE name = '{added.name}'")


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("postgres://a:p%40s/s@db/f", {"user": "a", "password": "p@s/s", "host": "db"}),
        ("postgresql://[::1]:5433/f", {"host": "::1", "port": 5433}),
        ("postgresql://%2Frun%2Fpg/f", {"host": "/run/pg", "dbname": "f"}),
        ("postgresql://u@a,[::1]:6/f?sslmode=require", {"host": "a,::1", "port": ",6"}),
        ("postgresql://u@a,b/f", {"host": "a,b"}),
        ("postgresql:///f?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
    ],
)
def test_urls_are_read_as_libpq_and_sqlalchemy_write_them(url, options):
    engine = connect(url).engine
    assert engine.dialect.create_connect_args(engine.url)[1].items() >= options.items()


@pytest.mark.parametrize("url", ["postgresql://a:my@secret@db/f", "postgresql://a:secret@db:x/f"])
def test_a_malformed_url_is_refused_without_showing_its_password(url):
    with pytest.raises(StartupError, match="%40") as refusal:
        connect(url)
    assert "secret" not in str(refusal.value)
