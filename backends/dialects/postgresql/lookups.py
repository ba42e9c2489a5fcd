"""Has a writer's statements seek each key, with a cached plan that needs no statistics.

Every index begins with the namespace. While statistics say that a namespace is small, as they do of a new
one, PostgreSQL answers a list of keys by reading the whole namespace through any index.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

# With no scans and no sorts, only the index that gives the order is left to choose.
BY_KEY = (
    "SET LOCAL plan_cache_mode = force_generic_plan; "
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off"
)
BY_VALUES = (
    "SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = DEFAULT; "
    "SET LOCAL enable_sort = DEFAULT; SET LOCAL enable_incremental_sort = DEFAULT"
)


def seeking(
    key: sa.Column[Any],
    keys: sa.ColumnElement[Any],
    where: sa.ColumnElement[bool],
    index: Sequence[sa.Column[Any]],
) -> sa.ColumnElement[bool]:
    """Picks rows by their addresses, which suits an UPDATE as well as a SELECT."""
    address = sa.ColumnClause[Any]("ctid")
    listed = sa.func.unnest(keys).table_valued("wanted").render_derived("keys")
    own = sa.select(address).where(where, key == listed.c.wanted).order_by(*index).correlate(listed).lateral()
    found = sa.select(own.c.ctid).select_from(listed.join(own, sa.true()))
    return address == sa.any_(sa.func.array(found.scalar_subquery()))
