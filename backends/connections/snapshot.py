"""What the plan of a read runs on: a store's transaction, or the replica."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

import sqlalchemy as sa

from ..dialects.sql import SqlDialect
from .request_budget import RequestBudget
from .statements import Compiled

Rows = Sequence[Any]  # each is a tuple, or a store's named row
STREAMED_AT_ONCE = 2_000


class Mode(Enum):
    SINGLE_STATEMENT = auto()  # one statement with no BEGIN or COMMIT, and so one round trip
    READ = auto()
    WRITE = auto()


class Snapshot(ABC):
    """All of its statements see the same state."""

    # The replica's may be later than the store's transaction, and know of more attributes with bad values.
    degraded: frozenset[str] = frozenset()

    def __init__(self, sql: SqlDialect, request_budget: RequestBudget, mode: Mode) -> None:
        self.sql = sql
        self.request_budget = request_budget
        self.mode = mode
        self._rows = 0

    @abstractmethod
    async def look_up(self, statement: Compiled, values: Sequence[Any]) -> list[Sequence[Any]]:
        """Runs a compiled statement that does not count in the query's cost."""

    @abstractmethod
    async def stream(self, statement: sa.Select[*tuple[Any, ...]], take: Callable[[Rows], None]) -> None:
        """Scans rows that may be too many to hold at once."""

    async def columns(
        self, statement: Compiled, values: Sequence[Any], unfiltered: bool = False
    ) -> list[Sequence[Any]]:
        """Runs a compiled scan, and gives its result by columns."""
        columns = await self.look_up(statement, values)
        self.count_scan(unfiltered)
        self.count_rows(len(columns[0]))
        return columns

    def count_rows(self, rows: int) -> None:
        self._rows += rows
        self.request_budget.meter.add_rows(rows)

    def uncount_rows(self) -> None:
        """For a read that will be made again."""
        self.count_rows(-self._rows)

    def count_scan(self, unfiltered: bool) -> None:
        # No database tells how many rows a filter passed over.
        self.request_budget.meter.unobserved_attempts += not (unfiltered and self.sql.counts_steps)
