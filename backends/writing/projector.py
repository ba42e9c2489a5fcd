"""The one projector: applies a batch of events and snapshots to a namespace whose row is locked."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import sqlalchemy as sa

from ...core import instants
from ...core.attributes import pack_writes
from ...core.identity import execution_key, workflow_hash
from ...core.records import EventRecord, Record, Snapshot
from ...core.state import ExecutionState
from ..namespaces import Namespace
from ..running.bulk import BulkInsert, in_lists
from ..running.transaction import Transaction
from ..tables import events, executions, tombstones
from .drafts import Draft, fold_case, foldable_columns, load_drafts, save_drafts
from .tally import Tally

_INSERT_EVENTS = BulkInsert(events)
_FOLDABLE = foldable_columns(events)


class Outcome(Enum):
    STORED = auto()
    REPEATED = auto()  # the store already has it, or a newer snapshot
    CONFLICTING = auto()  # a different event has this identity, and stays
    PURGED = auto()  # its execution was purged, and does not come back


async def project(transaction: Transaction, namespace: Namespace, records: Sequence[Record]) -> list[Outcome]:
    """An outcome for each record, in order."""
    keyed = [(execution_key(record.workflow_id, record.execution_id), record) for record in records]
    batch = _Batch(namespace)
    await batch.load(transaction, keyed)
    outcomes = [batch.apply(key, record) for key, record in keyed]
    await batch.save(transaction)
    return outcomes


class _Batch:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._drafts: dict[bytes, Draft] = {}
        self._purged: set[bytes] = set()
        self._digests: dict[tuple[bytes, int], int] = {}
        self._changed: dict[bytes, Draft] = {}
        self._events: list[dict[str, Any]] = []
        self._tally = Tally()
        self._position = namespace.last_position
        self._now = instants.now()
        # Minted ids follow the clock, so that those of different stores interleave sensibly.
        self._minted_id = max(namespace.last_minted_id, self._now)

    async def load(self, transaction: Transaction, keyed: Sequence[tuple[bytes, Record]]) -> None:
        for keys in in_lists(list({key for key, _ in keyed})):
            for draft in await load_drafts(
                transaction, self._namespace, executions.c.execution_key.in_(keys)
            ):
                self._drafts[draft.key] = draft
            if self._namespace.purged_count:
                buried = self._namespace.owns(tombstones) & tombstones.c.execution_key.in_(keys)
                rows = await transaction.fetch(sa.select(tombstones.c.execution_key).where(buried))
                self._purged.update(row.execution_key for row in rows)
        # An event past either end of its execution's history is new, which is the usual case.
        maybe_held = {
            (key, record.sequence)
            for key, record in keyed
            if key in self._drafts and self._drafts[key].state.may_hold(record.sequence)
        }
        for identities in in_lists(sorted(maybe_held)):
            keys, sequences = {key for key, _ in identities}, {sequence for _, sequence in identities}
            rows = await transaction.fetch(
                sa.select(events.c.execution_key, events.c.sequence, events.c.digest).where(
                    self._namespace.owns(events),
                    events.c.execution_key.in_(keys),
                    # The arithmetic keeps planners from seeking every pairing of a key and a sequence.
                    events.c.sequence.between(min(sequences), max(sequences)),
                    (events.c.sequence + 0).in_(sequences),
                )
            )
            self._digests.update({(key, sequence): digest for key, sequence, digest in rows})

    def apply(self, key: bytes, record: Record) -> Outcome:
        if key in self._purged:
            return Outcome.PURGED
        draft = self._drafts.get(key)
        if draft is None:
            draft = self._drafts[key] = Draft(key, ExecutionState(record.workflow_id, record.execution_id))
        if isinstance(record, Snapshot):
            outcome = Outcome.STORED if draft.state.apply_snapshot(record) else Outcome.REPEATED
        else:
            outcome = self._apply_event(draft, record)
        if outcome is not Outcome.CONFLICTING:
            self._tally.notice(record.attributes)
        if outcome is Outcome.STORED:
            self._position += 1
            draft.position = self._position
            self._changed[key] = draft
        return outcome

    def _apply_event(self, draft: Draft, event: EventRecord) -> Outcome:
        identity, digest = (draft.key, event.sequence), event.digest()
        if identity in self._digests:
            return Outcome.REPEATED if self._digests[identity] == digest else Outcome.CONFLICTING
        self._digests[identity] = digest
        draft.state.apply_event(event)
        self._minted_id += 1
        row = {
            "namespace_id": self._namespace.id,
            "execution_key": draft.key,
            "workflow_hash": workflow_hash(draft.key),
            "sequence": event.sequence,
            "id": self._minted_id if event.event_id is None else event.event_id,
            "position": self._position + 1,
            "digest": digest,
            "at": event.at,
            "type": event.type,
            "node_name": event.fields.get("current_node"),
            "node_status": event.node_status,
            "packed_attributes": pack_writes(event.attributes) if event.attributes else None,
        }
        fold_case(row, _FOLDABLE)
        self._events.append(row)
        return Outcome.STORED

    async def save(self, transaction: Transaction) -> None:
        await _INSERT_EVENTS.write(transaction, self._events)
        await save_drafts(transaction, self._namespace, list(self._changed.values()), self._tally)
        if self._changed:
            await transaction.execute(
                self._namespace.update(
                    last_position=self._position, last_minted_id=self._minted_id, projected_at=self._now
                )
            )
