"""The first stage reads what a batch touches: runs, steps, tombstones, keys, and events it may repeat."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from ...core.attributes import KeyReport
from ...core.records import Snapshot
from ...core.state import ExecutionState, FieldSequences
from ..connections.bulk import in_lists
from ..connections.prepared import ByKeys
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables import attribute_keys, events, executions
from .derived.key_counts import key_reports
from .derived.step_rows import steps_of_short_runs
from .fold import EventIdentity, KeyedRecords, KnownEvents, Loaded
from .key_caps import KeyCaps, unknown_keys
from .pending import STATES, PendingExecution, StoredState, history_of
from .tombstones import finish_purge, load_tombstones

_STATES_BY_KEY = ByKeys(executions.c.execution_key, STATES.where)
_DIGESTS = sa.select(*events.c["execution_key", "sequence", "digest", "extra_fields"])
_sequences = msgspec.json.Decoder(FieldSequences)
# Passing over this many events takes about as long as one more statement.
_SCANNED_PER_STATEMENT = 500


async def load(
    transaction: Transaction, shard: StoredShard, records: KeyedRecords, caps_keys: bool
) -> Loaded:
    keys = sorted({key for key, _ in records})
    purged = await load_tombstones(transaction, shard, keys)
    # A new run must not be folded into what an interrupted purge has left of a run with the same ids.
    unfinished = {key for key, tombstone in purged.items() if tombstone.is_unfinished}
    reused = {key for key, record in records if key in unfinished and not purged[key].covers(record)}
    for some in in_lists(list(reused)):
        await finish_purge(transaction, shard, some)

    rows = map(StoredState, *await _STATES_BY_KEY.run(transaction, shard.id, keys))
    held = {row.execution_key: _pending(row) for row in rows}
    await _load_steps(transaction, shard, held, records)

    # An event past either end of its execution's history is new, which is the usual case.
    maybe_held = {
        (key, record.sequence)
        for key, record in records
        if key in held and held[key].state.may_hold(record.sequence)
    }
    known: KnownEvents = {}
    for identities in in_lists(sorted(maybe_held)):
        for where in _event_conditions(held, identities):
            rows = await transaction.fetch(_DIGESTS.where(shard.owns(events), where))
            for key, sequence, digest, extra_fields in rows:
                known[key, sequence] = digest, extra_fields

    written = {write.key for _, record in records for write in record.attributes}
    reports = {each.key: each for each in await key_reports(transaction, shard, sorted(written))}
    caps = await _key_caps(transaction, shard, reports) if caps_keys else None
    return Loaded(held, purged, known, reports, caps)


async def _load_steps(
    transaction: Transaction,
    shard: StoredShard,
    held: Mapping[bytes, PendingExecution],
    records: KeyedRecords,
) -> None:
    """Loads the steps of short runs now, since a later read would wait for the batch's writes."""
    told = Counter(
        key for key, each in records if isinstance(each, Snapshot) or each.node_status or each.step_change
    )
    states = ((key, held[key].state) for key in told if key in held)
    runs = ((key, state.event_count, told[key]) for key, state in states if state.has_steps)
    for key, ledgers in (await steps_of_short_runs(transaction, shard, runs)).items():
        held[key].ledgers = ledgers


async def _key_caps(
    transaction: Transaction, shard: StoredShard, reports: Mapping[str, KeyReport]
) -> KeyCaps:
    if not unknown_keys(reports):
        return KeyCaps(set(), 0)
    counted = sa.select(sa.func.count()).select_from(attribute_keys).where(shard.owns(attribute_keys))
    return KeyCaps.of(reports, await transaction.scalar(counted))


async def load_executions(
    transaction: Transaction, shard: StoredShard, states: sa.Select[*tuple[Any, ...]]
) -> list[PendingExecution]:
    """`states` narrows `STATES`. Unlike `load`, this decodes every attribute."""
    rows = await transaction.fetch(states.where(shard.owns(executions)))
    found = [_pending(StoredState(*row)) for row in rows]
    for pending in found:
        pending.decode_attributes()
    return found


def _pending(row: Any) -> PendingExecution:
    sequences = _sequences.decode(row.ledger)
    fields = {name: getattr(row, name) for name in sequences.set_by}
    state = ExecutionState(row.workflow_id, row.id, sequences, fields, {}, *history_of(row))
    packed = row.packed_attributes
    return PendingExecution(
        row.execution_key, state, row, packed=packed, stored_key_count=packed.count("\n") - 1
    )


def _event_conditions(
    held: Mapping[bytes, PendingExecution], identities: Sequence[EventIdentity]
) -> Iterator[sa.ColumnElement[bool]]:
    """Together they find these events. One scans all the short histories, and each long one has its own."""
    sequences = {sequence for _, sequence in identities}
    first, last = min(sequences), max(sequences)
    short: list[bytes] = []
    for key, group in groupby(identities, itemgetter(0)):
        own = [sequence for _, sequence in group]
        if min(held[key].state.event_count, last - first) > len(own) + _SCANNED_PER_STATEMENT:
            yield (events.c.execution_key == key) & events.c.sequence.in_(own)
        else:
            short.append(key)
    if short:
        # The arithmetic keeps planners from seeking every pairing of a key and a sequence.
        is_wanted = events.c.sequence.between(first, last) & (events.c.sequence + 0).in_(sequences)
        yield events.c.execution_key.in_(short) & is_wanted
