"""PostgreSQL, through asyncpg."""

import asyncio
import re
from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import Any

import msgspec
import sqlalchemy as sa
from cachetools import LRUCache
from sqlalchemy.exc import IntegrityError, OperationalError, ProgrammingError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from ..arrays import as_arrays, from_arrays
from ..base import Dialect, Insert, Watcher, engine_for
from ..sql import PLAIN_TEXT, Columns, Select, fraction_just_below
from . import citus, lookups
from .connection import DRIVER_ERRORS, connect, set_config_sql
from .url import PostgreSQLUrl

_FEWEST_COPIED = 150
_REPEATS = 2
_MOST_RECENT = 64  # asyncpg keeps 100 prepared statements for each connection
_ERRORS_BY_CLASS = {"23": IntegrityError, "42": ProgrammingError}  # the first two characters of a SQLSTATE
# A crash or a failover resets the counts, and the times with them.
_CHANGES_SINCE_ANALYZE = sa.text(
    "SELECT sum(n_mod_since_analyze)::bigint FROM pg_stat_user_tables "
    "WHERE relid = ANY(CAST(:tables AS text[])::regclass[]) "
    "HAVING every(coalesce(last_analyze, last_autoanalyze) IS NOT NULL)"
)


def _timeouts(milliseconds: int) -> dict[str, str]:
    return dict.fromkeys(("statement_timeout", "idle_in_transaction_session_timeout"), str(milliseconds))


def _array_text(numbers: Sequence[float | None]) -> str:
    """Given a sequence, asyncpg would ask of each number whether it is a nested array."""
    return f"{{{msgspec.json.encode(numbers)[1:-1].decode()}}}"


class PostgreSQL(Dialect):
    driver_errors = DRIVER_ERRORS
    analyze = "ANALYZE (SKIP_LOCKED)"
    has_percentile_function = True
    reads_exact_types = True

    def create_engine(self) -> AsyncEngine:
        self._recent = LRUCache[Hashable, int | tuple[str, list[Any]]](_MOST_RECENT)
        self._target = PostgreSQLUrl(self.url)
        self.hosts = self._target.hosts
        arguments = {"async_creator_fn": lambda: connect(self._target, self.writes)}
        return engine_for("postgresql+asyncpg://", connect_args=arguments)

    def is_pooled(self, connection: AsyncConnection) -> bool:
        return connection.info["driver"].is_pooled

    async def limit(self, connection: AsyncConnection, milliseconds: int, watcher: Watcher) -> None:
        if connection.info.get("limit") != milliseconds:
            if not self.is_pooled(connection):  # there, `begin` sets them for each transaction
                await connection.exec_driver_sql(set_config_sql(_timeouts(milliseconds), False))
            connection.info["limit"] = milliseconds

    async def fetch(self, driver: Any, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        if driver.is_pooled:
            return await driver.fetch_pooled(sql, parameters)
        return await driver.fetch(sql, *parameters)

    async def insert(self, driver: Any, statement: Insert, rows: Sequence[tuple[Any, ...]]) -> None:
        """COPY is quicker for many rows, but it cannot upsert. Otherwise each column goes as one array."""
        if len(rows) >= _FEWEST_COPIED and not (statement.key or driver.is_pooled or self.is_distributed):
            await driver.copy_rows(statement.table.name, statement.names, rows)
            return

        def compile() -> tuple[str, list[bool]]:
            types = [statement.table.c[name].type for name in statement.names]
            # A type's collation is the column's affair, and cannot stand in a cast.
            names = [type.compile(self.sqlalchemy).partition(" COLLATE")[0] for type in types]
            if self.is_distributed:  # Citus routes each row by its values
                casts = (f"${at}::{name}" for at, name in enumerate(names, start=1))
                return self.insert_sql(statement, f"VALUES ({', '.join(casts)})"), []
            as_text = [type.python_type in (int, float, bool) for type in types]
            arrays = (f"unnest(${at + 1}{'::text' * as_text[at]}::{name}[])" for at, name in enumerate(names))
            return self.insert_sql(statement, f"SELECT {', '.join(arrays)}"), as_text

        sql, as_text = self.cached_statement(statement, compile)
        if self.is_distributed:
            await driver.executemany(sql, rows)
        else:
            columns = zip(zip(*rows, strict=True), as_text, strict=True)
            await self.fetch(
                driver, sql, [_array_text(each) if is_text else each for each, is_text in columns]
            )

    def packed(self, rows: Select) -> Select:
        """While rows stream in, the server and the reader each hold a core. With arrays they take turns."""
        return as_arrays(rows.subquery())

    def unpacked(self, rows: Select, columns: Columns) -> Columns:
        return from_arrays(columns)

    def wrapped(self, error: Exception) -> Exception:
        kind = _ERRORS_BY_CLASS.get(str(getattr(error, "sqlstate", ""))[:2], OperationalError)
        return kind(None, None, error)

    async def begin(self, connection: AsyncConnection, writing: bool, watcher: Watcher) -> None:
        begin = "BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if writing else "REPEATABLE READ READ ONLY")
        if self.is_pooled(connection):
            settings = _timeouts(connection.info["limit"]) | {"plan_cache_mode": "force_custom_plan"}
            await connection.info["driver"].begin_pooled(begin, settings)
            connection.info["by_key"] = False
            return
        if writing and not self.is_distributed:
            await self._execute(connection, f"{begin}; {lookups.BY_KEY}")
            connection.info["by_key"] = True
            return
        # The best plan for a search depends on its values, and PostgreSQL settles on one after five runs.
        await self.reuse_plans(connection, False)
        await self.run(connection, begin)

    async def stop(self, connection: AsyncConnection, task: asyncio.Task[Any]) -> None:
        task.cancel()  # asyncpg passes it on to the server, unless a second cancellation interrupts that

    async def after_migration(self, connection: AsyncConnection) -> None:
        await citus.distribute(connection)

    async def changes_since_analyze(self, connection: AsyncConnection, tables: Sequence[str]) -> int | None:
        if self.is_distributed:  # only the workers count them
            return None
        return await connection.scalar(_CHANGES_SINCE_ANALYZE, {"tables": tables})

    async def await_commits(self, connection: AsyncConnection) -> None:
        if self.is_distributed:
            await connection.exec_driver_sql(citus.AWAIT_COMMITS)

    async def commit(self, connection: AsyncConnection, writing: bool) -> None:
        if writing and self.is_distributed:
            await connection.exec_driver_sql(citus.ANNOUNCE_COMMIT)
        await super().commit(connection, writing)

    async def check_server(self, connection: AsyncConnection) -> str | None:
        self.is_distributed = await citus.distributed_tables(connection) is not None
        if await connection.scalar(sa.text("SELECT current_schema()")) is None:
            return (
                "no schema on its search path exists and is open to this account; use CREATE SCHEMA or GRANT"
            )
        encoding = await connection.scalar(sa.text("SHOW server_encoding"))
        return None if encoding == "UTF8" else f"its encoding is {encoding}; create it with ENCODING 'UTF8'"

    async def reuse_plans(self, connection: AsyncConnection, keep: bool) -> None:
        if connection.info.get("keeps_plans") is not keep and not self.is_pooled(connection):
            mode = "force_generic_plan" if keep else "force_custom_plan"
            await self.run(connection, f"SET plan_cache_mode = {mode}")
            connection.info["keeps_plans"] = keep

    async def plan_by_key(self, connection: AsyncConnection, is_by_key: bool) -> None:
        if not self.is_distributed and connection.info.get("by_key") is not is_by_key:
            await self._execute(connection, lookups.BY_KEY if is_by_key else lookups.BY_VALUES)
            connection.info["by_key"] = is_by_key

    def seeking(
        self,
        key: sa.Column[Any],
        keys: sa.ColumnElement[Any],
        where: sa.ColumnElement[bool],
        index: Sequence[sa.Column[Any]],
    ) -> sa.ColumnElement[bool]:
        return lookups.seeking(key, keys, where, index)

    async def _execute(self, connection: AsyncConnection, statements: str) -> None:
        try:
            await connection.info["driver"].execute(statements)
        except DRIVER_ERRORS as error:
            raise self.wrapped(error) from None

    def for_cached_plan(self, sql: str, parameters: list[Any]) -> tuple[str, list[Any]]:
        """Writes the constants in, so that a cached plan suits them. Planning is half the work of a page."""
        numbers: dict[int, int] = {}

        def written(placeholder: re.Match[str]) -> str:
            value = parameters[index := int(placeholder[1]) - 1]
            if type(value) is int:
                return f"({value})"
            if isinstance(value, str) and PLAIN_TEXT.fullmatch(value):
                return f"'{value}'"
            return f"${numbers.setdefault(index, len(numbers) + 1)}"

        return re.sub(r"\$(\d+)", written, sql), [parameters[index] for index in numbers]

    def for_repeated_request(self, sql: str, parameters: list[Any]) -> tuple[str, list[Any]]:
        """A dashboard asks the same again and again. With the values written in,
        the server keeps the plan."""
        key = (sql, *parameters)
        known = self._recent.get(key, 0)
        if isinstance(known, tuple):
            return known
        self._recent[key] = known + 1 if known < _REPEATS else self.for_cached_plan(sql, parameters)
        return sql, parameters

    @property
    def has_lateral_arrays(self) -> bool:
        return not self.is_distributed

    def contains(self, text: sa.ColumnElement[Any], part: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        return sa.func.strpos(text, part) > 0

    def percentile(self, value: sa.ColumnElement[Any], share: Fraction) -> sa.ColumnElement[Any]:
        return sa.func.percentile_disc(sa.literal(fraction_just_below(share), sa.Double)).within_group(value)

    def sorted(self, value: sa.ColumnElement[Any], descending: bool, nullable: bool) -> sa.ColumnElement[Any]:
        if not nullable:  # saying where nulls go would stop it from using an index
            return super().sorted(value, descending, nullable)
        return value.desc().nulls_last() if descending else value.asc().nulls_first()
