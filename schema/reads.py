"""Works out which members of an execution the selected fields need, so that only those are read."""

from functools import lru_cache

from ..core.model import ExecutionRow
from .context import Info
from .executor import PlannedInfo

_ATTRIBUTES = ("packed_attributes", "registry_epoch", "key")  # the key, for their histories
# A field that is not here is a member of its own name. The status is always read.
_NEEDS: dict[str, tuple[str, ...]] = {
    "__typename": (),
    "is_terminal": (),
    "global_id": ("key",),
    "children": ("key",),
    "events": ("key",),
    "steps": ("key",),
    "age_ms": ("due_at",),
    "workflow": ("workflow_id",),
    "parent": ("parent_key",),
    "attribute": _ATTRIBUTES,
    "attributes": _ATTRIBUTES,
}


def reads_of(info: Info | PlannedInfo) -> frozenset[str] | None:
    return _members(info.node_fields) if isinstance(info, PlannedInfo) else None


@lru_cache(maxsize=1_024)
def _members(fields: frozenset[str]) -> frozenset[str] | None:
    members = frozenset(member for field in fields for member in _NEEDS.get(field, (field,)))
    return members if members.issubset(ExecutionRow.__struct_fields__) else None
