"""What a stored run says of its last snapshot, and whether a new one would change it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from ...backends.read.followed_runs import RunWithSteps
from ...core import instants
from ...core.attributes import Write
from ...core.model import OPEN_STATUSES, Status
from ...core.records import Record, Snapshot, StepSnapshot
from ...core.state import ExecutionState

Identity = tuple[str, str]  # a workflow id and an execution id
VANISHED = "RunglassVanished"


def identity(record: Record) -> Identity:
    return record.workflow_id, record.execution_id


def is_open(run: ExecutionState) -> bool:
    return run.fields.get("status", Status.RUNNING) in OPEN_STATUSES


def has_closed(run: ExecutionState) -> bool:
    """A run that was closed only because it vanished may still come back."""
    return not is_open(run) and VANISHED not in run.attributes


def sequence_of(run: ExecutionState) -> int:
    """Returns the sequence of its latest snapshot, or -1."""
    return run.sequences.snapshot_version[0] if run.sequences.snapshot_version else -1


def snapshot_steps(run: ExecutionState) -> tuple[StepSnapshot, ...]:
    """Returns the steps of its latest snapshot, in order of id. The run must come from `get_runs`."""
    return run.snapshot_steps if isinstance(run, RunWithSteps) else ()


def stored_snapshot(run: ExecutionState, **changes: Any) -> Snapshot:
    """Returns a snapshot that leaves the run as it is, but for the changes."""
    snapshot = Snapshot(
        run.workflow_id,
        run.id,
        sequence_of(run),
        0,
        run.fields,
        tuple(run.attributes.values()),
        run.sequences.pending_attempt,
        run.history_complete,
        snapshot_steps(run),
    )
    return msgspec.structs.replace(snapshot, **changes)


def if_changed(snapshot: Snapshot, run: ExecutionState | None) -> Snapshot | None:
    """Returns the snapshot, dated after the stored one, or None if it would change nothing."""
    observed_at = instants.now()
    if run and run.sequences.snapshot_version:
        if (
            snapshot.sequence == sequence_of(run)
            and snapshot.fields == run.fields
            and same_attributes(snapshot.attributes, run)
            and snapshot.pending_attempt == run.sequences.pending_attempt
            and snapshot.history_complete == run.history_complete
            and snapshot.steps == snapshot_steps(run)
        ):
            return None
        observed_at = max(observed_at, run.sequences.snapshot_version[1] + 1)
    return msgspec.structs.replace(snapshot, observed_at=observed_at)


def same_attributes(writes: Iterable[Write], run: ExecutionState) -> bool:
    def values(writes: Iterable[Write]) -> dict[str, object]:
        return {write.key: write.raw for write in writes if write.text is not None}

    return values(writes) == values(run.attributes.values())
