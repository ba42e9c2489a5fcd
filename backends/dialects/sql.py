"""Holds what the planner and the compiler need to know of a database: how its SQL differs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import Any, ClassVar, TypeVar

import sqlalchemy as sa
from cachetools import FIFOCache

# Such text is safe to write into a statement under any rules of quoting.
PLAIN_TEXT = re.compile(r"[A-Za-z0-9_./-]{1,128}")
# Without a percentile function, sorting a list of each group's values beats window functions severalfold.
MOST_LISTED = 100_000

Statement = TypeVar("Statement")
Index = sa.Index | sa.PrimaryKeyConstraint
Columns = Sequence[Sequence[Any]]
Select = sa.Select[*tuple[Any, ...]]


class SqlDialect(ABC):
    # Whether it reports its steps to the watcher.
    counts_steps: ClassVar[bool] = False
    # Whether `(a, b) < (x, y)` seeks in an index.
    seeks_by_row_value: ClassVar[bool] = True
    # Whether it can take part of an order from an index, and sort only the ties.
    sorts_incrementally: ClassVar[bool] = True
    # Whether its planner has statistics, and can start from either side of an EXISTS.
    has_statistics: ClassVar[bool] = True
    # Without one, `percentile` takes only integers, and at most `MOST_LISTED` of them.
    has_percentile_function: ClassVar[bool] = False
    # Whether the driver gives text as `str` and booleans as `bool` with no help.
    reads_exact_types: ClassVar[bool] = False
    # Whether it has no indexes, and holds the side table's attributes as columns of the executions.
    is_columnar: ClassVar[bool] = False

    def __init__(self, sqlalchemy: sa.Dialect) -> None:
        self.sqlalchemy = sqlalchemy
        self.is_distributed = False  # true on Citus, where a read has no single snapshot
        self._statements = FIFOCache[Hashable, Any](512)

    def cached_statement(self, shape: Hashable, compile: Callable[[], Statement]) -> Statement:
        # A shape is slow to hash. `get`, `in` and an LRU cache would each hash it twice.
        try:
            return self._statements[shape]
        except KeyError:
            statement = self._statements[shape] = compile()
            return statement

    def for_cached_plan(self, sql: str, parameters: list[Any]) -> tuple[str, list[Any]]:
        """Rewrites a statement so that the database can cache its plan."""
        return sql, parameters

    def for_repeated_request(self, sql: str, parameters: list[Any]) -> tuple[str, list[Any]]:
        """Is given each page whose best plan depends on its values."""
        return sql, parameters

    @property
    def has_lateral_arrays(self) -> bool:
        """Whether one statement can run a subquery for each member of an array."""
        return False

    def same_execution(self, one: sa.FromClause, other: sa.FromClause) -> sa.ColumnElement[bool]:
        """Only a database that places rows by the hash needs to join on it too.

        The key implies the hash. Planners assume that the two are independent, and so expect too few rows.
        """
        names = ("namespace_id", "execution_key", *(["workflow_hash"] if self.is_distributed else []))
        return sa.and_(*(one.c[name] == other.c[name] for name in names))

    def has_related(
        self, own: sa.FromClause, other: sa.FromClause, matches: sa.ColumnElement[bool]
    ) -> sa.ColumnElement[bool]:
        """Whether a row of the other table that belongs to the same execution matches."""
        return sa.exists().select_from(other).where(self.same_execution(other, own), matches).correlate(own)

    def unindexed(self, term: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Stops a planner that has no statistics from using an index for this term."""
        return term

    def unlikely(self, test: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        """Marks an equality that few rows pass, for a planner that takes all values to be equally common."""
        return test

    def without_prefetch(self, short_blob: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        """A true condition, for a subquery that needs only the first rows of the table with this column."""
        return sa.true()

    def force_index(self, statement: Select, index: Index, alias: sa.FromClause | None = None) -> Select:
        """Forces the use of an index, on a database whose planner is slow to compare the others."""
        return statement

    def limit_of_few(self, ordered: Select, size: int) -> Select:
        """Limits a page for which few rows are likely to compete."""
        return ordered.limit(size)

    def contains(self, text: sa.ColumnElement[Any], part: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        return sa.func.instr(text, part) > 0

    def ends_with(self, text: sa.ColumnElement[Any], suffix: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        return sa.func.right(text, sa.func.length(suffix)) == suffix

    def integer_terms(self, value: sa.ColumnElement[Any]) -> list[tuple[sa.ColumnElement[Any], int]]:
        """Splits a value into weighted terms whose sums cannot overflow."""
        return [(value, 1)]

    @abstractmethod
    def percentile(self, value: sa.ColumnElement[Any], share: Fraction) -> sa.ColumnElement[Any]:
        """Returns a nearest-rank aggregate, which is null for a group that has too many values."""

    def percentiles(
        self, value: sa.ColumnElement[Any], shares: Sequence[Fraction]
    ) -> list[sa.ColumnElement[Any]]:
        """A dialect may compute several at once."""
        return [self.percentile(value, share) for share in shares]

    def sorted(self, value: sa.ColumnElement[Any], descending: bool, nullable: bool) -> sa.ColumnElement[Any]:
        """Nulls come first ascending and last descending."""
        return value.desc() if descending else value.asc()


def fraction_just_below(share: Fraction) -> float:
    """A percentile function rounds up the product of two doubles, and 0.07 times 100 is a little over 7."""
    return float(share) * (1 - 1e-15)
