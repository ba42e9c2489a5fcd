"""DuckDB's SQL. It is no store: `backends/replica` runs it over copies of the stores' rows."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql.compiler import SQLCompiler

from ...core.limits import MAX_PAGE_SIZE
from .sql import Select, SqlDialect, fraction_just_below

# Up to this limit, one scan finds a page's rows by their sort keys, and another reads their other columns.
MOST_ROWS_READ_LATE = MAX_PAGE_SIZE + 1
# Runs are mostly searched for by a part of their workflow id. This column has a bit set for each three
# characters of that id, as in a Bloom filter, so that few of the ids that lack the part are searched.
ID_TRIGRAMS = "workflow_id_trigrams"
TRIGRAMS_MACRO = """CREATE MACRO trigrams(text) AS coalesce(list_bit_or(
    [1::UBIGINT << (hash(substring(text, i, 3)) & 63) FOR i IN range(1, length(text) - 1)]
), 0);"""


class _Compiler(SQLCompiler):
    def visit_floordiv_binary(self, binary: sa.BinaryExpression[Any], operator: Any, **options: Any) -> str:
        """`/` would give a double."""
        return f"({self.process(binary.left, **options)} // {self.process(binary.right, **options)})"


class _SQLAlchemyDialect(DefaultDialect):
    name = "duckdb"
    statement_compiler = _Compiler
    supports_native_boolean = True


class DuckDB(SqlDialect):
    is_columnar = True
    seeks_by_row_value = False
    has_percentile_function = True
    reads_exact_types = True

    def __init__(self) -> None:
        super().__init__(_SQLAlchemyDialect(paramstyle="qmark"))

    def same_execution(self, one: sa.FromClause, other: sa.FromClause) -> sa.ColumnElement[bool]:
        return _position(one) == _position(other)

    def has_related(
        self, own: sa.FromClause, other: sa.FromClause, matches: sa.ColumnElement[bool]
    ) -> sa.ColumnElement[bool]:
        """For a correlated subquery, DuckDB would first copy all the outer rows."""
        return _position(own).in_(
            sa.select(_position(other)).select_from(other).where(matches).correlate(None)
        )

    def unlikely(self, test: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        """DuckDB expects a fifth of the rows to pass a test that it cannot see into.

        That is few enough for a join to build its hash table from those steps, and not from all the runs.
        """
        return sa.func.coalesce(test, sa.false(), type_=sa.Boolean)

    def limit_of_few(self, ordered: Select, size: int) -> Select:
        """With few rows, one scan of all the columns is quicker than two. A subquery keeps its order."""
        return sa.select(ordered.limit(max(size, MOST_ROWS_READ_LATE + 1)).subquery()).limit(size)

    def contains(self, text: sa.ColumnElement[Any], part: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        test = sa.func.contains(text, part, type_=sa.Boolean)
        if not (isinstance(text, sa.Column) and text.name == "workflow_id"):
            return test
        held = sa.literal_column(f"{text.table.description}.{ID_TRIGRAMS}", sa.BigInteger)
        wanted = sa.func.trigrams(part, type_=sa.BigInteger)
        return (held.bitwise_and(wanted) == wanted) & test

    def ends_with(self, text: sa.ColumnElement[Any], suffix: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        return sa.func.ends_with(text, suffix, type_=sa.Boolean)

    def percentile(self, value: sa.ColumnElement[Any], share: Fraction) -> sa.ColumnElement[Any]:
        return sa.func.quantile_disc(value, sa.literal_column(_as_double(share)))

    def percentiles(
        self, value: sa.ColumnElement[Any], shares: Sequence[Fraction]
    ) -> list[sa.ColumnElement[Any]]:
        """Each call of `quantile_disc` keeps a copy of its input, but equal calls are made once."""
        if len(shares) == 1:
            return super().percentiles(value, shares)
        ranked = sa.func.quantile_disc(value, sa.literal_column(f"[{', '.join(map(_as_double, shares))}]"))
        return [sa.func.list_extract(ranked, sa.literal_column(str(at + 1))) for at in range(len(shares))]

    def sorted(self, value: sa.ColumnElement[Any], descending: bool, nullable: bool) -> sa.ColumnElement[Any]:
        return value.desc().nulls_last() if descending else value.asc().nulls_first()


def _position(table: sa.FromClause) -> sa.ColumnElement[int]:
    """A file holds one shard, where each execution has its own position, which its steps share."""
    return sa.literal_column(f"{table.description}.position", sa.BigInteger)


def _as_double(share: Fraction) -> str:
    return f"{fraction_just_below(share)!r}::DOUBLE"
