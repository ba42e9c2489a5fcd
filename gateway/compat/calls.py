"""Authenticates a shim's request, and admits it under its tenant's quotas."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from starlette.requests import Request

from ...backends.attributes.catalogue import Catalogue
from ...backends.connections.request_budget import RequestBudget
from ...backends.read.reader import Reader
from ...backends.source_states import source_reports
from ...backends.store import Store
from ...core.access import Grant, Scope
from ...core.errors import RunglassError, Unavailable
from ...core.freshness import Freshness
from ...core.paging import Node, Page
from ...core.query import ListQuery
from ..quotas.admission import BudgetChoice, NotAdmitted, holders_of
from ..services import services_of

# A shim that gathers pages in memory charges each row to the budget at this estimated size.
_BYTES_PER_ROW = 1_024


@dataclass(frozen=True, slots=True)
class Call:
    """A request that may use one namespace, and holds a permit."""

    request: Request
    scope: Scope
    request_budget: RequestBudget

    @property
    def store(self) -> Store:
        return services_of(self.request).store

    @property
    def reader(self) -> Reader:
        return self.store.reader(self.scope, self.request_budget)

    @property
    def catalogue(self) -> Catalogue:
        return self.store.catalogue(self.scope, self.request_budget)

    async def whole_page(self, query: ListQuery[Node]) -> Page[Node]:
        """Fails if a shard is missing. It is for protocols that cannot mark an answer as partial."""
        page = await self.reader.page(query)
        page.freshness.require_complete()
        return page

    async def is_copying(self, answer: Freshness) -> bool:
        """Whether the namespace's source has runs to copy, which only an otherwise complete answer asks."""
        if not answer.complete:
            return False
        with suppress(Unavailable):  # the answer itself may not have needed the first shard
            reports = await source_reports(self.store.cluster, self.scope, self.request_budget)
            return any(each.lacks_data(with_histories=False) for each in reports)
        return False

    def require_room_for(self, rows: int) -> None:
        self.request_budget.meter.require("max_state_bytes", rows * _BYTES_PER_ROW)


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated request. `default_budget` chooses its budget, given the tenant's ceiling."""

    request: Request
    grant: Grant
    default_budget: BudgetChoice | None = None

    @classmethod
    async def of(cls, request: Request, default_budget: BudgetChoice | None = None) -> Self:
        return cls(request, await services_of(request).authenticate(request), default_budget)

    @contextmanager
    def admitted(self, scope: Scope, budget: BudgetChoice | None = None) -> Generator[Call]:
        with self._permit([scope.namespace], budget) as request_budget:
            yield Call(self.request, scope, request_budget)

    async def namespaces(self, charged_to: Iterable[str]) -> list[str]:
        """Lists the granted namespaces that exist, under the quotas of those in `charged_to`."""
        with self._permit(charged_to) as request_budget:
            return await services_of(self.request).store.namespaces(self.grant, request_budget)

    @contextmanager
    def _permit(
        self, namespaces: Iterable[str], budget: BudgetChoice | None = None
    ) -> Generator[RequestBudget]:
        """Adds what was spent to the details of any error, as `cost`."""
        admitted = None
        try:
            admitted = services_of(self.request).quotas.admit(
                list(namespaces) or holders_of(self.grant), budget or self.default_budget
            )
            with admitted:
                yield admitted
        except RunglassError as error:
            if metered := error if isinstance(error, NotAdmitted) else admitted:
                error.details["cost"] = metered.meter.report()
            raise
