"""Workflows, executions and events. Their source objects are the model's own, so leaves are plain reads."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Optional

import strawberry
from strawberry import Parent

from ..core import model
from ..core.columnar import column_of
from ..core.entities import EXECUTIONS, Relation, Row
from ..core.errors import RunglassError
from ..core.fields import EventField
from ..core.query import LATEST_FIRST, ListQuery
from . import translate
from .attributes import Attribute, AttributeWrite
from .batching import for_all_parents
from .context import Info
from .describe import A_HUNDRED, FIFTY, After, AttributeKey, Before, First, Last, argument, given, member
from .enums import Direction, Status
from .filters import EventsDirection, EventsWhere, OrderBy, StepOrder, StepsWhere, Where
from .global_ids import GlobalId, Kind
from .nodes import GLOBAL_ID, Node
from .paging import CURSOR, EDGES, NODES, Connection, CountedConnection, Listed
from .reads import query_of
from .scalars import DateTime, Long

if TYPE_CHECKING:
    from .steps import StepConnection


Lists = list[Listed[Row] | RunglassError]


async def _related(
    info: Info, relation: Relation, parents: Sequence[object], query: ListQuery[Row]
) -> Lists[Row]:
    ids = column_of(parents, "id" if relation is Relation.WORKFLOW else "key")
    owners = list(zip(column_of(parents, "namespace"), ids, strict=True))
    count, pages = info.context.count, await info.context.pages(relation, owners, query)
    return [
        page
        if isinstance(page, RunglassError)
        else Listed(page, partial(count, namespace, relation, owner, query, page.now))
        for (namespace, owner), page in zip(owners, pages, strict=True)
    ]


def _executions_query(
    info: Info, where: Where, order_by: OrderBy, first: First, after: After, last: Last, before: Before
) -> ListQuery[model.Execution]:
    return query_of(
        info,
        lambda: translate.paged(
            translate.execution_query(where, order_by, first, after), first, last, before
        ),
    )


def _only_node(listed: Listed[Row] | RunglassError) -> Row | RunglassError | None:
    if isinstance(listed, RunglassError):
        return listed
    try:
        listed.freshness.require_complete()
    except RunglassError as error:
        return error
    return next(iter(listed.nodes), None)


@strawberry.type(description="A workflow id, and the executions that have run under it.")
class Workflow(Node):
    MODEL = model.Workflow

    id: str = member("The source's id for it. Unique within the namespace.", name="workflowId")
    namespace: str = member("The namespace that holds it.")

    @strawberry.field(name="id", description=GLOBAL_ID, graphql_type=strawberry.ID)
    @staticmethod
    def global_id(workflow: Parent[model.Workflow]) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return GlobalId(Kind.WORKFLOW, workflow.namespace, name=workflow.id).encode()

    @strawberry.field(
        description="The greatest by start, then run number, then id.", graphql_type="Execution | None"
    )
    @staticmethod
    @for_all_parents
    async def latest_execution(
        workflows: Parent[Sequence[model.Workflow]], info: Info
    ) -> list[model.Execution | RunglassError | None]:
        latest = ListQuery(EXECUTIONS, order=LATEST_FIRST, first=1)
        return list(map(_only_node, await _related(info, Relation.WORKFLOW, workflows, latest)))

    @strawberry.field(description="Its executions.", graphql_type="ExecutionConnection | None")
    @staticmethod
    @for_all_parents
    async def executions(
        workflows: Parent[Sequence[model.Workflow]],
        info: Info,
        where: Where = None,
        order_by: OrderBy = None,
        first: First = FIFTY,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Lists[model.Execution]:
        query = _executions_query(info, where, order_by, first, after, last, before)
        return await _related(info, Relation.WORKFLOW, workflows, query)


@strawberry.type(description="One run of a workflow. A field that its source never gave is null.")
class Execution(Node):
    MODEL = model.Execution

    id: str = member("The source's id for it. Unique within its workflow.", name="executionId")
    namespace: str = member("The namespace that holds it.")
    workflow_id: str = member("Its workflow's id.")
    workflow_type: str | None = member("The kind of workflow that it runs.")
    status: Status = member("RUNNING until a record says otherwise.")
    is_terminal: bool = member("Whether it has ended.")
    task_queue: str | None = member("The queue that its work goes to.")
    business_key: str | None = member("The application's own name for it.")
    build_id: str | None = member("The build that runs it.")
    catalog_id: str | None = member("The catalogue entry that it runs.")
    run_number: Long | None = member("Its number among its workflow's runs.")
    started_at: DateTime | None = member("As given, or else the time of its first event.")
    due_at: DateTime | None = member(
        "When it was due to begin: its start, or later after a delay, a cron wait or a backoff."
    )
    closed_at: DateTime | None = member("As given, or else the time of the event that ended it.")
    duration_ms: Long | None = member(
        "Whole milliseconds from `dueAt` to its close. Null without both, or if it closed before it was due."
    )
    age_ms: Long | None = member(
        "Whole milliseconds since `dueAt`. Null before then, and once it is closed. "
        "Later pages count to the same instant as the first."
    )
    attempt: int | None = member("Its number among the retries of one piece of work.")
    error_type: str | None = member("The class of the error that ended it, and never the error's text.")
    last_event_type: str | None = member("The type of the event with the highest sequence.")
    last_event_at: DateTime | None = member("The time of that event.")
    current_node: str | None = member("The last step named.")
    pending_attempt: int | None = member("The highest attempt among steps in flight, where the source tells.")
    event_count: Long = member("How many of its events are stored.")
    history_complete: bool = member("False until its source has sent all of its events.")
    parent_workflow_id: str | None = member("Its parent's workflow id, whether or not the parent is stored.")
    parent_execution_id: str | None = member("Its parent's id, whether or not the parent is stored.")
    root_workflow_id: str | None = member(
        "The workflow id at the top of its tree of parents; its own for a root. "
        "Null for a child whose source does not tell."
    )
    root_execution_id: str | None = member("The id of that execution.")
    first_execution_id: str | None = member("The first run of its chain of retries and continuations.")
    url: str | None = member("Its page in the engine's own UI, where the source's settings give one.")
    history_size_bytes: Long | None = member("The size of its history in the engine.")
    state_transition_count: Long | None = member("How many times the engine has saved its state.")

    @strawberry.field(name="id", description=GLOBAL_ID, graphql_type=strawberry.ID)
    @staticmethod
    def global_id(execution: Parent[model.Execution]) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return GlobalId(Kind.EXECUTION, execution.namespace, execution.key).encode()

    @strawberry.field(description="Its workflow.", graphql_type=Workflow | None)
    @staticmethod
    def workflow(execution: Parent[model.Execution]) -> model.Workflow:
        return model.Workflow(execution.namespace, execution.workflow_id)

    @strawberry.field(
        description="Null for a root, or if the parent is not stored.", graphql_type="Execution | None"
    )
    @staticmethod
    async def parent(execution: Parent[model.Execution], info: Info) -> model.Execution | None:
        key = execution.parent_key
        return None if key is None else await info.context.execution(execution.namespace, key)

    @strawberry.field(
        description="The executions that it started.", graphql_type="ExecutionConnection | None"
    )
    @staticmethod
    @for_all_parents
    async def children(
        executions: Parent[Sequence[model.Execution]],
        info: Info,
        where: Where = None,
        order_by: OrderBy = None,
        first: First = FIFTY,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Lists[model.Execution]:
        query = _executions_query(info, where, order_by, first, after, last, before)
        return await _related(info, Relation.PARENT, executions, query)

    @strawberry.field(description="Its history, in order of sequence.", graphql_type="EventConnection | None")
    @staticmethod
    @for_all_parents
    async def events(
        executions: Parent[Sequence[model.Execution]],
        info: Info,
        where: EventsWhere = None,
        direction: EventsDirection = Direction.ASC,
        first: First = A_HUNDRED,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Lists[model.Event]:
        query = query_of(
            info,
            lambda: translate.paged(
                translate.event_query(where, direction, first, after, EventField.SEQUENCE),
                first,
                last,
                before,
            ),
        )
        return await _related(info, Relation.EXECUTION, executions, query)

    @strawberry.field(
        description="Its units of work.",
        graphql_type=Optional[Annotated["StepConnection", strawberry.lazy(".steps")]],  # noqa: UP045
    )
    @staticmethod
    @for_all_parents
    async def steps(
        executions: Parent[Sequence[model.Execution]],
        info: Info,
        where: StepsWhere = None,
        order_by: Annotated[
            list[StepOrder] | None, argument("By default, in the order of their first events.")
        ] = None,
        first: First = A_HUNDRED,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Lists[model.Step]:
        query = query_of(
            info,
            lambda: translate.paged(
                translate.step_query(where, order_by, given(first, 100), after), first, last, before
            ),
        )
        return await _related(info, Relation.EXECUTION, executions, query)

    @strawberry.field(
        description="The attributes that it holds, in order of key.", graphql_type=list[Attribute]
    )
    @staticmethod
    @for_all_parents
    def attributes(
        executions: Parent[Sequence[model.Execution]],
        keys: Annotated[list[str] | None, argument("Only those with these keys.")] = None,
    ) -> Sequence[Sequence[model.Attribute]]:
        return model.attributes_of(executions, keys)

    @strawberry.field(description="Null when it holds no value for the key.", graphql_type=Attribute | None)
    @staticmethod
    @for_all_parents
    def attribute(
        executions: Parent[Sequence[model.Execution]], key: AttributeKey
    ) -> list[model.Attribute | None]:
        return [found[0] if found else None for found in model.attributes_of(executions, {key})]


@strawberry.type(description="One entry of an execution's history. Payloads are never stored.")
class Event(Node):
    MODEL = model.Event

    id: Long = member(
        "Orders events across the namespace: the source's id, or one minted on arrival.", name="eventId"
    )
    sequence: Long = member("Its place in its execution's history.")
    type: str = member("What happened, in the source's words.")
    at: DateTime | None = member("When it happened, if the source said.")
    node_name: str | None = member("The step that it concerns.")
    node_status: str | None = member("That step's status, in the source's words.")

    @strawberry.field(name="id", description=GLOBAL_ID, graphql_type=strawberry.ID)
    @staticmethod
    def global_id(event: Parent[model.Event]) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return GlobalId(Kind.EVENT, event.namespace, event.execution_key, str(event.sequence)).encode()

    @strawberry.field(description="The attributes that it set or unset.", graphql_type=list[AttributeWrite])
    @staticmethod
    def attribute_writes(event: Parent[model.Event]) -> list[model.AttributeWrite]:
        return event.writes()

    @strawberry.field(description="The execution that it belongs to.", graphql_type=Execution | None)
    @staticmethod
    async def execution(event: Parent[model.Event], info: Info) -> model.Execution | None:
        return await info.context.execution(event.namespace, event.execution_key)


@strawberry.type(description="An execution, and its place in a list.")
class ExecutionEdge:
    cursor: str = member(CURSOR)
    node: Execution = member("The execution.")


@strawberry.type(description="An event, and its place in a list.")
class EventEdge:
    cursor: str = member(CURSOR)
    node: Event = member("The event.")


@strawberry.type(description="A page of executions.")
class ExecutionConnection(CountedConnection):
    nodes: list[Execution] = member(NODES)
    edges: list[ExecutionEdge] = member(EDGES)

    @strawberry.field(
        description="Subscribe with this as `after` to get every change that this page does not show. "
        "Null when any shard of the namespace is missing, or the page spans namespaces."
    )
    @staticmethod
    async def changes_cursor(listed: Parent[Listed[model.Execution]], info: Info) -> str | None:
        return await info.context.changes_cursor(listed.page_info)


@strawberry.type(description="A page of events.")
class EventConnection(Connection):
    nodes: list[Event] = member(NODES)
    edges: list[EventEdge] = member(EDGES)


@strawberry.type(description="A workflow, and its place in a list.")
class WorkflowEdge:
    cursor: str = member(CURSOR)
    node: Workflow = member("The workflow.")


@strawberry.type(description="A page of workflows, in order of id.")
class WorkflowConnection(Connection):
    nodes: list[Workflow] = member(NODES)
    edges: list[WorkflowEdge] = member(EDGES)
