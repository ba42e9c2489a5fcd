"""Builds the rows of `steps`, and reads back as few of them as a batch needs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa

from ....core.model import StepStatus
from ....core.pairing import OPEN_QUEUES, Queue, queue_of, searches
from ....core.records import StepSnapshot
from ....core.steps import StepEvent, StepState, counted, step_event
from ...connections.bulk import in_lists
from ...connections.prepared import ByKeys
from ...connections.transaction import Row, Transaction
from ...sharding.stored_shard import StoredShard
from ...tables import NO_START, events, steps
from ...tables.steps import steps_by_attempt, steps_by_queue
from ..typed_values import fold_case, foldable_columns

Ledgers = dict[str, str]  # each step's `StepState` as JSON, by its id

# `pairing_key` is one of these for a step that has a `node_id`, and otherwise a digest of the name.
_FROM_EVENTS, _IN_SNAPSHOT = 0, 1
# Reading this many steps takes about as long as one more statement.
READ_PER_STATEMENT = 32
EVENTS_PER_STEP = 3  # roughly

_LEDGERS = sa.select(*steps.c["execution_key", "step_id", "ledger"])
EVENTS = sa.select(
    *events.c["execution_key", "sequence", "type", "at", "node_name", "node_status", "extra_fields"]
)
_LEDGERS_BY_KEY = ByKeys(steps.c.execution_key, _LEDGERS.where)
_FOLDABLE = foldable_columns(steps)
_IN_ANY_QUEUE = steps.c.queue.in_([queue.value for queue in Queue])
decode_state = msgspec.json.Decoder(StepState).decode


def encode_state(state: StepState) -> str:
    return msgspec.json.encode(state).decode()


def stored_step_event(row: Row) -> StepEvent | None:
    """Takes a row of `EVENTS`."""
    _, sequence, type, at, name, node_status, extra = row
    return step_event(sequence, type, at, name, node_status or "", msgspec.json.decode(extra or "{}"))


def row_of(state: StepState, run_is_open: bool) -> dict[str, Any]:
    """Leaves out the owner's columns, the id and the ledger."""
    row = state.visible_fields()
    queue = queue_of(row["status"])
    if state.node_id is None:
        pairing_key = _key_of(row["name"])
    else:
        pairing_key = _IN_SNAPSHOT if state.snapshot else _FROM_EVENTS
    times = (row[name] for name in ("scheduled_at", "started_at", "closed_at"))
    row.update(
        status=str(StepStatus.ABANDONED if queue in OPEN_QUEUES and not run_is_open else row["status"]),
        first_sequence=state.first_sequence,
        start_order=next((time for time in times if time is not None), NO_START),
        # Nothing looks for the others by queue, so they stay out of its indexes.
        queue=queue.value if queue in OPEN_QUEUES or pairing_key != _FROM_EVENTS else None,
        pairing_key=pairing_key,
        attempt_order=-counted(row["attempt"]),
    )
    fold_case(row, _FOLDABLE)
    return row


@lru_cache(maxsize=1_024)
def _key_of(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True) | 2


async def steps_of_short_runs(
    transaction: Transaction, shard: StoredShard, runs: Iterable[tuple[bytes, int, int]]
) -> dict[bytes, Ledgers]:
    """Each run is a key, its count of events, and the number of events to apply to its steps.

    One statement reads all the steps of the short ones. A long one is left to a `StepLoader`.
    """
    short = {
        key: Ledgers() for key, count, new in runs if count < EVENTS_PER_STEP * (new + READ_PER_STATEMENT)
    }
    found = await _LEDGERS_BY_KEY.run(transaction, shard.id, sorted(short))
    for key, step_id, ledger in zip(*found, strict=True):
        short[key][step_id] = ledger
    return short


async def steps_in_snapshots(
    transaction: Transaction, shard: StoredShard, keys: Sequence[bytes]
) -> list[tuple[bytes, StepSnapshot]]:
    """Returns the steps of these executions' newest snapshots, each after its execution's key."""
    shown = _LEDGERS.where(
        shard.owns_executions(steps, keys), _IN_ANY_QUEUE, steps.c.pairing_key == _IN_SNAPSHOT
    )
    rows = await transaction.fetch(transaction.dialect.force_index(shown, steps_by_queue))
    return [(key, step) for key, _, ledger in rows if (step := decode_state(ledger).snapshot)]


class StepLoader:
    """Adds some of one execution's stored steps to `ledgers`."""

    def __init__(self, transaction: Transaction, shard: StoredShard, key: bytes, ledgers: Ledgers) -> None:
        self._transaction = transaction
        self._ledgers = ledgers
        self._own = _LEDGERS.where(shard.owns(steps), steps.c.execution_key == key)

    async def with_ids(self, ids: Sequence[str]) -> None:
        for some in in_lists(ids):
            await self._load(self._own.where(steps.c.step_id.in_(some)))

    async def in_snapshot(self) -> None:
        await self._load(self._queued(_IN_ANY_QUEUE, [_IN_SNAPSHOT]))

    async def named(self, names: Sequence[str]) -> None:
        for some in in_lists(names):
            await self._load(self._queued(_IN_ANY_QUEUE, list(map(_key_of, some))))

    async def partners(self, by_name: Mapping[str, Sequence[StepEvent]], event_count: int) -> None:
        """Loads every step that these events could pair with, if they come after all the stored ones."""
        pending = list(in_lists(list(by_name)))
        while pending:
            names = pending.pop()
            most = sum(len(by_name[name]) for name in names) + READ_PER_STATEMENT
            every_one = self._queued(_IN_ANY_QUEUE, list(map(_key_of, names)))
            if await self._load(every_one.limit(most)) < most:
                continue
            if len(names) > 1:  # most names have few steps, and those need no statement of their own
                pending += names[::2], names[1::2]
            else:
                await self._heads(names[0], by_name[names[0]], event_count)

    async def _heads(self, name: str, new: Sequence[StepEvent], event_count: int) -> None:
        """An event takes at most one step out of a queue, so none gets further than their number."""
        wanted = {(each.queue, each.up_to) for event in new for group in searches(event) for each in group}
        if len(wanted) * len(new) > event_count:
            await self.named([name])
            return
        for queue, up_to in wanted:
            index = steps_by_queue if up_to is None else steps_by_attempt
            head = self._queued(steps.c.queue == queue.value, [_key_of(name)], index)
            if up_to is not None:
                head = head.where(steps.c.attempt_order >= -up_to).order_by(steps.c.attempt_order)
            await self._load(head.order_by(steps.c.first_sequence).limit(len(new)))

    def _queued(
        self, queues: sa.ColumnElement[bool], keys: Collection[int], index: sa.Index = steps_by_queue
    ) -> sa.Select[*tuple[Any, ...]]:
        statement = self._own.where(queues, steps.c.pairing_key.in_(keys))
        return self._transaction.dialect.force_index(statement, index)

    async def _load(self, statement: sa.Executable) -> int:
        rows = await self._transaction.fetch(statement)
        self._ledgers.update((step_id, ledger) for _, step_id, ledger in rows)
        return len(rows)
