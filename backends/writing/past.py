"""Keeps what executions were before their latest changes, for the feed to tell what has left a filter."""

from collections.abc import Sequence

import sqlalchemy as sa

from ..namespaces import Namespace
from ..running.bulk import in_lists
from ..running.transaction import Transaction
from ..tables import executions, past_executions

# In positions, so that the table's size is bounded however fast a namespace changes.
REMEMBERED = 100_000

_KEPT = [column for column in executions.columns if column.name in past_executions.columns]


async def keep_past(transaction: Transaction, namespace: Namespace, keys: Sequence[bytes]) -> None:
    """Call this before the rows are overwritten."""
    replaced_at = sa.literal(namespace.last_position + 1, sa.BigInteger)
    for some in in_lists(keys):
        rows = sa.select(*_KEPT, replaced_at).where(
            namespace.owns(executions), executions.c.execution_key.in_(some)
        )
        names = [*(column.name for column in _KEPT), "replaced_at"]
        await transaction.execute(past_executions.insert().from_select(names, rows))
    if keys and namespace.last_position > REMEMBERED:
        forgotten = past_executions.c.replaced_at <= namespace.last_position - REMEMBERED
        await transaction.execute(past_executions.delete().where(namespace.owns(past_executions), forgotten))


def is_remembered(namespace: Namespace, since: int) -> bool:
    return since >= namespace.last_position - REMEMBERED
