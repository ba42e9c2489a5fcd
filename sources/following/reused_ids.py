"""Numbers the executions of an engine that lets a new run take the id of a deleted one.

The engine's id is the workflow id. It is also the first execution's id, and later ones add #2, #3 and so on.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ...core.state import ExecutionState
from .sanitize import sanitize
from .snapshots import Identity
from .store import FollowerStore


class Latest(NamedTuple):
    """The latest execution of a workflow. If none is stored, it is the first."""

    workflow_id: str
    number: int = 1
    stored: ExecutionState | None = None

    @property
    def identity(self) -> Identity:
        return self.workflow_id, self.workflow_id + (f"#{self.number}" if self.number > 1 else "")

    def following(self) -> "Latest":
        return Latest(self.workflow_id, self.number + 1)


async def latest_executions(store: FollowerStore, workflow_ids: Iterable[str]) -> dict[str, Latest]:
    """It goes by the stored run numbers, as the earlier executions may have been purged."""
    ids = {sanitize(id): id for id in workflow_ids}
    numbers: dict[str, int] = {}
    for run in await store.runs.of_workflows(list(ids)):
        id = ids[run.workflow_id]
        numbers[id] = max(numbers.get(id, 1), run.fields.get("run_number") or 1)
    found = [Latest(id, number) for id, number in numbers.items()]
    stored = await store.get_runs(each.identity for each in found)
    latest = {id: Latest(id) for id in ids.values()}
    return latest | {
        each.workflow_id: each._replace(stored=run) for each, run in zip(found, stored, strict=True)
    }
