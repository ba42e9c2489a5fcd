"""A firewall or a load balancer may reset a pooled connection, where a server would close it."""

import asyncio
import socket
import struct
from contextlib import asynccontextmanager, suppress

import asyncpg
import pytest
import sqlalchemy as sa
import uvloop

from runglass.backends.connections.bulk import insert
from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.connections.runner import Runner
from runglass.backends.connections.snapshot import Mode
from runglass.backends.dialects import dialect_for
from runglass.core.budget import Budget
from runglass.core.errors import Unavailable


@asynccontextmanager
async def relayed(url):
    """The URL through a relay, and a function that resets the relay's clients."""
    clients = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()

    async def serve(from_client, to_client):
        clients.append(to_client)
        from_server, to_server = await asyncio.open_connection(url.host, url.port)
        await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))

    async def reset():
        while clients:
            client = clients.pop()
            without_lingering = struct.pack("ii", 1, 0)
            client.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, without_lingering)
            client.transport.abort()
        await asyncio.sleep(0.1)

    async with await asyncio.start_server(serve, "127.0.0.1") as relay:
        yield url.set(port=relay.sockets[0].getsockname()[1]).render_as_string(hide_password=False), reset


def test_a_reset_connection_is_replaced_silently_and_closed(server, empty_database_url, caplog):
    if server.kind == "sqlite":
        pytest.skip("SQLite has no connection to reset")

    async def run():
        async with relayed(sa.make_url(empty_database_url)) as (url, reset):
            runner = Runner(dialect_for(url), pool_size=1)
            try:
                for mode in (Mode.READ, Mode.READ, Mode.WRITE):
                    one = runner.run(
                        lambda each: each.scalar(sa.select(1)), RequestBudget(Budget()), mode=mode
                    )
                    assert await one == 1
                    await reset()
            finally:
                await runner.close()

    uvloop.run(run())  # the server's loop, which refuses a write to a reset socket in a way of its own

    assert not caplog.records


def test_a_large_insert_fails_as_soon_as_its_connection_is_lost(server, empty_database_url):
    if server.kind != "postgresql":
        pytest.skip("Only PostgreSQL is sent rows as a stream")
    notes = sa.Table("notes", sa.MetaData(), sa.Column("id", sa.Integer), sa.Column("text", sa.Text))
    waiting = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"

    async def write(transaction):
        rows = [{"id": 1, "text": "x" * 100_000}] * 500  # more than the sockets' buffers hold
        await insert(transaction, notes, rows)

    async def main():
        runner, other = Runner(dialect_for(empty_database_url), 1), await asyncpg.connect(empty_database_url)
        try:
            await other.execute(
                "CREATE TABLE IF NOT EXISTS notes (text text, id int CHECK (pg_advisory_lock(1) NOTNULL));"
                "SELECT pg_advisory_lock(1)"  # so that the server stops reading at the first row
            )
            budget = RequestBudget(Budget(max_time_ms=20_000))
            writing = asyncio.create_task(runner.run(write, budget, mode=Mode.WRITE))
            while not await other.fetch(f"SELECT pg_terminate_backend(pid) {waiting}"):
                await asyncio.sleep(0.01)
            with pytest.raises(Unavailable):
                await writing
        finally:
            await other.close()
            await runner.close()

    uvloop.run(main())
    asyncio.run(main())
