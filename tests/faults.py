"""Changes a database behind the back of the gateway that serves it."""

import asyncio

import sqlalchemy as sa

from runglass.backends.allowance import Allowance
from runglass.gateway.deployment import backend_of


def execute(settings, sql):
    async def run():
        runner = backend_of(settings).runner
        try:
            await runner.run(lambda work: work.execute(sa.text(sql)), Allowance(30_000), writing=True)
        finally:
            await runner.close()

    asyncio.run(run())
