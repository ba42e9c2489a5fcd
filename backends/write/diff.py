"""The third stage builds each changed execution's row, and finds how it differs from the stored one."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec

from ...core.attributes import Write
from ..sharding.stored_shard import StoredShard
from ..tables import NO_START, executions
from .fold import Batch
from .pending import HISTORY_FIELDS, NO_ATTRIBUTES, PendingExecution, history_of
from .typed_values import Typed, fill_typed_columns, fold_case, foldable_columns

FOLDABLE = foldable_columns(executions)


class Change(msgspec.Struct, gc=False):
    pending: PendingExecution
    row: dict[str, Any]
    changed_keys: Collection[str]  # a later write of the same value is no change
    is_outdated: bool  # no stored count or typed value can be kept, or there are none yet
    typed: Typed | None  # None if the stored attributes and typed values stay as they are


class Diff(NamedTuple):
    batch: Batch
    changes: list[Change]


def diff(shard: StoredShard, changed: Iterable[PendingExecution]) -> list[Change]:
    return [_change(shard, pending) for pending in changed]


def _change(shard: StoredShard, pending: PendingExecution) -> Change:
    row, old, registry = _execution_row(shard, pending), pending.old_row, shard.registry
    before, after = pending.old_attributes, pending.state.attributes
    # Typed values depend on the registry, and their rows in the side table hold the start.
    is_outdated = not old or old.registry_epoch != registry.epoch or old.start_order != row["start_order"]
    changed_keys = _changed_keys(before, after) if old and before != after else ()
    typed = None
    if is_outdated or before != after:
        pending.decode_attributes(None if is_outdated else registry.definitions)
        row["packed_attributes"] = pending.pack_attributes()
        typed = fill_typed_columns(registry, row, after.values())
    fold_case(row, FOLDABLE)
    return Change(pending, row, changed_keys, is_outdated, typed)


def _changed_keys(before: dict[str, Write], after: dict[str, Write]) -> list[str]:
    pairs = ((key, before.get(key), after.get(key)) for key in before.keys() | after.keys())
    return [key for key, old, new in pairs if old is not new and (old and old.raw) != (new and new.raw)]


def _execution_row(shard: StoredShard, pending: PendingExecution) -> dict[str, Any]:
    state, old = pending.state, pending.old_row
    row = state.visible_fields()
    row.update(zip(HISTORY_FIELDS, history_of(state), strict=True))
    row.update(
        shard.owner_columns(pending.key),
        position=pending.position,
        ranked_at=pending.position,
        registry_epoch=shard.registry.epoch,
        start_order=NO_START if row["started_at"] is None else row["started_at"],
        status=str(row["status"]),
        workflow_id=state.workflow_id,
        id=state.id,
        ledger=msgspec.json.encode(state.sequences).decode(),
        packed_attributes=NO_ATTRIBUTES,  # an upsert needs a value, even one that it does not store
    )
    if old and (old.start_order, old.run_number) == (row["start_order"], row.get("run_number")):
        row["ranked_at"] = old.ranked_at
    return row
