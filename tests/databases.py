"""PostgreSQL and PgBouncer servers of a test's own, which it may freeze, demote or stop."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.support import eventually

# Debian keeps these programs off the PATH.
FOLDERS = [*os.get_exec_path(), *sorted(glob("/usr/lib/postgresql/*/bin")), "/usr/sbin"]
# Neither server runs as root.
USER = "postgres" if os.getuid() == 0 else None


class Server:
    def __init__(self, process, folder, port):
        self.process, self.folder, self.port = psutil.Process(process.pid), folder, port
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"

    def execute(self, *statements):
        """The rows of the last one."""
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("SET default_transaction_read_only = off")
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")

    @contextmanager
    def frozen(self):
        """The kernel still accepts its connections and their bytes, so nothing tells a client."""
        self.process.suspend()
        children = self.process.children()
        _signal(children, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal([*children, self.process], signal.SIGCONT)

    @contextmanager
    def read_only(self):
        self._set_read_only("on")
        try:
            yield
        finally:
            self._set_read_only("off")

    def _set_read_only(self, value):
        name = "default_transaction_read_only"
        self.execute(f"ALTER SYSTEM SET {name} = {value}", "SELECT pg_reload_conf()")
        # A reload is only asked for. Once a new session has it, all the older ones have been told.
        default = f"SELECT reset_val FROM pg_settings WHERE name = '{name}'"
        eventually(lambda: self.execute(default) == [(value,)])

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            # PgBouncer has no handler for SIGQUIT, which a background job inherits as ignored.
            is_postgres = self.process.name() == "postgres"
            self.process.send_signal(signal.SIGQUIT if is_postgres else signal.SIGKILL)
            self.process.wait(30)


@contextmanager
def postgres(standby_of=None):
    def prepare(folder, port):
        if standby_of:
            options = ["--write-recovery-conf", "--checkpoint=fast", "--dbname", standby_of.url]
            command = [_program("pg_basebackup"), *options]
        else:
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
            command = [_program("initdb"), *options]
        command += ["--no-sync", "--pgdata", folder]
        subprocess.run(command, user=USER, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        address = ["-h", "127.0.0.1", "-p", str(port), "-k", ""]
        return [_program("postgres"), "-D", folder, "-F", *address]

    with _running(prepare) as server:
        yield server


@contextmanager
def pgbouncer(server):
    """In transaction mode, with so few connections to the server that its clients share them."""

    def prepare(folder, port):
        (folder / "users").write_text('"postgres" ""\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        return [_program("pgbouncer"), folder / "ini"]

    with _running(prepare) as bouncer:
        yield bouncer


@contextmanager
def _running(prepare):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        # The tests' own temporary folder is closed to other users.
        folder = Path(stack.enter_context(TemporaryDirectory(dir="/tmp")))
        if USER:
            shutil.chown(folder, USER)
        command = prepare(folder, port)
        process = stack.enter_context(subprocess.Popen(command, user=USER, cwd=folder))
        server = Server(process, folder, port)
        stack.callback(server.kill)
        eventually(server.answers)
        yield server


def _program(name):
    path = shutil.which(name, path=os.pathsep.join(FOLDERS))
    return path or pytest.skip(f"needs the program {name}")


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
