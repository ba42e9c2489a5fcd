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

    def take(self, writes: Sequence[Write]) -> bool:
        """Counts the new keys among these, unless the shard has no room for them."""
        if not self.unknown:
            return True
        new = self.unknown.intersection(write.key for write in writes if write.text is not None)
        if new and len(new) > self.room:
            return False
        self.unknown -= new
        self.room -= len(new)
        return True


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
