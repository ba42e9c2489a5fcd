"""Numbers the executions of an engine that lets a new run take the id of a deleted one.

The engine's id is the workflow id. It is also the first execution's id, and later ones add #2, #3 and so on.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ...core.state import ExecutionState
from .store import FollowerStore, Identity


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
    latest = {id: Latest(id) for id in workflow_ids}
    candidates = list(latest.values())
    is_first = True
    while candidates:
        stored = await store.get_runs(each.identity for each in candidates)
        found = [each._replace(stored=run) for each, run in zip(candidates, stored, strict=True) if run]
        latest.update((each.workflow_id, each) for each in found)
        # The retention may have purged the first execution and not yet the second.
        candidates = [each.following() for each in (candidates if is_first else found)]
        is_first = False
    return latest
