"""For polled engines that show each run's present state. A snapshot carries the run with all of its steps.

So when the engine rewrites the past, the next snapshot replaces what was stored.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import msgspec

from ...core import instants
from ...core.attributes import Write
from ...core.identity import hash_of_workflow
from ...core.limits import MAX_INT64
from ...core.model import OPEN_STATUSES, OPEN_STEP_STATUSES, StepStatus
from ...core.records import Fields, Snapshot, StepSnapshot, class_name, storable
from ...core.state import ExecutionState
from ...core.values import AttributeType
from .polling import PollingFollower, Settings
from .roots import relative, set_roots
from .sanitize import may_be_truncated, sanitize, sanitize_record
from .snapshots import Identity, if_changed, sequence_of, snapshot_steps
from .tags import typed_write

Row = TypeVar("Row")

# An engine forgets a run's parent when it deletes the parent.
_OF_PARENT = ("parent_workflow_id", "parent_execution_id")
# A step can be changed or deleted with no sign in its run, so old runs take turns to have theirs read again.
_TURNS = 24
_FROM_STEPS = ("current_node", "error_type")


class Run(msgspec.Struct):
    """A row of the engine's, in our terms. A field or a tag that is None is left out."""

    identity: Identity
    fields: Fields
    tags: Mapping[str, object]


class Wanted(NamedTuple, Generic[Row]):
    """A run whose steps are to be read."""

    row: Row
    stored_steps: Mapping[str, StepSnapshot]  # by node id


class Steps(NamedTuple):
    steps: Sequence[StepSnapshot]
    error_type: str | None = None  # the run's, if the engine keeps it with the steps


class StateFollower(PollingFollower[Settings, Row]):
    """Its lists give rows, which hold all of a run but its steps."""

    recheck_seconds = 30
    short_overlap_seconds = 5

    # The engine cannot be asked for an id that we had to shorten, so only a pass over every run tells that
    # it has vanished. These are the ones seen since the last whole pass began, and since this one did.
    _shortened: set[Identity] | None = None
    _shortened_in_pass: set[Identity] | None = None

    @abstractmethod
    async def find_runs(self, runs: Sequence[Identity]) -> list[Row]:
        """Leaves out the runs that the engine does not have. It may give a later run that reuses an id."""

    @abstractmethod
    async def describe(self, rows: Sequence[Row]) -> list[Run]:
        """Returns a run for each row."""

    @abstractmethod
    async def read_steps(self, runs: Sequence[Wanted[Row]]) -> list[Steps]:
        """Returns the steps of each run."""

    async def copy(self, runs: Sequence[Row]) -> set[Identity]:
        return await self._copy(runs, settled_before=None)

    async def sweep(self, runs: Sequence[Row]) -> set[Identity]:
        # A step may be recorded after its run has closed, so a reconciliation or two read it again.
        return await self._copy(runs, await self.now() - int(2 * self.settings.reconcile_seconds * 1e6))

    async def recheck(self, runs: Sequence[ExecutionState]) -> set[Identity]:
        identities = [(run.workflow_id, run.id) for run in runs]
        shortened = _shortened_among(identities)
        whole = [each for each in identities if each not in shortened]
        present = shortened if self._shortened is None else shortened & self._shortened
        return present | await self.copy(await self.find_runs(whole) if whole else [])

    async def reconcile(self) -> bool:
        if self.checkpoint.swept_to is None:
            self._shortened_in_pass = set()
        if not (has_more := await super().reconcile()):
            self._shortened, self._shortened_in_pass = self._shortened_in_pass, None
        return has_more

    async def _copy(self, rows: Sequence[Row], settled_before: int | None) -> set[Identity]:
        """Skips the steps of an unchanged run that closed before `settled_before`, unless it has its turn."""
        runs = await self.describe(rows) if rows else []
        for seen in (self._shortened, self._shortened_in_pass):
            if seen is not None:
                seen |= _shortened_among(run.identity for run in runs)
        stored = await self.store.get_runs(run.identity for run in runs)
        snapshots = await self._snapshots(runs, stored)
        await set_roots(list(zip(snapshots, stored, strict=True)), self.store, self._read_parents)
        wanted: list[Wanted[Row]] = []
        outdated: list[tuple[Snapshot, bool]] = []
        for row, snapshot, old in zip(rows, snapshots, stored, strict=True):
            is_final = not _is_open(snapshot) and old is not None and _is_unchanged(snapshot, old)
            is_recent = settled_before is None or snapshot.fields.get("closed_at", 0) >= settled_before
            if is_recent or not is_final or self._has_turn(snapshot):
                wanted.append(Wanted(row, {step.node_id: step for step in snapshot.steps}))
                outdated.append((snapshot, is_final))
        read = await self.read_steps(wanted) if wanted else []
        await self.store.put(
            [
                _with_steps(snapshot, steps)
                for (snapshot, is_final), steps in zip(outdated, read, strict=True)
                # A closed run loses every step only when the engine deletes them, and then they stay.
                if steps.steps or not is_final
            ]
        )
        return {run.identity for run in runs}

    def _has_turn(self, run: Snapshot) -> bool:
        return hash_of_workflow(run.workflow_id) % _TURNS == self.checkpoint.sweeps % _TURNS

    async def _snapshots(
        self, runs: Sequence[Run], stored: Sequence[ExecutionState | None]
    ) -> list[Snapshot]:
        """Each has the steps that are stored. Registers the attributes, so that no value is ever stale."""
        types: defaultdict[str, set[AttributeType]] = defaultdict(set)
        snapshots: list[Snapshot] = []
        for run, old in zip(runs, stored, strict=True):
            sequence = max(0, sequence_of(old)) if old else 0
            writes: list[Write] = []
            for write, type in filter(None, (typed_write(*tag, sequence) for tag in run.tags.items())):
                writes.append(write)
                types[write.key].add(type)
            fields = run.fields | {"url": self.settings.url_of(*run.identity)}
            if old and "parent_execution_id" in old.fields:
                fields |= {name: old.fields.get(name) for name in _OF_PARENT}
            fields = storable({name: value for name, value in fields.items() if value is not None})
            steps = snapshot_steps(old) if old else ()
            snapshots.append(Snapshot(*run.identity, sequence, 0, fields, tuple(writes), steps=steps))
        await self.store.define_to_fit(types)
        return snapshots

    async def _read_parents(self, runs: Sequence[Identity]) -> dict[Identity, Identity | None]:
        rows = await self.find_runs(runs)
        return {run.identity: relative(run.fields, "parent") for run in await self.describe(rows)}


def instant(moment: datetime | None) -> int | None:
    return None if moment is None else instants.from_datetime(moment)


def parent_fields(parent: Identity | None) -> Fields:
    return dict(zip(_OF_PARENT, parent, strict=True)) if parent else {}


def _is_open(snapshot: Snapshot) -> bool:
    return snapshot.fields["status"] in OPEN_STATUSES


def _is_unchanged(snapshot: Snapshot, stored: ExecutionState) -> bool:
    fields = {name: stored.fields[name] for name in _FROM_STEPS if name in stored.fields} | snapshot.fields
    as_stored = sanitize_record(msgspec.structs.replace(snapshot, fields=fields))
    return isinstance(as_stored, Snapshot) and if_changed(as_stored, stored) is None


def _with_steps(snapshot: Snapshot, read: Steps) -> Snapshot:
    steps = sorted(map(_as_stored, read.steps), key=attrgetter("node_id"))
    in_flight = [step for step in steps if step.status in OPEN_STEP_STATUSES] if _is_open(snapshot) else []
    running = [step for step in in_flight if step.status is StepStatus.RUNNING]
    fields = snapshot.fields | {"current_node": _newest_name(running) or _newest_name(steps)}
    if read.error_type:
        fields = storable(fields | {"error_type": read.error_type})
    attempt = max((step.attempt for step in in_flight if step.attempt), default=None)
    return msgspec.structs.replace(snapshot, fields=fields, steps=tuple(steps), pending_attempt=attempt)


def _as_stored(step: StepSnapshot) -> StepSnapshot:
    """Unless the engine numbers its steps, they go in order of time, and those with no time come last."""
    order = (step.sequence, step.scheduled_at, step.started_at, step.closed_at, MAX_INT64)
    sequence = next(each for each in order if each is not None)
    return msgspec.structs.replace(step, sequence=sequence, error_type=class_name(step.error_type))


def _newest_name(steps: Iterable[StepSnapshot]) -> str | None:
    started = [(step.started_at, step.sequence, step.name) for step in steps if step.started_at is not None]
    return max(started)[2] if started else None


def _shortened_among(identities: Iterable[Identity]) -> set[Identity]:
    stored = ((sanitize(workflow_id), sanitize(id)) for workflow_id, id in identities)
    return {each for each in stored if any(map(may_be_truncated, each))}
