"""`runglass logs`."""

from collections.abc import Iterator

import click

from ...core.errors import quoted
from ...core.instants import EARLIEST, LATEST, format_instant, from_epoch_ms
from .client import PAGE_FIELDS, Client, Json, connected
from .events import EVENT_FIELDS, EVENT_VIEW, FIRST_EVENTS, RUN_COLUMN, history
from .failures import Failure
from .live import changes, changes_cursor, follow_option
from .output import Output, listing

LOG_VIEW = EVENT_VIEW._replace(table=[RUN_COLUMN._replace(gives_way=True), *EVENT_VIEW.table])

_RUNS = f"""query ($namespace: String, $runs: Filter, $where: EventFilter, $first: Int, $after: String) {{
  page: executions(
    namespace: $namespace, where: $runs, first: $first, after: $after,
    orderBy: [{{field: STARTED_AT}}, {{field: RUN_NUMBER}}, {{field: ID}}]
  ) {{ nodes {{ id workflowId historyComplete {FIRST_EVENTS} }} {PAGE_FIELDS} }}
}}"""
_EVENTS = f"""subscription ($namespace: String, $where: EventFilter, $after: String) {{
  change: events(namespace: $namespace, where: $where, after: $after) {{
    cursor node {{ {EVENT_FIELDS} execution {{ executionId: id workflowId }} }}
  }}
}}"""
_RUNS_A_PAGE = 25
_WORKFLOW = "query ($namespace: String, $id: String!) { workflow(namespace: $namespace, id: $id) { id } }"


@click.command()
@click.argument("target", metavar="[NS:]WORKFLOW")
@click.option(
    "--since-ms",
    metavar="MS",
    type=click.IntRange(EARLIEST // 1_000, LATEST // 1_000),
    help="Only events at or after this time, in milliseconds since the Unix epoch.",
)
@follow_option
@listing(default_limit=1_000)
@connected
def logs(client: Client, output: Output, target: str, since_ms: int | None, follow: bool) -> None:
    """List the events of all of a workflow's executions.

    The oldest execution comes first, and each one's events are in order of sequence. The namespace ends at
    the first colon, so a workflow id may hold more.

    \b
    Examples:
      runglass logs orders:order-1001
      runglass logs billing:meter-1001 --since-ms 1794657600000 --all
      runglass logs orders:order-1001 --follow
    """
    *client.namespaces, workflow_id = target.split(":", 1)
    if not all((*client.namespaces, workflow_id)):
        raise click.BadParameter("write it like orders:order-1001.", param_hint="[NS:]WORKFLOW")
    where = None if since_ms is None else {"at": {"gte": format_instant(from_epoch_ms(since_ms))}}
    if follow:
        _follow(client, output, workflow_id, where)
    else:
        output.show(LOG_VIEW, workflow_history(client, workflow_id, where))


def _follow(client: Client, output: Output, workflow_id: str, where: Json | None) -> None:
    live = changes(
        client, _EVENTS, {"where": {"workflowId": workflow_id, **(where or {})}}, changes_cursor(client)
    )
    shown: set[tuple[str, str]] = set()

    def earlier() -> Iterator[Json]:
        for event in workflow_history(client, workflow_id, where):
            yield event
            shown.add((event["executionId"], event["sequence"]))

    # An event that is stored while the history is being read is in both.
    events = (change["node"] | change["node"]["execution"] for change in live if change["node"]["execution"])
    output.follow(LOG_VIEW, earlier(), (e for e in events if (e["executionId"], e["sequence"]) not in shown))


def workflow_history(client: Client, workflow_id: str, where: Json | None) -> Iterator[Json]:
    runs = {"workflowId": {"eq": workflow_id}} | ({"hasEvent": where} if where else {})
    found_any = False
    for run in client.nodes(_RUNS, {"runs": runs, "where": where, "first": _RUNS_A_PAGE}, None):
        found_any = True
        yield from history(client, run, where)
    if not (found_any or client.is_incomplete or client.data(_WORKFLOW, {"id": workflow_id})["workflow"]):
        raise Failure(f"There is no workflow {quoted(workflow_id)}.")
