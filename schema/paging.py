"""What every connection has. A connection's source object is a `Listed`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import strawberry

from ..core.paging import Node, Page
from .describe import member

NODES = "The items of this page."
EDGES = "The items of this page, each with its cursor."
CURSOR = "Give this as `after` to get the items that follow."


class Edge(NamedTuple):
    cursor: str
    node: Any


@strawberry.type(description="Where a page stands in its list.")
class PageInfo:
    has_next_page: bool = member("Whether more items follow.")
    end_cursor: str | None = member("Give this as `after` for the next page. Null on an empty page.")


@strawberry.type(description="Whether every store that holds the namespace answered.")
class Freshness:
    complete: bool = member("False when part of the data could not be read.")
    missing_shards: list[str] = member("The stores that did not answer.")


@dataclass(frozen=True, slots=True)
class Listed(Generic[Node]):
    page_info: Page[Node]
    count: Callable[[], Awaitable[int]] | None = None

    @property
    def nodes(self) -> Sequence[Node]:
        return self.page_info.nodes

    @property
    def edges(self) -> list[Edge]:
        return [Edge(self.page_info.cursor(index), node) for index, node in enumerate(self.nodes)]

    @property
    def freshness(self) -> Freshness:
        # A namespace lives in one store, and a page exists only if that store answered.
        return Freshness(complete=True, missing_shards=[])


@strawberry.type
class Connection:
    page_info: PageInfo = member("Whether there is a next page, and its cursor.")
    freshness: Freshness = member("Whether the answer is whole.")
