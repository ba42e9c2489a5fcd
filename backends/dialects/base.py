"""Holds how stores differ. Each database has a subclass, and no other code checks which is in use."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from .hosts import Hosts
from .sql import Columns, Select, SqlDialect


class Watcher(Protocol):
    """A database that runs in this process asks the watcher whether a statement should stop."""

    @property
    def step_budget(self) -> int: ...

    def should_stop(self, steps: int = 0) -> bool: ...


class Insert(NamedTuple):
    """With a `key`, a row that has the same is kept, and gets the new values of `updated`."""

    table: sa.Table
    names: tuple[str, ...]
    key: tuple[str, ...]
    updated: tuple[str, ...]


class Dialect(SqlDialect):
    # What the driver raises when it is called directly.
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    # Whether writers of different namespaces can work at once.
    has_row_locks: ClassVar[bool] = True
    # Whether an update rewrites the index of every column that it sets, even to the value that it had.
    rewrites_set_indexes: ClassVar[bool] = False
    # Whether an empty database is set up on first use, with no `runglass migrate`.
    creates_itself: ClassVar[bool] = False
    # The command that refreshes a table's statistics, if plans rely on them to know a namespace's size.
    analyze: ClassVar[str | None] = None

    def __init__(self, url: sa.URL) -> None:
        self.url = url
        self.writes = True  # if the URL has several hosts, a writer needs a writable one
        self.hosts: Hosts | None = None  # `create_engine` sets this, unless the database is a file
        self.engine = self.create_engine()
        super().__init__(self.engine.dialect)

    @property
    def is_on_this_machine(self) -> bool:
        return self.hosts is None or self.hosts.are_local

    @abstractmethod
    def create_engine(self) -> AsyncEngine: ...

    @abstractmethod
    async def limit(self, connection: AsyncConnection, milliseconds: int, watcher: Watcher) -> None:
        """Has the database itself stop a statement, or a silent writer, that takes longer."""

    @abstractmethod
    async def fetch(self, driver: Any, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        """Runs a compiled statement on the driver's own connection."""

    @abstractmethod
    async def insert(self, driver: Any, statement: Insert, rows: Sequence[tuple[Any, ...]]) -> None:
        """Writes rows in the way that is quickest on this database."""

    @abstractmethod
    async def begin(self, connection: AsyncConnection, writing: bool, watcher: Watcher) -> None:
        """A reader gets one snapshot. A writer sees whatever was committed before it got its lock."""

    @abstractmethod
    async def stop(self, connection: AsyncConnection, task: asyncio.Task[Any]) -> None:
        """Ends the statement that the task is waiting for. The connection is not used again."""

    def is_pooled(self, connection: AsyncConnection) -> bool:
        """Whether a pooler shares the server's session with other clients, so that all work needs `begin`."""
        return False

    def needs_creating(self) -> bool:
        """Whether connecting would make the database. Raises `Misconfigured` if that could not be done."""
        return False

    async def check_server(self, connection: AsyncConnection) -> str | None:
        """Learns what kind of server this is, and returns any reason why it cannot give exact answers."""
        return None

    async def after_migration(self, connection: AsyncConnection) -> None:
        """Prepares the tables after a migration."""

    async def changes_since_analyze(self, connection: AsyncConnection, tables: Sequence[str]) -> int | None:
        """Returns about how many of the tables' rows have changed since `analyze`, if that is known."""
        return None

    async def await_commits(self, connection: AsyncConnection) -> None:
        """Waits until every node of a distributed database shows the commits seen so far."""

    async def commit(self, connection: AsyncConnection, writing: bool) -> None:
        await self.run(connection, "COMMIT")

    async def run(
        self, connection: AsyncConnection, sql: str, parameters: Sequence[Any] = ()
    ) -> Sequence[Sequence[Any]]:
        """Takes a third of the time that a statement does through SQLAlchemy, and raises the same errors."""
        try:
            return await self.fetch(connection.info["driver"], sql, parameters)
        except self.driver_errors as error:
            raise self.wrapped(error) from None

    def packed(self, rows: Select) -> Select:
        """Rewrites a statement that gives many rows into the form that is quickest to read."""
        return rows

    def unpacked(self, rows: Select, columns: Columns) -> Columns:
        """Turns the result of `packed` back into the columns of `rows`."""
        return columns

    def wrapped(self, error: Exception) -> Exception:
        """Gives a driver's error the class that SQLAlchemy would."""
        return DBAPIError.instance(None, None, error, self.driver_errors[0])

    def insert_sql(self, statement: Insert, rows: str, verb: str = "INSERT") -> str:
        """`rows` is a VALUES or SELECT clause."""
        quote = self.sqlalchemy.identifier_preparer.quote
        names, key, updated = ([*map(quote, each)] for each in statement[1:])
        sql = f"{verb} INTO {quote(statement.table.name)} ({', '.join(names)}) {rows}"
        return f"{sql} {self.on_conflict(key, updated or key[:1])}" if key else sql

    def on_conflict(self, key: Sequence[str], updated: Sequence[str]) -> str:
        """Returns the clause that turns an INSERT into an upsert."""
        assignments = ", ".join(f"{name} = excluded.{name}" for name in updated)
        return f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {assignments}"

    async def reuse_plans(self, connection: AsyncConnection, keep: bool) -> None:
        """Chooses whether statements reuse a cached plan, or are planned for their values."""

    async def plan_by_key(self, connection: AsyncConnection, is_by_key: bool) -> None:
        """Tells whether a writer's next statement is one that only inserts, or looks rows up by key."""

    def seeking(
        self,
        key: sa.Column[Any],
        keys: sa.ColumnElement[Any],
        where: sa.ColumnElement[bool],
        index: Sequence[sa.Column[Any]],
    ) -> sa.ColumnElement[bool]:
        """With `has_lateral_arrays`, picks the rows whose key is in an array, through the given index."""
        raise NotImplementedError


def engine_for(url: sa.URL | str, **options: Any) -> AsyncEngine:
    # `Dialect.begin` opens each transaction itself, and the runner has its own pool.
    return create_async_engine(
        url,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        hide_parameters=True,
        poolclass=sa.NullPool,
        **options,
    )
