"""Stores the parts of datasets as linked lists, from a dataset's last part back to its first.

An extension links its own parts onto the list of its base, so each part is stored once however many
datasets hold it. A part that nothing refers to any more can never be referred to again.
"""

from collections.abc import Callable, Collection, Sequence

import msgspec
from sqlalchemy import Connection, delete, insert, select, text

from app.store.database import KEYS_PER_QUERY, Database
from app.store.schema import datasets, parts, released_parts


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part's key and size. It has all the fields of `app.tables.StoredPart`."""

    key: str
    rows: int


_CHAIN = text("""
    WITH RECURSIVE chain (key, "rows", previous, depth) AS (
        SELECT key, "rows", previous, 0 FROM parts WHERE key = :last
        UNION ALL
        SELECT parts.key, parts."rows", parts.previous, depth + 1
        FROM chain JOIN parts ON parts.key = chain.previous
    )
    SELECT key, "rows" FROM chain ORDER BY depth DESC
""")
# Parts are unused from a released one backwards, until a dataset ends at a part or a list forks
# there.
_UNUSED = text("""
    WITH RECURSIVE unused (key, previous, depth) AS (
        SELECT CAST('' AS text), CAST(:key AS text), 0
        UNION ALL
        SELECT parts.key, parts.previous, depth + 1
        FROM unused JOIN parts ON parts.key = unused.previous
        WHERE depth < :most
        AND NOT EXISTS (SELECT 1 FROM datasets WHERE last_part = parts.key)
        AND NOT EXISTS (
            SELECT 1 FROM parts AS fork WHERE fork.previous = parts.key AND fork.key <> unused.key
        )
    )
    SELECT key, previous FROM unused WHERE depth > 0 ORDER BY depth
""")
_OLDEST = select(datasets.c.last_part).order_by(datasets.c.position).limit(1)


def chain(connection: Connection, last: str) -> list[Part]:
    """Returns the parts of the list that ends at `last`, the first one first."""
    return [Part(*row) for row in connection.execute(_CHAIN, {"last": last})]


def link(connection: Connection, whole: Sequence[Part], base_last: str | None) -> None:
    """Inserts the parts that follow those shared with the base, whose last part is `base_last`."""
    keys = [None, *(part.key for part in whole)]
    if base_last in keys:
        first = keys.index(base_last)
    else:  # The append has merged or rewritten the base's last parts.
        assert base_last is not None
        first = len({part.key for part in chain(connection, base_last)}.intersection(keys))
    rows = [
        {"key": part.key, "rows": part.rows, "previous": previous}
        for part, previous in zip(whole[first:], keys[first:], strict=False)
    ]
    if rows:
        connection.execute(insert(parts), rows)


def release(connection: Connection, key: str) -> None:
    """Records that a part may now be unused, so that its file is deleted even after a crash."""
    connection.execute(insert(released_parts), {"key": key})


def delete_unused(database: Database, delete_files: Callable[[list[str]], None]) -> None:
    """Deletes the parts that only deleted datasets held: the files first, and then their rows."""
    while True:
        with database.read() as connection:
            released = connection.execute(select(released_parts).limit(1)).first()
            if released is None:
                return
            start = {"key": released.key, "most": KEYS_PER_QUERY}
            unused = connection.execute(_UNUSED, start).all()
        keys = [part.key for part in unused]
        delete_files(keys)
        with database.write(sync=False) as connection:
            noted = released_parts.c.position == released.position
            if connection.execute(delete(released_parts).where(noted)).rowcount and unused:
                connection.execute(delete(parts).where(parts.c.key.in_(keys)))
                if unused[-1].previous:
                    release(connection, unused[-1].previous)


def unlisted(database: Database, keys: Collection[str]) -> list[str]:
    """Returns the keys that belong to no part in the database."""
    keys = list(keys)
    listed: set[str] = set()
    with database.read() as connection:
        for start in range(0, len(keys), KEYS_PER_QUERY):
            among = parts.c.key.in_(keys[start : start + KEYS_PER_QUERY])
            listed.update(connection.scalars(select(parts.c.key).where(among)))
    return [key for key in keys if key not in listed]


def everything(database: Database) -> list[Part]:
    with database.read() as connection:
        return [Part(*row) for row in connection.execute(select(*parts.c["key", "rows"]))]


def of_oldest_dataset(database: Database) -> str | None:
    """Returns the key of the oldest dataset's first part, or None if there is no dataset."""
    with database.read() as connection:
        last = connection.scalar(_OLDEST)
        return next((part.key for part in chain(connection, last)), None) if last else None
