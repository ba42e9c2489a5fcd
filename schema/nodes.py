"""The interface of the objects that have a global id, and their lookup."""

import asyncio
from collections.abc import Sequence
from typing import ClassVar, assert_never

import strawberry

from ..core import model
from ..core.entities import EVENTS, STEPS
from ..core.errors import InvalidQuery
from ..core.limits import MAX_NODES
from .context import Context
from .global_ids import GlobalId, Kind

GLOBAL_ID = "Opaque, and unique across types and namespaces. `node` takes it."
Found = model.Workflow | model.Execution | model.Event | model.Step


@strawberry.interface(description="An object that clients can cache, and fetch again, by its `id`.")
class Node:
    MODEL: ClassVar[type]

    global_id: strawberry.ID = strawberry.field(name="id", description=GLOBAL_ID)

    @classmethod
    def is_type_of(cls, source: object, _: object) -> bool:
        return isinstance(source, cls.MODEL)


async def look_up(context: Context, ids: Sequence[GlobalId | None]) -> list[Found | None]:
    """An object that the token does not grant is None, and is not looked for."""
    if len(ids) > MAX_NODES:
        raise InvalidQuery(f"Ask for at most {MAX_NODES:,} objects at once.", field="ids")
    granted = list({id for id in ids if id and context.grant.can_read(id.namespace)})
    found = dict(zip(granted, await asyncio.gather(*(_one(context, id) for id in granted)), strict=True))
    return [id and found.get(id) for id in ids]


async def _one(context: Context, id: GlobalId) -> Found | None:
    match id.kind:
        case Kind.WORKFLOW:
            return await context.workflow(id.namespace, id.name)
        case Kind.EXECUTION:
            return await context.execution(id.namespace, id.key)
        case Kind.EVENT:
            return await context.row(id.namespace, EVENTS, id.key, int(id.name))
        case Kind.STEP:
            return await context.row(id.namespace, STEPS, id.key, id.name)
        case _:
            assert_never(id.kind)
