"""For polled engines that keep a history of events. It copies a run's snapshot and the events it lacks."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import msgspec

from ...core.limits import MIN_INT64
from ...core.model import OPEN_STATUSES
from ...core.records import EventRecord, Snapshot
from ...core.slices import in_batches
from ...core.state import ExecutionState
from .polling import PollingFollower, Settings
from .roots import set_roots
from .snapshots import Identity, identity, is_open, sequence_of

EVENTS_AT_ONCE = 1_000


class FetchedRun(NamedTuple):
    """A run as the engine has it now, with its stored state."""

    snapshot: Snapshot
    event_count: int
    last_sequence: int | None
    stored: ExecutionState | None


class EventRange(NamedTuple):
    """A run's events from `first` to `last`, inclusive."""

    execution_id: str
    first: int
    last: int
    expected: int


class HistoryFollower(PollingFollower[Settings, str]):
    """Its lists give execution ids."""

    # How far below the last stored sequence to look for missing events. If none is enough, all are read.
    look_backs: ClassVar[tuple[int, ...]] = (0,)

    @abstractmethod
    async def check_runs(self, runs: Sequence[ExecutionState]) -> dict[str, bool]:
        """Says for each run's id whether to read it again. A run that is left out has vanished."""

    @abstractmethod
    async def read_runs(self, ids: Sequence[str]) -> list[FetchedRun]:
        """Reads at most a page of runs, and leaves out those that the engine does not have."""

    @abstractmethod
    async def read_parents(self, runs: Sequence[Identity]) -> dict[Identity, Identity | None]:
        """Gives None for a run with no parent, and leaves out a run that the engine does not have."""

    @abstractmethod
    async def read_events(self, ranges: Sequence[EventRange], limit: int) -> list[EventRecord]:
        """Returns events of the runs that were last read, ordered by run and then by sequence."""

    async def fill_in(self, runs: Sequence[ExecutionState]) -> None:
        await self.copy(list(await self.check_runs(runs)))

    async def recheck(self, runs: Sequence[ExecutionState]) -> set[Identity]:
        must_read = await self.check_runs(runs)
        found = await self.copy([id for id in must_read if must_read[id]])
        ids = {id for _, id in found} | {id for id in must_read if not must_read[id]}
        return {(run.workflow_id, run.id) for run in runs if run.id in ids}

    async def copy(self, runs: Sequence[str]) -> set[Identity]:
        batch = await self.read_runs(runs) if runs else []
        await set_roots([(each.snapshot, each.stored) for each in batch], self.store, self.read_parents)
        await self._save(batch)
        return {identity(each.snapshot) for each in batch}

    async def _save(self, batch: Sequence[FetchedRun]) -> None:
        """Stores a snapshot before its events, marked as incomplete, so that it is safe to stop anywhere."""
        incomplete = missing = [each for each in batch if is_missing_events(each, each.stored)]
        # But a run stays open until its events are stored, or after a stop no poll might return for them.
        at_once = [each for each in batch if not (_closes(each) and is_missing_events(each, each.stored))]
        await self.store.put([_snapshot(each, is_missing_events(each, each.stored)) for each in at_once])
        for look_back in (*self.look_backs, None):
            stored = await self.store.get_runs(identity(each.snapshot) for each in missing)
            # A run that is not stored by now has been purged.
            pairs = zip(missing, stored, strict=True)
            pairs = [(each, run) for each, run in pairs if run and is_missing_events(each, run)]
            missing = [each for each, _ in pairs]
            for ranges in _in_batches(_range_to_read(each, run, look_back) for each, run in pairs):
                await self._copy_events(ranges)
        await self.store.put([_snapshot(each, False) for each in incomplete])

    async def _copy_events(self, ranges: Sequence[EventRange]) -> None:
        while ranges:
            events = await self.read_events(ranges, EVENTS_AT_ONCE)
            await self.store.put(events)
            if len(events) < EVENTS_AT_ONCE:
                return
            next_of = {event.execution_id: event.sequence + 1 for event in events}
            rest = (each._replace(first=next_of.get(each.execution_id, each.first)) for each in ranges)
            ranges = [each for each in rest if each.first <= each.last]


def is_missing_events(fetched: FetchedRun, run: ExecutionState | None) -> bool:
    if fetched.last_sequence is None:
        return False
    if run is None or run.last_sequence is None:
        return True
    return run.event_count < fetched.event_count or run.last_sequence < fetched.last_sequence


def _closes(fetched: FetchedRun) -> bool:
    was_open = fetched.stored is not None and is_open(fetched.stored)
    return was_open and fetched.snapshot.fields.get("status") not in OPEN_STATUSES


def _snapshot(fetched: FetchedRun, events_pending: bool) -> Snapshot:
    snapshot, run = fetched.snapshot, fetched.stored
    return msgspec.structs.replace(
        snapshot,
        # The engine's sequence falls when it loses events, but the snapshot must still be stored.
        sequence=max(snapshot.sequence, sequence_of(run)) if run else snapshot.sequence,
        history_complete=snapshot.history_complete and not events_pending,
    )


def _range_to_read(fetched: FetchedRun, run: ExecutionState, look_back: int | None) -> EventRange:
    first, expected = MIN_INT64, fetched.event_count
    if look_back is not None and run.last_sequence is not None:
        first = max(first, run.last_sequence - look_back)
        expected = max(1, expected - run.event_count)
    return EventRange(fetched.snapshot.execution_id, first, fetched.last_sequence or 0, expected)


def _in_batches(ranges: Iterable[EventRange]) -> Iterator[list[EventRange]]:
    """A long history is read alone: paged with others, the rest of it would be sorted for every page."""
    return in_batches(ranges, lambda each: each.expected, EVENTS_AT_ONCE - 1)
