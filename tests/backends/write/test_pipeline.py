"""The fold and the diff need no database."""

from runglass.backends.sharding.stored_shard import StoredShard
from runglass.backends.write.diff import diff
from runglass.backends.write.fold import Loaded, Outcome, Tombstone, fold, new_batch
from runglass.core.attributes import Write, unpack_writes
from runglass.core.identity import execution_key
from runglass.core.records import EventRecord


def test_records_become_outcomes_and_rows():
    shard = StoredShard("orders", id=3, last_position=10)
    note = Write("Note", "late", False, 2)
    records = [
        EventRecord("w", "r", 2, "noted", attributes=(note,)),
        EventRecord("w", "r", 1, "started", at=5),
        EventRecord("w", "r", 1, "started", at=5),
        EventRecord("w", "r", 1, "something else"),
        EventRecord("gone", "r", 1, "started"),
    ]
    keyed = [(execution_key(record.workflow_id, record.execution_id), record) for record in records]
    loaded = Loaded({}, {execution_key("gone", "r"): Tombstone(None, False)}, {})

    batch = new_batch(shard, loaded, keyed, now=100)
    events = fold(shard, loaded, batch, keyed[:2]) + fold(shard, loaded, batch, keyed[2:])
    (change,) = diff(shard, batch.changed.values())

    assert batch.outcomes == [Outcome.STORED] * 2 + [Outcome.REPEATED, Outcome.CONFLICTING, Outcome.PURGED]
    assert [(row["id"], row["position"]) for row in events] == [(101, 11), (102, 12)]
    assert (change.row["position"], change.row["event_count"], change.row["started_at"]) == (12, 2, 5)
    assert unpack_writes(change.row["packed_attributes"]) == [note]
