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

from .. import migrations
from ..core.budget import Budget
from ..core.errors import DeadlineExceeded, Misconfigured, quoted
from .running.allowance import Allowance
from .running.runner import DatabaseUnavailable, Runner, Work
from .running.transaction import Mode, Transaction

_ALEMBIC = threading.Lock()  # it keeps the migration in progress in module globals
_CHECK_MS = 10_000
_MIGRATION_MS = 24 * 60 * 60 * 1_000


def alembic_config(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(migrations.__file__).parent).replace("%", "%%"))
    return config


@cache
def _revisions() -> list[str]:
    """Newest first."""
    return [script.revision for script in ScriptDirectory.from_config(alembic_config()).walk_revisions()]


async def require_current(runner: Runner, name: str) -> None:
    revision = await _operate(runner, name, _revision, _CHECK_MS)
    if revision is None and runner.dialect.creates_itself:
        await migrate(runner, name)
    elif revision != _revisions()[0]:
        state = "has no Runglass tables" if revision is None else "is behind this release of Runglass"
        raise Misconfigured(f"The database of backend {quoted(name)} {state}. Run `runglass migrate`.")


async def migrate(runner: Runner, name: str) -> str | None:
    """The revision reached, or None when there was nothing to do."""

    async def upgrade(transaction: Transaction) -> str | None:
        connection, is_behind = transaction.live_connection(), await _revision(transaction) != _revisions()[0]
        if is_behind:
            while not _ALEMBIC.acquire(blocking=False):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            try:
                await connection.run_sync(lambda sync: command.upgrade(alembic_config(sync), "head"))
            finally:
                _ALEMBIC.release()
        await transaction.dialect.arrange(connection)
        return _revisions()[0] if is_behind else None

    return await _operate(runner, name, upgrade, _MIGRATION_MS, Mode.WRITE)


async def _revision(transaction: Transaction) -> str | None:
    connection = transaction.live_connection()
    if fault := await transaction.dialect.examine(connection):
        raise Misconfigured(fault)
    revision = await connection.run_sync(lambda sync: MigrationContext.configure(sync).get_current_revision())
    if revision is not None and revision not in _revisions():
        raise Misconfigured(
            f"its schema is at revision {quoted(revision)}, which is ahead of this release. "
            "Upgrade Runglass (`pip install --upgrade …`), then run `runglass migrate`"
        )
    return revision


async def _operate(
    runner: Runner, name: str, work: Work[str | None], timeout_ms: int, mode: Mode = Mode.READ
) -> str | None:
    try:
        return await runner.run(work, Allowance(Budget(max_time_ms=timeout_ms)), mode=mode)
    except DeadlineExceeded:
        raise DatabaseUnavailable("it does not answer") from None
    except (Misconfigured, DBAPIError) as error:
        raise unusable(name, str(getattr(error, "orig", error))) from None


def unusable(name: str, reason: str) -> Misconfigured:
    return Misconfigured(f"The database of backend {quoted(name)} cannot be used: {reason}.")
