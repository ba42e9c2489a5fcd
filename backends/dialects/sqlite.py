"""SQLite in WAL mode, through aiosqlite."""

import asyncio
import sqlite3
from collections.abc import Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import aiosqlite
import msgspec
import sqlalchemy as sa
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine
from sqlalchemy.sql import operators

from ...core.errors import Misconfigured
from ...core.slices import in_slices
from .base import Dialect, Insert, Watcher, engine_for
from .sql import MOST_LISTED

PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit survives a power cut
    "cache_size = -32768",
    "wal_autocheckpoint = 16384",  # 64 MiB, so that small commits share a checkpoint
    "journal_size_limit = 67108864",
)
# This is about five milliseconds of work. Each check takes the GIL.
_MOST_STEPS_BETWEEN_CHECKS = 250_000
# SQLite cannot be interrupted while it waits for a lock, so it waits briefly and we ask again.
_BUSY_SECONDS = 0.05
# A statement opens every index and takes the GIL back, so it pays to give it many rows.
_ROWS_A_STATEMENT = 256

# The driver binds these as it would anyway, but in a third of the time that it takes to find no adapter.
# They are no Python functions, so that its thread is not made to give up the GIL half way through a row.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(bytes, bytes)


class _Progress:
    """The progress handler of one connection, which reports to whatever transaction is using it."""

    watcher: Watcher
    steps = 0

    def __call__(self) -> bool:
        return self.watcher.should_stop(self.steps)


async def _connect(database: str, **options: Any) -> aiosqlite.Connection:
    connection = aiosqlite.connect(database, **options)
    thread = connection._thread  # pyright: ignore[reportPrivateUsage]
    thread.daemon = True  # as SQLAlchemy makes it
    try:
        return await connection
    except BaseException:
        # aiosqlite does not wait for it, and it prints a traceback if the event loop closes first.
        thread.join()
        raise


def sqlite_engine(url: sa.URL, **options: Any) -> AsyncEngine:
    return engine_for(url, connect_args={"async_creator_fn": _connect, **options})


class SQLite(Dialect):
    driver_errors = (sqlite3.Error,)
    counts_steps = True
    has_statistics = False
    has_row_locks = False
    rewrites_set_indexes = True
    creates_itself = True

    def create_engine(self) -> AsyncEngine:
        if self.url.host or self.url.query or self.url.database in (None, "", ":memory:"):
            raise Misconfigured("A SQLite URL names a file: sqlite:///relative.db or sqlite:////absolute.db.")
        url = sa.URL.create("sqlite+aiosqlite", database=str(self._file))
        return sqlite_engine(url, timeout=_BUSY_SECONDS, cached_statements=256)

    @property
    def _file(self) -> Path:
        return Path(self.url.database or "").expanduser()

    def needs_creating(self) -> bool:
        if not self._file.parent.is_dir():
            raise Misconfigured(f"there is no folder {self._file.parent}")
        return not self._file.exists()

    async def limit(self, connection: AsyncConnection, milliseconds: int, watcher: Watcher) -> None:
        """SQLite dies with the process, so the progress handler is all that it needs."""
        progress = connection.info.get("progress") or _Progress()
        progress.watcher = watcher
        steps = max(1, min(watcher.step_budget // 100, _MOST_STEPS_BETWEEN_CHECKS))
        if progress.steps != steps:
            await connection.info["driver"].set_progress_handler(progress, steps)
            progress.steps = steps
        if "progress" not in connection.info:
            await connection.info["driver"].create_function(
                "nearest_rank", 3, _nearest_rank, deterministic=True
            )
            for pragma in PRAGMAS:
                await self._retry_while_busy(connection, f"PRAGMA {pragma}", watcher)
            connection.info["progress"] = progress

    async def fetch(self, driver: Any, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        return await driver.execute_fetchall(sql, parameters)

    async def insert(self, driver: Any, statement: Insert, rows: Sequence[tuple[Any, ...]]) -> None:
        # So that few statements are compiled, the last rows are padded, and the limit drops the padding.
        size, width = min(1 << (len(rows) - 1).bit_length(), _ROWS_A_STATEMENT), len(statement.names)

        def sql() -> str:
            values = ", ".join([f"({', '.join('?' * width)})"] * size)
            # An error ends the transaction anyway. OR FAIL spares the journal that would undo a statement.
            return self.insert_sql(statement, f"SELECT * FROM (VALUES {values}) LIMIT ?", "INSERT OR FAIL")

        pieces = in_slices(rows, size)
        padded = [(*chain(*some), *[0] * (width * (size - len(some))), len(some)) for some in pieces]
        await driver.executemany(self.cached_statement((statement, size), sql), padded)

    async def begin(self, connection: AsyncConnection, writing: bool, watcher: Watcher) -> None:
        await self._retry_while_busy(connection, "BEGIN IMMEDIATE" if writing else "BEGIN", watcher)
        if not writing:
            # The first read takes the snapshot, and may have to wait while another process recovers the log.
            await self._retry_while_busy(connection, "PRAGMA schema_version", watcher)

    async def stop(self, connection: AsyncConnection, task: asyncio.Task[Any]) -> None:
        """The progress handler has already seen that the transaction is abandoned."""

    def same_execution(self, one: sa.FromClause, other: sa.FromClause) -> sa.ColumnElement[bool]:
        """SQLite takes a namespace to have ten rows. It would read a covering index of them for each row."""
        same_key = one.c.execution_key == other.c.execution_key
        is_rare = sa.func.likelihood(same_key, sa.literal_column("0.000001"), type_=sa.Boolean)
        return (one.c.namespace_id == other.c.namespace_id) & is_rare.as_comparison(1, 2)

    def unindexed(self, term: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.UnaryExpression[Any](
            sa.Grouping(term), operator=operators.custom_op[Any]("+"), type_=term.type
        )

    def percentile(self, value: sa.ColumnElement[Any], share: Fraction) -> sa.ColumnElement[Any]:
        ranked = sa.func.nearest_rank(sa.func.group_concat(value), share.numerator, share.denominator)
        return sa.case((sa.func.count(value).between(1, MOST_LISTED), ranked))

    def integer_terms(self, value: sa.ColumnElement[Any]) -> list[tuple[sa.ColumnElement[Any], int]]:
        return [(value.bitwise_rshift(32), 2**32), (value.bitwise_and(2**32 - 1), 1)]

    def ends_with(self, text: sa.ColumnElement[Any], suffix: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        return sa.func.substr(text, -sa.func.length(suffix), sa.func.length(suffix)) == suffix

    async def _retry_while_busy(self, connection: AsyncConnection, statement: str, watcher: Watcher) -> None:
        while True:
            try:
                await self.run(connection, statement)
                return
            except OperationalError as error:
                code = getattr(error.orig, "sqlite_errorcode", 0)
                if code & 0xFF != sqlite3.SQLITE_BUSY or watcher.should_stop():
                    raise
                await asyncio.sleep(0.001)


def _nearest_rank(listed: str, numerator: int, denominator: int) -> int:
    values = sorted(msgspec.json.decode(f"[{listed}]", type=list[int]))
    return values[max(0, (len(values) * numerator - 1) // denominator)]
