"""`runglass events`."""

import json
from collections.abc import Callable, Iterator

import click

from ...core.display import Kind
from ...core.errors import quoted
from ...core.limits import MAX_PAGE_SIZE
from .cells import Cell
from .client import PAGE_FIELDS, Client, Json, next_cursor
from .connecting import connected, namespace_option
from .failures import Failure, Mistake
from .output import Column, Output, View, listing, member_column

EVENT_FIELDS = "id: eventId sequence type at nodeName nodeStatus attributeWrites { key raw }"

_EVENT_PAGE = f"{{ nodes {{ {EVENT_FIELDS} }} {PAGE_FIELDS} }}"
_MORE_EVENTS = f"""query (
  $namespace: String, $id: String!, $workflowId: String, $where: EventFilter, $after: String
) {{
  execution(namespace: $namespace, id: $id, workflowId: $workflowId) {{
    events(where: $where, first: {MAX_PAGE_SIZE}, after: $after) {_EVENT_PAGE}
  }}
}}"""
FIRST_EVENTS = f"events(where: $where, first: 200) {_EVENT_PAGE}"
HISTORY_FIELDS = f"historyComplete events(first: 200) {_EVENT_PAGE}"


def _writes_summary(event: Json) -> Cell:
    writes = event["attributeWrites"]
    return Cell(" ".join(f"-{w['key']}" if w["raw"] is None else f"{w['key']}={w['raw']}" for w in writes))


def _writes(event: Json) -> Cell:
    writes = {write["key"]: write["raw"] for write in event["attributeWrites"]}
    return Cell(json.dumps(writes, ensure_ascii=False), Kind.OBJECT)


RUN_COLUMN = member_column("executionId", "Execution")
_TIMELINE = (
    member_column("sequence", "#", Kind.INT),
    member_column("at", "Time", Kind.DATETIME),
    member_column("type", "Event"),
    member_column("nodeName", "Node"),
)
EVENT_VIEW = View(
    "events",
    [*_TIMELINE, Column("attributeWrites", "Attributes", _writes_summary, is_optional=True)],
    [
        member_column("workflowId", "Workflow"),
        RUN_COLUMN,
        member_column("id", "Id", Kind.INT),
        *_TIMELINE,
        member_column("nodeStatus", "Node status"),
        Column("attributeWrites", "Attributes", _writes),
    ],
)


def execution_arguments(command: Callable[..., None]) -> Callable[..., None]:
    workflow = click.option(
        "-w",
        "--workflow-id",
        metavar="ID",
        help="Its workflow, for when two share the ID. Without an ID, that workflow's latest execution.",
    )
    return click.argument("id", required=False)(workflow(namespace_option()(command)))


@click.command()
@execution_arguments
@listing(default_limit=1_000)
@connected
def events(client: Client, output: Output, id: str | None, workflow_id: str | None) -> None:
    """List the events of the execution ID, in order of sequence.

    \b
    Examples:
      runglass events 6f1c1a52-8d0e-4b7a-9c55-0e2f6a3b7d14
      runglass events --workflow-id order-1001 --all > history.jsonl
    """
    output.show(EVENT_VIEW, history(client, find_execution(client, id, workflow_id, HISTORY_FIELDS)))


def find_execution(client: Client, id: str | None, workflow_id: str | None, fields: str) -> Json:
    """Returns the execution's ids, and the further `fields`."""
    selection = f"{{ id: executionId workflowId {fields} }}"
    if id is not None:
        document = f"""query ($namespace: String, $id: String!, $workflowId: String) {{
          execution(namespace: $namespace, id: $id, workflowId: $workflowId) {selection}
        }}"""
        answer = client.answer(document, {"id": id, "workflowId": workflow_id})
        if errors := answer.get("errors"):
            if workflow_id is None and errors[0].get("extensions", {}).get("field") == "workflowId":
                raise Mistake(f"Several workflows have an execution {quoted(id)}. Give --workflow-id.")
            raise client.failure(errors[0])
        if (found := answer["data"]["execution"]) is None:
            hint = " For a workflow's latest, use --workflow-id alone." * (workflow_id is None)
            raise Failure(f"There is no execution {quoted(id)}.{hint}")
        return found
    if workflow_id is None:
        raise click.UsageError("Give an execution's ID, or --workflow-id.")
    document = f"""query ($namespace: String, $id: String!) {{
      workflow(namespace: $namespace, id: $id) {{ latestExecution {selection} }}
    }}"""
    workflow = client.data(document, {"id": workflow_id})["workflow"]
    if not (workflow and workflow["latestExecution"]):
        raise Failure(f"There is no workflow {quoted(workflow_id)}.")
    return workflow["latestExecution"]


def history(client: Client, execution: Json, where: Json | None = None) -> Iterator[Json]:
    """Yields the events that came with the execution, and then fetches the rest."""
    if not execution["historyComplete"]:
        client.warnings.is_incomplete = True
        client.warnings.add(
            "The history is incomplete: some of its events have not been copied from the source yet."
        )
    id, workflow_id, page = execution["id"], execution["workflowId"], execution["events"]
    while True:
        for event in client.read(page):
            yield event | {"executionId": id, "workflowId": workflow_id}
        if not (cursor := next_cursor(page)):
            return
        variables = {"id": id, "workflowId": workflow_id, "where": where, "after": cursor}
        if (found := client.data(_MORE_EVENTS, variables)["execution"]) is None:
            raise Failure(f"The execution {quoted(id)} was removed while it was being read.")
        page = found["events"]
