"""Attributes, their values and history, and the registry's entries."""

import strawberry
from strawberry import Parent

from ..core import attributes, model, values
from ..core.paging import Page
from ..core.query import EventQuery, WritesAttribute
from .context import Info
from .describe import After, First, given, member
from .enums import AttributeState, AttributeType
from .paging import NODES, Listed, PageInfo
from .scalars import DateTime, Long

_NUMERIC = (AttributeType.INT, AttributeType.DOUBLE)


@strawberry.type(
    description="A typed value. `text` is always exact; the others are set where they suit the type."
)
class Value:
    type: AttributeType = member("The value's type.")
    text: str = member("An exact spelling: digits, RFC 3339, `true` or `false`, or a list's JSON.")

    @strawberry.field(
        description="For INT and DOUBLE. An integer past 2^53 is rounded here, but not in `text`."
    )
    @staticmethod
    def number(value: Parent[values.Value]) -> float | None:
        return float(value.content) if value.type in _NUMERIC else None  # pyright: ignore[reportArgumentType]

    @strawberry.field(description="For BOOL.", name="bool")
    @staticmethod
    def bool_(value: Parent[values.Value]) -> bool | None:
        return value.content if isinstance(value.content, bool) else None

    @strawberry.field(description="For DATETIME.", graphql_type=DateTime | None)
    @staticmethod
    def instant(value: Parent[values.Value]) -> values.Content | None:
        return value.content if value.type is AttributeType.DATETIME else None

    @strawberry.field(description="For KEYWORD_LIST.", name="list")
    @staticmethod
    def list_(value: Parent[values.Value]) -> list[str] | None:
        return list(value.content) if isinstance(value.content, tuple) else None


@strawberry.type(description="One event's write to an attribute.")
class AttributeWrite:
    key: str = member("The attribute's key.")
    raw: str | None = member("The value as it arrived. Null when the event unset the attribute.")
    sequence: Long = member("The event's sequence.")
    at: DateTime | None = member("The event's time, if it has one.")


@strawberry.type(description="A page of writes, earliest first.")
class AttributeWriteConnection:
    nodes: list[AttributeWrite] = member(NODES)
    page_info: PageInfo = member("Whether there is a next page, and its cursor.")


@strawberry.type(description="The current value of one search attribute of an execution.")
class Attribute:
    key: str = member("The key. Members of nested objects have dotted keys.")
    raw: str = member("The value as it arrived: a string's text, or the JSON of anything else.")
    value: Value | None = member("Null unless the state is VALID.")
    state: AttributeState = member("What the registry makes of the raw value.")
    sequence: Long = member("The sequence of the event or snapshot that set it.")

    @strawberry.field(description="Every event's write to it.", graphql_type=AttributeWriteConnection | None)
    @staticmethod
    async def history(
        attribute: Parent[model.Attribute], info: Info, first: First = 100, after: After = None
    ) -> Listed[model.AttributeWrite]:
        query = EventQuery(WritesAttribute(attribute.key), first=given(first, 100), after=after)
        page: Page[model.Event] = await info.context.events(
            attribute.execution.namespace, attribute.execution.key, query
        )
        page.freshness.require_complete()
        writes = [write for event in page.nodes for write in event.writes() if write.key == attribute.key]
        return Listed(page.with_nodes(writes))


@strawberry.type(description="A registered attribute.")
class AttributeDefinition:
    key: str = member("The attribute's key.")
    type: AttributeType = member("How its values are read.")
    version: int = member("Starts at 1, and rises with each change of type.")
    actor: str = member("The subject of the token that registered this version.")
    registered_at: DateTime = member("When this version was registered.")
    value_count: Long = member("How many executions hold a value, in any state.")
    unparseable_count: Long = member("How many hold a value that does not suit the type.")
    stale_count: Long = member("How many hold a value that reprojection has not yet reached.")


@strawberry.type(description="A key that executions hold, but that is not registered.")
class UnregisteredAttribute:
    key: str = member("The key.")
    value_count: Long = member("How many executions hold a value.")
    suggested_type: AttributeType = member("The narrowest type that suits the values seen.")


@strawberry.type(description="An entry in the registry's journal.")
class AttributeChange:
    key: str = member("The attribute's key.")
    type: AttributeType | None = member("The type registered. Null when the key was unregistered.")
    version: int = member("The version made, or removed.")
    actor: str = member("The subject of the token that made the change.")
    at: DateTime = member("When it was made.")


def definition_of(report: attributes.KeyReport) -> AttributeDefinition | None:
    if (definition := report.definition) is None:
        return None
    return AttributeDefinition(
        key=definition.key,
        type=definition.type,
        version=definition.version,
        actor=definition.actor,
        registered_at=DateTime(definition.registered_at),
        value_count=Long(report.value_count),
        unparseable_count=Long(report.unparseable_count),
        stale_count=Long(report.stale_count),
    )
