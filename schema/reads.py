"""Makes a field's query once, and has a list read only the members that the selected fields need."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from ..core.entities import EVENTS, EXECUTIONS, Entity, Row
from ..core.model import Event, ExecutionRow
from ..core.query import ListQuery
from .context import Info
from .executor import PlannedInfo

Query = TypeVar("Query")

_ATTRIBUTES = ("packed_attributes", "registry_epoch", "key")  # the key, for their histories
# A field that is not here is a member of its own name. The status is always read.
_NEEDS: dict[Entity[object], dict[str, tuple[str, ...]]] = {
    EXECUTIONS: {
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
    },
    EVENTS: {
        "global_id": ("execution_key", "sequence"),
        "attribute_writes": ("packed_attributes", "sequence", "at"),
        "execution": ("execution_key",),
    },
}
_MEMBERS: dict[Entity[object], tuple[str, ...]] = {
    EXECUTIONS: ExecutionRow.__struct_fields__,
    EVENTS: Event.__struct_fields__,
}


def translated_once(info: Info | PlannedInfo, translate: Callable[[], Query]) -> Query:
    """`translate` must depend on nothing but the field's arguments."""
    if not isinstance(info, PlannedInfo):
        return translate()
    if info.call.query is None:
        info.call.query = translate()
    return info.call.query


def query_of(info: Info | PlannedInfo, translate: Callable[[], ListQuery[Row]]) -> ListQuery[Row]:
    def narrowed() -> ListQuery[Row]:
        query = translate()
        if not isinstance(info, PlannedInfo):
            return query
        return replace(query, reads=_members(query.entity, info.call.node_fields))

    return translated_once(info, narrowed)


@lru_cache(maxsize=1_024)
def _members(entity: Entity[object], fields: frozenset[str]) -> frozenset[str] | None:
    if entity not in _NEEDS:
        return None
    needs = (_NEEDS[entity].get(field, (field,)) for field in fields - {"__typename"})
    members = frozenset(member for each in needs for member in each)
    return members if members.issubset(_MEMBERS[entity]) else None
