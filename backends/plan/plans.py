"""What a plan is made of, and the shard that it is made for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Generic, TypeVar

import msgspec

from ...core.attributes import Definition
from ...core.columnar import Columnar
from ...core.entities import Entity
from ...core.paging import SortRule, fingerprint
from ...core.query import Filter
from ..connections.statements import Compiled
from ..dialects.sql import Columns, SqlDialect
from ..sharding.stored_shard import StoredShard
from .compiler import Compiler, Condition
from .storage import STORAGE

Result = TypeVar("Result")

_MOST_VALUES_CACHED = 128  # a longer list of values rarely comes again at the same length


class Target(msgspec.Struct, frozen=True):
    dialect: SqlDialect
    shard: StoredShard
    namespaces: tuple[str, ...]  # all that the answer spans
    is_single_statement: bool = False  # if so, `shard` comes from a cache, and the page must validate it

    def cached(self, shape: Hashable, values: Sequence[Any], compile: Callable[[], Result]) -> Result:
        """`shape` must hold all that the statement depends on, except the shard and the slots' values."""
        if len(values) > _MOST_VALUES_CACHED:
            return compile()
        return self.dialect.cached_statement((self.shard.cache_key, shape), compile)

    def matching(self, entity: Entity[object], where: Filter) -> tuple[Compiler, Condition]:
        """A compiler for the entity's table, and the condition that picks this shard's matching rows."""
        if STORAGE[entity].distinct:
            raise TypeError(f"The {entity} have no table of their own, so they can only be listed.")
        compiler = Compiler(self.dialect, self.shard, STORAGE[entity].table)
        return compiler, self.shard.owns(compiler.table) & compiler.condition(where)

    def identity(self, used: Mapping[str, Definition], *query: object) -> bytes:
        """A cursor is bound to this. It ignores attribute versions if the query spans namespaces."""
        is_alone = len(self.namespaces) == 1
        types = sorted((key, each.type, each.version if is_alone else 0) for key, each in used.items())
        return fingerprint(self.namespaces, types, query)


class Probe(msgspec.Struct, Generic[Result], frozen=True):
    """A choice that depends on the data. `choose` takes the statement's result and returns the plan."""

    statement: Compiled
    values: Sequence[Any]
    choose: Callable[[Columns], Result]
    is_scan: bool = False  # if so, it counts in the query's cost, and must share a snapshot with the plan


class Form(Enum):
    """How a statement gives its rows."""

    ROWS = auto()
    # An empty page cannot validate the cached shard, and is read again. So a search that may be slow gives a
    # row of nulls in place of none.
    PADDED_ROWS = auto()
    ARRAYS = auto()  # one row for each page, with an array for each column, which is quicker to decode


class Scan(msgspec.Struct, frozen=True):
    """A statement that reads a page. It selects the sort keys first."""

    statement: Compiled
    rules: Sequence[SortRule]
    places: Sequence[int]  # of the columns that `build` takes
    build: Callable[[StoredShard, Columns, int], Columnar[Any]]  # the last argument is `now`
    query: bytes  # what its cursors are bound to
    attributes_used: Sequence[str]
    unfiltered: bool
    form: Form
    values: Sequence[Any] = ()
    # With owners, it reads a page for each, and every row ends with its owner. One owner's rows are together.
    owners: Sequence[Hashable] | None = None


class Several(msgspec.Struct, frozen=True):
    """Plans that run in turn. Each gives its own page, unless they are to be merged into one."""

    plans: Sequence["ListPlan"]
    merge: bool = False


ListPlan = Scan | Several | Probe["ListPlan"]
