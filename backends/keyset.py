"""Reads keyset pages: one page, or one for each of many owners, with a single statement."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from ..core.errors import InvalidCursor
from ..core.paging import Page, Paging, Position, Step, fingerprint
from .compiler import Condition, Expression
from .dialects import Dialect
from .transaction import Row, Transaction

Node = TypeVar("Node")
Owner = TypeVar("Owner", bound=Hashable)


class SortKey(NamedTuple):
    value: Expression
    step: Step


@dataclass(frozen=True, slots=True)
class Listing(Generic[Node]):
    """Rows in a total order. `identity` stands for everything that a cursor into them is bound to."""

    identity: bytes
    source: sa.FromClause
    where: Condition
    sort: Sequence[SortKey]
    columns: Sequence[Expression]
    build: Callable[[Sequence[Any]], Node]
    distinct: bool = False
    attributes_used: Sequence[str] = ()
    unfiltered: bool = False

    async def page(self, transaction: Transaction, paging: Paging) -> Page[Node]:
        return await self._page(transaction, self.identity, sa.true(), paging)

    async def pages(
        self, transaction: Transaction, by: Expression, owners: Sequence[Owner], paging: Paging
    ) -> list[Page[Node]]:
        """A page for each owner, of the rows whose value of `by` is that owner."""
        queries = [fingerprint(self.identity, owner) for owner in owners]
        if len(owners) == 1:
            return [await self._page(transaction, queries[0], by == owners[0], paging)]
        if paging.after is not None:
            raise InvalidCursor("A cursor continues one list. Ask for that list alone.", field="after")
        rank = sa.func.row_number().over(partition_by=by, order_by=self._order(transaction.dialect))
        ranked = (
            self._select()
            .add_columns(by.label("owner"), rank.label("place"))
            .where(by.in_(owners))
            .subquery()
        )
        found = await transaction.scan(ranked.select().where(ranked.c.place <= paging.first + 1))
        transaction.allowance.meter.add_rows(len(found))
        rows: defaultdict[Owner, list[Row]] = defaultdict(list)
        for row in sorted(found, key=lambda row: row[-1]):
            rows[row[-2]].append(row)
        return [
            self._assemble(query, rows[owner], paging) for query, owner in zip(queries, owners, strict=True)
        ]

    async def _page(
        self, transaction: Transaction, query: bytes, within: Condition, paging: Paging
    ) -> Page[Node]:
        statement = self._select().where(within).order_by(*self._order(transaction.dialect))
        if paging.after is not None:
            position = paging.after.position_in(query, [key.step for key in self.sort])
            statement = statement.where(_beyond(transaction.dialect, self.sort, position))
        rows = await transaction.scan(statement.limit(paging.first + 1), unfiltered=self.unfiltered)
        transaction.allowance.meter.add_rows(len(rows))
        return self._assemble(query, rows, paging)

    def _select(self) -> sa.Select[*tuple[Any, ...]]:
        position = [key.value.label(f"sort_{index}") for index, key in enumerate(self.sort)]
        statement = sa.select(*position, *self.columns).select_from(self.source).where(self.where)
        return statement.distinct() if self.distinct else statement

    def _order(self, dialect: Dialect) -> list[Expression]:
        return [dialect.sorted(value, step.descending, step.nullable) for value, step in self.sort]

    def _assemble(self, query: bytes, rows: Sequence[Row], paging: Paging) -> Page[Node]:
        start, end = len(self.sort), len(self.sort) + len(self.columns)
        shown = rows[: paging.first]
        return Page(
            [self.build(row[start:end] or row) for row in shown],
            len(rows) > paging.first,
            [tuple(row[:start]) for row in shown],
            [key.step for key in self.sort],
            query,
            paging.now,
            self.attributes_used,
        )


def _beyond(dialect: Dialect, sort: Sequence[SortKey], position: Position) -> Condition:
    value, leading = sort[0]
    if dialect.seeks_by_row_value and all(
        not step.nullable and step.descending == leading.descending for _, step in sort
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
    return (value <= position[0] if leading.descending else value >= position[0]) & sa.or_(*ways)


def _follows(key: SortKey, member: object) -> Condition:
    value, step = key
    if member is None:
        return sa.false() if step.descending else value.is_not(None)
    if not step.descending:
        return value > member
    return (value < member) | value.is_(None) if step.nullable else value < member
