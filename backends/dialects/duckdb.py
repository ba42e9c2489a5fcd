"""DuckDB's SQL. It is no store: `backends/replica` runs it over copies of the stores' rows."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql.compiler import SQLCompiler

from .sql import SqlDialect, fraction_just_below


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
    ranks_doubles = True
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

    def contains(self, text: sa.ColumnElement[Any], part: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        return sa.func.contains(text, part, type_=sa.Boolean)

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
