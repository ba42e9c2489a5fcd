"""The root fields that read and change a namespace's registry of attributes."""

from collections.abc import Sequence
from typing import Annotated

import strawberry

from ..core import attributes
from .attributes import AttributeChange, AttributeDefinition, Registered, UnregisteredAttribute
from .context import Info
from .describe import (
    AttributeKey,
    First,
    NamespaceName,
    argument,
    given,
)
from .enums import AttributeType
from .preview import DEFAULT_LIMIT, AttributePreview, PreviewOperator, preview


@strawberry.type
class AttributeQueries:
    @strawberry.field(
        description="The registered attributes, in order of key.",
        graphql_type=list[AttributeDefinition] | None,
    )
    async def attribute_definitions(self, info: Info, namespace: NamespaceName = None) -> list[Registered]:
        reports, freshness = await info.context.catalogue(namespace).partial_definitions()
        return [each for report in reports if (each := Registered.of(report, freshness))]

    @strawberry.field(
        description="Keys that are held but not registered, the most widely held first.",
        graphql_type=list[UnregisteredAttribute] | None,
    )
    async def unregistered_attributes(
        self, info: Info, namespace: NamespaceName = None, first: First = 100
    ) -> Sequence[attributes.KeyReport]:
        return await info.context.catalogue(namespace).unregistered(given(first, 100))

    @strawberry.field(
        description="Changes to the registry, newest first.", graphql_type=list[AttributeChange] | None
    )
    async def attribute_journal(
        self,
        info: Info,
        namespace: NamespaceName = None,
        key: Annotated[str | None, argument("Only the changes to this attribute.")] = None,
        first: First = 100,
    ) -> Sequence[attributes.RegistryChange]:
        return await info.context.catalogue(namespace).journal(key, given(first, 100))

    @strawberry.field(description="Tries one test on one key.")
    async def preview_attribute(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        key: AttributeKey,
        op: Annotated[PreviewOperator, argument("An unregistered key allows only EQ and EXISTS.")],
        value: Annotated[
            str | None, argument("As text; a time in epoch milliseconds. None for EXISTS.")
        ] = None,
        first: Annotated[int | None, argument("The most matches to return: 1 to 1,000.")] = DEFAULT_LIMIT,
        built_in: Annotated[
            bool | None,
            argument(
                "Whether the keys `namespace`, `workflow`, `event_type` and `physical_ms` mean Hopskip's "
                "built-in fields. By default each does, unless an attribute is registered under it."
            ),
        ] = None,
    ) -> AttributePreview | None:
        reader, catalogue = info.context.reader(namespace), info.context.catalogue(namespace)
        return await preview(reader, catalogue, key, op, value, given(first, DEFAULT_LIMIT), built_in)


@strawberry.type
class AttributeMutations:
    @strawberry.mutation(
        description="Registers or retypes an attribute, and reads its stored values under that type. "
        "In a large namespace that goes on after the answer, until `staleCount` is 0. "
        "The same type again changes nothing.",
        graphql_type=AttributeDefinition | None,
    )
    async def register_attribute(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        key: AttributeKey,
        type: Annotated[AttributeType, argument("How to read its values.")],
    ) -> Registered | None:
        catalogue = info.context.catalogue(namespace)
        await catalogue.register(key, type)
        return Registered.of(await catalogue.reproject(key))

    @strawberry.mutation(
        description="Carries on reading an attribute's stale values, at its present version.",
        graphql_type=AttributeDefinition | None,
    )
    async def reproject_attribute(
        self, info: Info, *, namespace: NamespaceName = None, key: AttributeKey
    ) -> Registered | None:
        return Registered.of(await info.context.catalogue(namespace).reproject(key))

    @strawberry.mutation(description="Removes a definition and keeps the values. False if there was none.")
    async def unregister_attribute(
        self, info: Info, *, namespace: NamespaceName = None, key: AttributeKey
    ) -> bool | None:
        return await info.context.catalogue(namespace).unregister(key)
