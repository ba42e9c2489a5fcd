"""How many aggregates one tenant runs at once, alone and beside another."""

import asyncio
import os

import pytest

from runglass.backends.connections import activity
from runglass.backends.connections.aggregate_limiter import AggregateLimiter
from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.connections.runner import Runner
from runglass.backends.dialects import dialect_for
from runglass.core.budget import Budget
from runglass.core.errors import DeadlineExceeded

HERE, ELSEWHERE = "postgresql://127.0.0.1/runs", "postgresql://db.example/runs"


def limiter_for(url, readers, pool_size=32):
    limiter = AggregateLimiter([Runner(dialect_for(url), pool_size)], activity.Activity())
    for tenant in readers:
        limiter._activity.note(tenant)
    return limiter


def most_at_once(limiter):
    running, seen = set(), []

    async def aggregate(number):
        async with limiter.acquire(RequestBudget(Budget(), "shop")):
            running.add(number)
            await asyncio.sleep(0)
            seen.append(len(running))
            running.remove(number)

    async def flood():
        await asyncio.gather(*map(aggregate, range(12)))

    asyncio.run(flood())
    assert len(seen) == 12
    return max(seen)


@pytest.mark.parametrize(
    ("url", "cores", "readers", "expected"),
    [
        (HERE, 2, ["shop", "shop"], 4),
        (HERE, 2, ["shop", "", "shop"], 4),
        (HERE, 2, ["bank", "shop"], 1),
        (HERE, 1, ["bank", "shop"], 1),
        (HERE, 6, ["shop", "bank"], 3),
        (HERE, 8, ["shop", "bank"], 4),
        (HERE, 64, ["shop", "bank"], 4),
        (ELSEWHERE, 2, ["bank", "shop"], 4),
    ],
)
def test_a_tenant_leaves_half_of_the_cores_while_others_are_active(
    monkeypatch, url, cores, readers, expected
):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    assert most_at_once(limiter_for(url, readers)) == expected


def test_a_tenant_gets_the_cores_back_when_the_others_are_idle(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(activity, "ACTIVE_SECONDS", 0)
    assert most_at_once(limiter_for(HERE, ["bank", "shop"])) == 4


def test_a_wait_that_outlasts_its_deadline_holds_no_permit(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    limiter = limiter_for(HERE, ["bank", "shop"], pool_size=16)

    async def wait_in_vain():
        async with limiter.acquire(RequestBudget(Budget(), "shop")):
            with pytest.raises(DeadlineExceeded):
                async with limiter.acquire(RequestBudget(Budget(max_time_ms=1), "shop")):
                    pass
            async with limiter.acquire(RequestBudget(Budget(max_time_ms=5_000), "bank")):
                entered = ["bank"]
            monkeypatch.setattr(activity, "ACTIVE_SECONDS", 0)
            limiter._activity.note("bank")
            async with limiter.acquire(RequestBudget(Budget(max_time_ms=5_000), "shop")):
                return [*entered, "shop"]

    assert asyncio.run(wait_in_vain()) == ["bank", "shop"]
