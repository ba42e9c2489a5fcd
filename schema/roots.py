"""The root fields, and the schema that they make."""

from collections.abc import Sequence
from typing import Annotated

import strawberry
from strawberry.schema.config import StrawberryConfig

from ..backends.source_states import SourceReport
from ..core import attributes, model
from ..core.aggregates.tree import AggregateQuery, Group
from ..core.entities import EXECUTIONS, STEPS, WORKFLOWS
from ..core.errors import InvalidQuery, quoted
from ..core.fields import Field
from ..core.query import ListQuery, all_of, equals
from . import aggregates, translate
from .aggregates import (
    GROUP_BY,
    MEASURES,
    Dimension,
    GroupConnection,
    GroupOrders,
    Havings,
    Measure,
    StepDimension,
    StepMeasure,
)
from .attributes import AttributeChange, AttributeDefinition, Registered, UnregisteredAttribute
from .comparison import ComparisonQueries
from .context import Info
from .describe import (
    A_HUNDRED,
    FIFTY,
    After,
    AttributeKey,
    Before,
    First,
    Last,
    NamespaceName,
    NamespaceNames,
    Text,
    argument,
    given,
    member,
)
from .enums import AttributeType, Direction
from .executions import EventConnection, Execution, ExecutionConnection, Workflow, WorkflowConnection
from .filters import EventsDirection, EventsWhere, OrderBy, StepOrder, StepsWhere, Where
from .global_ids import Kind, decode, given_to_lookup
from .monitors import MonitorMutations, MonitorQueries
from .nodes import Found, Node, look_up
from .paging import Listed
from .preview import DEFAULT_LIMIT, AttributePreview, PreviewOperator, preview
from .reads import query_of
from .scalars import SCALARS
from .sources import Source
from .steps import StepConnection
from .subscriptions import Subscription
from .views import ViewMutations, ViewQueries


@strawberry.type(description="A tenant's own set of workflows and attributes.")
class Namespace:
    name: str = member("Lower-case letters, digits, `.`, `_` and `-`.")


@strawberry.type(description="Every read. Each needs the scope `read`.")
class Query(ComparisonQueries, MonitorQueries, ViewQueries):
    @strawberry.field(
        description="The namespaces that the token grants and that are configured or written to."
    )
    async def namespaces(self, info: Info) -> list[Namespace]:
        names = await info.context.store.namespaces(info.context.grant, info.context.request_budget)
        return [Namespace(name=name) for name in names]

    @strawberry.field(
        description="The object with this global id. Null if there is none, or the token does not grant it.",
        graphql_type=Node | None,
    )
    async def node(self, info: Info, id: Annotated[strawberry.ID, argument("A global id.")]) -> Found | None:
        return (await look_up(info.context, [decode(id)]))[0]

    @strawberry.field(description="What `node` gives for each id, in order.", graphql_type=list[Node | None])
    async def nodes(
        self, info: Info, ids: Annotated[list[strawberry.ID], argument("Up to 10,000 global ids.")]
    ) -> list[Found | None]:
        return await look_up(info.context, list(map(decode, ids)))

    @strawberry.field(description="One workflow, or null.", graphql_type=Workflow | None)
    async def workflow(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        id: Annotated[str, argument("Its `workflowId`, or its global `id`, which needs no `namespace`.")],
    ) -> model.Workflow | None:
        if found := given_to_lookup(Kind.WORKFLOW, id, namespace):
            namespace, id = found.namespace, found.name
        page = await info.context.reader(namespace).page(
            ListQuery(EXECUTIONS, equals(Field.WORKFLOW_ID, id), first=1)
        )
        return model.Workflow(page.nodes[0].namespace, id) if page.nodes else None

    @strawberry.field(description="Every workflow, in order of id.", graphql_type=WorkflowConnection | None)
    async def workflows(
        self, info: Info, namespace: NamespaceName = None, first: First = 50, after: After = None
    ) -> Listed[model.Workflow]:
        return Listed(
            await info.context.reader(namespace).page(
                ListQuery(WORKFLOWS, first=given(first, 50), after=after)
            )
        )

    @strawberry.field(description="One execution, or null.", graphql_type=Execution | None)
    async def execution(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        id: Annotated[str, argument("Its `executionId`, or its global `id`, which needs no `namespace`.")],
        workflow_id: Annotated[str | None, argument("Needed when two workflows share that id.")] = None,
    ) -> model.Execution | None:
        if found := given_to_lookup(Kind.EXECUTION, id, namespace, workflow_id):
            return await info.context.execution(found.namespace, found.key)
        of_workflow = [] if workflow_id is None else [equals(Field.WORKFLOW_ID, workflow_id)]
        query = ListQuery(EXECUTIONS, all_of(equals(Field.ID, id), *of_workflow), first=1)
        page = await info.context.reader(namespace).page(query)
        page.freshness.require_complete()
        if page.has_next_page:
            raise InvalidQuery(
                f"Several workflows have an execution {quoted(id)}. Give workflowId.", field="workflowId"
            )
        return page.nodes[0] if page.nodes else None

    @strawberry.field(description="Executions, filtered and sorted.", graphql_type=ExecutionConnection | None)
    async def executions(
        self,
        info: Info,
        namespace: NamespaceName = None,
        namespaces: NamespaceNames = None,
        where: Where = None,
        query: Text = None,
        order_by: OrderBy = None,
        first: First = FIFTY,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Listed[model.Execution]:
        reader = info.context.merged_reader(namespace, namespaces)
        asked = query_of(
            info,
            lambda: translate.paged(
                translate.execution_query(where, order_by, first, after, query), first, last, before
            ),
        )
        page = await reader.page(asked)
        return Listed(page, lambda: reader.count(asked, page.now))

    @strawberry.field(
        description="Groups executions, and measures each group.", graphql_type=GroupConnection | None
    )
    async def aggregate(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        namespaces: NamespaceNames = None,
        where: Where = None,
        query: Text = None,
        group_by: Annotated[list[Dimension] | None, GROUP_BY] = None,
        measures: Annotated[list[Measure], MEASURES],
        having: Havings = None,
        order_by: GroupOrders = None,
        first: First = 100,
        after: After = None,
    ) -> Listed[Group]:
        asked = AggregateQuery(
            EXECUTIONS,
            tuple(map(aggregates.measure, measures)),
            tuple(map(aggregates.dimension, group_by or ())),
            translate.execution_filter(where),
            translate.query_text(query),
            tuple(test for entry in having or () for test in aggregates.havings(entry)),
            tuple(map(aggregates.group_order, order_by or ())),
            given(first, 100),
            after,
        )
        return Listed(await info.context.merged_reader(namespace, namespaces).aggregate(asked))

    @strawberry.field(description="Steps, filtered and sorted.", graphql_type=StepConnection | None)
    async def steps(
        self,
        info: Info,
        namespace: NamespaceName = None,
        namespaces: NamespaceNames = None,
        where: StepsWhere = None,
        query: Text = None,
        order_by: Annotated[
            list[StepOrder] | None,
            argument(
                "By default, newest first: by when each was scheduled, or else started, or else closed."
            ),
        ] = None,
        first: First = FIFTY,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Listed[model.Step]:
        reader = info.context.merged_reader(namespace, namespaces)
        asked = query_of(
            info,
            lambda: translate.paged(
                translate.step_query(where, order_by, given(first, 50), after, query), first, last, before
            ),
        )
        page = await reader.page(asked)
        return Listed(page, lambda: reader.count(asked, page.now))

    @strawberry.field(
        description="Groups steps, and measures each group.", graphql_type=GroupConnection | None
    )
    async def aggregate_steps(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        namespaces: NamespaceNames = None,
        where: StepsWhere = None,
        query: Text = None,
        group_by: Annotated[list[StepDimension] | None, GROUP_BY] = None,
        measures: Annotated[list[StepMeasure], MEASURES],
        having: Havings = None,
        order_by: GroupOrders = None,
        first: First = 100,
        after: After = None,
    ) -> Listed[Group]:
        asked = AggregateQuery(
            STEPS,
            tuple(map(aggregates.step_measure, measures)),
            tuple(map(aggregates.step_dimension, group_by or ())),
            translate.step_filter(where),
            translate.query_text(query),
            tuple(test for entry in having or () for test in aggregates.havings(entry)),
            tuple(map(aggregates.group_order, order_by or ())),
            given(first, 100),
            after,
        )
        return Listed(await info.context.merged_reader(namespace, namespaces).aggregate(asked))

    @strawberry.field(
        description="Events of every execution, in order of id.", graphql_type=EventConnection | None
    )
    async def events(
        self,
        info: Info,
        namespace: NamespaceName = None,
        where: EventsWhere = None,
        direction: EventsDirection = Direction.ASC,
        first: First = A_HUNDRED,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Listed[model.Event]:
        query = query_of(
            info,
            lambda: translate.paged(
                translate.event_query(where, direction, first, after), first, last, before
            ),
        )
        return Listed(await info.context.reader(namespace).page(query))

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

    @strawberry.field(
        description="The engines that the namespace follows, and how far behind them the store is.",
        graphql_type=list[Source] | None,
    )
    async def sources(self, info: Info, namespace: NamespaceName = None) -> list[SourceReport]:
        return await info.context.sources(namespace)


@strawberry.type(
    description="Changes. Views and monitors need the scope `edit`, and attributes need `admin`."
)
class Mutation(MonitorMutations, ViewMutations):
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


schema = strawberry.Schema(Query, Mutation, Subscription, config=StrawberryConfig(scalar_map=SCALARS))
