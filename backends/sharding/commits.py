"""Names each commit, so that anyone can tell whether a database still contains it.

A restore, or a failover to a replica that lagged, makes every counter repeat. So a commit is named by a
number and a random token. A token belongs to one process, which uses it again only after it has seen its own
last commit in the database. The commits under one token therefore never branch: a database that has one of
them has all the earlier ones. That takes a row for each process that has written, not for each commit.
"""

from functools import cache

import sqlalchemy as sa

from ...core.errors import RunglassError
from ...core.freshness import NO_COMMIT, Commit
from ..connections.bulk import upsert
from ..connections.prepared import Prepared, slot
from ..connections.transaction import Transaction
from ..tables import commit_tokens, namespaces
from .stored_shard import StoredShard, random_token


async def record_commit(transaction: Transaction, stored: StoredShard, **values: object) -> None:
    """Ends a change to a locked namespace's data or registry. `values` are other columns to set."""
    head, own = stored.commit, stored.writer.last_commit
    if head not in (own, NO_COMMIT):
        row = {"namespace_id": stored.id, "token": head.token, "last_number": head.number}
        await upsert(transaction, commit_tokens, [row])
    is_intact = own != NO_COMMIT and await contains(transaction, stored, own)
    # This is set before the commit is known to have succeeded. If it fails, the next one takes a new token.
    stored.commit = stored.writer.last_commit = Commit(
        own.token if is_intact else random_token(), head.number + 1
    )
    if "registry_epoch" in values:
        values["registry_token"] = random_token()
    values.update(commit_token=stored.commit.token, commit_number=stored.commit.number)
    await _setting(*values).run(transaction, *values.values(), stored.id)


@cache
def _setting(*names: str) -> Prepared:
    values = {name: slot(at, namespaces.c[name]) for at, name in enumerate(names)}
    return Prepared(
        namespaces.update().values(values).where(namespaces.c.id == slot(len(names), namespaces.c.id))
    )


async def contains(transaction: Transaction, stored: StoredShard, commit: Commit) -> bool:
    if commit == NO_COMMIT:
        return True
    if commit.token == stored.commit.token:
        return commit.number <= stored.commit.number
    last_number = sa.select(commit_tokens.c.last_number).where(
        stored.owns(commit_tokens), commit_tokens.c.token == commit.token
    )
    return commit.number <= (await transaction.scalar(last_number) or 0)


class CommitsLost(RunglassError):
    def __init__(self) -> None:
        super().__init__("The store has lost writes, as it does after a restore or a failover.")


class SeenCommits:
    """Holds the newest commit that a long-running writer has seen on each shard, which its progress needs."""

    def __init__(self, by_first_hash: dict[int, tuple[int, Commit]]) -> None:
        """Each value is a placement epoch and a commit."""
        self.by_first_hash = dict(by_first_hash)

    async def check(self, transaction: Transaction, stored: StoredShard) -> None:
        epoch, commit = self.by_first_hash.get(stored.first_hash, (0, NO_COMMIT))
        has_moved = stored.placement_epoch > epoch  # a move copies everything, and compares the copy
        if not has_moved and not await contains(transaction, stored, commit):
            raise CommitsLost
        self.note(stored)

    def note(self, stored: StoredShard) -> None:
        self.by_first_hash[stored.first_hash] = stored.placement_epoch, stored.commit
