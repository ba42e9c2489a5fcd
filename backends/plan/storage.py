"""The table, the indexes and the row class of each entity."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import msgspec
import sqlalchemy as sa

from ...core import instants
from ...core.ages import ExecutionAtNow, StepAtNow
from ...core.columnar import Columnar
from ...core.entities import EVENTS, EXECUTIONS, STEPS, WORKFLOWS, Entity, StepSortField
from ...core.fields import Field, StepField
from ...core.model import Event, Status, StepStatus, Workflow
from ...core.query import Subject
from ..dialects.sql import Columns, Index
from ..sharding.stored_shard import StoredShard
from ..tables import (
    events,
    events_by_execution,
    executions,
    executions_by_start,
    steps,
    steps_by_execution,
    steps_by_start,
)

# A keyset cannot seek over a nullable column, so these fields sort by a copy that has NO_START for null.
SORT_COLUMNS: dict[Subject, str] = {Field.STARTED_AT: "start_order", StepSortField.FIRST_AT: "start_order"}
# Wherever one of these fields has a value, the sort field has the same, so its indexes serve both.
SORTED_AS: dict[Subject, Subject] = {StepField.SCHEDULED_AT: StepSortField.FIRST_AT}
_SUPPLIED = ("namespace", "registry", "now")
_NONES: Iterable[Any] = repeat(None)


@dataclass(frozen=True, eq=False)
class Storage:
    """The entity's `order_by` field must be required, or else be in `SORT_COLUMNS`."""

    table: sa.Table
    row: type[msgspec.Struct]
    renamed: Mapping[str, str] = field(default_factory=dict[str, str])  # members whose columns differ in name
    enums: Mapping[str, Mapping[str, object]] = field(default_factory=dict[str, Mapping[str, object]])
    indexed: tuple[Subject, ...] = ()  # each has an index by its value, and then in the default order
    default_index: sa.Index | None = None  # a page in the default order is sent straight to this one
    by_execution: sa.Index | None = None  # by execution, and then in the default order
    # By execution, and then in the order of an execution's own list. MySQL might read the whole namespace.
    nested_index: Index | None = None
    single_statement: bool = False  # whether a page is first tried without a transaction
    distinct: bool = False  # whether many rows of the table stand for one row of the entity

    @cached_property
    def columns(self) -> dict[str, sa.Column[Any]]:
        """The column of each member of the row class, except those that the shard and the query supply."""
        members = (name for name in self.row.__struct_fields__ if name not in _SUPPLIED)
        return {name: self.table.c[self.renamed.get(name, name)] for name in members}

    def build(self, shard: StoredShard, columns: Columns, now: int, members: Sequence[str]) -> Columnar[Any]:
        """Members that were not read are None."""

        def rows(read: Mapping[str, Sequence[Any]]) -> list[Any]:
            given = {"registry": shard.registry, "now": now}
            arguments = dict.fromkeys(self.row.__struct_fields__, _NONES) | dict(read)
            arguments |= {name: repeat(value) for name, value in given.items() if name in arguments}
            construct: Callable[..., Any] = self.row
            return list(map(construct, *arguments.values()))

        named = dict(zip(members, columns, strict=True))
        for name, by_value in self.enums.items():
            named[name] = list(map(by_value.__getitem__, named[name]))
        named["namespace"] = [shard.name] * len(columns[0])
        return Columnar(named, rows)

    def from_rows(self, shard: StoredShard, rows: Sequence[Sequence[Any]]) -> Sequence[Any]:
        """Each row must end with all of `columns`."""
        columns = list(zip(*rows, strict=True))[-len(self.columns) :]
        return self.build(shard, columns, instants.now(), list(self.columns)) if rows else []


STORAGE: dict[Entity[object], Storage] = {
    EXECUTIONS: Storage(
        executions,
        ExecutionAtNow,
        renamed={"key": "execution_key"},
        enums={"status": {status.value: status for status in Status}},
        indexed=(Field.STATUS, Field.WORKFLOW_TYPE, Field.BUSINESS_KEY),
        default_index=executions_by_start,
        single_statement=True,
    ),
    EVENTS: Storage(events, Event, by_execution=events_by_execution, nested_index=events.primary_key),
    STEPS: Storage(
        steps,
        StepAtNow,
        enums={"status": {status.value: status for status in StepStatus}},
        indexed=(StepField.NAME, StepField.STATUS),
        default_index=steps_by_start,
        nested_index=steps_by_execution,
        single_statement=True,
    ),
    WORKFLOWS: Storage(executions, Workflow, renamed={"id": "workflow_id"}, distinct=True),
}


@lru_cache(maxsize=1_024)
def members_to_read(storage: Storage, reads: frozenset[str] | None) -> tuple[str, ...]:
    """Enums are always read. A caller that needs no member gets them all."""
    wanted = tuple(
        name for name in storage.columns if reads is None or name in reads or name in storage.enums
    )
    return wanted or tuple(storage.columns)
