"""An execution that is being changed. The work follows the attributes that a batch touches, not all of them.

Packed attributes are lines in order of key, so a binary search finds one without decoding the others.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from ...core.attributes import Write, pack_writes, unpack_writes
from ...core.records import Snapshot
from ...core.state import ExecutionState
from ...core.steps import StepEvent
from ..connections.prepared import row_class
from ..tables import executions
from ..tables.runs import TYPED_COLUMNS

# The other columns follow from these.
STATE_COLUMNS = [
    str(each.name)
    for each in executions.c
    if each.name not in TYPED_COLUMNS and not each.name.endswith("_folded")
]
STATES = sa.select(*executions.c[*STATE_COLUMNS])
StoredState = row_class(STATES)

NO_ATTRIBUTES = pack_writes([])
# The state and the row have these under the same names. This is their order in `ExecutionState`.
HISTORY_FIELDS = (
    "event_count",
    "last_sequence",
    "last_event_type",
    "last_event_at",
    "history_complete",
    "has_steps",
)
history_of = attrgetter(*HISTORY_FIELDS)
# Decoding this many characters of packed attributes takes about as long as searching for one key.
_DECODED_PER_SEARCH = 1_024

# By sequence, what a stored event said of a step before the batch, and what it says now.
StepEvents = dict[int, tuple[StepEvent | None, StepEvent | None]]


@dataclass(slots=True)
class PendingExecution:
    key: bytes
    state: ExecutionState
    old_row: Any = None  # a `StoredState`, or None if the shard does not hold the execution yet
    old_attributes: dict[str, Write] = field(default_factory=dict[str, Write])
    position: int = 0
    # This holds the stored attributes until all are decoded. Until then, both dicts hold only those in use.
    packed: str | None = None
    step_events: StepEvents = field(default_factory=StepEvents)
    snapshot: Snapshot | None = None  # the batch's newest, unless the store has a newer one
    stored_key_count: int = 0
    ledgers: dict[str, str] | None = None  # of all its stored steps, if they have been loaded

    @property
    def key_count(self) -> int:
        undecoded = 0 if self.packed is None else self.stored_key_count - len(self.old_attributes)
        return undecoded + len(self.state.attributes)

    def decode_attributes(self, keys: Collection[str] | None = None) -> None:
        """Call this with the keys that a record writes, before it is applied. None stands for every key."""
        if self.packed is None:
            return
        if keys is None or len(self.packed) <= _DECODED_PER_SEARCH * len(keys):
            writes, self.packed = unpack_writes(self.packed), None
        else:
            writes = [find_write(self.packed, key) for key in keys if key not in self.state.attributes]
        for write in writes:
            if write is not None and write.key not in self.state.attributes:
                self.old_attributes[write.key] = self.state.attributes[write.key] = write

    def pack_attributes(self) -> str:
        old, new = self.old_attributes, self.state.attributes
        if self.packed is None:
            return pack_writes([new[key] for key in sorted(new)])
        changed = {key: write for key, write in new.items() if write is not old.get(key)}
        return with_writes(self.packed, changed)


def find_write(packed: str, key: str) -> Write | None:
    start, end = _line_of(packed, key)
    return unpack_writes(packed[start:end])[0] if start < end else None


def with_writes(packed: str, writes: Mapping[str, Write]) -> str:
    """Each write replaces the one with its key, or is added."""
    pieces: list[str] = []
    copied = 0
    for key in sorted(writes):
        start, end = _line_of(packed, key)
        pieces += packed[copied:start], pack_writes([writes[key]]).removeprefix(NO_ATTRIBUTES)
        copied = end
    return "".join([*pieces, packed[copied:]])


def _line_of(packed: str, key: str) -> tuple[int, int]:
    """Returns the start and end of the key's line. If it has none, both are where that line would go."""
    low, high = len(NO_ATTRIBUTES), len(packed)
    while low < high:
        start = packed.rindex("\n", 0, (low + high) // 2) + 1
        end = packed.index("\n", start) + 1
        found = unpack_writes(packed[start:end])[0].key
        if found == key:
            return start, end
        low, high = (end, high) if found < key else (low, start)
    return low, low
