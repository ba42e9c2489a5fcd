"""A follower's access to the store: it reads and writes the runs of one namespace."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence, Set

import msgspec

from ...backends.connections.pacing import PAUSE_BETWEEN_BATCHES
from ...backends.read.followed_runs import FollowedRuns
from ...backends.sharding.commits import SeenCommits
from ...backends.store import Store
from ...core.access import Scope
from ...core.attributes import TEMPORAL_CUSTOM, TEMPORAL_SYSTEM
from ...core.model import Status
from ...core.records import Record, Snapshot
from ...core.slices import in_slices
from ...core.state import ExecutionState
from ...core.values import AttributeType, suggest_type
from .sanitize import attribute_write, sanitize, sanitize_key, sanitize_record
from .snapshots import (
    VANISHED,
    Identity,
    identity,
    if_changed,
    is_open,
    sequence_of,
    snapshot_steps,
    stored_snapshot,
)

_RECORDS_AT_ONCE = 1_000
# Some applications put an id in a tag's key, and each registration goes over the stored runs.
_MOST_DEFINED_TO_FIT = 200


class FollowerStore:
    def __init__(
        self, store: Store, scope: Scope, require_lease: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._store = store
        self._scope = scope
        self._require_lease = require_lease
        self.runs = FollowedRuns(store.cluster, scope)
        self._defined: set[str] = set()
        self._chosen: dict[str, AttributeType | None] | None = None  # a type of None is somebody else's
        self.commits = SeenCommits({})
        self.url_of: Callable[[str, str], str | None] = lambda _workflow_id, _execution_id: None

    async def check_commits(self) -> None:
        """Raises `CommitsLost` if the store has lost something that the follower wrote or saw."""
        await self.runs.check_commits(self.commits)

    async def get_runs(self, identities: Iterable[Identity]) -> list[ExecutionState | None]:
        """Returns each run's stored state, or None."""
        return await self.runs.named([(sanitize(workflow), sanitize(run)) for workflow, run in identities])

    def open_runs(self) -> AsyncIterator[list[ExecutionState]]:
        """Yields pages. Runs that were ingested, and so have no snapshot, are left out."""
        return self.runs.open()

    async def define(
        self, types: Mapping[str, AttributeType], declared_as: Mapping[str, str] | None = None
    ) -> None:
        """Registers the keys that have no type yet. A type that an administrator has chosen stays.

        A key that already has the same type is only marked as declared by Temporal.
        """
        names = {sanitize_key(name): name for name in sorted(types.keys() - self._defined)}
        catalogue = self._store.catalogue(self._scope)
        for report in await catalogue.reports(list(names)) if names else ():
            name = names[report.key]
            spelling = (declared_as or {}).get(name)
            if report.definition is None:
                await catalogue.register(report.key, types[name], replace=False, declared_as=spelling)
            elif spelling in (TEMPORAL_CUSTOM, TEMPORAL_SYSTEM) and not report.definition.declaration:
                await catalogue.declare(report.key, types[name], spelling)
            if report.definition is None or report.definition.reprojecting:
                async for _ in catalogue.reprojection(report.key):
                    pass
            await self.check_commits()
            self._defined.add(name)

    async def define_to_fit(self, seen: Mapping[str, Set[AttributeType]]) -> None:
        """For an engine that declares no types: registers each key as the narrowest type for its values.

        A type that this source chose is widened when a value does not fit. An administrator's choice stays.
        """
        catalogue = self._store.catalogue(self._scope)
        if self._chosen is None:
            ours, held = self._scope.grant.subject, await catalogue.definitions()
            self._chosen = {
                each.key: each.definition.type if each.definition and each.definition.actor == ours else None
                for each in held
            }
        for key in sorted(seen):
            if key in self._chosen:
                chosen = self._chosen[key]
                if chosen is None or suggest_type({chosen, *seen[key]}) is chosen:
                    continue
            elif len(self._chosen) >= _MOST_DEFINED_TO_FIT:
                continue
            (report,) = await catalogue.reports([key])  # an administrator may have registered it since
            if (held := report.definition) and held.actor != self._scope.grant.subject:
                self._chosen[key] = None
                continue
            type = suggest_type({*seen[key], held.type} if held else seen[key])
            await catalogue.register(key, type)
            async for _ in catalogue.reprojection(key):
                pass
            await self.check_commits()
            self._chosen[key] = type

    async def undefine_unused(self, keys: Sequence[str]) -> None:
        """Unregisters those of the keys that this source registered and that no execution holds."""
        catalogue = self._store.catalogue(self._scope)
        for report in await catalogue.reports(keys):
            is_ours = report.definition and report.definition.actor == self._scope.grant.subject
            if is_ours and not report.value_count:
                await catalogue.unregister(report.key)

    async def put(self, records: Sequence[Record]) -> None:
        """Stores them in order, so give a run's events before the snapshot that calls its history complete.

        Text is sanitized, and a field that is None is left out. Make attributes with `attribute_write`.
        A snapshot that changes nothing is dropped. Any other replaces a stored one of the same or a lower
        sequence, whatever its `observed_at`, as the clocks of two gateways may differ.
        """
        for number, some in enumerate(in_slices(records, _RECORDS_AT_ONCE)):
            if number:
                await asyncio.sleep(PAUSE_BETWEEN_BATCHES)
            batch = [sanitize_record(record) for record in some]
            batch = [self._with_url(record) if isinstance(record, Snapshot) else record for record in batch]
            snapshots = [record for record in batch if isinstance(record, Snapshot)]
            stored = iter(await self.get_runs(map(identity, snapshots)))
            changes = [if_changed(r, next(stored)) if isinstance(r, Snapshot) else r for r in batch]
            if self._require_lease:
                await self._require_lease()
            await self._store.project(self._scope, list(filter(None, changes)), self.commits)

    def _with_url(self, snapshot: Snapshot) -> Snapshot:
        fields = {name: value for name, value in snapshot.fields.items() if name != "url"}
        if url := self.url_of(*identity(snapshot)):
            fields["url"] = url
        return msgspec.structs.replace(snapshot, fields=fields)

    async def update_urls(self) -> AsyncIterator[bool]:
        """Goes over the stored runs, some of which the engine no longer has. Yields True after each page."""
        position = b""
        while position is not None:
            runs, position = await self.runs.page_after(position)
            stale = [run for run in runs if run.fields.get("url") != self.url_of(run.workflow_id, run.id)]
            await self.put([stored_snapshot(run) for run in await self._with_steps(stale)])
            yield True

    async def _with_steps(self, runs: Iterable[ExecutionState]) -> list[ExecutionState]:
        """A run from a page lacks the steps of its snapshot, which the next snapshot must repeat."""
        return list(filter(None, await self.get_runs((run.workflow_id, run.id) for run in runs)))

    async def close_vanished(self, runs: Iterable[ExecutionState]) -> None:
        """Closes open runs that the engine no longer has. How and when they ended is not known."""
        snapshots: list[Record] = []
        for run in await self._with_steps(runs):
            if is_open(run):
                sequence = max(sequence_of(run), run.last_sequence or 0)
                fields = run.fields | {"status": Status.TERMINATED}
                writes = (*run.attributes.values(), attribute_write(VANISHED, True, sequence))
                steps = snapshot_steps(run)
                snapshots.append(
                    Snapshot(run.workflow_id, run.id, sequence, 0, fields, writes, None, False, steps)
                )
        if snapshots:
            await self.define({VANISHED: AttributeType.BOOL})
            await self.put(snapshots)
