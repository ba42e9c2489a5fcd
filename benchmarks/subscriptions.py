"""The time from a write at one gateway process to its receipt by every subscriber of another.

The clock starts just before the write is sent, so the figures include the commit itself.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

import orjson
from websockets.asyncio.client import ClientConnection, connect

from testkit.figures import ROUNDS, Figure, Measured, Spread, check_equal, percentile

from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Client, gateway
from .realistic import SEED, Run

_CHANGES = (
    "subscription { executionChanges { cursor node { "
    "id: executionId workflowId workflowType status startedAt } } }"
)
_TIMEOUT_SECONDS = 30


def subscriptions(bench: Bench) -> Measured:
    url, subscribers = bench.create("live"), bench.dataset.scaled(500, least=5)
    first, warming, *runs = bench.dataset.newest[: 2 + ROUNDS * bench.dataset.scaled(5)]
    with gateway(url) as reader, gateway(url) as writer:
        _write(writer, first)
        delays = asyncio.run(_delays(reader, writer, subscribers, [warming, *runs]))[1:]
    bench.drop("live")
    rounds = [[delay for change in delays[start::ROUNDS] for delay in change] for start in range(ROUNDS)]

    def spread(rank: int) -> Spread:
        """The middle figure is over every receipt, so that a slow round cannot hide."""
        each = Spread.of([percentile(round, rank) for round in rounds])
        overall = Spread.of([percentile([delay for round in rounds for delay in round], rank)])
        return Spread(overall.median, each.low, each.high)

    work = f"From a write to {subscribers} subscribers"
    p99 = Figure(f"{work}, p99", "ms", spread(99), target=("at most", 250))
    return Measured([Figure(f"{work}, p50", "ms", spread(50)), p99])


def _write(writer: Client, run: Run) -> float:
    began = time.perf_counter()
    writer.post(f"/ingest/{NAMESPACE}", run.summary())
    return began


async def _delays(reader: Client, writer: Client, subscribers: int, runs: Sequence[Run]) -> list[list[float]]:
    rng, delays = random.Random(SEED), []
    async with AsyncExitStack() as stack:
        sockets = [await _subscribe(stack, reader) for _ in range(subscribers)]
        for run in runs:
            receipts = asyncio.gather(*(_receipt(socket, run) for socket in sockets))
            await asyncio.sleep(rng.uniform(0.05, 0.25))  # out of step with the gateway's polling
            began = await asyncio.to_thread(_write, writer, run)
            delays.append([(at - began) * 1_000 for at in await asyncio.wait_for(receipts, _TIMEOUT_SECONDS)])
    return delays


async def _subscribe(stack: AsyncExitStack, reader: Client) -> ClientConnection:
    address = f"ws://127.0.0.1:{reader.port}/graphql"
    socket = await stack.enter_async_context(
        connect(address, subprotocols=["graphql-transport-ws"], proxy=None)
    )
    for message in (
        {"type": "connection_init", "payload": {"Authorization": reader.authorization}},
        {"type": "subscribe", "id": "1", "payload": {"query": _CHANGES}},
        {"type": "ping"},  # answered once the subscription is in place
    ):
        await socket.send(orjson.dumps(message), text=True)
    for expected in ("connection_ack", "pong"):
        check_equal("Subscribing", orjson.loads(await socket.recv())["type"], expected)
    return socket


async def _receipt(socket: ClientConnection, run: Run) -> float:
    message = await socket.recv()
    at = time.perf_counter()
    node = orjson.loads(message)["payload"]["data"]["executionChanges"]["node"]
    check_equal("A change", node["id"], run.id)
    return at
