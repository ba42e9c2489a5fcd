"""What differs between databases. Each has one subclass, and nothing else asks which one it is."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

CONNECT_SECONDS = 10


class Watcher(Protocol):
    """For a database that runs in this process, and so can ask whether to go on."""

    @property
    def step_budget(self) -> int: ...

    def should_stop(self, steps: int = 0) -> bool: ...


class Dialect(ABC):
    # Whether it reports its steps to the watcher.
    counts_steps: ClassVar[bool] = False
    # Whether `(a, b) < (x, y)` seeks in an index.
    seeks_by_row_value: ClassVar[bool] = True
    # Whether writers of different namespaces can work at once.
    has_row_locks: ClassVar[bool] = True
    # Whether an empty database is set up on first use, with no `runglass migrate`.
    creates_itself: ClassVar[bool] = False

    def __init__(self, url: sa.URL, pool_size: int) -> None:
        self.url = url
        self.engine = self.create_engine(pool_size=pool_size, max_overflow=0, pool_timeout=None)

    @abstractmethod
    def create_engine(self, **pooling: Any) -> AsyncEngine: ...

    @abstractmethod
    async def limit_statements(self, connection: AsyncConnection, milliseconds: int) -> None:
        """Has the database itself stop any statement that runs longer, even if this process dies."""

    @abstractmethod
    async def begin(self, connection: AsyncConnection, writing: bool, watcher: Watcher) -> None:
        """A reader gets one snapshot. A writer sees whatever was committed before it got its lock."""

    @abstractmethod
    async def stop(self, connection: AsyncConnection, task: asyncio.Task[Any]) -> None:
        """Ends the statement that the task is waiting for. The connection is not used again."""

    async def fault(self, connection: AsyncConnection) -> str | None:
        """Why this database cannot give exact answers, if there is a reason."""
        return None

    def on_conflict(self, key: Sequence[str], updated: Sequence[str]) -> str:
        """The clause that turns an INSERT into an upsert."""
        assignments = ", ".join(f"{name} = excluded.{name}" for name in updated)
        return f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {assignments}"

    def contains(self, text: sa.ColumnElement[Any], part: str) -> sa.ColumnElement[bool]:
        return sa.func.instr(text, sa.literal(part, text.type)) > 0

    @abstractmethod
    def ends_with(self, text: sa.ColumnElement[Any], suffix: str) -> sa.ColumnElement[bool]: ...

    def integer_terms(self, value: sa.ColumnElement[Any]) -> list[tuple[sa.ColumnElement[Any], int]]:
        """Terms whose sums cannot overflow, each with the weight that it has in the value."""
        return [(value, 1)]

    def sorted(self, value: sa.ColumnElement[Any], descending: bool, nullable: bool) -> sa.ColumnElement[Any]:
        """Nulls come first ascending and last descending."""
        return value.desc() if descending else value.asc()

    async def close(self) -> None:
        await self.engine.dispose()


def engine_for(url: sa.URL | str, **options: Any) -> AsyncEngine:
    # The drivers are left in autocommit because `Dialect.begin` opens each transaction itself.
    return create_async_engine(
        url, isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True, hide_parameters=True, **options
    )
