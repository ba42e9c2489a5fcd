"""Builds the statements that read keyset pages: one page, or one for each of many owners."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ...core.check import CheckedList
from ...core.entities import Relation
from ...core.paging import Paging, fingerprint
from ...core.query import reversed_orders
from ..connections.statements import Compiled, Slot, parameter, slot_list
from ..tables import namespaces
from .compiler import Expression
from .keyset import beyond
from .layout import Layout, Listing
from .plans import ListPlan, Probe, Scan, Target
from .storage import STORAGE

Select = sa.Select[*tuple[Any, ...]]

# A single-statement read selects these after its own columns.
VALIDATION_COLUMNS = list(namespaces.c["last_position", "projected_at", "commit_token", "commit_number"])


class Pages(msgspec.Struct, frozen=True):
    """Parameters are the filter's `values`, the owners, the cursor's position and the last sort value."""

    target: Target
    query: CheckedList
    paging: Paging
    listing: Listing
    values: list[Any]

    def page(self, *owner: Hashable) -> ListPlan:
        """If an index gives only the first sort key, a probe finds the last value that the page needs."""
        orders, after = self.listing.orders, self.paging.after
        is_partly_sorted = len(orders) > 1 and orders[0].subject is self.listing.entity.order_by
        if not is_partly_sorted or self.target.dialect.sorts_incrementally:
            return self._scan(owner, ())
        # A cursor that does not fit is refused along with the page itself.
        reached = [each for each in after.position[:1] if type(each) is int] if after else []
        values = [*self.values, *owner, *reached]

        def statement(layout: Layout) -> Select:
            first = layout.sort[0]
            rows = layout.select(first.value)
            if reached:
                rows = rows.where(beyond([first], [parameter(Slot(len(values) - 1), first.value)], False))
            return self._of_owner(rows, owner).order_by(layout.order[0]).offset(self.paging.first).limit(1)

        edge = self._prepared(("edge", len(reached)), values, statement).statement
        return Probe(edge, values, lambda found: self._scan(owner, found[0]), is_scan=True)

    def ranked(self, owners: Sequence[Hashable]) -> Scan:
        """Reads the first page of every owner in one statement, which sorts all of their rows."""

        def statement(layout: Layout) -> Select:
            by = self.owner_column
            place = sa.func.row_number().over(partition_by=by, order_by=layout.order)
            ranked = layout.rows().add_columns(by.label("owner"), place.label("place"))
            rows = ranked.where(by.in_(slot_list(by, len(self.values), len(owners)))).subquery()
            return self._validated(rows.select().where(rows.c.place <= self.paging.first + 1))

        scan = self._prepared(("ranked", len(owners)), [*self.values, *owners], statement)
        return replace(scan, owners=owners, unfiltered=False)

    def each(self, owners: Sequence[Hashable]) -> Scan:
        """Reads the first page of every owner in one statement, which seeks to each."""

        def statement(layout: Layout) -> Select:
            by = self.owner_column
            listed = (
                sa.func.unnest(sa.literal(Slot(len(self.values)), sa.ARRAY(by.type)))
                .table_valued("owner")
                .render_derived("owners")
            )
            page = (
                layout.rows().where(by == listed.c.owner).order_by(*layout.order).limit(self.paging.first + 1)
            )
            rows = page.correlate(listed).lateral()
            # A window over the page, and not over the table, lets the sort stop at the limit.
            order = [
                self.target.dialect.sorted(key, rule.descending, rule.nullable)
                for key, (_, rule) in zip(rows.c, layout.sort, strict=False)
            ]
            ranked = sa.select(rows, sa.func.row_number().over(order_by=order).label("place")).lateral()
            *columns, place = ranked.c
            return self._validated(
                sa.select(*columns, listed.c.owner, place).select_from(listed.join(ranked, sa.true()))
            )

        scan = self._prepared("each", [*self.values, tuple(dict.fromkeys(owners))], statement)
        return replace(scan, owners=owners, unfiltered=False)

    @property
    def owner_column(self) -> sa.Column[Any]:
        return STORAGE[self.listing.entity].table.c[(self.listing.relation or Relation.EXECUTION).value]

    def _scan(self, owner: Sequence[Hashable], edge: Sequence[int]) -> Scan:
        target, after = self.target, self.paging.after
        values = [*self.values, *owner, *(after.position if after else ()), *edge]

        def statement(layout: Layout) -> Select:
            page = self._of_owner(layout.rows(), owner).order_by(*layout.order).limit(self.paging.first + 1)
            if layout.best_index is not None:
                page = target.dialect.force_index(page, layout.best_index)
            if after:
                after.require_shape([key.rule for key in layout.sort])
                start = len(self.values) + len(owner)
                slots = [
                    None if member is None else parameter(Slot(start + at), key.value)
                    for at, (key, member) in enumerate(zip(layout.sort, after.position, strict=True))
                ]
                page = page.where(beyond(layout.sort, slots, target.dialect.seeks_by_row_value))
            if edge:
                value, rule = layout.sort[0]
                last = parameter(Slot(len(values) - 1), value)
                page = page.where(value >= last if rule.descending else value <= last)
            return self._validated(page)

        nulls = after and tuple([member is None for member in after.position])
        scan = self._prepared((nulls, bool(edge)), values, statement)
        query = fingerprint(scan.query, *owner) if self.listing.relation else scan.query
        if after:
            after.position_in(query, scan.rules)
        return replace(scan, query=query)

    def _validated(self, rows: Select) -> Select:
        return rows.add_columns(*_cache_validation(self.target)) if self.target.is_single_statement else rows

    def _of_owner(self, rows: Select, owner: Sequence[Hashable]) -> Select:
        if not owner:
            return rows
        return rows.where(self.owner_column == parameter(Slot(len(self.values)), self.owner_column))

    def _prepared(self, variant: Hashable, values: list[Any], statement: Callable[[Layout], Select]) -> Scan:
        """The scan is cached by its shape, and then given this request's values."""
        target, listing, used = self.target, self.listing, self.query.used

        def validation() -> Compiled:
            return Compiled(target.dialect, sa.select(*_cache_validation(target)), has_one_plan=True)

        def compile() -> Scan:
            layout = Layout(target, listing)
            own_orders = reversed_orders(listing.orders) if listing.is_backward else listing.orders
            may_search_long = target.is_single_statement and not layout.can_seek
            return Scan(
                Compiled(
                    target.dialect,
                    statement(layout),
                    layout.has_one_plan or (variant == "each" and layout.is_unfiltered),
                ),
                [key.rule for key in layout.sort],
                partial(STORAGE[listing.entity].build, members=listing.members),
                target.identity(used, listing.entity.name, listing.shape, own_orders),
                sorted(used),
                layout.is_unfiltered,
                target.cached("validation", (), validation) if may_search_long else None,
            )

        scan = target.cached(
            (target.namespaces, listing, self.paging.first, variant, target.is_single_statement),
            values,
            compile,
        )
        return replace(scan, values=values, query=fingerprint(scan.query, self.values))


def _cache_validation(target: Target) -> list[Expression]:
    """These are null unless the shard's row still agrees with the cached copy that the plan was made from."""
    unchanged = sa.and_(
        namespaces.c.id == target.shard.id,
        namespaces.c.registry_token == target.shard.registry_token,
        namespaces.c.state == str(target.shard.state),
    )
    return [sa.select(column).where(unchanged).scalar_subquery() for column in VALIDATION_COLUMNS]
