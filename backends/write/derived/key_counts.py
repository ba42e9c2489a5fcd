"""Keeps each attribute key's counts true as executions are written and purged."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ....core.attributes import AttributeState, KeyReport, Write
from ....core.values import AttributeType, Raw
from ...connections.bulk import upsert
from ...connections.prepared import ByKeys
from ...connections.transaction import Transaction
from ...sharding.stored_shard import StoredShard
from ...tables import attribute_keys
from ..diff import Diff
from ..fold import Outcome

_BY_KEY = ByKeys(attribute_keys.c.attribute_key, attribute_keys.select().where)


class KeyCounts:
    """Gathers the changes that one transaction makes to the counts."""

    def __init__(self, shard: StoredShard) -> None:
        self._shard = shard
        self.changes: defaultdict[str, Counter[AttributeState]] = defaultdict(Counter)
        self.natural_types: defaultdict[str, set[AttributeType]] = defaultdict(set)

    def subtract(self, writes: Iterable[Write], registry_epoch: int) -> None:
        """The epoch is that of the stored execution that held these writes."""
        for write in writes:
            if (raw := write.raw) is not None:
                state, _ = self._shard.registry.interpret(write.key, raw, registry_epoch)
                self.changes[write.key][state] -= 1

    async def save(self, transaction: Transaction, known: Mapping[str, KeyReport] = {}) -> None:
        """`known` holds stored counts that have been read already."""
        touched = {*self.natural_types, *(key for key, by in self.changes.items() if any(by.values()))}
        rows: list[dict[str, object]] = []
        others = await key_reports(transaction, self._shard, sorted(touched - known.keys()))
        for old in (*others, *(known[key] for key in touched & known.keys())):
            changes, types = self.changes[old.key], old.natural_types | self.natural_types[old.key]
            if any(changes.values()) or types != old.natural_types:
                values = old.value_count + changes.total()
                stale = old.stale_count + changes[AttributeState.STALE]
                unparseable = old.unparseable_count + changes[AttributeState.UNPARSEABLE]
                row = self._shard.id, old.key, values, stale, unparseable, " ".join(sorted(types))
                rows.append(dict(zip(attribute_keys.columns.keys(), row, strict=True)))
        await upsert(transaction, attribute_keys, rows)


async def update(transaction: Transaction, shard: StoredShard, diff: Diff) -> None:
    counts = KeyCounts(shard)
    added: list[tuple[str, AttributeState]] = []
    for change in diff.changes:
        before, states = change.pending.old_attributes, change.typed.states if change.typed else {}
        if change.is_outdated:
            keys = before
            added += states.items()
        else:
            keys = change.changed_keys
            added += ((key, states[key]) for key in keys if key in states)
        if keys:
            counts.subtract(filter(None, map(before.get, keys)), change.pending.old_row.registry_epoch)
    for (key, state), count in Counter(added).items():
        counts.changes[key][state] += count
    # Superseded values inform the suggested type too, so that arrival order cannot change it.
    values = {
        (write.key, write.text, write.is_json)
        for (_, record), outcome in zip(diff.batch.records, diff.batch.outcomes, strict=True)
        if record.attributes and outcome in (Outcome.STORED, Outcome.REPEATED)
        for write in record.attributes
        if write.text is not None
    }
    for key, text, is_json in values:
        counts.natural_types[key].add(Raw(text, is_json).natural_type())
    await counts.save(transaction, diff.batch.key_reports)


async def key_reports(transaction: Transaction, shard: StoredShard, keys: Sequence[str]) -> list[KeyReport]:
    rows = zip(*await _BY_KEY.run(transaction, shard.id, keys), strict=True)
    found = {report.key: report for report in (report_of(shard, row) for row in rows)}
    definitions = shard.registry.definitions
    return [found.get(key) or KeyReport(key, definitions.get(key), 0, 0, 0, frozenset()) for key in keys]


async def degraded_keys(transaction: Transaction, shard: StoredShard, keys: Sequence[str]) -> frozenset[str]:
    """Returns those of the keys that have stale or unparseable values."""
    reports = await key_reports(transaction, shard, keys) if keys else []
    return frozenset(each.key for each in reports if each.stale_count or each.unparseable_count)


def unpack_types(packed: str) -> set[AttributeType]:
    return set(map(AttributeType, packed.split()))


def report_of(shard: StoredShard, row: Sequence[Any]) -> KeyReport:
    _, key, values, stale, unparseable, types = row
    natural_types = frozenset(unpack_types(types))
    return KeyReport(key, shard.registry.definitions.get(key), values, stale, unparseable, natural_types)
