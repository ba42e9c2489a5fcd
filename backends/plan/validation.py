"""Lets a read with no transaction check, in its last statement, the cached shard that it was planned for."""

from collections.abc import Sequence

import sqlalchemy as sa

from ...core.freshness import Commit
from ..connections.statements import Compiled
from ..connections.transaction import NeedsSnapshot, Transaction
from ..sharding.stored_shard import StoredShard
from ..tables import namespaces


def cache_validation(shard: StoredShard) -> sa.ScalarSelect[str]:
    """This is null unless the shard's row still agrees with the cached copy.

    Every row of a page repeats it, so it is one text, which `note_validation` reads.
    """
    unchanged = sa.and_(
        namespaces.c.id == shard.id,
        namespaces.c.registry_token == shard.registry_token,
        namespaces.c.state == str(shard.state),
    )
    text, space = sa.cast(namespaces.c.last_position, sa.String), sa.literal_column("' '", sa.String)
    for column in namespaces.c["commit_token", "commit_number", "projected_at"]:
        text += space + sa.func.coalesce(sa.cast(column, sa.String), space)
    return sa.select(text).where(unchanged).correlate(None).scalar_subquery()


def note_validation(shard: StoredShard, column: Sequence[str | bytes | None]) -> None:
    """Brings the shard's position up to date, or raises `NeedsSnapshot`."""
    if not column or column[0] is None:
        raise NeedsSnapshot
    shard.last_position, token, commit_number, *projected_at = map(int, column[0].split())
    shard.commit, shard.projected_at = Commit(token, commit_number), next(iter(projected_at), None)


async def validate(transaction: Transaction, shard: StoredShard) -> None:
    """For a read that the replica answers, which also needs to know of a purge that has begun."""

    def compile() -> Compiled:
        select = sa.select(cache_validation(shard), namespaces.c.purged_count)
        return Compiled(transaction.sql, select.where(namespaces.c.id == shard.id), has_one_plan=True)

    statement = transaction.sql.cached_statement(("validation", shard.cache_key), compile)
    validation, purged_counts = await transaction.look_up(statement, ())
    note_validation(shard, validation)
    (shard.purged_count,) = purged_counts
