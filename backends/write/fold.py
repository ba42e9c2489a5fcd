"""The second stage applies records to the loaded executions, in memory, and gives each record an outcome."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec

from ...core.attributes import KeyReport, pack_writes
from ...core.identity import workflow_hash
from ...core.records import EventRecord, Record, Snapshot
from ...core.state import ExecutionState
from ...core.steps import step_event
from ..sharding.stored_shard import StoredShard
from ..tables import events
from .key_caps import KeyCaps, fits_in_run
from .pending import PendingExecution
from .typed_values import fold_case, foldable_columns

KeyedRecords = Sequence[tuple[bytes, Record]]  # each record follows its execution's key
EventIdentity = tuple[bytes, int]  # an execution's key and a sequence
KnownEvents = dict[EventIdentity, tuple[int, str | None]]  # each event's digest and extra fields

_FOLDABLE = foldable_columns(events)
_in_order = msgspec.json.Encoder(order="sorted").encode


class Outcome(Enum):
    STORED = auto()
    REPEATED = auto()  # the store already has it, or a newer snapshot
    CONFLICTING = auto()  # a different event has this identity, and stays
    PURGED = auto()  # it may belong to an execution that was purged
    RUN_HAS_TOO_MANY_KEYS = auto()
    SHARD_HAS_TOO_MANY_KEYS = auto()


class Tombstone(NamedTuple):
    closed_at: int | None  # None if the run was purged while it was open
    is_unfinished: bool  # some of the run's rows are still there

    def covers(self, record: Record) -> bool:
        """Tells whether the record may belong to the purged run."""
        return self.closed_at is None or record.date is None or record.date <= self.closed_at


class Loaded(NamedTuple):
    """The fold brings the executions and the events up to date as it goes."""

    executions: dict[bytes, PendingExecution]
    tombstones: dict[bytes, Tombstone]
    events: KnownEvents
    key_reports: Mapping[str, KeyReport] = {}  # of the attribute keys that the records write
    key_caps: KeyCaps | None = None


class Batch(msgspec.Struct):
    last_position: int
    last_minted_id: int
    records: KeyedRecords = ()
    key_reports: Mapping[str, KeyReport] = {}
    outcomes: list[Outcome] = []
    changed: dict[bytes, PendingExecution] = {}
    new_events: list[dict[str, Any]] = []
    filled_in_events: dict[EventIdentity, dict[str, Any]] = {}

    def note_change(self, pending: PendingExecution) -> None:
        self.last_position = pending.position = self.last_position + 1
        self.changed[pending.key] = pending


def new_batch(shard: StoredShard, loaded: Loaded, records: KeyedRecords, now: int) -> Batch:
    # Minted ids follow the clock, so that those of different stores interleave sensibly.
    return Batch(shard.last_position, max(shard.last_minted_id, now), records, loaded.key_reports)


def fold(shard: StoredShard, loaded: Loaded, batch: Batch, records: KeyedRecords) -> list[dict[str, Any]]:
    """Takes the batch's next records, and returns the rows of those that are new events."""
    batch.new_events = []
    for key, record in records:
        if key in loaded.tombstones and loaded.tombstones[key].covers(record):
            batch.outcomes.append(Outcome.PURGED)
            continue
        pending = loaded.executions.get(key)
        if pending is None:
            state = ExecutionState(record.workflow_id, record.execution_id)
            pending = loaded.executions[key] = PendingExecution(key, state)
        caps = loaded.key_caps if record.attributes else None
        if caps and not fits_in_run(pending, record.attributes):
            outcome = Outcome.RUN_HAS_TOO_MANY_KEYS
        elif caps and caps.unknown and not caps.has_room(record.attributes):
            outcome = Outcome.SHARD_HAS_TOO_MANY_KEYS
        elif isinstance(record, Snapshot):
            outcome = _apply_snapshot(pending, record)
        else:
            outcome = _apply_event(shard, loaded, batch, pending, record)
        if outcome is Outcome.STORED:
            batch.note_change(pending)
        if caps and caps.unknown and outcome in (Outcome.STORED, Outcome.REPEATED):
            caps.take(record.attributes)
        batch.outcomes.append(outcome)
    return batch.new_events


def _apply_snapshot(pending: PendingExecution, snapshot: Snapshot) -> Outcome:
    pending.decode_attributes()
    if not pending.state.apply_snapshot(snapshot):
        return Outcome.REPEATED
    pending.snapshot = snapshot
    if snapshot.steps:
        pending.state.has_steps = True
    return Outcome.STORED


def _apply_event(
    shard: StoredShard, loaded: Loaded, batch: Batch, pending: PendingExecution, event: EventRecord
) -> Outcome:
    if event.attributes:
        pending.decode_attributes([write.key for write in event.attributes])
    identity, given = (pending.key, event.sequence), event.extra_fields()
    known = loaded.events.get(identity)
    if known is None:
        pending.state.apply_event(event)
        batch.last_minted_id += 1
        batch.new_events.append(row := _event_row(shard, batch, pending.key, event, given))
        loaded.events[identity] = row["digest"], row["extra_fields"]
        _note_step(pending, event, None, given)
        return Outcome.STORED
    # An event that comes again may add the fields that an earlier release did not store.
    digest, extra_fields = known
    held: dict[str, object] = msgspec.json.decode(extra_fields or "{}")
    if digest != event.digest() or any(held.get(name, new) != new for name, new in given.items()):
        return Outcome.CONFLICTING
    if given.keys() <= held.keys():
        return Outcome.REPEATED
    pending.state.apply_fields(event)
    row = batch.filled_in_events[identity] = _event_row(shard, batch, pending.key, event, held | given)
    loaded.events[identity] = digest, row["extra_fields"]
    _note_step(pending, event, held, held | given)
    return Outcome.STORED


def _note_step(
    pending: PendingExecution, event: EventRecord, held: dict[str, object] | None, extra: dict[str, object]
) -> None:
    """`held` has the extra fields of the event as it was stored, if it was."""
    if event.node_status or event.step_change:
        name = event.fields.get("current_node")
        members = event.sequence, event.type, event.at, name, event.node_status or ""
        before, after = None if held is None else step_event(*members, held), step_event(*members, extra)
        if before != after:
            before, _ = pending.step_events.get(event.sequence, (before, None))
            pending.step_events[event.sequence] = before, after
            pending.state.has_steps = True


def _event_row(
    shard: StoredShard, batch: Batch, key: bytes, event: EventRecord, extra_fields: dict[str, object]
) -> dict[str, Any]:
    row = {
        "namespace_id": shard.id,
        "execution_key": key,
        "workflow_hash": workflow_hash(key),
        "sequence": event.sequence,
        "id": batch.last_minted_id if event.event_id is None else event.event_id,
        "position": batch.last_position + 1,
        "digest": event.digest(),
        "at": event.at,
        "type": event.type,
        "node_name": event.fields.get("current_node"),
        "node_status": event.node_status,
        "packed_attributes": pack_writes(event.attributes) if event.attributes else None,
        "extra_fields": _in_order(extra_fields).decode() if extra_fields else None,
    }
    fold_case(row, _FOLDABLE)
    return row
