"""Reads an engine's database in short, read-only transactions, and changes nothing about it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.exc import ProgrammingError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from ...backends.allowance import Allowance
from ...backends.dialects import Dialect, dialect_for
from ...backends.dialects.base import Watcher, engine_for
from ...backends.dialects.mysql import MySQL
from ...backends.dialects.sqlite import SQLite
from ...backends.runner import Result, Runner, Work
from ...backends.transaction import Row
from ...core import instants
from ...core.budget import Budget
from ...core.errors import DeadlineExceeded, Unavailable
from ..following import SourceFailure

log = logging.getLogger(__name__)

# An open transaction holds up the engine's schema changes, and its writers queue behind those.
_TRANSACTION_SECONDS = 10
_STEPS_BETWEEN_CHECKS = 50_000
_UNREADABLE = "The engine's database is down, or lacks a table or grant. The follower's log has the reason."


class _ReadOnlySQLite(SQLite):
    """Neither creates the file nor changes its journal mode."""

    def create_engine(self) -> AsyncEngine:
        file = Path(self.url.database or "").expanduser().absolute()
        url = sa.URL.create("sqlite+aiosqlite", database=file.as_uri(), query={"mode": "ro", "uri": "true"})
        return engine_for(url, connect_args={"timeout": _TRANSACTION_SECONDS / 2})

    async def limit(self, connection: AsyncConnection, milliseconds: int, watcher: Watcher) -> None:
        driver = connection.info["driver"]
        driver.text_factory = partial(str, errors="replace")  # SQLite stores any bytes as text
        await driver.set_progress_handler(watcher.should_stop, _STEPS_BETWEEN_CHECKS)


class _MySQLInUtc(MySQL):
    """A TIMESTAMP is shown in the connection's zone. A store's session settings are not wanted here."""

    def create_engine(self) -> AsyncEngine:
        def set_zone(*, cparams: dict[str, object], **_: object) -> None:
            cparams["init_command"] = "SET SESSION time_zone = '+00:00'"

        engine = super().create_engine()
        event.listen(engine.sync_engine, "do_connect", set_zone, named=True)
        return engine


_FOR_SOURCES: dict[type[Dialect], type[Dialect]] = {SQLite: _ReadOnlySQLite, MySQL: _MySQLInUtc}


def source_dialect(url: str) -> Dialect:
    """Checks the URL, and does not connect."""
    usual = dialect_for(url)
    return _FOR_SOURCES.get(type(usual), type(usual))(usual.url)


class SourceDatabase:
    def __init__(self, url: str) -> None:
        self._runner = Runner(source_dialect(url), pool_size=1)

    async def read(self, work: Work[Result]) -> Result:
        """The work sees one snapshot. It must not wait for anything else, such as our store."""
        try:
            return await self._runner.run(work, Allowance(Budget(max_time_ms=_TRANSACTION_SECONDS * 1_000)))
        except ProgrammingError as error:
            log.warning("The engine's database refused a statement: %r", str(error.orig))
            raise SourceFailure(_UNREADABLE) from None
        except Unavailable:
            raise SourceFailure(_UNREADABLE) from None
        except DeadlineExceeded:
            raise SourceFailure(
                f"The engine's database did not answer within {_TRANSACTION_SECONDS} seconds. "
                "If that goes on, lower the source's page_size."
            ) from None

    async def fetch(self, statement: sa.Executable) -> Sequence[Row]:
        return await self.read(lambda transaction: transaction.fetch(statement))

    async def now(self) -> int:
        """By the database's clock, which is nearer the engine's than ours is."""
        ((moment,),) = await self.fetch(sa.select(sa.func.current_timestamp()))
        return _in_utc(moment)

    async def close(self) -> None:
        await self._runner.close()


def instant_of(value: object) -> int | None:
    """SQLite's times are text. One with no zone is in UTC, and one that makes no sense is missing."""
    if isinstance(value, datetime):
        return _in_utc(value)
    with suppress(ValueError):
        return instants.parse_instant(value) if isinstance(value, str) else None
    return None


def _in_utc(moment: datetime) -> int:
    return instants.from_datetime(moment.replace(tzinfo=moment.tzinfo or UTC))
