"""Dialects for an engine's own database, which is only read and must be left as it is."""

from functools import partial
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from . import dialect_for
from .base import Dialect, Watcher
from .mysql.dialect import MySQL
from .sqlite import SQLite, sqlite_engine

_BUSY_SECONDS = 5
_STEPS_BETWEEN_CHECKS = 50_000


class _ReadOnlySQLite(SQLite):
    """Neither creates the file nor changes its journal mode."""

    def create_engine(self) -> AsyncEngine:
        file = Path(self.url.database or "").expanduser().absolute()
        url = sa.URL.create("sqlite+aiosqlite", database=file.as_uri(), query={"mode": "ro", "uri": "true"})
        return sqlite_engine(url, timeout=_BUSY_SECONDS)

    async def limit(self, connection: AsyncConnection, milliseconds: int, watcher: Watcher) -> None:
        driver = connection.info["driver"]
        driver.text_factory = partial(str, errors="replace")  # SQLite stores any bytes as text
        await driver.set_progress_handler(watcher.should_stop, _STEPS_BETWEEN_CHECKS)


class _MySQLInUtc(MySQL):
    """A TIMESTAMP is shown in the connection's zone. A store's session settings are not wanted here."""

    session_settings = ("time_zone = '+00:00'",)


_FOR_SOURCES: dict[type[Dialect], type[Dialect]] = {SQLite: _ReadOnlySQLite, MySQL: _MySQLInUtc}


def source_dialect(url: str) -> Dialect:
    """Checks the URL, and does not connect."""
    usual = dialect_for(url)
    dialect = _FOR_SOURCES.get(type(usual), type(usual))(usual.url)
    dialect.writes = False
    return dialect
