"""Turns FITLINE_DATABASE_URL into a `Database`."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import URL, exc, make_url

from app.settings import StartupError
from app.store.database import Database
from app.store.sqlite import Sqlite

# SQLAlchemy parses only one host, while libpq also takes a list or a %-escaped socket folder.
_HOSTS = re.compile(r"(?P<before>[\w+]+://(?:[^:/@]*(?::[^@]*)?@)?)(?P<hosts>[^/?]*)(?P<after>.*)")
_HOST = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:@]*))(?::(?P<port>[0-9]+))?")


def connect(location: str) -> Database:
    """Returns the database without reading or writing anything yet."""
    url = _parse(location)
    if url.get_backend_name() in ("postgres", "postgresql"):
        if not find_spec("psycopg"):
            raise StartupError(
                "PostgreSQL needs its driver: install fitline with the `postgres` extra."
            )
        from app.store.postgres import Postgres

        return Postgres(url)
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return Sqlite(Path(url.database))
    raise _malformed()


def _parse(location: str) -> URL:
    parts = _HOSTS.fullmatch(location)
    if parts is None:
        raise _malformed()
    try:
        url = make_url(parts["before"] + parts["after"])
    except (exc.ArgumentError, ValueError):
        raise _malformed() from None
    if not parts["hosts"]:
        return url
    hosts, ports = [], []
    for entry in parts["hosts"].split(","):
        if not (host := _HOST.fullmatch(entry)):
            raise _malformed()
        hosts.append(unquote(host["address"] or host["name"]))
        ports.append(host["port"] or "")
    if len(hosts) == 1:
        return url.set(host=hosts[0], port=int(ports[0]) if ports[0] else None)
    return url.set(query={"host": ",".join(hosts), "port": ",".join(ports), **url.query})


def _malformed() -> StartupError:
    return StartupError(
        "FITLINE_DATABASE_URL must look like postgresql://user:password@host/database"
        " or sqlite:////path/to/fitline.db. In a password, write @ as %40 and % as %25."
    )
