"""Alembic's entry point. `database.upgrade` holds the transaction and makes the views."""

from alembic import context

from cmkit.store.database import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
