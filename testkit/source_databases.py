"""An engine's database for a test to fill, and a follower of it that the test takes a step at a time."""

import asyncio
import secrets
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import sqlalchemy as sa
from anyio.from_thread import start_blocking_portal

from runglass.backends.dialects import dialect_for
from runglass.backends.store import open_store
from runglass.core.access import Grant, Permission
from runglass.gateway.settings.deployment import cluster_of
from runglass.sources.following import Phase
from runglass.sources.following.polling import Checkpoint
from runglass.sources.following.registry import configured_sources
from runglass.sources.following.runner import Runner
from runglass.sources.following.store import FollowerStore
from testkit import docs

PLANTED = "planted-payload-hunter2"
READER_PASSWORD = "planted-password-swordfish"


class EngineDatabase:
    """Writes as the engine would. `reader_url` may read only what the docs grant."""

    def __init__(self, portal, connection, kind, url, reader):
        self._portal, self._connection, self.kind, self._reader = portal, connection, kind, reader
        self.session_zone = "DEFAULT"  # on MySQL
        self.url = self.reader_url = url
        if kind != "sqlite":
            as_reader = sa.make_url(url).set(username=reader, password=READER_PASSWORD)
            self.reader_url = as_reader.render_as_string(hide_password=False)

    def run(self, *statements):
        """Runs the statements in one transaction, and returns the rows of the last."""

        def work(connection):
            if self.kind in ("mysql", "mariadb"):
                connection.exec_driver_sql(f"SET time_zone = {self.session_zone}")
            connection.exec_driver_sql("BEGIN")
            if self.kind == "postgresql":  # the server may be Citus, whose workers do not know the reader
                connection.exec_driver_sql("SET LOCAL citus.enable_ddl_propagation = off")
            for statement in statements:
                result = connection.execute(sa.text(statement) if isinstance(statement, str) else statement)
            rows = result.all() if result.returns_rows else None
            connection.exec_driver_sql("COMMIT")
            return rows

        return self.call(work)

    def call(self, work):
        return self._portal.call(self._connection.run_sync, work)

    def for_reader(self, statement):
        self.run(statement.replace("runglass_reader", self._reader))

    def grant_as_documented(self, table):
        (grants,) = [block.text for block in docs.blocks("sql") if table in block.text]
        grants = grants.replace("runglass_reader", self._reader)
        if self.kind != "sqlite":
            grants = grants if self.kind == "postgresql" else grants.replace(" key,", " `key`,")
            self.run(*grants.split(";")[:-1])


@contextmanager
def engine_database(server):
    reader = f"reader_{secrets.token_hex(6)}"
    if server.kind != "sqlite":
        password = "PASSWORD" if server.kind == "postgresql" else "IDENTIFIED BY"
        server.query(f"CREATE USER {reader} {password} '{READER_PASSWORD}'")
    try:
        with (
            server.database() as url,
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(dialect_for(url).engine.connect()) as connection,
        ):
            yield EngineDatabase(portal, connection, server.kind, url, reader)
    finally:
        if server.kind != "sqlite":
            server.query(f"DROP USER {reader}")


class Following:
    """Each call is a restart: nothing lasts between them but the store and the checkpoint's JSON."""

    def __init__(self, tenant, **keys):
        self.tenant = tenant
        self.checkpoint = Checkpoint()
        (self._source,) = configured_sources({"engine": {"namespace": tenant.namespace, **keys}})

    def step(self):
        return self._with_follower(lambda follower: follower.poll())

    def poll(self):
        """Polls until caught up, without the reconciliation that would hide what polling misses."""

        async def work(follower):
            while (await follower.poll()).phase is not Phase.CAUGHT_UP:
                pass

        self._with_follower(work)

    def reconcile(self):
        async def work(follower):
            while await follower.reconcile():
                pass

        self._with_follower(work)

    def once(self):
        """Follows as `runglass follow --once` does."""
        self._with_store(lambda store: Runner(store, self._source).run(once=True))

    def runs(self, fields):
        nodes = self.tenant.query(f"{{ executions(first: 100) {{ nodes {{ id: executionId {fields} }} }} }}")
        return {node.pop("id"): node for node in nodes["executions"]["nodes"]}

    def values(self, field):
        return {id: run[field] for id, run in self.runs(field).items()}

    def store_dump(self):
        path = Path(sa.make_url(self.tenant.gateway.settings.backends["main"].url).database)
        with closing(sqlite3.connect(path)) as connection:
            tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return repr([connection.execute(f'SELECT * FROM "{name}"').fetchall() for (name,) in tables])

    def _with_follower(self, work):
        async def connected(store):
            scope = Grant.for_operator("follower").scope(self.tenant.namespace, Permission.ADMIN)
            checkpoint = msgspec.json.decode(msgspec.json.encode(self.checkpoint), type=Checkpoint)
            follower = self._source.engine(self._source.settings, checkpoint, FollowerStore(store, scope))
            async with follower.connected():
                result = await work(follower)
            self.checkpoint = follower.checkpoint
            return result

        return self._with_store(connected)

    def _with_store(self, work):
        async def opened():
            async with asyncio.timeout(60), open_store(cluster_of(self.tenant.gateway.settings)) as store:
                return await work(store)

        return asyncio.run(opened())
