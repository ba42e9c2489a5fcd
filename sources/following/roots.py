"""Finds the root of each run's tree, for the engines that record only a run's own parent."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ...core.records import Fields, Snapshot
from ...core.state import ExecutionState
from .snapshots import Identity, identity
from .store import FollowerStore

ReadParents = Callable[[Sequence[Identity]], Awaitable[Mapping[Identity, Identity | None]]]

# A stored ancestor usually knows its root, so this limits only trees whose root the engine has lost.
_MOST_LOOKUPS = 100


async def set_roots(
    runs: Sequence[tuple[Snapshot, ExecutionState | None]], store: FollowerStore, read_parents: ReadParents
) -> None:
    """Adds the root to each snapshot's fields. If an ancestor is missing, a run keeps its stored root."""
    above = {identity(snapshot): relative(snapshot.fields, "parent") for snapshot, _ in runs}
    asked = set(above)
    for _ in range(_MOST_LOOKUPS):
        if not (wanted := sorted({run for run in above.values() if run and run not in asked})):
            break
        asked.update(wanted)
        for run, stored in zip(wanted, await store.get_runs(wanted), strict=True):
            if stored:
                above[run] = relative(stored.fields, "root") or relative(stored.fields, "parent")
        if unknown := [run for run in wanted if run not in above]:
            above |= await read_parents(unknown)
    roots: dict[Identity, Identity | None] = {}
    for snapshot, stored in runs:
        root = _root_of(identity(snapshot), above, roots) or (stored and relative(stored.fields, "root"))
        if root and root != identity(snapshot):
            snapshot.fields.update(Fields(root_workflow_id=root[0], root_execution_id=root[1]))


def _root_of(
    run: Identity, above: Mapping[Identity, Identity | None], roots: dict[Identity, Identity | None]
) -> Identity | None:
    """Caches the root in `roots` for every run on the way. Parents that form a cycle have no root."""
    path: list[Identity] = []
    while run not in roots:
        path.append(run)
        parent = above.get(run)
        roots[run] = run if run in above and parent is None else None
        run = parent or run
    roots.update(dict.fromkeys(path, roots[run]))
    return roots[run]


def relative(fields: Mapping[str, Any], kind: str) -> Identity | None:
    id = fields.get(f"{kind}_execution_id")
    return None if id is None else (fields.get(f"{kind}_workflow_id", id), id)
