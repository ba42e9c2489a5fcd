"""Refuses the records that would give a run, or a shard, too many attribute keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...core import limits
from ...core.attributes import KeyReport, Write
from .pending import PendingExecution


@dataclass(slots=True)
class KeyCaps:
    unknown: set[str]  # the batch's keys that the shard has never held
    room: int  # how many of them it can take

    @classmethod
    def of(cls, reports: Mapping[str, KeyReport], held: int) -> "KeyCaps":
        return cls(unknown_keys(reports), limits.MAX_KEYS_PER_SHARD - held)

    def has_room(self, writes: Sequence[Write]) -> bool:
        return len(self._new(writes)) <= max(self.room, 0)

    def take(self, writes: Sequence[Write]) -> None:
        new = self._new(writes)
        self.unknown -= new
        self.room -= len(new)

    def _new(self, writes: Sequence[Write]) -> set[str]:
        return {each.key for each in writes if each.key in self.unknown and each.text is not None}


def unknown_keys(reports: Mapping[str, KeyReport]) -> set[str]:
    return {key for key, report in reports.items() if not report.natural_types}


def fits_in_run(pending: PendingExecution, writes: Sequence[Write]) -> bool:
    """A run that is at the cap, or past it, can still change the keys that it has."""
    if pending.key_count + len(writes) <= limits.MAX_KEYS_PER_RUN:
        return True
    keys = {write.key for write in writes}
    pending.decode_attributes(keys)
    new = len(keys - pending.state.attributes.keys())
    return not new or pending.key_count + new <= limits.MAX_KEYS_PER_RUN
