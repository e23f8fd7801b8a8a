"""Real `fitline` processes and databases for tests."""

import os
import re
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from app.store.connect import connect
from tests.support import eventually


class Service:
    """One `fitline serve` on a free loopback port, or one `fitline worker`.

    `api` is a client on it, which sends the first of FITLINE_API_KEYS if there are any.
    """

    def __init__(self, arguments, environment, log_file):
        self.arguments = [str(argument) for argument in arguments]
        self.environment = {name: str(value) for name, value in environment.items()}
        self.data_dir = Path(self.environment["FITLINE_DATA_DIR"])
        self.log_file = log_file
        self.port = 0
        self.process = None
        key = self.environment.get("FITLINE_API_KEYS", "").split(",")[0]
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_connections=None)
        self.api = httpx.Client(headers=headers, limits=limits, timeout=90, trust_env=False)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        """All that the process has printed since it last started."""
        return self.log_file.read_text()

    def start(self):
        """Returns once the service is ready. Started again, it keeps its port and its data."""
        is_worker = self.arguments[:1] == ["worker"]
        command = self.arguments if is_worker else ["serve", "--port", str(self.port)]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "app.cli", *command, *([] if is_worker else self.arguments)],
                env=clean_environment() | {"FITLINE_LOG_LEVEL": "debug"} | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        if is_worker:
            self._wait_for(lambda: re.search("trainers are ready|takes no runs", self.log))
            return
        self.port = int(self._wait_for(lambda: re.search(r"serving at \S+:(\d+)", self.log))[1])
        self.api.base_url = self.url
        self._wait_for(self._is_ready)

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def trainers(self):
        found = []
        for child in self.children():
            with suppress(psutil.NoSuchProcess):
                found += [child] if "app.training.trainer" in child.cmdline() else []
        return found

    def query(self, sql):
        """Rows from the service's database, for what the API does not show."""
        with closing(self._database()) as database, database.read() as connection:
            result = connection.exec_driver_sql(sql)
            return result.all() if result.returns_rows else []

    def can_be_written(self):
        """False while a process holds SQLite's one write lock."""
        with closing(self._database()) as database:
            file = database.file
        try:
            if file:
                with closing(sqlite3.connect(file, timeout=0.2)) as connection:
                    connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
        return True

    @contextmanager
    def suspended(self):
        process = psutil.Process(self.process.pid)
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    def stop(self):
        """Asks for a graceful end, and returns the exit code."""
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        """`kill -9` of the process and all of its children."""
        for process in [self.process, *self.children()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def close(self):
        self.api.close()
        if self.process and self.process.poll() is None:
            self.kill()

    def _database(self):
        default = f"sqlite:///{self.data_dir}/fitline.db"
        return connect(self.environment.get("FITLINE_DATABASE_URL", default))

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return self.api.get("/health/ready").status_code == 200

    def _wait_for(self, condition):
        def check():
            assert self.process.poll() is None, f"fitline exited:\n{self.log}"
            return condition()

        return eventually(check, seconds=90)


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def fitline(folder, *arguments, **variables):
    """Runs a command that ends by itself, with `folder` as its data folder."""
    command = [sys.executable, "-m", "app.cli", *map(str, arguments)]
    environment = clean_environment() | {"FITLINE_DATA_DIR": str(folder)} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def clean_environment():
    """Ours, less any settings that would point a test at a developer's own data."""
    return {name: value for name, value in os.environ.items() if not name.startswith("FITLINE_")}


@contextmanager
def fresh_postgres_database(server_url):
    import psycopg
    from sqlalchemy import make_url

    name = f"fitline_test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
