"""Alembic runs this file on the connection and inside the transaction of `app.store.migrate`."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
