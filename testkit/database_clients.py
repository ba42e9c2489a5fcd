"""Clients of running database servers, which make and drop databases as the administrator."""

import asyncio
import os
import secrets
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import asyncpg
import pymysql


class SQLiteServer:
    kind = "sqlite"
    version = sqlite3.sqlite_version

    def __init__(self, parent=None):
        self._parent = parent

    @contextmanager
    def database(self):
        with scratch_folder(self._parent) as folder:
            yield f"sqlite:///{folder / 'runglass.db'}"


class NetworkServer:
    def __init__(self, kind, url):
        self.kind = kind
        self.url = url
        self.version = self.query(self.VERSION_QUERY)[0][0].split()[0].split("-")[0]

    @contextmanager
    def database(self):
        """Yields the URL of a new, empty database, and drops it afterwards."""
        name = f"runglass_test_{secrets.token_hex(6)}"
        self.query(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(self.url)._replace(path=f"/{name}").geturl()
        finally:
            self._drop(name)


class PostgresServer(NetworkServer):
    VERSION_QUERY = "SHOW server_version"

    def query(self, sql):
        """Runs one statement as the administrator, outside the test databases."""

        async def fetch():
            # A refusal over TLS, from a server that is starting, would leave its socket to outlive the loop.
            tls = None if "sslmode" in self.url else "allow"
            connection = await asyncpg.connect(self.url, timeout=10, statement_cache_size=0, ssl=tls)
            try:
                return [tuple(row) for row in await connection.fetch(sql)]
            finally:
                await connection.close()

        # The caller's thread may be running an event loop already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, fetch()).result()

    @contextmanager
    def database(self):
        """RUNGLASS_TEST_CITUS_WORKER_URLS makes the server named for PostgreSQL a Citus coordinator."""
        is_named = self.url == named_url(self.kind)
        worker_urls = os.environ.get("RUNGLASS_TEST_CITUS_WORKER_URLS", "").split() if is_named else []
        with ExitStack() as made:
            url = made.enter_context(super().database())
            if worker_urls:
                name, coordinator, address = (
                    urlsplit(url).path[1:],
                    PostgresServer(self.kind, url),
                    urlsplit(url),
                )
                coordinator.query("CREATE EXTENSION citus")
                coordinator.query(f"SELECT citus_set_coordinator_host('{address.hostname}', {address.port})")
                for worker_url in worker_urls:
                    worker, address = PostgresServer(self.kind, worker_url), urlsplit(worker_url)
                    worker.query(f"CREATE DATABASE {name}")
                    made.callback(worker._drop, name)
                    PostgresServer(self.kind, address._replace(path=f"/{name}").geturl()).query(
                        "CREATE EXTENSION citus"
                    )
                    coordinator.query(f"SELECT citus_add_node('{address.hostname}', {address.port})")
            yield url

    def _drop(self, name):
        self.query(f"DROP DATABASE {name} WITH (FORCE)")


class MySQLServer(NetworkServer):
    VERSION_QUERY = "SELECT VERSION()"

    def query(self, sql):
        """Runs one statement as the administrator, outside the test databases."""
        url = urlsplit(self.url)
        account = {"user": unquote(url.username or "root"), "password": unquote(url.password or "")}
        with (
            pymysql.connect(host=url.hostname, port=url.port or 3306, autocommit=True, **account) as link,
            link.cursor() as cursor,
        ):
            cursor.execute(sql)
            return list(cursor.fetchall())

    def _drop(self, name):
        # A transaction that a failed test left open would block the drop for ever.
        for (thread,) in self.query(f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"):
            with suppress(pymysql.OperationalError):
                self.query(f"KILL {thread}")
        self.query(f"DROP DATABASE {name}")


def named_url(kind):
    return os.environ.get(f"RUNGLASS_TEST_{kind.upper()}_URL")


@contextmanager
def scratch_folder(parent):
    with tempfile.TemporaryDirectory(prefix="runglass-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)
