"""Declares the fields that every connection has. A connection's source object is a `Listed`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import msgspec
import strawberry
from strawberry import Parent

from ..core import freshness
from ..core.attributes import KeyReport, merge_reports
from ..core.paging import Node, Page
from .context import Info
from .describe import member
from .freshness import Freshness
from .scalars import Long

NODES = "The items of this page."
EDGES = "The items of this page, each with its cursor."
CURSOR = "Give this as `after` to get the items that follow. Empty when the answer is incomplete."


class Edge(NamedTuple):
    cursor: str
    node: Any


class Listed(msgspec.Struct, Generic[Node], frozen=True):
    page_info: Page[Node]
    count: Callable[[], Awaitable[int]] | None = None

    @property
    def nodes(self) -> Sequence[Node]:
        return self.page_info.nodes

    @property
    def edges(self) -> list[Edge]:
        return [Edge(self.page_info.cursor(index) or "", node) for index, node in enumerate(self.nodes)]

    @property
    def freshness(self) -> freshness.Freshness:
        return self.page_info.freshness


@strawberry.type(description="Where a page stands in its list.")
class PageInfo:
    has_next_page: bool = member("Whether more items follow.")
    has_previous_page: bool = member("Whether more items come before.")
    start_cursor: str | None = member("The previous page's `before`. Null on an empty or incomplete page.")
    end_cursor: str | None = member("The next page's `after`. Null on an empty or incomplete page.")


@strawberry.type(description="Counts an attribute's values that the query could not use, in the namespace.")
class DegradedAttribute:
    key: str = member("The attribute's key.")
    stale_count: Long = member("Executions whose value reprojection has not yet reached.")
    unparseable_count: Long = member("Executions whose value does not suit the registered type.")


@strawberry.type
class Connection:
    page_info: PageInfo = member("Whether there is a next page, and its cursor.")
    freshness: Freshness = member(
        "Whether the answer is complete, and how recent it is. A page that lacks a shard is given only if "
        "this selection would show that, as `complete` does. It is otherwise refused as UNAVAILABLE."
    )


@strawberry.type
class QueryConnection(Connection):
    @strawberry.field(
        description="The attributes that the query uses and that have stale or unparseable values.",
        graphql_type=list[DegradedAttribute] | None,
    )
    @staticmethod
    async def degraded(listed: Parent[Listed[Any]], info: Info) -> list[KeyReport]:
        keys = tuple(listed.page_info.attributes_used)
        names = {shard.namespace for shard in listed.freshness.shards} if keys else ()
        shards = listed.freshness.shards
        reported = {(shard.namespace, shard.backend) for shard in shards if not shard.has_answered}
        reports: list[KeyReport] = []
        for name in names:
            found, counted = await info.context.key_reports(name, keys)
            # The counts may lack only those shards that the answer's own freshness says are missing.
            if any((name, backend) not in reported for backend in counted.missing_shards):
                counted.require_complete()
            # A namespace that lacks the definition has not read its raw values under the others' type.
            reports += (
                each if each.definition else replace(each, stale_count=each.value_count) for each in found
            )
        return [report for report in merge_reports(reports) if report.stale_count or report.unparseable_count]


@strawberry.type
class CountedConnection(QueryConnection):
    @strawberry.field(
        description="How many match, on all pages. Counted only when selected.", graphql_type=Long | None
    )
    @staticmethod
    async def total_count(listed: Parent[Listed[Any]]) -> int | None:
        return None if listed.count is None else await listed.count()
