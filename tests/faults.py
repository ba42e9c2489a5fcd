"""Changes a database behind the back of the gateway that serves it."""

import asyncio

import sqlalchemy as sa

from runglass.backends.running.allowance import Allowance
from runglass.backends.running.transaction import Mode
from runglass.gateway.deployment import cluster_of


def execute(settings, sql):
    async def run():
        backend = cluster_of(settings).backends["main"]
        try:
            allowance = Allowance(backend.own_budget)
            await backend.runner.run(lambda work: work.execute(sa.text(sql)), allowance, mode=Mode.WRITE)
        finally:
            await backend.runner.close()

    asyncio.run(run())
