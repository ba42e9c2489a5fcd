"""Chooses the shards that get a copy, and runs reads on those copies."""

import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import sqlalchemy as sa
from cachetools import TTLCache

from ...core.budget import Meter
from ...core.errors import RunglassError
from ..connections.request_budget import RequestBudget
from ..connections.snapshot import Mode, Snapshot
from ..connections.transaction import Transaction
from ..dialects import Dialect
from ..plan.plans import Target
from ..plan.scans import Scanned, plan_shortcut
from ..plan.validation import validate
from ..sharding.backend import Backend
from ..sharding.cluster import Cluster
from ..sharding.stored_shard import SERVED, StoredShard
from ..tables import namespaces
from .folder import Folder, Status
from .shard_copy import CannotAnswer
from .upkeep import Upkeep
from .workspace import Workspace

Result = TypeVar("Result")

MOST_SHARDS = 64
SWEEP_SECONDS = 60.0  # by the first sweep, the other workers have claimed their folders
_PROBE_SECONDS = 30


class Replica:
    def __init__(self, cluster: Cluster, root: Path, memory_mb: int, min_records: int) -> None:
        self._workspace = Workspace(root, memory_mb)
        self._min_records = min_records
        self._most = max(1, MOST_SHARDS // len(cluster.backends))
        self._unlisted = set(cluster.backends)
        self._shards: dict[tuple[Dialect, str], Upkeep] = {}
        self._sweep_at = time.monotonic() + SWEEP_SECONDS
        self._published = b""
        self._scans = {"replica": 0, "store": 0}
        # A common value, such as a status, seldom turns rare. If it has, the replica is only a little slower.
        self._no_shortcut = TTLCache[Hashable, None](256, _PROBE_SECONDS)

    def statuses(self) -> list[Status]:
        return [each.status for each in self._shards.values()]

    def take_scan_counts(self) -> dict[str, int]:
        """Returns who has answered the scans since the last call."""
        counts, self._scans = self._scans, dict.fromkeys(self._scans, 0)
        return counts

    def has_copy_of(self, namespace: str) -> bool:
        return any(name == namespace and each.copy for (_, name), each in self._shards.items())

    def covers(self, transaction: Transaction, shard: StoredShard) -> bool:
        return (transaction.dialect, shard.name) in self._shards and shard.state in SERVED

    async def is_quicker(self, transaction: Transaction, target: Target, scanned: Scanned) -> bool:
        if scanned.is_indexed:
            return False
        probe = plan_shortcut(target, scanned)
        if probe is None or (key := (probe.statement, *probe.values)) in self._no_shortcut:
            return True
        if probe.choose(await transaction.look_up(probe.statement, probe.values)):
            return False
        self._no_shortcut[key] = None
        return True

    async def read(
        self,
        transaction: Transaction,
        shard: StoredShard,
        with_steps: bool,
        read: Callable[[Snapshot], Awaitable[Result]],
    ) -> Result:
        """Raises `CannotAnswer` if the store must answer."""
        if transaction.mode is Mode.SINGLE_STATEMENT:
            await validate(transaction, shard)
        upkeep, meter = self._shards.get((transaction.dialect, shard.name)), transaction.request_budget.meter
        if upkeep is None:
            raise CannotAnswer
        copy, progress = upkeep.copy, upkeep.status.filled or 0

        def noted_read(snapshot: Snapshot) -> Awaitable[Result]:
            _note_progress(meter, 1)  # at once, as a request may run out of time during the read
            return read(snapshot)

        try:
            if copy is None or (with_steps and not (copy.file.progress.has_steps and shard.has_all_steps)):
                raise CannotAnswer
            if with_steps:
                await copy.require_no_purge_under_way(transaction, shard)
            progress = copy.file.progress.position / max(shard.last_position, 1)
            result, reached = await upkeep.read(copy, transaction, shard, noted_read)
        except CannotAnswer:
            self._scans["store"] += 1
            _note_progress(meter, progress)
            raise
        if reached.position > shard.last_position:  # the answer has those later writes too
            shard.last_position, shard.commit = reached.position, reached.commit
        meter.answered_by.add("replica")
        self._scans["replica"] += 1
        return result

    async def maintain(self, backend: Backend) -> bool:
        """Returns whether a copy is still behind. Citus gets none, as it has no snapshot to copy."""
        size, dialect = namespaces.c.last_position, backend.runner.dialect
        largest = sa.select(*namespaces.c["name", "last_position", "step_backlog"]).where(
            size >= self._min_records, namespaces.c.state.in_([state.value for state in SERVED])
        )
        largest = largest.order_by(size.desc(), namespaces.c.name).limit(self._most)
        rows = await backend.query(lambda each: each.fetch(largest), RequestBudget(backend.own_budget))
        wanted = {} if dialect.is_distributed else {row.name: row for row in rows}
        self._unlisted.discard(backend.name)
        for key in [key for key in self._shards if key[0] is dialect and key[1] not in wanted]:
            await self._shards.pop(key).drop()
        is_behind = False
        for name, row in wanted.items():
            upkeep = self._shards.setdefault((dialect, name), Upkeep(self._workspace, backend, name))
            with suppress(CannotAnswer, RunglassError):  # one namespace's trouble must not hold up the rest
                is_behind |= await upkeep.step(row.last_position, store_has_steps=not row.step_backlog)
        with suppress(OSError):
            if self._workspace.claimed or self._workspace.has_earlier_files:
                self._tidy(self._workspace.folder)
        return is_behind

    async def close(self) -> None:
        await self._workspace.stop_building()
        for upkeep in list(self._shards.values()):
            await upkeep.close()
        self._workspace.stop_engine()
        if self._workspace.claimed:
            self._workspace.claimed.release()

    def _tidy(self, folder: Folder) -> None:
        shards, now = self._shards.values(), time.monotonic()
        if now >= self._sweep_at:
            self._sweep_at = now + SWEEP_SECONDS
            folder.remove_unused_folders()
        if not self._unlisted:
            awaited = [each.prefix for each in shards if each.may_have_other_files]
            folder.remove_all_but(awaited, [each.copy.file.path for each in shards if each.copy])
        if (statuses := msgspec.json.encode(self.statuses())) != self._published:
            folder.publish(self.statuses())
            self._published = statuses


def _note_progress(meter: Meter, progress: float) -> None:
    least = 1 if meter.replica_progress is None else meter.replica_progress
    meter.replica_progress = round(min(progress, least), 3)
