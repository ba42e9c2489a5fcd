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
from ...core.query import EVERYTHING, reversed_orders
from ..connections.statements import Compiled, Slot, parameter, slot_list
from ..dialects.arrays import as_arrays
from ..dialects.sql import Columns, Select
from .compiler import number
from .keyset import beyond
from .layout import Layout, Listing
from .plans import Form, ListPlan, Probe, Scan, Target
from .storage import STORAGE
from .validation import cache_validation


class Pages(msgspec.Struct, frozen=True):
    """Parameters are the filter's `values`, the owners, the cursor's position and the last sort value."""

    target: Target
    query: CheckedList
    paging: Paging
    listing: Listing
    values: list[Any]

    def page(self, *owner: Hashable) -> ListPlan:
        """If the first key alone is quick to sort by, a probe finds the last value that the page needs."""
        if not self._needs_edge():
            return self._scan(owner, ())
        after = self.paging.after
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

        def choose(found: Columns) -> Scan:
            return self._scan(owner, [last for last in found[0] if last is not None])

        # The replica's is not counted, so that a page costs the same whichever answers it.
        return Probe(edge, values, choose, is_scan=not self.target.dialect.is_columnar)

    def ranked(self, owners: Sequence[Hashable]) -> Scan:
        """Reads the first page of every owner in one statement, which sorts all of their rows."""

        def statement(layout: Layout) -> Select:
            by = self.owner_column
            place = sa.func.row_number().over(partition_by=by, order_by=layout.order)
            ranked = layout.rows().add_columns(by.label("owner"), place.label("place"))
            rows = ranked.where(by.in_(slot_list(by, len(self.values), len(owners)))).subquery()
            *columns, place = rows.c
            return sa.select(*columns).where(place <= self.paging.first + 1).order_by(rows.c.owner, place)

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
            arrays = as_arrays(page.correlate(listed).lateral()).lateral()
            return sa.select(arrays, listed.c.owner).select_from(listed.join(arrays, sa.true()))

        scan = self._prepared("each", [*self.values, tuple(dict.fromkeys(owners))], statement)
        return replace(scan, owners=owners, unfiltered=False)

    @property
    def owner_column(self) -> sa.Column[Any]:
        return STORAGE[self.listing.entity].table.c[(self.listing.relation or Relation.EXECUTION).value]

    def _needs_edge(self) -> bool:
        (first, *others), dialect, by = self.listing.orders, self.target.dialect, self.listing.entity.order_by
        if not dialect.is_columnar:
            return bool(others) and first.subject is by and not dialect.sorts_incrementally
        # DuckDB reads every sort key of every row. A filter would run twice, and a null is below any bound.
        is_plain = self.listing.shape == EVERYTHING and self.paging.after is None
        return is_plain and first.descending and first.subject is not by

    def _scan(self, owner: Sequence[Hashable], edge: Sequence[int]) -> Scan:
        target, after = self.target, self.paging.after
        values = [*self.values, *owner, *(after.position if after else ()), *edge]
        start = len(self.values) + len(owner)

        def statement(layout: Layout) -> Select:
            page = self._of_owner(layout.rows(), owner).order_by(*layout.order)
            if layout.best_index is not None:
                page = target.dialect.force_index(page, layout.best_index)
            if after:
                after.require_shape([key.rule for key in layout.sort])
                slots = [
                    None if member is None else parameter(Slot(start + at), key.value)
                    for at, (key, member) in enumerate(zip(layout.sort, after.position, strict=True))
                ]
                page = page.where(beyond(layout.sort, slots, target.dialect.seeks_by_row_value))
            if edge:
                value, rule = layout.sort[0]
                last = parameter(Slot(len(values) - 1), value)
                page = page.where(value >= last if rule.descending else value <= last)
            size = self.paging.first + 1
            are_few = layout.is_search or (edge and layout.has_few_ties)
            page = target.dialect.limit_of_few(page, size) if are_few else page.limit(size)
            return as_arrays(page.subquery()) if target.dialect.has_lateral_arrays else page

        nulls = after and tuple([member is None for member in after.position])
        scan = self._prepared((nulls, bool(edge)), values, statement, range(start, len(values)))
        query = fingerprint(scan.query, *owner) if self.listing.relation else scan.query
        if after:
            after.position_in(query, scan.rules)
        return replace(scan, query=query)

    def _of_owner(self, rows: Select, owner: Sequence[Hashable]) -> Select:
        if not owner:
            return rows
        return rows.where(self.owner_column == parameter(Slot(len(self.values)), self.owner_column))

    def _prepared(
        self,
        variant: Hashable,
        values: list[Any],
        statement: Callable[[Layout], Select],
        position: range = range(0),
    ) -> Scan:
        """The scan is cached by its shape, and then given this request's values."""
        target, listing, used = self.target, self.listing, self.query.used

        def compile() -> Scan:
            layout = Layout(target, listing)
            own_orders = reversed_orders(listing.orders) if listing.is_backward else listing.orders
            rows, form = statement(layout), Form.ROWS
            if target.dialect.has_lateral_arrays:
                form = Form.ARRAYS
            elif target.is_single_statement and not layout.can_seek:
                rows, form = _padded(rows, layout), Form.PADDED_ROWS
            if target.is_single_statement:
                rows = rows.add_columns(cache_validation(target.shard))
            return Scan(
                Compiled(
                    target.dialect,
                    rows,
                    layout.has_one_plan or (variant == "each" and layout.is_unfiltered),
                    position,
                ),
                [key.rule for key in layout.sort],
                layout.places,
                partial(STORAGE[listing.entity].build, members=listing.members),
                target.identity(used, listing.entity.name, listing.shape, own_orders),
                sorted(used),
                layout.is_unfiltered,
                form,
            )

        scan = target.cached(
            (target.namespaces, listing, self.paging.first, variant, target.is_single_statement),
            values,
            compile,
        )
        return replace(scan, values=values, query=fingerprint(scan.query, self.values))


def _padded(rows: Select, layout: Layout) -> Select:
    page, one = rows.subquery("page"), sa.select(number(1).label("one")).subquery("one")
    by_owner = [page.c.owner] if "owner" in page.c else []
    padded = sa.select(page).select_from(one.outerjoin(page, sa.true()))
    return padded.order_by(*by_owner, *layout.order_of(page))
