"""Alembic's entry point. `runglass migrate` hands it a connection that is already in a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
