"""What a query gives back. Instants are microseconds since the epoch.

An answer may hold 500,000 of these, and none can be in a cycle, so the collector is told to pass over them.
"""

from collections.abc import Collection, Sequence
from enum import StrEnum
from itertools import chain, repeat
from typing import cast

import msgspec
from msgspec.structs import astuple

from .attributes import AttributeState, Registry, unpack_writes, values_in
from .columnar import Columnar, Columns, Parts, column_of
from .fields import STORED_FIELDS
from .values import Raw, Value


class Status(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    COMPLETED = "COMPLETED"
    CONTINUED = "CONTINUED"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED_OUT"
    CANCELLED = "CANCELLED"
    TERMINATED = "TERMINATED"


OPEN_STATUSES = (Status.PENDING, Status.RUNNING, Status.WAITING)
TERMINAL_STATUSES = tuple(status for status in Status if status not in OPEN_STATUSES)


class StepStatus(StrEnum):
    SCHEDULED = "SCHEDULED"
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED_OUT"
    CANCELLED = "CANCELLED"
    SKIPPED = "SKIPPED"
    ABANDONED = "ABANDONED"  # it was still open when its execution closed


OPEN_STEP_STATUSES = (StepStatus.SCHEDULED, StepStatus.RUNNING)


class Workflow(msgspec.Struct, frozen=True):
    namespace: str
    id: str


class Attribute(msgspec.Struct, frozen=True, gc=False):
    """Its raw text is read under the registry only for those who ask."""

    execution: "Execution"
    key: str
    raw: str
    is_json: bool
    sequence: int

    @property
    def state(self) -> AttributeState:
        return self._interpreted()[0]

    @property
    def value(self) -> Value | None:
        return self._interpreted()[1]

    def _interpreted(self) -> tuple[AttributeState, Value | None]:
        execution = self.execution
        return execution.registry.interpret(self.key, Raw(self.raw, self.is_json), execution.registry_epoch)


class Execution(msgspec.Struct, frozen=True, gc=False):
    """Declares the members that code reads by name. `ExecutionRow` adds the other built-in fields."""

    namespace: str
    registry: Registry  # read in the same snapshot as the row, so the two agree
    key: bytes
    id: str
    workflow_id: str
    workflow_type: str | None
    status: Status
    task_queue: str | None
    business_key: str | None
    build_id: str | None
    catalog_id: str | None
    run_number: int | None
    started_at: int | None
    closed_at: int | None
    duration_ms: int | None
    last_event_type: str | None
    last_event_at: int | None
    last_sequence: int | None
    current_node: str | None
    pending_attempt: int | None
    event_count: int
    history_complete: bool
    parent_key: bytes | None
    parent_workflow_id: str | None
    parent_execution_id: str | None
    url: str | None
    packed_attributes: str
    registry_epoch: int

    @property
    def is_terminal(self) -> bool:
        return self.status not in OPEN_STATUSES

    def attributes(self, keys: Collection[str] | None = None) -> list[Attribute]:
        return list(attributes_of([self], keys)[0])


def attributes_of(
    executions: Sequence[Execution], keys: Collection[str] | None
) -> Sequence[Sequence[Attribute]]:
    """The current values of each, in order of key."""
    packed = column_of(executions, "packed_attributes")
    writes, sizes = values_in(packed, None if keys is None else frozenset(keys))

    def rows(_: Columns) -> list[Attribute]:
        owners = chain.from_iterable(map(repeat, executions, sizes))
        return [Attribute(owner, *astuple(write)) for owner, write in zip(owners, writes, strict=True)]

    return Parts(Columnar({"key": column_of(writes, "key"), "raw": column_of(writes, "text")}, rows), sizes)


_OTHER_FIELDS = [field.column for field in STORED_FIELDS if field.column not in Execution.__struct_fields__]
ExecutionRow = cast(type[Execution], msgspec.defstruct("Execution", _OTHER_FIELDS, bases=(Execution,)))


class AttributeWrite(msgspec.Struct, frozen=True, gc=False):
    key: str
    raw: str | None
    sequence: int
    at: int | None


class Event(msgspec.Struct, frozen=True, gc=False):
    namespace: str
    execution_key: bytes
    id: int
    sequence: int
    type: str
    at: int | None
    node_name: str | None
    node_status: str | None
    packed_attributes: str | None

    def writes(self) -> list[AttributeWrite]:
        return [
            AttributeWrite(write.key, write.text, self.sequence, self.at)
            for write in unpack_writes(self.packed_attributes or "")
        ]


class Step(msgspec.Struct, frozen=True, gc=False):
    namespace: str
    execution_key: bytes
    step_id: str
    name: str
    kind: str | None
    status: StepStatus
    attempt: int | None
    scheduled_at: int | None
    started_at: int | None
    closed_at: int | None
    wait_ms: int | None
    duration_ms: int | None
    error_type: str | None
    first_sequence: int  # of its first event, or else of the snapshot that shows it
