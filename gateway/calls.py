"""A REST request that has been let into one namespace, and holds a permit."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.requests import Request

from ..backends.catalogue import Catalogue
from ..backends.reading.reader import Reader
from ..backends.running.allowance import Allowance
from ..core.access import Scope
from ..core.model import Execution
from ..core.paging import Page
from ..core.query import ExecutionQuery
from .services import services_of

# Estimates what a row takes to hold, for a shim that gathers pages under the budget.
_BYTES_PER_ROW = 1_024


@dataclass(frozen=True, slots=True)
class Call:
    request: Request
    scope: Scope
    allowance: Allowance

    @property
    def reader(self) -> Reader:
        return services_of(self.request).store.reader(self.scope, self.allowance)

    @property
    def catalogue(self) -> Catalogue:
        return services_of(self.request).store.catalogue(self.scope, self.allowance)

    async def whole_page(self, query: ExecutionQuery) -> Page[Execution]:
        """For a protocol that has no way to say that a shard is missing."""
        page = await self.reader.executions(query)
        page.freshness.require_complete()
        return page

    def require_room_for(self, rows: int) -> None:
        self.allowance.meter.require("max_state_bytes", rows * _BYTES_PER_ROW)


@contextmanager
def admitted(request: Request, scope: Scope) -> Generator[Call]:
    with services_of(request).quotas.admit([scope.namespace]) as allowance:
        yield Call(request, scope, allowance)
