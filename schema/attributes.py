"""Attributes, their values and history, and the registry's entries."""

from typing import NamedTuple, Self

import strawberry
from strawberry import Parent

from ..core import attributes, model, values
from ..core.freshness import Freshness
from .context import Info
from .describe import After, First, given, member
from .enums import AttributeState, AttributeType
from .paging import CURSOR, EDGES, NODES, Listed, PageInfo
from .scalars import DateTime, Long

_NUMERIC = (AttributeType.INT, AttributeType.DOUBLE)
_COMPLETE = Freshness()


@strawberry.type(description="A typed value. `text` is always exact. Other fields depend on the type.")
class Value:
    type: AttributeType = member("The value's type.")
    text: str = member("An exact spelling: digits, RFC 3339, `true` or `false`, or a list's JSON.")

    @strawberry.field(description="An INT or DOUBLE. Past 2^53 it is rounded, unlike `text`.")
    @staticmethod
    def number(value: Parent[values.Value]) -> float | None:
        return float(value.content) if value.type in _NUMERIC else None  # pyright: ignore[reportArgumentType]

    @strawberry.field(description="The value of a BOOL.", name="bool")
    @staticmethod
    def bool_(value: Parent[values.Value]) -> bool | None:
        return value.content if isinstance(value.content, bool) else None

    @strawberry.field(description="The value of a DATETIME.", graphql_type=DateTime | None)
    @staticmethod
    def instant(value: Parent[values.Value]) -> values.Content | None:
        return value.content if value.type is AttributeType.DATETIME else None

    @strawberry.field(description="The items of a KEYWORD_LIST.", name="list")
    @staticmethod
    def list_(value: Parent[values.Value]) -> list[str] | None:
        return list(value.content) if isinstance(value.content, tuple) else None


@strawberry.type(description="One event's write to an attribute.")
class AttributeWrite:
    key: str = member("The attribute's key.")
    raw: str | None = member("The value as it arrived. Null when the event unset the attribute.")
    sequence: Long = member("The event's sequence.")
    at: DateTime | None = member("The event's time, if it has one.")


@strawberry.type(description="A write, and its place in a list.")
class AttributeWriteEdge:
    cursor: str = member(CURSOR)
    node: AttributeWrite = member("The write.")


@strawberry.type(description="A page of writes, earliest first.")
class AttributeWriteConnection:
    nodes: list[AttributeWrite] = member(NODES)
    edges: list[AttributeWriteEdge] = member(EDGES)
    page_info: PageInfo = member("Whether there is a next page, and its cursor.")


@strawberry.type(description="The current value of one search attribute of an execution.")
class Attribute:
    key: str = member("The key. Members of nested objects have dotted keys.")
    raw: str = member("The value as it arrived: a string's text, or the JSON of anything else.")
    value: Value | None = member("Null unless the state is VALID.")
    state: AttributeState = member("Whether the raw value has been parsed under a registered type.")
    sequence: Long = member("The sequence of the event or snapshot that set it.")

    @strawberry.field(description="Every event's write to it.", graphql_type=AttributeWriteConnection | None)
    @staticmethod
    async def history(
        attribute: Parent[model.Attribute], info: Info, first: First = 100, after: After = None
    ) -> Listed[model.AttributeWrite]:
        return Listed(await info.context.history(attribute, given(first, 100), after))


class Registered(NamedTuple):
    """The source object of an `AttributeDefinition`."""

    key: str
    type: AttributeType
    version: int
    actor: str
    registered_at: int
    report: attributes.KeyReport
    freshness: Freshness

    @classmethod
    def of(cls, report: attributes.KeyReport, freshness: Freshness = _COMPLETE) -> Self | None:
        if (held := report.definition) is None:
            return None
        return cls(held.key, held.type, held.version, held.actor, held.registered_at, report, freshness)

    def counts(self) -> attributes.KeyReport:
        self.freshness.require_complete()
        return self.report


@strawberry.type(description="A registered attribute. Only its counts need every shard to answer.")
class AttributeDefinition:
    key: str = member("The attribute's key.")
    type: AttributeType = member("How its values are read.")
    version: int = member("Starts at 1, and rises with each change of type.")
    actor: str = member("The subject of the token that registered this version.")
    registered_at: DateTime = member("When this version was registered.")

    @strawberry.field(description="How many executions hold a value, in any state.", graphql_type=Long)
    @staticmethod
    def value_count(registered: Parent[Registered]) -> int:
        return registered.counts().value_count

    @strawberry.field(description="How many hold a value that does not suit the type.", graphql_type=Long)
    @staticmethod
    def unparseable_count(registered: Parent[Registered]) -> int:
        return registered.counts().unparseable_count

    @strawberry.field(description="How many hold a value that awaits reprojection.", graphql_type=Long)
    @staticmethod
    def stale_count(registered: Parent[Registered]) -> int:
        return registered.counts().stale_count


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
