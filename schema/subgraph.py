"""The schema as an Apollo Federation 2 subgraph. A prefix keeps its names apart from other subgraphs'."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, cast

import strawberry
from graphql import GraphQLSchema, specified_scalar_types
from strawberry.federation.schema import FederationAny, Schema
from strawberry.federation.schema_directives import Link
from strawberry.schema.config import StrawberryConfig
from strawberry.schema.name_converter import NameConverter
from strawberry.tools import create_type
from strawberry.types import get_object_definition
from strawberry.utils.str_converters import to_camel_case

from ..core.errors import InvalidQuery
from ..core.identity import execution_key
from ..core.limits import MAX_NAME_BYTES
from ..core.values import text_fault
from .context import Info
from .executions import Event, Execution, Workflow
from .global_ids import GlobalId, Kind, decode
from .nodes import Found, look_up
from .roots import Mutation, Query
from .scalars import SCALARS
from .steps import Step

PREFIX = "Runglass"
_KINDS = {f"{PREFIX}{kind.name.title()}": kind for kind in Kind}
# Beside `id`, these keys let another subgraph link to a run with what its own data holds.
_OWN_IDS = {
    Kind.WORKFLOW: ("namespace", "workflowId"),
    Kind.EXECUTION: ("namespace", "workflowId", "executionId"),
}
_FEDERATION = "https://specs.apollo.dev/federation/v2.3"

Entity = Annotated[Workflow | Execution | Event | Step, strawberry.union("_Entity")]


def id_in(representation: object) -> GlobalId | None:
    """Returns None if the representation can name no object. Raises if it is not of an entity of ours."""
    given = cast(Mapping[str, object], representation if isinstance(representation, dict) else {})
    if (kind := _KINDS.get(str(given.get("__typename")))) is None:
        raise InvalidQuery("A representation needs the __typename of an entity.", field="representations")
    if "id" in given or kind not in _OWN_IDS:
        id = decode(given.get("id"))
        return id if id and id.kind is kind else None
    own = [given.get(name) for name in _OWN_IDS[kind]]
    if not all(type(each) in (str, int) for each in own):  # another subgraph's ids may be numbers, or null
        return None
    namespace, *ids = map(str, own)
    if any(text_fault(each, MAX_NAME_BYTES) for each in ids):
        return None
    id = (
        GlobalId(kind, namespace, name=ids[0])
        if len(ids) == 1
        else GlobalId(kind, namespace, execution_key(*ids))
    )
    return id if id.can_exist else None


@strawberry.type(name="_Service")
class _Service:
    sdl: str


@strawberry.type
class _FederationFields:
    """These replace Strawberry's own, which look entities up one by one and need keys on the shared types."""

    @strawberry.field(name="_entities", graphql_type=list[Entity | None])
    async def entities(self, info: Info, representations: list[FederationAny]) -> list[Found | None]:
        return await look_up(info.context, list(map(id_in, representations)))

    @strawberry.field(name="_service")
    def service(self) -> _Service:
        return _Service(sdl=_sdl())


class _Prefixed(NameConverter):
    def from_type(self, type_: Any) -> str:
        name = super().from_type(type_)  # pyright: ignore[reportUnknownMemberType]
        is_standard = (
            name in ("Query", "Mutation", *specified_scalar_types)
            or not name[0].isupper()
            or name.startswith(PREFIX)
        )
        return name if is_standard else PREFIX + name


def _root(root: type, *unprefixed: type) -> type:
    definition = get_object_definition(root, strict=True)
    fields = list(map(copy, definition.fields))
    for field in fields:
        field.graphql_name = to_camel_case(f"{PREFIX.lower()}_{field.python_name}")
    fields += (field for each in unprefixed for field in get_object_definition(each, strict=True).fields)
    return create_type(definition.name, fields)


@cache
def _schema() -> Schema:
    scalars = {
        type: replace(each, name=PREFIX + each.name, implementation=None) for type, each in SCALARS.items()
    }
    return Schema(
        _root(Query, _FederationFields),
        _root(Mutation),
        config=StrawberryConfig(scalar_map=scalars, name_converter=_Prefixed()),
        schema_directives=[Link(url=_FEDERATION, import_=["@key"])],  # pyright: ignore[reportArgumentType]
    )


@cache
def _sdl() -> str:
    keys = {
        name: ["id", *([" ".join(_OWN_IDS[kind])] if kind in _OWN_IDS else [])]
        for name, kind in _KINDS.items()
    }
    extensions = (
        f"extend type {name}" + "".join(f' @key(fields: "{key}")' for key in each)
        for name, each in keys.items()
    )
    return "\n\n".join([_schema().as_str(), *extensions])


def subgraph_schema() -> GraphQLSchema:
    return _schema()._schema  # pyright: ignore[reportPrivateUsage]  # Strawberry has no public way to get it
