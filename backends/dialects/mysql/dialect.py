"""MySQL and MariaDB, through aiomysql."""

import asyncio
import math
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from fractions import Fraction
from typing import Any, cast

import aiomysql  # pyright: ignore[reportMissingTypeStubs]
import sqlalchemy as sa
from pymysql.constants import CLIENT, CR
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from ....core.errors import TooLarge
from ....core.limits import MAX_VALUE_BYTES
from ..base import Dialect, Insert, Watcher, engine_for
from ..hosts import CONNECT_SECONDS
from ..sql import MOST_LISTED, Columns, Index, Select
from ..tls import Mode
from ..urls import Host
from . import packing
from .literals import MOST_CHARACTERS, value_lists
from .url import MySQLUrl

_SESSION_SETTINGS = (
    "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
    f"max_sort_length = {2 * MAX_VALUE_BYTES}",  # else a sort compares only the start of each value
    "sort_buffer_size = 4194304",  # room for the longest sort keys
    # Each of these reads every match before the first row of a page is known.
    "optimizer_switch = 'materialization=off,index_merge_intersection=off'",
    f"group_concat_max_len = {21 * MOST_LISTED}",  # a 64-bit integer and a comma each
)
_IS_READ_ONLY = "SELECT @@read_only OR @@innodb_read_only"
# A server that takes longer to act on KILL is frozen or overloaded, so the request stops waiting.
_KILL_SECONDS = 1


class _Connection(aiomysql.Connection):
    """Overrides private methods, so pyproject.toml caps the version of aiomysql."""

    requires_tls: bool
    opened_with: dict[str, Any]

    async def _request_authentication(self) -> None:
        # aiomysql would go on in plain text, whatever the URL demands.
        driver: Any = self
        if not driver.server_capabilities & CLIENT.SSL:
            if self.requires_tls:
                raise ssl.SSLError(
                    ssl.SSL_ERROR_SSL, "the URL requires TLS, and the server does not offer it"
                )
            driver._ssl_context = None
            driver.client_flag &= ~CLIENT.SSL
        try:
            await super()._request_authentication()
        except aiomysql.Error:
            self.close()  # aiomysql would leave the socket open until TLS has shut down
            raise

    def _write_bytes(self, data: bytes) -> None:
        # On a socket that was reset, uvloop would raise a RuntimeError, which would look like our bug.
        driver: Any = self
        if driver._writer.transport.is_closing():
            self.close()
            raise aiomysql.OperationalError(CR.CR_SERVER_LOST, "The connection was reset")
        driver._writer.write(data)

    async def ensure_closed(self) -> None:
        with closing(self), suppress(OSError, RuntimeError):  # QUIT cannot be sent on a reset socket
            await super().ensure_closed()

    def close(self) -> None:
        # An orderly close waits for the server, and so would leave the socket open if that is frozen.
        driver: Any = self
        if driver._writer:
            driver._writer.transport.abort()
        super().close()

    async def show_warnings(self) -> None:
        """aiomysql would fetch each warning and print it, values and all."""


async def _open(requires_tls: bool, **arguments: Any) -> _Connection:
    connection: Any = _Connection(**arguments)
    connection.requires_tls = requires_tls
    connection.opened_with = arguments
    try:
        await connection._connect()
    except asyncio.CancelledError:  # aiomysql cleans up only after an `Exception`
        connection.close()
        raise
    return connection


class MySQL(Dialect):
    driver_errors = (aiomysql.Error,)
    seeks_by_row_value = False
    sorts_incrementally = False
    session_settings: Sequence[str] = _SESSION_SETTINGS

    def create_engine(self) -> AsyncEngine:
        self._target = MySQLUrl(self.url)
        self.hosts = self._target.hosts
        arguments = self._target.account | {
            "charset": "utf8mb4",
            "init_command": "SET SESSION " + ", ".join(self.session_settings),
            "async_creator_fn": self._connect,
        }
        return engine_for(sa.URL.create("mysql+aiomysql", database=self.url.database), connect_args=arguments)

    async def _connect(self, **arguments: Any) -> _Connection:
        target, mode = self._target, self._target.mode
        if mode is None:
            mode = Mode.DISABLE if self.is_on_this_machine else Mode.PREFER

        async def attempt(host: Host) -> _Connection:
            connection: Any = await _open(
                mode >= Mode.REQUIRE,
                host=host.name or "localhost",
                port=host.port or 3306,
                unix_socket=host.name if host.is_socket else target.socket,
                ssl=None if mode is Mode.DISABLE else target.context,
                **arguments,
            )
            try:
                must_check = self.writes and len(target.hosts) > 1
                if must_check and (await self.fetch(connection, _IS_READ_ONLY, ()))[0][0]:
                    raise ConnectionError("it is read-only")
            except BaseException:
                connection.close()
                raise
            return connection

        return await target.hosts.connect(attempt)

    async def limit(self, connection: AsyncConnection, milliseconds: int, watcher: Watcher) -> None:
        if connection.info.get("limit") != milliseconds:
            if getattr(connection.dialect, "is_mariadb", False):
                await connection.exec_driver_sql(f"SET SESSION max_statement_time = {milliseconds / 1000:f}")
            else:
                await connection.exec_driver_sql(f"SET SESSION max_execution_time = {milliseconds:d}")
            connection.info["limit"] = milliseconds

    async def fetch(self, driver: Any, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        async with driver.cursor() as cursor:
            await cursor.execute(sql, parameters)
            return await cursor.fetchall()

    async def insert(self, driver: Any, statement: Insert, rows: Sequence[tuple[Any, ...]]) -> None:
        template = self.cached_statement(statement, lambda: self.insert_sql(statement, "VALUES {}"))
        for values in value_lists(statement, rows):
            sql = template.format(values)
            if len(values) > MOST_CHARACTERS:  # the server would hang up, as if it were down
                [(most,)] = await self.fetch(driver, "SELECT @@max_allowed_packet", ())
                if len(sql.encode()) >= most:
                    raise TooLarge(f"A run is larger than the database's max_allowed_packet, {most:,} bytes.")
            await driver.query(sql)

    def packed(self, rows: Select) -> Select:
        return packing.packed(rows)

    def unpacked(self, rows: Select, columns: Columns) -> Columns:
        return packing.unpacked(rows, columns)

    async def begin(self, connection: AsyncConnection, writing: bool, watcher: Watcher) -> None:
        # Under repeatable read, gap locks would let writers of neighbouring namespaces deadlock.
        isolation = "READ COMMITTED" if writing else "REPEATABLE READ"
        # A writer that has gone silent would keep its namespace locked for the default eight hours.
        silence = math.ceil(connection.info["limit"] / 1_000) if writing else "DEFAULT"
        if connection.info.get("session") != (isolation, silence):
            await connection.exec_driver_sql(f"SET SESSION TRANSACTION ISOLATION LEVEL {isolation}")
            await connection.exec_driver_sql(f"SET SESSION wait_timeout = {silence}")
            connection.info["session"] = isolation, silence
        await self.run(connection, "START TRANSACTION" if writing else "START TRANSACTION READ ONLY")

    async def stop(self, connection: AsyncConnection, task: asyncio.Task[Any]) -> None:
        # The server keeps running a statement after its client disconnects, so we send KILL.
        timer = task.get_loop().call_later(_KILL_SECONDS, task.cancel)
        try:
            driver = connection.info["driver"]
            # KILL uses a new connection to the same host, because the pool may have none free.
            async with asyncio.timeout(CONNECT_SECONDS):
                spare: Any = await _open(driver.requires_tls, **driver.opened_with)
                with closing(spare):
                    await spare.query(f"KILL CONNECTION {driver.thread_id():d}")
                    await spare.ensure_closed()
                await asyncio.wait([task])
        finally:
            timer.cancel()
            if not task.cancelling():  # a second cancellation would cut its clean-up short
                task.cancel()

    def without_prefetch(self, short_blob: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        # Despite LIMIT 1, MySQL fetches a batch of rows for each lookup, unless it has to read a BLOB.
        return short_blob.is_(None) | (sa.func.length(short_blob) >= sa.literal_column("0"))

    def force_index(
        self, statement: sa.Select[*tuple[Any, ...]], index: Index, alias: sa.FromClause | None = None
    ) -> sa.Select[*tuple[Any, ...]]:
        # This takes a quarter off a page after a cursor. With USE INDEX, MariaDB would walk to the cursor.
        table = cast(sa.Table, index.table) if alias is None else alias
        name = index.name if isinstance(index, sa.Index) else "PRIMARY"
        return statement.with_hint(table, f"FORCE INDEX ({name})")

    def percentile(self, value: sa.ColumnElement[Any], share: Fraction) -> sa.ColumnElement[Any]:
        count, listed = sa.func.count(value), sa.func.group_concat(value.op("ORDER BY")(value))
        rank = sa.func.greatest(
            1, (count * share.numerator + share.denominator - 1).op("DIV", precedence=8)(share.denominator)
        )
        ranked = sa.func.substring_index(sa.func.substring_index(listed, ",", rank), ",", -1)
        return sa.case((count <= MOST_LISTED, sa.cast(ranked, sa.BigInteger)))

    def on_conflict(self, key: Sequence[str], updated: Sequence[str]) -> str:
        # MariaDB lacks MySQL's newer `AS new` form.
        return "ON DUPLICATE KEY UPDATE " + ", ".join(f"{name} = VALUES({name})" for name in updated)
