"""Reads the present state of some runs, in one snapshot of the engine's database."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import msgspec
import sqlalchemy as sa

from ....backends.connections.transaction import Row, Transaction
from ....core import instants
from ....core.attributes import Write
from ....core.model import OPEN_STATUSES, Status
from ....core.records import EventRecord, Snapshot, StepSnapshot
from ....core.state import ExecutionState
from ...following import attribute_write
from ...following.histories import FetchedRun
from ...following.snapshots import VANISHED, sequence_of, snapshot_steps
from .clocks import Clock, as_written, clock_of
from .steps import read_steps
from .tables import attributes, history, instances, links, runs

_STATUSES = {status.lower(): status for status in Status}
_PARENT_FIELDS = ("parent_workflow_id", "parent_execution_id")
# Such a run only hosts an activity, and its id can be used again. Any other workflow id starts only once.
_STANDALONE_ACTIVITY = "dw.standalone_activity"


def status_of(run: Row) -> Status:
    """The engine shows a continued run as completed and a timeout as failed. The reason tells them apart."""
    status, reason = _STATUSES.get(run.status), _STATUSES.get(run.closed_reason)
    if status is None:
        return Status.RUNNING if run.closed_at is None else reason or Status.TERMINATED
    is_told_apart = status not in OPEN_STATUSES and reason in (Status.CONTINUED, Status.TIMED_OUT)
    return reason if reason and is_told_apart else status


@dataclass(frozen=True, slots=True)
class Run:
    row: Row
    clock: Clock
    values: dict[str, object]
    stored_types: dict[str, str]
    link: Row | None
    event_count: int
    last_sequence: int | None
    steps: list[StepSnapshot]
    error_type: str | None

    def merged_with(self, stored: ExecutionState | None) -> FetchedRun:
        row = self.row
        sequence = row.last_history_sequence
        fields = {
            "status": status_of(row),
            "workflow_type": row.workflow_type,
            "task_queue": row.queue,
            "business_key": row.business_key or row.instance_key,
            "build_id": row.compatibility,
            "run_number": row.run_number,
            "started_at": self.clock.read(row, "started_at"),
            "closed_at": self.clock.read(row, "closed_at"),
            "first_execution_id": row.id if row.workflow_type == _STANDALONE_ACTIVITY else row.first_id,
            **self._parent(stored),
        }
        # Pruning deletes a run's activities and failures.
        if fields["status"] in (Status.FAILED, Status.TIMED_OUT):
            fields["error_type"] = self.error_type or (stored.fields.get("error_type") if stored else None)
        known_through = max(self.last_sequence or 0, (stored and stored.last_sequence) or 0)
        snapshot = Snapshot(
            row.workflow_instance_id,
            row.id,
            sequence,
            0,
            fields,
            self._writes(stored),
            history_complete=known_through >= sequence,
            steps=tuple(self.steps) or (snapshot_steps(stored) if stored else ()),
        )
        return FetchedRun(snapshot, self.event_count, self.last_sequence, stored)

    def event(self, row: Row) -> EventRecord:
        at = self.clock.read(row, "recorded_at")
        return EventRecord(
            self.row.workflow_instance_id, self.row.id, row.sequence, row.event_type or "unknown", at
        )

    def _writes(self, stored: ExecutionState | None) -> tuple[Write, ...]:
        sequence = self.row.last_history_sequence
        # Removing an attribute adds an event, and pruning does not. Older schemas have no other sign of it.
        if stored and not self.values and (sequence <= sequence_of(stored) or not self.event_count):
            return tuple(write for write in stored.attributes.values() if write.key != VANISHED)
        return tuple(attribute_write(key, value, sequence) for key, value in sorted(self.values.items()))

    def _parent(self, stored: ExecutionState | None) -> dict[str, Any]:
        """Pruning the parent deletes the link, even while the child runs."""
        kept = {key: stored.fields[key] for key in _PARENT_FIELDS if key in stored.fields} if stored else {}
        if self.link is None or (kept and not self.link.is_primary_parent):
            return kept
        ids = (self.link.parent_workflow_instance_id, self.link.parent_workflow_run_id)
        return dict(zip(_PARENT_FIELDS, ids, strict=True))


async def read_runs(
    transaction: Transaction,
    ids: Sequence[str],
    namespaces: Sequence[str | None],
    usual: Clock,
    doubts_utc: bool,
    with_steps: bool,
) -> list[Run]:
    times = (as_written(runs.c.started_at), as_written(runs.c.closed_at))
    first = runs.alias("first_run").c
    first_id = sa.select(first.id).where(
        first.workflow_instance_id == runs.c.workflow_instance_id, first.run_number == 1
    )
    others = (instances.c.business_key.label("instance_key"), first_id.scalar_subquery().label("first_id"))
    found = await transaction.fetch(
        sa.select(*runs.columns, *times, *others)
        .outerjoin_from(runs, instances, instances.c.id == runs.c.workflow_instance_id)
        .where(runs.c.id.in_(ids))
    )
    rows = {row.id: row for row in found}
    clocks = {id: clock_of(row, usual, doubts_utc) for id, row in rows.items()}
    values, types = await _values(transaction, clocks)
    parents = await read_parents(transaction, ids, namespaces)
    steps, errors = await read_steps(transaction, clocks if with_steps else {})
    run = history.c.workflow_run_id
    counted = sa.select(run, sa.func.count(), sa.func.max(history.c.sequence)).where(run.in_(ids))
    totals = {id: (count, last) for id, count, last in await transaction.fetch(counted.group_by(run))}
    return [
        Run(
            row,
            clocks[id],
            values[id],
            types[id],
            parents.get(id),
            *totals.get(id, (0, None)),
            steps[id],
            errors.get(id),
        )
        for id, row in rows.items()
    ]


async def read_parents(
    transaction: Transaction, ids: Sequence[str], namespaces: Sequence[str | None]
) -> dict[str, Row]:
    link = links.c
    rows = await transaction.fetch(
        sa.select(*link, instances.c.namespace)
        .join_from(links, instances, instances.c.id == link.parent_workflow_instance_id)
        .where(link.child_workflow_run_id.in_(ids))
        .order_by(link.is_primary_parent, link.parent_workflow_run_id.desc())  # the last one wins
    )
    return {
        row.child_workflow_run_id: row
        for row in rows
        if row.link_type == "child_workflow" and row.namespace in namespaces
    }


async def _values(
    transaction: Transaction, clocks: Mapping[str, Clock]
) -> tuple[defaultdict[str, dict[str, object]], defaultdict[str, dict[str, str]]]:
    """Returns each run's attribute values, and their stored types."""
    attribute = attributes.c
    owner, name, members = attribute["workflow_run_id"], attribute["key"], attribute["value_keyword_list"]
    scalars = [column for column in attribute if column is not members]
    rows = await transaction.fetch(
        sa.select(*scalars, as_written(attribute["value_datetime"])).where(owner.in_(clocks))
    )
    values: defaultdict[str, dict[str, object]] = defaultdict(dict)
    types: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        types[row.workflow_run_id][row.key] = row.type
        if (value := _scalar(row, clocks[row.workflow_run_id])) is not None:
            values[row.workflow_run_id][row.key] = value
    # Older schemas lack the column, and have no lists either.
    if with_lists := {row.workflow_run_id for row in rows if row.type == "keyword_list"}:
        lists = sa.select(owner, name, sa.cast(members, sa.Text)).where(
            owner.in_(with_lists), members.is_not(None)
        )
        for id, key, text in await transaction.fetch(lists):
            if (value := _members(text)) is not None:
                values[id][key] = value
    return values, types


def _scalar(row: Row, clock: Clock) -> object:
    match row.type:
        case "int":
            return row.value_int
        case "float":
            number = row.value_float
            return str(number) if isinstance(number, float) and not math.isfinite(number) else number
        case "bool":
            return None if row.value_bool is None else bool(row.value_bool)
        case "datetime":
            instant = clock.read(row, "value_datetime")
            return None if instant is None else instants.format_instant(instant)
        case "keyword":
            return row.value_keyword
        case _:
            return row.value_string


def _members(text: str) -> list[str] | str | None:
    try:
        return msgspec.json.decode(text, type=cast(Any, list[str] | None))
    except (msgspec.DecodeError, RecursionError):
        return text
