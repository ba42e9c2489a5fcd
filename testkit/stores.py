"""What the behaviour tests cannot reach through HTTP. Only this module knows the store's own interface."""

import asyncio
import functools
import os
import signal
import threading
from contextlib import ExitStack, aclosing, contextmanager

import pytest
import sqlalchemy as sa
from anyio.from_thread import start_blocking_portal

from runglass.backends.attributes import reprojection
from runglass.backends.dialects import Dialect, dialect_for
from runglass.backends.store import open_store
from runglass.backends.tables import POOL
from runglass.core.access import Grant, Permission
from runglass.core.records import Snapshot
from runglass.core.values import AttributeType
from runglass.gateway import services
from runglass.gateway.settings.deployment import cluster_of
from runglass.sources.event_records import attribute_writes
from testkit.gateways import running_gateway, settings_for

# Registering these leaves no column free, so that later attributes go to the side table.
POOL_FILLERS = {
    f"Filler_{name}": {"text": "keyword", "integer": "int", "double": "double"}[name.split("_")[0]]
    for name in POOL
}


class DirectStore:
    """One namespace of a store of its own, for tests that are not asynchronous."""

    def __init__(self, portal, store, namespace):
        self._call = portal.call
        self._store = store
        self._scope = Grant.for_operator("operator").scope(namespace, Permission.ADMIN)

    def project(self, *records):
        return [outcome.name for outcome in self._call(self._store.project, self._scope, records)]

    def declare(self, key, type):
        """Registers, and leaves the stored values stale."""
        self._call(self._store.catalogue(self._scope).register, key, AttributeType(type))

    def reproject_batch(self, key):
        """Abandons the work after one batch. True once none is left."""

        async def first_step():
            async with aclosing(self._store.catalogue(self._scope).reprojection(key)) as steps:
                return await anext(steps) == 1

        return self._call(first_step)


@contextmanager
def opened(settings, namespace="unused"):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_store(cluster_of(settings))) as store,
    ):
        yield DirectStore(portal, store, namespace)


def snapshot(workflow_id, sequence, observed_at=0, *, attributes=None, fields=None, **members):
    writes = attribute_writes(attributes or {}, sequence)
    return Snapshot(workflow_id, workflow_id, sequence, observed_at, fields or {}, writes, **members)


@contextmanager
def gateway_that_leaves_values_stale(settings):
    with ExitStack() as running:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(services, "run_maintenance", lambda *_: asyncio.sleep(0))
            gateway = running.enter_context(running_gateway(settings))
        yield gateway


def reproject_in_batches_of(monkeypatch, size):
    monkeypatch.setattr(reprojection, "BATCH_SIZE", size)


def die_while_reprojecting(database_url, namespace, key, batch_size):
    """For a process of its own, which is killed with one batch committed and the next one written."""

    written = []

    def die_at_commit(statement, _):
        if statement.startswith("INSERT INTO executions"):
            written.append(statement)
        elif written and statement == "COMMIT":
            os.kill(os.getpid(), signal.SIGKILL)

    reproject_in_batches_of(pytest.MonkeyPatch(), batch_size)
    with opened(settings_for(database_url), namespace) as store:
        store.reproject_batch(key)
        with intercepting(die_at_commit):
            store.reproject_batch(key)


def on_connection(database_url, work):
    """Gives `work` a plain SQLAlchemy connection in autocommit, and returns its result."""

    async def run():
        async with dialect_for(database_url).engine.connect() as connection:
            return await connection.run_sync(work)

    return asyncio.run(run())


@functools.cache
def _interceptors():
    # The listener stays, because SQLAlchemy cannot remove one while other threads run statements.
    interceptors = []

    @sa.event.listens_for(sa.Engine, "before_cursor_execute", retval=True)
    def intercept(connection, cursor, statement, parameters, context, many):
        for interceptor in interceptors.copy():
            if replacement := interceptor(statement, parameters):
                return replacement, ()
        return statement, parameters

    # Most statements go straight to the driver.
    for dialect in Dialect.__subclasses__():

        def fetch(self, driver, statement, parameters, original=dialect.fetch):
            return original(self, driver, *intercept(None, None, statement, parameters, None, False))

        def insert(self, driver, statement, rows, original=dialect.insert):
            if self.engine.name != "postgresql" or self.is_distributed:  # or else it goes through `fetch`
                intercept(None, None, f"INSERT INTO {statement.table.name}", rows, None, True)
            return original(self, driver, statement, rows)

        dialect.fetch, dialect.insert = fetch, insert

    return interceptors


@contextmanager
def intercepting(interceptor):
    """It sees every statement of this process with its parameters, and may return SQL to run instead."""
    _interceptors().append(interceptor)
    try:
        yield
    finally:
        _interceptors().remove(interceptor)


@contextmanager
def intercepting_own_store(interceptor):
    """It sees only the store whose event loop is in this thread. Each gateway has a thread of its own."""
    thread = threading.current_thread()
    with intercepting(lambda *statement: threading.current_thread() is thread and interceptor(*statement)):
        yield


@contextmanager
def statements_on_runs():
    """Collects the statements that touch executions or events."""
    seen = []

    def note(statement, _):
        if ("executions" in statement or "events" in statement) and not statement.startswith("ANALYZE"):
            seen.append(statement)

    with intercepting(note):
        yield seen
