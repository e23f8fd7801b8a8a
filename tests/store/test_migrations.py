import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.settings import StartupError
from app.store import models
from app.store.migrate import migrate
from app.store.schema import metadata

MIGRATE_ON_CUE = """
import sys
from app.store.connect import connect
from app.store.migrate import migrate
print(flush=True)
input()
migrate(connect(sys.argv[1]))
"""


def test_the_migrations_make_the_tables_that_the_code_declares(database):
    migrate(database)
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_several_processes_may_migrate_at_once(database, database_url):
    command = [sys.executable, "-c", MIGRATE_ON_CUE, database_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert models.revision(database) == 0


def test_a_database_from_the_future_is_refused(database):
    migrate(database)
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StartupError, match="newer fitline"):
        migrate(database)
