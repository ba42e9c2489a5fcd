"""Collects the runs that Temporal's command line printed. It imports Temporal's SDK only if there are any."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, cast

from ..backends.store import Store
from ..core.access import Scope
from ..core.errors import InvalidRecord
from ..core.records import Record
from ..core.slices import in_slices
from .files.entries import UnreadableFile

if TYPE_CHECKING:
    from .engines.temporal.exports import ExportedHistory, ExportedRun, Exports

# A record's line, and its number in a JSON array or 0.
Place = tuple[int, int]
Placed = list[tuple[Place | None, Record]]  # a record that is derived from others has no place
Members = Mapping[str, object]

_EVENTS_BETWEEN_YIELDS = 200
_MOST_EVENTS_UNSPLIT = 2_000  # a longer history would hold the write lock for too long


def is_exported(members: Members) -> bool:
    return "sequence" not in members and bool(_events_in(members) or _is_row(members))


def _events_in(members: Members) -> list[object]:
    """`show` prints a history, which arrives an event at a time unless it is on one line of JSON Lines."""
    events = members.get("events")
    listed = cast(list[object], events if isinstance(events, list) else [members])
    return listed if listed and _has(listed[0], "eventId", "eventType", "eventTime") else []


def _is_row(members: Members) -> bool:
    """`list` prints rows, and `describe` prints one inside a larger object."""
    row = members.get("workflowExecutionInfo", members)
    return _has(row, "execution") and _has(cast(Members, row)["execution"], "workflowId")


def _has(value: object, *names: str) -> bool:
    return isinstance(value, dict) and all(name in value for name in names)


class ExportedRuns:
    """A history is stored whole or not at all: a part of one would look like a run that is still open."""

    def __init__(
        self,
        store: Store,
        scope: Scope | None,
        reject: Callable[[Place, str], None],
        note_ignored: Callable[[Iterable[str]], None],
    ) -> None:
        self.unfinished: Place | None = None  # where the history that is being read began
        self._store = store
        self._scope = scope
        self._reject = reject
        self._note_ignored = note_ignored
        self._exports: Exports | None = None
        self._history: ExportedHistory | None = None
        self._is_skipping = False
        self._runs: list[tuple[Place, ExportedRun]] = []

    async def take(self, place: Place, members: Members) -> None:
        exports = self._exports = self._exports or await self._load(place)
        if _is_row(members):
            self.end_history()
            run = exports.row(members)
            self._note_ignored(f"searchAttributes.{key}" for key in run.rounded)
            self._runs.append((place, run))
        for count, event in enumerate(_events_in(members), start=1):
            number = place[1] if event is members else count
            self._take_event(exports, place, number, cast(Members, event) if isinstance(event, dict) else {})
            if count % _EVENTS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        if "events" in members:
            self.end_history()

    def _take_event(self, exports: "Exports", place: Place, number: int, event: Members) -> None:
        """`number` is the event's place in its array, or 0 if it has none."""
        is_in_refused_array = self._is_skipping and number > 1
        is_first = number == 1 or (event.get("eventId") in (1, "1") and not is_in_refused_array)
        if is_first or not (self._history or self._is_skipping):
            self.end_history()
            self._history, self.unfinished = exports.history(), place
        if self._history:
            try:
                self._history.add(event)
            except InvalidRecord as error:
                self._reject(place, f"{error.message} The history is not stored.")
                self._history, self.unfinished, self._is_skipping = None, None, True

    def end_history(self) -> None:
        if self._history and self.unfinished:
            self._runs.append((self.unfinished, self._history.run()))
        self._history, self.unfinished, self._is_skipping = None, None, False

    def drop_history(self) -> None:
        """Handles an error in the file, which may hide the rest of the history unless the run has closed."""
        if self._history and self._history.is_closed:
            self.end_history()
        elif self.unfinished:
            self._reject(self.unfinished, "The Temporal history is not stored, as a fault below cuts it off.")
            self._history, self.unfinished, self._is_skipping = None, None, True

    async def batches(self, size: int) -> AsyncIterator[tuple[Scope, Placed]]:
        """Store each before taking the next, as a run that comes again is merged with what was stored.

        A batch ends with the run that brings it to `size`, so that a failure leaves no history in part.
        """
        if not self._runs:
            return
        rounds = defaultdict[int, list[tuple[Place, "ExportedRun"]]](list)
        times_seen = Counter[tuple[str, str]]()
        for place, run in self._runs:
            times_seen[run.identity] += 1
            rounds[times_seen[run.identity]].append((place, run))
        self._runs = []
        for runs in rounds.values():
            assert self._exports is not None
            assert self._scope is not None
            placed: Placed = []
            records = await self._exports.records([run for _, run in runs])
            for (place, _), (events, snapshot) in zip(runs, records, strict=True):
                placed += [((place[0], 0), event) for event in events]
                placed.append((None if events else place, snapshot))
                if len(placed) >= size:
                    for some in in_slices(placed, size + _MOST_EVENTS_UNSPLIT):
                        yield self._scope, list(some)
                    placed = []
            if placed:
                yield self._scope, placed

    async def _load(self, place: Place) -> "Exports":
        if self._scope is None:
            raise UnreadableFile("A Temporal export names no namespace. Give one with --namespace.", place[0])
        try:
            # The import takes a second, for which a server's other requests must not wait.
            module = await asyncio.to_thread(import_module, ".engines.temporal.exports", __package__)
        except ModuleNotFoundError:
            message = "Reading a Temporal export needs its SDK: pip install 'runglass[temporal]'."
            raise UnreadableFile(message, place[0]) from None
        return module.Exports(self._store, self._scope)
