"""Lists workflows, and reads one workflow's current values and their history."""

from ....core import freshness
from ....core.attributes import check_key
from ....core.entities import EVENTS, EXECUTIONS, WORKFLOWS, Relation
from ....core.errors import InvalidCursor, RunglassError, quoted
from ....core.fields import Field
from ....core.model import Execution
from ....core.paging import Page
from ....core.query import LATEST_FIRST, ListQuery, WritesAttribute, all_of, equals
from ..calls import Call, Caller
from .requests import ListingOptions, ProvenanceOptions, StateOptions
from .responses import (
    CurrentValue,
    Freshness,
    Provenance,
    ProvenanceWrite,
    WorkflowIdentity,
    WorkflowListing,
    WorkflowState,
    latest_event_of,
    milliseconds,
    partition_of,
    tagged,
)

# A listing's cursor is `NAMESPACE~CURSOR`. The second part is empty at the start of a namespace.
_SEPARATOR = "~"


class NoSuchWorkflow(RunglassError):
    code, status = "NOT_FOUND", 404


async def list_workflows(caller: Caller, options: ListingOptions) -> WorkflowListing:
    if options.namespace is None:
        names = await caller.namespaces(charged_to=[])
    else:
        names = [caller.grant.scope(options.namespace).namespace]
    resumed, _, after = (options.cursor or "").partition(_SEPARATOR)
    if options.cursor is not None and resumed not in names:
        raise InvalidCursor("The cursor is not from this listing.", field="cursor")

    found: list[WorkflowIdentity] = []
    shards: list[freshness.ShardState] = []
    cursor, is_copying = None, False
    for name in (name for name in names if name >= resumed):
        with caller.admitted(caller.grant.scope(name)) as call:
            page = await call.reader.page(
                ListQuery(
                    WORKFLOWS,
                    first=options.limit - len(found),
                    after=after if after and name == resumed else None,
                )
            )
            is_copying |= await call.is_copying(page.freshness)
        found += (WorkflowIdentity(name, workflow.id) for workflow in page.nodes)
        shards += page.freshness.shards
        if page.has_next_page:
            cursor = f"{name}{_SEPARATOR}{page.end_cursor or ''}"
            break
    state = freshness.Freshness(tuple(shards))
    return WorkflowListing(found, cursor if state.complete else None, Freshness.of(state, is_copying))


async def read_state(caller: Caller, namespace: str, workflow: str, options: StateOptions) -> WorkflowState:
    with caller.admitted(caller.grant.scope(namespace)) as call:
        page = await _find(call, workflow, options.execution_id)
    (execution,) = page.nodes
    values = {
        each.key: CurrentValue(each.raw, tagged(each.value), each.state, str(each.sequence))
        for each in execution.attributes()
    }
    return WorkflowState(*latest_event_of(execution), values, Freshness.of(page.freshness))


async def read_provenance(
    caller: Caller, namespace: str, workflow: str, options: ProvenanceOptions
) -> Provenance:
    scope = caller.grant.scope(namespace)
    key = None if options.key is None else check_key(options.key)
    with caller.admitted(scope) as call:
        (execution,) = (await _find(call, workflow, options.execution_id)).nodes
        query = ListQuery(EVENTS, WritesAttribute(key), first=options.limit, after=options.cursor)
        (page,) = await call.reader.pages(Relation.EXECUTION, [execution.key], query)
    writes = [
        ProvenanceWrite(write.key, write.raw, str(write.sequence), event.type, milliseconds(write.at))
        for event in page.nodes
        for write in event.writes()
        if key in (None, write.key)
    ]
    return Provenance(
        *partition_of(execution),
        writes,
        execution.history_complete,
        page.next_cursor,
        Freshness.of(page.freshness),
    )


async def _find(call: Call, workflow: str, execution_id: str | None) -> Page[Execution]:
    chosen = [] if execution_id is None else [equals(Field.ID, execution_id)]
    where = all_of(equals(Field.WORKFLOW_ID, workflow), *chosen)
    page = await call.whole_page(ListQuery(EXECUTIONS, where, LATEST_FIRST, first=1))
    if not page.nodes:
        run = "" if execution_id is None else f" with an execution {quoted(execution_id)}"
        raise NoSuchWorkflow(f"The namespace has no workflow {quoted(workflow)}{run}.")
    return page
