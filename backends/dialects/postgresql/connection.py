"""Opens a connection to PostgreSQL, and finds out whether a pooler is in between.

A pooler such as PgBouncer may give each transaction another server session, which other clients then get.
So through a pooler, every setting is local to a transaction, and no prepared statement has a name.
"""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import asyncpg  # pyright: ignore[reportMissingTypeStubs]
from cachetools import FIFOCache

from ..urls import Host
from .url import WRITABLE, PostgreSQLUrl

DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_OWN_SETTINGS = {
    "jit": "off",  # compiling cannot be cancelled, and costs more than it saves here
    "array_nulls": "on",  # numbers are sent as the text of an array
}
# A cancel request needs this time to arrive. PgBouncer 1.18 can crash if its sender disconnects early.
_CLOSING_SECONDS = 2


class Connection(asyncpg.Connection):
    is_pooled = False
    _local_settings: str
    _unnamed: FIFOCache[str, Any]

    async def set_up(self, url: PostgreSQLUrl, role: str) -> None:
        """Uses only simple queries, which leave no prepared statement behind."""
        driver: Any = self
        link = driver._transport.get_extra_info("socket")
        if link.family in (socket.AF_INET, socket.AF_INET6):
            for option in url.socket_options:
                link.setsockopt(*option)
        if role != "true" and await driver.execute(f"SELECT WHERE {role}") != "SELECT 1":
            raise ConnectionError("it is not the kind of server that is needed, such as a writable primary")
        # A pooler gives its client a made-up process id, which it uses to route cancel requests.
        is_direct = "false" if url.names_a_pooler else f"pg_backend_pid() = {driver.get_server_pid():d}"
        settings = url.settings | _OWN_SETTINGS
        if await driver.execute(f"{set_config_sql(settings, False)} WHERE {is_direct}") == "SELECT 1":
            return
        self.is_pooled = True
        if settings.get("default_transaction_read_only", "").lower() in ("on", "true", "yes", "1"):
            settings["transaction_read_only"] = "on"  # the default is too late for a transaction under way
        self._local_settings = set_config_sql(settings, True)
        self._unnamed = FIFOCache(100)
        # As with `statement_cache_size=0`: a statement has no name, and is parsed again with each use.
        driver._stmt_cache_enabled = False
        # Before asyncpg looks up a type, it would turn `jit` off for the whole session.
        driver._server_caps = driver._server_caps._replace(jit=False)

    async def begin_pooled(self, begin: str, settings: Mapping[str, str]) -> None:
        """Begins and sets up a transaction in one round trip."""
        driver: Any = self
        try:
            await driver.execute(f"{begin}; {self._local_settings}; {set_config_sql(settings, True)}")
        except DRIVER_ERRORS as error:
            raise ConnectionError(str(error)) from None

    async def copy_rows(self, table: str, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """If the connection is lost, asyncpg goes on waiting for room in the socket, so it is cancelled."""
        driver: Any = self
        copying = asyncio.create_task(driver.copy_records_to_table(table, records=rows, columns=names))

        def stop(_: object) -> None:
            copying.cancel()

        driver.add_termination_listener(stop)
        try:
            await copying
        except (Exception, asyncio.CancelledError):
            if self.is_closed():
                raise ConnectionError("the connection was lost") from None
            raise
        finally:
            driver.remove_termination_listener(stop)

    async def fetch_pooled(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        """Caches the statement's description, which saves a round trip the next time."""
        driver: Any = self
        if (statement := self._unnamed.get(sql)) is None:
            statement = self._unnamed[sql] = await driver.prepare(sql)
        return await statement.fetch(*parameters)


async def connect(url: PostgreSQLUrl, writes: bool) -> Connection:
    *preferred, last = url.roles or (WRITABLE if writes and len(url.hosts) > 1 else ("true",))
    for role in preferred:
        with suppress(OSError):
            return await url.hosts.connect(partial(_connect_to, url, role))
    return await url.hosts.connect(partial(_connect_to, url, last))


async def _connect_to(url: PostgreSQLUrl, role: str, host: Host) -> Connection:
    name, library = host.name, cast(Any, asyncpg)
    if url.hides_host_name and name and not host.is_socket:  # TLS sends no name to an address
        found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        name = [str(address[0]) for *_, address in found]
    connection = await library.connect(
        host=name, port=host.port, timeout=None, connection_class=Connection, **url.arguments
    )
    try:
        await connection.set_up(url, role)
    except BaseException:
        with suppress(Exception):
            await connection.close(timeout=_CLOSING_SECONDS)
        raise
    return connection


def set_config_sql(settings: Mapping[str, str], is_local: bool) -> str:
    calls = [f"set_config({_literal(key)}, {_literal(value)}, {is_local})" for key, value in settings.items()]
    return f"SELECT {', '.join(calls)}"


def _literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
