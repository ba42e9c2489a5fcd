"""Compares a database's schema with this release's, and brings it up to date."""

import asyncio
import threading
from functools import cache
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DBAPIError

from ... import migrations
from ...core.budget import Budget
from ...core.errors import DeadlineExceeded, Misconfigured, quoted
from ..tables import metadata, past_executions
from .request_budget import RequestBudget
from .runner import DatabaseUnavailable, Runner, Work
from .snapshot import Mode
from .transaction import Transaction

_ALEMBIC = threading.Lock()  # it keeps the migration in progress in module globals
# Alembic's default name is left to any other application in the same database.
_VERSION_TABLE = "runglass_version"
_FIRST_REVISION = "0001"
_CHECK_MS = 10_000
_MIGRATION_MS = 24 * 60 * 60 * 1_000


def alembic_config(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection, "version_table": _VERSION_TABLE})
    config.set_main_option("script_location", str(Path(migrations.__file__).parent).replace("%", "%%"))
    return config


@cache
def _revisions() -> list[str]:
    """The newest comes first."""
    return [script.revision for script in ScriptDirectory.from_config(alembic_config()).walk_revisions()]


async def require_current(runner: Runner, name: str) -> None:
    revision = await _operate(runner, name, _revision, _CHECK_MS)
    if revision is None and runner.dialect.creates_itself:
        await migrate(runner, name)
    elif revision != _revisions()[0]:
        state = "has no Runglass tables" if revision is None else "is behind this release of Runglass"
        raise Misconfigured(f"The database of backend {quoted(name)} {state}. Run `runglass migrate`.")


async def migrate(runner: Runner, name: str) -> str | None:
    """Returns the revision reached, or None when there was nothing to do."""

    async def upgrade(transaction: Transaction) -> str | None:
        connection = transaction.live_connection()
        await transaction.dialect.plan_by_key(connection, False)
        is_behind = await _revision(transaction) != _revisions()[0]
        if is_behind:
            while not _ALEMBIC.acquire(blocking=False):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            try:
                await connection.run_sync(_upgrade)
            finally:
                _ALEMBIC.release()
        await transaction.dialect.after_migration(connection)
        return _revisions()[0] if is_behind else None

    return await _operate(runner, name, upgrade, _MIGRATION_MS, Mode.WRITE)


async def _revision(transaction: Transaction) -> str | None:
    connection = transaction.live_connection()
    if fault := await transaction.dialect.check_server(connection):
        raise Misconfigured(fault)
    revision = await connection.run_sync(_stored_revision)
    if revision is not None and revision not in _revisions():
        raise Misconfigured(
            f"its schema is at revision {quoted(revision)}, which is ahead of this release. "
            "Upgrade Runglass (`pip install --upgrade …`), then run `runglass migrate`"
        )
    return revision


def _stored_revision(connection: sa.Connection) -> str | None:
    if _is_first_release(connection):
        return _FIRST_REVISION
    context = MigrationContext.configure(connection, opts={"version_table": _VERSION_TABLE})
    return context.get_current_revision()


def _is_first_release(connection: sa.Connection) -> bool:
    """That release kept its revision under Alembic's default name, where another application's may be."""
    has_table = sa.inspect(connection).has_table
    if has_table(_VERSION_TABLE) or not has_table(past_executions.name):
        return False
    return _FIRST_REVISION in MigrationContext.configure(connection).get_current_heads()


def _upgrade(connection: sa.Connection) -> None:
    if _is_first_release(connection):
        connection.exec_driver_sql(f"ALTER TABLE alembic_version RENAME TO {_VERSION_TABLE}")
        if connection.dialect.name == "postgresql":  # where the names of indexes are not per table
            connection.exec_driver_sql(f"ALTER INDEX alembic_version_pkc RENAME TO {_VERSION_TABLE}_pkc")
    elif _stored_revision(connection) is None:
        _make_room(connection)
    command.upgrade(alembic_config(connection), "head")


def _make_room(connection: sa.Connection) -> None:
    """Makes sure that none of our tables' names is taken, before the first migration creates them."""
    inspector = sa.inspect(connection)
    taken = [table for table in metadata.sorted_tables if inspector.has_table(table.name)]
    # MySQL keeps the tables of a killed migration. The version table comes first, and after this check.
    was_killed = inspector.has_table(_VERSION_TABLE)
    for table in taken:
        if not was_killed or connection.scalar(sa.select(1).select_from(table).limit(1)):
            raise Misconfigured(
                f"it already has a table named {quoted(table.name)}, which Runglass did not create. "
                "Give Runglass a database or a schema of its own"
            )
    for table in taken:
        table.drop(connection)


async def _operate(
    runner: Runner, name: str, work: Work[str | None], timeout_ms: int, mode: Mode = Mode.READ
) -> str | None:
    try:
        return await runner.run(work, RequestBudget(Budget(max_time_ms=timeout_ms)), mode=mode)
    except DeadlineExceeded:
        raise DatabaseUnavailable("it does not answer") from None
    except (Misconfigured, DBAPIError) as error:
        raise unusable(name, str(getattr(error, "orig", error))) from None


def unusable(name: str, reason: str) -> Misconfigured:
    return Misconfigured(f"The database of backend {quoted(name)} cannot be used: {reason}.")
