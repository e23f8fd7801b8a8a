"""The database: its tables, and the queries on them. The same ones run on SQLite and PostgreSQL."""
