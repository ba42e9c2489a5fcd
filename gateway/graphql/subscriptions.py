"""Runs one subscription, over either a WebSocket or an event stream."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from ...backends.connections.request_budget import RequestBudget
from ...backends.feed.feeds import Feed
from ...core.access import Grant
from ...core.errors import RunglassError, Unauthenticated
from ...schema.context import Context
from ...schema.errors import Json, refusal
from ...schema.operations import Operation
from ...schema.subscriptions import feed_query
from ..http.errors import public_error
from ..quotas.admission import BudgetChoice
from ..services import Services

TOKEN_EXPIRED = "The token has expired."
# A client that has stopped reading gets this long to take its last message.
CLOSE_SECONDS = 1
_LONGEST_SECONDS = 10 * 365 * 86_400


def until_expiry(grant: Grant) -> asyncio.Timeout:
    now = time.time()
    return asyncio.timeout(grant.expires_at and min(grant.expires_at, now + _LONGEST_SECONDS) - now)


@dataclass(frozen=True, slots=True)
class Subscription:
    """Counts against its tenant's `max_subscriptions` until `close` is called."""

    services: Services
    authorization: str | None = field(repr=False)
    grant: Grant
    operation: Operation
    feed: Feed
    new_budget: Callable[[], RequestBudget]
    close: Callable[[], None]

    async def deliver(self, send: Callable[[Json], Awaitable[None]]) -> RunglassError:
        """Sends an answer for each change until something ends the subscription, and returns that."""
        expiry = until_expiry(self.grant)
        try:
            async with expiry, aclosing(self.feed.changes()) as changes:
                while True:
                    change = await anext(changes)
                    await self.services.verifier.verify(self.authorization)  # its key may have been withdrawn
                    with self.new_budget() as request_budget:
                        context = Context(self.services.store, self.grant, request_budget, change.execution)
                        answer = await self.operation.run(context, change)
                    await send(answer)
        except Exception as error:
            return Unauthenticated(TOKEN_EXPIRED) if expiry.expired() else public_error(error)

    def final_message(self, error: RunglassError) -> Json:
        """Includes a cursor, so that even a client that has had no message can resume."""
        answer = refusal(error)
        answer["errors"][0]["extensions"]["cursor"] = self.feed.cursor
        return answer


async def subscribe(
    services: Services,
    authorization: str | None,
    grant: Grant,
    operation: Operation,
    wanted: BudgetChoice | None,
) -> Subscription:
    (namespace,) = operation.authorise(grant)
    query = feed_query(*operation.arguments())
    # A subscription counts against `max_subscriptions`. If its reads took permits too, one change
    # would have hundreds of subscribers refused at once.
    with services.quotas.admit([namespace], wanted) as admitted:
        new_budget = partial(RequestBudget, admitted.meter.budget, admitted.tenant)
    close = services.quotas.admit_subscription([namespace])
    try:
        with new_budget() as request_budget:
            feed = await services.store.feeds.open(grant.scope(namespace), query, request_budget)
    except BaseException:
        close()
        raise
    return Subscription(services, authorization, grant, operation, feed, new_budget, close)
