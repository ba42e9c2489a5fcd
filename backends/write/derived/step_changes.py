"""Applies what a batch says of one execution's steps to those that were loaded, with no database."""

from collections import defaultdict
from dataclasses import dataclass, field

from ....core.pairing import Pairing
from ....core.records import Snapshot
from ....core.steps import StepEvent, StepState, by_sequence, id_of
from .step_rows import Ledgers, decode_state


@dataclass(slots=True)
class StepChanges:
    key: bytes
    run_is_open: bool
    event_count: int
    events: list[StepEvent] = field(default_factory=list[StepEvent])
    snapshot: Snapshot | None = None
    # These steps start afresh, so `events` must come to hold all their events.
    redone_names: set[str] = field(default_factory=set[str])
    redone_node_ids: set[str] = field(default_factory=set[str])
    backlog_from: int | None = None  # events from this sequence on are left to the backfill
    stored: Ledgers = field(default_factory=Ledgers)
    is_loaded: bool = False  # whether `stored` has every stored step

    def is_redone(self, event: StepEvent | None) -> bool:
        if event is None:
            return False
        return event.node_id in self.redone_node_ids if event.node_id else event.name in self.redone_names

    def is_in_backlog(self, sequence: int) -> bool:
        return self.backlog_from is not None and sequence >= self.backlog_from

    def step_ids(self) -> list[str]:
        """Returns those of the steps that have a `node_id`."""
        node_ids = {each.node_id for each in (*self.events, *(self.snapshot.steps if self.snapshot else ()))}
        return [id_of(node_id) for node_id in node_ids | self.redone_node_ids if node_id]

    def events_to_pair(self) -> dict[str, list[StepEvent]]:
        by_name: defaultdict[str, list[StepEvent]] = defaultdict(list)
        for event in sorted(self.events, key=by_sequence):
            if event.name and not event.node_id:
                by_name[event.name].append(event)
        return by_name

    def apply(self) -> dict[str, StepState]:
        """Returns the steps by id. A loaded step that is not among them no longer exists."""
        by_node_id: dict[str, StepState] = {}
        by_name: defaultdict[str | None, list[StepState]] = defaultdict(list)
        for state in map(decode_state, self.stored.values()):
            if self.snapshot:
                state.snapshot, state.snapshot_sequence = None, 0
            if state.events and self.is_redone(state.events[0]):
                state.events = []
            if state.node_id:
                by_node_id[state.node_id] = state
            elif state.events:
                by_name[state.events[0].name].append(state)

        def with_node_id(node_id: str) -> StepState:
            return by_node_id.get(node_id) or by_node_id.setdefault(node_id, StepState(node_id))

        if snapshot := self.snapshot:
            for shown in snapshot.stored_steps():
                state = with_node_id(shown.node_id)
                state.snapshot, state.snapshot_sequence = shown, snapshot.sequence
        for event in self.events:
            if event.node_id:
                with_node_id(event.node_id).add(event)
        states = [state for group in (by_node_id.values(), *by_name.values()) for state in group]
        for name, events in self.events_to_pair().items():
            states += map(Pairing(by_name[name]).add, events)
        return {state.id: state for state in states if state.events or state.snapshot}
