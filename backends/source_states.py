"""Stores how far each follower has come."""

from collections.abc import Callable
from enum import StrEnum

import msgspec
import sqlalchemy as sa

from ..core import instants
from ..core.access import Permission, Scope
from ..core.errors import Misconfigured, Unavailable
from ..core.freshness import Commit
from .connections.bulk import upsert
from .connections.request_budget import RequestBudget
from .connections.transaction import Transaction
from .sharding.cluster import Cluster
from .sharding.stored_shard import StoredShard
from .tables import sources


class Phase(StrEnum):
    NOT_STARTED = "NOT_STARTED"
    READING_RUNS = "READING_RUNS"
    READING_HISTORIES = "READING_HISTORIES"
    CAUGHT_UP = "CAUGHT_UP"


class _Progress(msgspec.Struct, kw_only=True):
    """Holds the figures that are stored and may also be shown to the namespace's tenant."""

    kind: str
    phase: Phase = Phase.NOT_STARTED
    done: int | None = None
    total: int | None = None
    current_as_of: int | None = None
    reconciled_at: int | None = None
    last_error: str | None = None
    last_error_at: int | None = None
    is_failing: bool = False


class SourceState(_Progress):
    """Its JSON is part of the stored format."""

    announced_at: int
    leased_to: str | None = None
    leased_until: int = 0
    checkpoint: str = "{}"
    origin: str = ""  # a digest of the engine's kind and address, once something has been read from it
    ui_url: str | None = ""  # the setting that the stored runs' links were made from, or None if unknown
    # The checkpoint is true only while each shard still has these commits. See `SeenCommits`.
    commits: dict[int, tuple[int, Commit]] = msgspec.field(default_factory=dict[int, tuple[int, Commit]])


class SourceReport(_Progress):
    namespace: str
    name: str
    lag_ms: int
    is_followed: bool

    @classmethod
    def of(cls, namespace: str, name: str, state: SourceState) -> "SourceReport":
        now = instants.now()
        lag_ms = max(0, now - (state.current_as_of or state.announced_at)) // 1_000
        progress = {field: getattr(state, field) for field in _Progress.__struct_fields__}
        return cls(namespace, name, lag_ms, state.leased_until > now, **progress)

    def lacks_data(self, with_histories: bool) -> bool:
        """Whether runs are known to be missing from the copy, or their steps if the answer needs those."""
        return self.phase is not Phase.CAUGHT_UP and (
            with_histories or self.phase is not Phase.READING_HISTORIES
        )


async def source_reports(cluster: Cluster, scope: Scope, request_budget: RequestBudget) -> list[SourceReport]:
    """They come in order of name. The lag is worked out here, so it grows while no follower runs."""
    scope.grant.require(Permission.READ)
    (states,) = (await cluster.read(cluster.shards(scope.namespace)[:1], _states, request_budget)).results
    return [SourceReport.of(scope.namespace, name, states[name]) for name in sorted(states)]


async def _states(transaction: Transaction, stored: StoredShard) -> dict[str, SourceState]:
    rows = await transaction.fetch(sa.select(sources.c.name, sources.c.state).where(stored.owns(sources)))
    return {name: msgspec.json.decode(state, type=SourceState) for name, state in rows}


class SourceRow:
    def __init__(self, cluster: Cluster, scope: Scope, name: str, kind: str, pinned_to: str = "") -> None:
        """With `pinned_to`, it refuses a namespace that was last filled from any other origin."""
        scope.grant.require(Permission.INGEST)
        self._cluster = cluster
        self._shard = cluster.shards(scope.namespace)[0]
        self._name = name
        self._kind = kind
        self._pinned_to = pinned_to

    async def change(self, edit: Callable[[SourceState], None] = lambda _: None) -> SourceState:
        """Edits the state under the namespace's lock. A new name or kind replaces the old source."""

        async def work(transaction: Transaction, stored: StoredShard) -> SourceState:
            states = await _states(transaction, stored)
            if self._pinned_to and {each.origin for each in states.values()} - {"", self._pinned_to}:
                name = self._shard.namespace
                raise Misconfigured(
                    f"The namespace {name} holds runs from another address. To keep the two apart, end the "
                    "address with #namespace=NAME. If it is the same engine, "
                    f"run `runglass follow --forget {name}`."
                )
            held = states.get(self._name)
            if held is None or held.kind != self._kind:
                refusal = "Another source is still being followed into this namespace."
                await _remove(transaction, stored, refusal)
                held = None
            state = msgspec.structs.replace(held) if held else SourceState(instants.now(), kind=self._kind)
            edit(state)
            if state != held:
                row = {"namespace_id": stored.id, "name": self._name}
                await upsert(transaction, sources, [row | {"state": msgspec.json.encode(state).decode()}])
            return state

        return await self._cluster.write(self._shard, work, create=True)


async def forget_source(cluster: Cluster, scope: Scope) -> list[str]:
    """Drops the checkpoint and the figures of a namespace's source, and returns its name if it had one."""
    scope.grant.require(Permission.INGEST)

    async def work(transaction: Transaction, stored: StoredShard) -> list[str]:
        return await _remove(transaction, stored, "A process is still following that source. Stop it first.")

    return await cluster.write(cluster.shards(scope.namespace)[0], work)


async def _remove(transaction: Transaction, stored: StoredShard, refusal: str) -> list[str]:
    states = await _states(transaction, stored)
    if any(state.leased_until > instants.now() for state in states.values()):
        raise Unavailable(refusal)
    await transaction.execute(sources.delete().where(stored.owns(sources)))
    return list(states)
