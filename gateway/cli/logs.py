"""`runglass logs`."""

from collections.abc import Iterator

import click

from ...core.access import is_namespace_name
from ...core.errors import quoted
from ...core.instants import format_instant, parse_epoch_ms
from .client import PAGE_FIELDS, Client, Json
from .connecting import connected, namespace_option
from .events import EVENT_FIELDS, EVENT_VIEW, FIRST_EVENTS, RUN_COLUMN, history
from .failures import Failure
from .live import changes, changes_cursor, follow_option
from .output import Output, listing

LOG_VIEW = EVENT_VIEW._replace(table=[RUN_COLUMN._replace(is_optional=True), *EVENT_VIEW.table])

_RUNS = f"""query ($namespace: String, $runs: Filter, $where: EventFilter, $first: Int, $after: String) {{
  page: executions(
    namespace: $namespace, where: $runs, first: $first, after: $after,
    orderBy: [{{field: STARTED_AT}}, {{field: RUN_NUMBER}}, {{field: EXECUTION_ID}}]
  ) {{ nodes {{ id: executionId workflowId historyComplete {FIRST_EVENTS} }} {PAGE_FIELDS} }}
}}"""
_EVENTS = f"""subscription ($namespace: String, $where: EventFilter, $after: String) {{
  change: events(namespace: $namespace, where: $where, after: $after) {{
    cursor node {{ {EVENT_FIELDS} execution {{ executionId workflowId }} }}
  }}
}}"""
_RUNS_A_PAGE = 25
_WORKFLOW = "query ($namespace: String, $id: String!) { workflow(namespace: $namespace, id: $id) { id } }"


@click.command()
@click.argument("target", metavar="[NS:]WORKFLOW")
@click.option(
    "--since-ms",
    metavar="MS",
    type=int,
    help="Only events at or after this time, in milliseconds since the Unix epoch.",
)
@follow_option
@namespace_option()
@listing(default_limit=1_000)
@connected
def logs(client: Client, output: Output, target: str, since_ms: int | None, follow: bool) -> None:
    """List the events of all of a workflow's executions.

    The oldest execution comes first, and each one's events are in order of sequence. A workflow id may
    hold colons. Without --namespace, the part before the first is a namespace if it has such a workflow.

    \b
    Examples:
      runglass logs orders:order-1001
      runglass logs -n reports report-2026-11-14T12:00:00Z
      runglass logs billing:meter-1001 --since-ms 1794657600000 --all
      runglass logs orders:order-1001 --follow
    """
    if not target:
        raise click.BadParameter("write it like orders:order-1001.", param_hint="[NS:]WORKFLOW")
    try:
        where = None if since_ms is None else {"at": {"gte": format_instant(parse_epoch_ms(since_ms))}}
    except ValueError as error:
        cause = str(error).partition(";")[0]
        raise click.BadParameter(f"{cause}; give epoch milliseconds.", param_hint="--since-ms") from None
    client.namespaces, workflow_id = _resolve(client, target)
    if follow:
        _follow(client, output, workflow_id, where)
    else:
        output.show(LOG_VIEW, workflow_history(client, workflow_id, where))


def _resolve(client: Client, target: str) -> tuple[list[str], str]:
    """Returns any namespace, and the workflow id. Only the gateway can tell what a colon means."""
    given = client.namespaces
    prefix, _, rest = target.partition(":")
    whole, split = (given, target), ([prefix], rest)
    if not (rest and is_namespace_name(prefix)) or given not in ([], [prefix]):
        return whole
    if given:
        return split if not _exists(client, *whole) and _exists(client, *split) else whole
    whole_exists, split_exists = _exists(client, *whole), _exists(client, *split)
    if whole_exists and not split_exists:
        return whole
    if whole_exists or not split_exists:
        client.warnings.add(
            f"This is read as the workflow {quoted(rest)} in the namespace {quoted(prefix)}. "
            "If all of it is the id, give --namespace."
        )
    return split


def _exists(client: Client, namespaces: list[str], workflow_id: str) -> bool:
    client.namespaces = namespaces
    try:
        return client.data(_WORKFLOW, {"id": workflow_id})["workflow"] is not None
    except Failure:  # if this reading is the one chosen, its own request fails and says why
        return False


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
    if not (
        found_any or client.warnings.is_incomplete or client.data(_WORKFLOW, {"id": workflow_id})["workflow"]
    ):
        raise Failure(f"There is no workflow {quoted(workflow_id)}.")
