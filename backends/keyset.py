"""Reads keyset pages: one page, or one for each of many owners, with a single statement."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from ..core.errors import InvalidCursor
from ..core.paging import Page, Position, decode_cursor, fingerprint
from .compiler import Condition, Expression
from .dialects import Dialect
from .runner import Row, Transaction

Node = TypeVar("Node")
Owner = TypeVar("Owner", bound=Hashable)


class SortKey(NamedTuple):
    value: Expression
    kind: type
    descending: bool = False
    nullable: bool = False


@dataclass(frozen=True, slots=True)
class Listing(Generic[Node]):
    """Rows in a total order. `identity` is everything that a cursor into them is bound to."""

    identity: object
    source: sa.FromClause
    where: Condition
    sort: Sequence[SortKey]
    columns: Sequence[Expression]
    build: Callable[[Sequence[Any]], Node]
    distinct: bool = False

    async def page(self, transaction: Transaction, first: int, after: str | None) -> Page[Node]:
        return await self._page(transaction, fingerprint(self.identity), sa.true(), first, after)

    async def pages(
        self, transaction: Transaction, by: Expression, owners: Sequence[Owner], first: int, after: str | None
    ) -> list[Page[Node]]:
        """A page for each owner, of the rows whose value of `by` is that owner."""
        identity = fingerprint(self.identity)
        queries = [fingerprint(identity, owner) for owner in owners]
        if len(owners) == 1:
            return [await self._page(transaction, queries[0], by == owners[0], first, after)]
        if after is not None:
            raise InvalidCursor("A cursor continues one list. Ask for that list alone.", field="after")
        rank = sa.func.row_number().over(partition_by=by, order_by=self._order(transaction.dialect))
        ranked = (
            self._select()
            .add_columns(by.label("owner"), rank.label("place"))
            .where(by.in_(owners))
            .subquery()
        )
        rows: defaultdict[Owner, list[Row]] = defaultdict(list)
        for row in await transaction.fetch(ranked.select().where(ranked.c.place <= first + 1)):
            rows[row[-2]].append(row)
        return [
            self._assemble(query, sorted(rows[owner], key=lambda row: row[-1]), first)
            for query, owner in zip(queries, owners, strict=True)
        ]

    async def _page(
        self, transaction: Transaction, query: bytes, within: Condition, first: int, after: str | None
    ) -> Page[Node]:
        statement = self._select().where(within).order_by(*self._order(transaction.dialect)).limit(first + 1)
        if after is not None:
            position = decode_cursor(query, after, [(key.kind, key.nullable) for key in self.sort])
            statement = statement.where(_beyond(transaction.dialect, self.sort, position))
        return self._assemble(query, await transaction.fetch(statement), first)

    def _select(self) -> sa.Select[*tuple[Any, ...]]:
        position = [key.value.label(f"sort_{index}") for index, key in enumerate(self.sort)]
        statement = sa.select(*position, *self.columns).select_from(self.source).where(self.where)
        return statement.distinct() if self.distinct else statement

    def _order(self, dialect: Dialect) -> list[Expression]:
        return [dialect.sorted(key.value, key.descending, key.nullable) for key in self.sort]

    def _assemble(self, query: bytes, rows: Sequence[Row], first: int) -> Page[Node]:
        start, end = len(self.sort), len(self.sort) + len(self.columns)
        shown = rows[:first]
        nodes = [self.build(row[start:end] or row) for row in shown]
        return Page(nodes, len(rows) > first, [tuple(row[:start]) for row in shown], query)


def _beyond(dialect: Dialect, sort: Sequence[SortKey], position: Position) -> Condition:
    leading = sort[0]
    if dialect.seeks_by_row_value and all(
        not key.nullable and key.descending == leading.descending for key in sort
    ):
        values = sa.tuple_(*(key.value for key in sort))
        return values < position if leading.descending else values > position
    ways: list[Condition] = []
    tied: list[Condition] = []
    for key, member in zip(sort, position, strict=True):
        ways.append(sa.and_(*tied, _follows(key, member)))
        tied.append(key.value == member)
    if leading.nullable or len(sort) == 1:
        return sa.or_(*ways)
    # This repeats what the alternatives imply, in a form that an index can seek.
    return (leading.value <= position[0] if leading.descending else leading.value >= position[0]) & sa.or_(
        *ways
    )


def _follows(key: SortKey, member: object) -> Condition:
    if member is None:
        return sa.false() if key.descending else key.value.is_not(None)
    if not key.descending:
        return key.value > member
    return (key.value < member) | key.value.is_(None) if key.nullable else key.value < member
