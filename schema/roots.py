"""The root fields, and the schema that they make."""

from typing import Annotated

import strawberry
from strawberry.schema.config import StrawberryConfig

from ..backends.source_states import SourceReport
from ..core import model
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
from .comparison import ComparisonQueries
from .context import Info
from .describe import (
    A_HUNDRED,
    FIFTY,
    After,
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
from .enums import Direction
from .executions import EventConnection, Execution, ExecutionConnection, Workflow, WorkflowConnection
from .filters import EventsDirection, EventsWhere, OrderBy, StepOrder, StepsWhere, Where
from .global_ids import Kind, decode, given_to_lookup
from .monitors import MonitorMutations, MonitorQueries
from .nodes import Found, Node, look_up
from .paging import Listed
from .reads import query_of, translated_once
from .registry import AttributeMutations, AttributeQueries
from .scalars import SCALARS
from .sources import Source
from .steps import StepConnection
from .subscriptions import Subscription
from .views import ViewMutations, ViewQueries


@strawberry.type(description="A tenant's own set of workflows and attributes.")
class Namespace:
    name: str = member("Lower-case letters, digits, `.`, `_` and `-`.")


@strawberry.type(description="Every read. Each needs the scope `read`.")
class Query(AttributeQueries, ComparisonQueries, MonitorQueries, ViewQueries):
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
        asked = translated_once(
            info,
            lambda: AggregateQuery(
                EXECUTIONS,
                tuple(map(aggregates.measure, measures)),
                tuple(map(aggregates.dimension, group_by or ())),
                translate.execution_filter(where),
                translate.query_text(query),
                tuple(test for entry in having or () for test in aggregates.havings(entry)),
                tuple(map(aggregates.group_order, order_by or ())),
                given(first, 100),
                after,
            ),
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
        asked = translated_once(
            info,
            lambda: AggregateQuery(
                STEPS,
                tuple(map(aggregates.step_measure, measures)),
                tuple(map(aggregates.step_dimension, group_by or ())),
                translate.step_filter(where),
                translate.query_text(query),
                tuple(test for entry in having or () for test in aggregates.havings(entry)),
                tuple(map(aggregates.group_order, order_by or ())),
                given(first, 100),
                after,
            ),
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
        description="The engines that the namespace follows, and how far behind them the store is.",
        graphql_type=list[Source] | None,
    )
    async def sources(self, info: Info, namespace: NamespaceName = None) -> list[SourceReport]:
        return await info.context.sources(namespace)


@strawberry.type(
    description="Changes. Views and monitors need the scope `edit`, and attributes need `admin`."
)
class Mutation(AttributeMutations, MonitorMutations, ViewMutations):
    pass


schema = strawberry.Schema(Query, Mutation, Subscription, config=StrawberryConfig(scalar_map=SCALARS))
