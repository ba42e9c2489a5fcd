"""Admits requests under their tenants' quotas. A request over a limit is refused at once, not queued."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

from ...backends.connections.request_budget import RequestBudget
from ...core.access import Grant
from ...core.budget import Budget, Meter
from ...core.errors import ResourceExhausted
from .policy import QuotaPolicy, TenantPolicy

BudgetChoice = Callable[[Budget], Budget]  # from a tenant's ceiling to the budget that a request asks for

_DEFAULT_CONCURRENT = 64
_DEFAULT_SUBSCRIPTIONS = 1_000
_DEFAULT_INGESTS = 128
_DEFAULT_INGEST_BYTES = 128 * 2**20
_MOST_INGESTS = 1_024
_WHOLE_SERVER = ""
_SECONDS_BETWEEN_REFUSALS = 0.005
_LONGEST_REFUSAL_SECONDS = 1


def holders_of(grant: Grant) -> list[str]:
    """Work in no namespace, such as listing them, is charged to all who hold the same grants."""
    return [f"holders of {' '.join(sorted(grant.namespaces))}"]


class _Quota(NamedTuple):
    tenant: str
    max_concurrent: int
    max_subscriptions: int
    max_ingests: int
    max_ingest_bytes: int
    ceiling: Budget


class NotAdmitted(ResourceExhausted):
    """`meter` shows that nothing was spent."""

    def __init__(self, message: str, bound: str, budget: Budget) -> None:
        super().__init__(message, bound=bound)
        self.meter = Meter(budget, bound_hit=bound)


@dataclass(slots=True)
class IngestPermit:
    tenant: str
    _most_bytes: int
    _by_tenant: Counter[str]
    _own_bytes: int = 0

    def hold(self, size: int) -> None:
        """Sets the bytes that this request has read and not yet stored. A lone request is never refused."""
        others = self._by_tenant[self.tenant] - self._own_bytes
        if others and size > self._own_bytes and others + size > self._most_bytes:
            raise ResourceExhausted(
                f"This tenant's ingests would hold more than {self._most_bytes:,} bytes that are not stored "
                "yet, its limit. Try again shortly.",
                bound="max_ingest_bytes",
            )
        self._own_bytes, self._by_tenant[self.tenant] = size, others + size
        if not others + size:
            del self._by_tenant[self.tenant]


class Quotas:
    """Counts permits in one process. Callers must authorise first, so that no tenant spends another's."""

    def __init__(self, policy: QuotaPolicy, ceiling: Budget) -> None:
        self._most_at_once = policy.max_concurrent
        built_in = _Quota(
            "", _DEFAULT_CONCURRENT, _DEFAULT_SUBSCRIPTIONS, _DEFAULT_INGESTS, _DEFAULT_INGEST_BYTES, ceiling
        )
        self._default = _quota("", policy.default, built_in)
        self._listed = {
            namespace: _quota(f"tenant:{tenant.tenant}", tenant.policy, self._default)
            for tenant in policy.tenants
            for namespace in tenant.namespaces
        }
        self._cached_terms = lru_cache(maxsize=64)(self._terms_of)
        self._requests: dict[str, int] = {}
        self._subscriptions: dict[str, int] = {}
        self._ingests: dict[str, int] = {}
        self._ingest_bytes = Counter[str]()
        self._next_refusal_at = 0.0

    @property
    def permits_held(self) -> int:
        return self._requests.get(_WHOLE_SERVER, 0)

    def admit(self, namespaces: Iterable[str], wanted: BudgetChoice | None = None) -> RequestBudget:
        """Holds a permit of each tenant until the budget is closed and its work has stopped."""
        names = tuple(namespaces)
        tenant, ceiling, limits = (self._cached_terms if len(names) == 1 else self._terms_of)(names)
        budget = wanted(ceiling) if wanted else ceiling
        if budget is not ceiling:
            budget = budget.within(ceiling)
        release = _take(self._requests, limits, "max_concurrent", "requests running", budget)
        return RequestBudget(budget, tenant, on_settled=release)

    def admit_subscription(self, namespaces: Iterable[str]) -> Callable[[], None]:
        """Counts one more open subscription, and returns the function that releases it."""
        limits = {name: quota.max_subscriptions for name, quota in self._tenants_of(namespaces).items()}
        return _take(
            self._subscriptions, limits, "max_subscriptions", "subscriptions open", self._default.ceiling
        )

    @contextmanager
    def admit_ingest(self, namespace: str) -> Generator["IngestPermit"]:
        quota = self._quota_of(namespace)
        limits = {_WHOLE_SERVER: max(_MOST_INGESTS, quota.max_ingests), quota.tenant: quota.max_ingests}
        release = _take(self._ingests, limits, "max_ingests", "ingests running", quota.ceiling)
        permit = IngestPermit(quota.tenant, quota.max_ingest_bytes, self._ingest_bytes)
        try:
            permit.hold(1)  # a tenant that is at its limit is refused before any of the body is read
            yield permit
        finally:
            permit.hold(0)
            release()

    def delay_of_refusal(self) -> float:
        """Spaces out the refusals of ingests, or clients that retry at once would keep the process busy."""
        now = time.monotonic()
        delay = min(max(0, self._next_refusal_at - now), _LONGEST_REFUSAL_SECONDS)
        self._next_refusal_at = now + delay + _SECONDS_BETWEEN_REFUSALS
        return delay

    def _terms_of(self, namespaces: Iterable[str]) -> tuple[str, Budget, dict[str, int]]:
        """The tenant that a request is charged to, its ceiling, and the limits on requests at once."""
        tenants = self._tenants_of(namespaces)
        ceiling = reduce(Budget.within, [quota.ceiling for quota in tenants.values()])
        limits = {name: quota.max_concurrent for name, quota in tenants.items()}
        return min(tenants), ceiling, {_WHOLE_SERVER: self._most_at_once} | limits

    def _tenants_of(self, namespaces: Iterable[str]) -> dict[str, _Quota]:
        return {each.tenant: each for each in map(self._quota_of, namespaces)}

    def _quota_of(self, namespace: str) -> _Quota:
        return self._listed.get(namespace) or _Quota(namespace, *self._default[1:])


def _quota(tenant: str, policy: TenantPolicy, inherited: _Quota) -> _Quota:
    return _Quota(
        tenant,
        policy.max_concurrent or inherited.max_concurrent,
        policy.max_subscriptions or inherited.max_subscriptions,
        policy.max_ingests or inherited.max_ingests,
        policy.max_ingest_bytes or inherited.max_ingest_bytes,
        policy.budget.over(inherited.ceiling),
    )


def _take(
    held: dict[str, int], limits: dict[str, int], bound: str, doing: str, budget: Budget
) -> Callable[[], None]:
    for name, limit in limits.items():
        if held.get(name, 0) >= limit:
            who = "The server" if name == _WHOLE_SERVER else "This tenant"
            raise NotAdmitted(
                f"{who} already has {limit:,} {doing}, its limit. Try again shortly.", bound, budget
            )
    for name in limits:
        held[name] = held.get(name, 0) + 1

    def release() -> None:
        for name in limits:
            if others := held.pop(name) - 1:
                held[name] = others

    return release
