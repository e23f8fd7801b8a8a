"""The database's tables and queries, which run on SQLite and PostgreSQL."""
