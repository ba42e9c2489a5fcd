"""Folds records into an execution's state. Any order of the same records gives the same state."""

from typing import Any

import msgspec

from .attributes import Write
from .identity import execution_key
from .model import OPEN_STATUSES, Status
from .records import EventRecord, Snapshot, storable


class FieldSequences(msgspec.Struct, array_like=True):
    """Holds the sequence that set each field, and the fold's other notes. Its JSON is stored."""

    set_by: dict[str, int] = msgspec.field(default_factory=dict[str, int])  # field to sequence
    first_sequence: int | None = None
    first_at: int | None = None
    status_at: int | None = None
    snapshot_version: tuple[int, int] | None = None
    pending_attempt: int | None = None


class ExecutionState(msgspec.Struct):
    workflow_id: str
    id: str
    sequences: FieldSequences = msgspec.field(default_factory=FieldSequences)
    fields: dict[str, Any] = msgspec.field(default_factory=dict[str, Any])
    attributes: dict[str, Write] = msgspec.field(default_factory=dict[str, Write])
    event_count: int = 0
    last_sequence: int | None = None
    last_event_type: str | None = None
    last_event_at: int | None = None
    history_complete: bool = True
    has_steps: bool | None = None  # true once any record has told of a step

    def may_hold(self, sequence: int) -> bool:
        first, last = self.sequences.first_sequence, self.last_sequence
        return first is not None and last is not None and first <= sequence <= last

    def apply_event(self, event: EventRecord) -> None:
        """The caller applies each event once."""
        sequences, sequence = self.sequences, event.sequence
        self.event_count += 1
        if sequences.first_sequence is None or sequence < sequences.first_sequence:
            sequences.first_sequence, sequences.first_at = sequence, event.at
        if self.last_sequence is None or sequence > self.last_sequence:
            self.last_sequence, self.last_event_type, self.last_event_at = sequence, event.type, event.at
        self.apply_fields(event)

    def apply_fields(self, event: EventRecord) -> None:
        """This may be repeated, for an event that is sent again with more fields."""
        version = self.sequences.snapshot_version
        if version is None or event.sequence > version[0]:
            self._set_where_newer(event, event.at)

    def apply_snapshot(self, snapshot: Snapshot) -> bool:
        """Returns false when the state already reflects a snapshot as new as this one."""
        sequences, sequence = self.sequences, snapshot.sequence
        version = (sequence, snapshot.observed_at)
        if sequences.snapshot_version is not None and version <= sequences.snapshot_version:
            return False
        sequences.snapshot_version, sequences.pending_attempt = version, snapshot.pending_attempt
        self.history_complete = snapshot.history_complete
        sequences.set_by = {name: by for name, by in sequences.set_by.items() if by > sequence}
        self.fields = {name: self.fields[name] for name in sequences.set_by}
        self.attributes = {key: write for key, write in self.attributes.items() if write.sequence > sequence}
        self._set_where_newer(snapshot, None)
        return True

    def _set_where_newer(self, record: EventRecord | Snapshot, at: int | None) -> None:
        set_by, fields = self.sequences.set_by, storable(record.fields)
        if set_by.get("error_type") == record.sequence and "error_type" in fields:
            del set_by["error_type"]  # the event has come again, with the type that it lacked
        # A run that reopens or ends in another way loses its error. A second report of the failure keeps it.
        if "status" in fields and fields["status"] != Status.FAILED:
            fields = {"error_type": None} | fields
        for name, value in fields.items():
            if name not in set_by or set_by[name] < record.sequence:
                self.fields[name], set_by[name] = value, record.sequence
                if name == "status":
                    self.sequences.status_at = at
        for write in record.attributes:
            held = self.attributes.get(write.key)
            if held is None or held.sequence < write.sequence:
                self.attributes[write.key] = write

    def visible_fields(self) -> dict[str, Any]:
        """Returns the fields that records set, and those that follow from them."""
        fields: dict[str, Any] = {
            "status": Status.RUNNING,
            "started_at": self.sequences.first_at,
        } | self.fields
        if fields["status"] in OPEN_STATUSES:
            fields["pending_attempt"] = self.sequences.pending_attempt
        else:
            fields.setdefault("closed_at", self.sequences.status_at)
        set_by = self.sequences.set_by
        if (
            fields.get("error_type")
            and fields["status"] != Status.FAILED
            and set_by["error_type"] < set_by["status"]
        ):
            del fields["error_type"]  # an earlier release stored the later status, and did not clear it
        due_at, closed_at = fields.setdefault("due_at", fields["started_at"]), fields.get("closed_at")
        if isinstance(due_at, int) and isinstance(closed_at, int) and closed_at >= due_at:
            fields["duration_ms"] = (closed_at - due_at) // 1_000
        parent, root = self._ids_of("parent"), self._ids_of("root")
        if parent:
            fields["parent_workflow_id"], fields["parent_execution_id"] = parent
            fields["parent_key"] = execution_key(*parent)
        if root or not parent:
            fields["root_workflow_id"], fields["root_execution_id"] = root or (self.workflow_id, self.id)
        return fields

    def _ids_of(self, relative: str) -> tuple[str, str] | None:
        # One id stands for both, as it does for an execution that names no id of its own.
        execution_id = self.fields.get(f"{relative}_execution_id")
        workflow_id = self.fields.get(f"{relative}_workflow_id") or execution_id
        return None if workflow_id is None else (workflow_id, execution_id or workflow_id)
