"""The databases that SQL exports run on."""

import os
import sqlite3

import pytest


def quote(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect):
        self.dialect = dialect
        if dialect == "sqlite":
            self.connection, self._mark = sqlite3.connect(":memory:", isolation_level=None), "?"
        elif url := os.environ.get("FITLINE_TEST_POSTGRES_URL"):
            self.connection = pytest.importorskip("psycopg").connect(url, autocommit=True)
            self._mark = "%s"
        else:
            pytest.skip("needs a PostgreSQL server: set FITLINE_TEST_POSTGRES_URL")

    def run(self, query, rows, kinds, table="input"):
        """The query's rows, over a table of these rows and types. `names` are then its columns."""
        columns = ", ".join(f"{quote(name)} {kind}" for name, kind in kinds.items())
        cursor = self.connection.cursor()
        cursor.execute(f"CREATE TEMPORARY TABLE {quote(table)} ({columns})")
        try:
            insert = f"INSERT INTO {quote(table)} VALUES ({', '.join([self._mark] * len(kinds))})"
            cursor.executemany(insert, [list(row.values()) for row in rows])
            found = cursor.execute(query).fetchall()
            self.names = [column[0] for column in cursor.description]
            return found
        finally:
            cursor.execute(f"DROP TABLE {quote(table)}")

    def export(self, api, ref, table="input"):
        options = {"format": "sql", "dialect": self.dialect, "table": table}
        response = api.get(f"/models/{ref}/export", params=options)
        assert response.status_code == 200, response.text
        return response.text

    def predict(self, api, ref, rows, **kinds):
        """With columns of text, but for `kinds`."""
        kinds = dict.fromkeys(rows[0], "text") | kinds
        return [row[-1] for row in self.run(self.export(api, ref), rows, kinds)]
