"""`runglass executions`."""

import json
from collections.abc import Iterable, Iterator, Sequence

import click

from ...core.display import Kind, kind_of
from ...core.fields import Field, capitalised
from .arguments import column_option
from .attribute_columns import ATTRIBUTE_FIELDS, attribute_column
from .cells import Cell
from .client import PAGE_FIELDS, WARNING_FIELDS, Client, Json, next_cursor
from .connecting import connected, namespace_option
from .live import changes, changes_cursor, follow_option
from .output import Column, Output, View, listing, member_column, record
from .steps import STEP_COLUMNS, STEP_FIELDS, step_summary

_HEADINGS = {
    Field.WORKFLOW_ID: "Workflow",
    Field.WORKFLOW_TYPE: "Type",
    Field.STARTED_AT: "Started",
    Field.DURATION_MS: "Duration",
    Field.AGE_MS: "Age",
}
_BY_NAME = {capitalised(field.label): field for field in Field}
FIELD_COLUMNS = {
    field: member_column(field.label, _HEADINGS.get(field, name), kind_of(field))
    for name, field in _BY_NAME.items()
}
_URL = member_column("url", "Url")
EXECUTION_COLUMNS = (*FIELD_COLUMNS.values(), _URL)
_CHOICES = {name: FIELD_COLUMNS[field] for name, field in _BY_NAME.items()} | {
    "Duration": FIELD_COLUMNS[Field.DURATION_MS],
    "Age": FIELD_COLUMNS[Field.AGE_MS],
    "Url": _URL,
}
EXECUTION_FIELDS = " ".join(
    "id: executionId" if each.name == "id" else each.name for each in EXECUTION_COLUMNS
)

_DEFAULT_FIELDS = (Field.WORKFLOW_ID, Field.WORKFLOW_TYPE, Field.STATUS, Field.STARTED_AT, Field.DURATION_MS)
_MOST_OPEN_STEPS = 20
_SHOWN_OPEN_STEPS = 3
_NODE = f"""{{
  {EXECUTION_FIELDS}
  attributes(keys: $keys) @include(if: $hasKeys) {{ {ATTRIBUTE_FIELDS} }}
  steps(where: {{isOpen: true}}, first: {_MOST_OPEN_STEPS}) @include(if: $hasSteps) {{
    nodes {{ {STEP_FIELDS} }} {PAGE_FIELDS}
  }}
}}"""
_LIST = f"""query (
  $namespace: String, $namespaces: [String!], $query: String, $first: Int, $after: String,
  $keys: [String!], $hasKeys: Boolean!, $hasSteps: Boolean!
) {{
  page: executions(
    namespace: $namespace, namespaces: $namespaces, query: $query, first: $first, after: $after
  ) {{
    nodes {_NODE}
    {PAGE_FIELDS} {WARNING_FIELDS}
  }}
}}"""
_CHANGES = f"""subscription (
  $namespace: String, $query: String, $after: String,
  $keys: [String!], $hasKeys: Boolean!, $hasSteps: Boolean!
) {{
  change: executionChanges(namespace: $namespace, query: $query, after: $after) {{
    cursor matches node {_NODE}
  }}
}}"""
_MATCHES = member_column("matches", "Matches", Kind.BOOL)


@click.command()
@click.argument("query", default="")
@column_option(_CHOICES, example="LastEventAt")
@click.option("-a", "--attribute", "keys", metavar="KEY", multiple=True, help="Add an attribute as a column.")
@click.option("--waiting-on", is_flag=True, help="Add each one's age and open steps.")
@follow_option
@namespace_option(several=True)
@listing(default_limit=50)
@connected
def executions(
    *,
    client: Client,
    output: Output,
    query: str,
    fields: Sequence[str],
    keys: Sequence[str],
    waiting_on: bool,
    follow: bool,
) -> None:
    """List the executions that match QUERY, newest first.

    \b
    Examples:
      runglass executions 'Status = failed AND StartedAt > now - 1d'
      runglass executions 'NOT IsTerminal ORDER BY StartedAt' --limit 5
      runglass executions 'NOT IsTerminal AND LastEventAt < now - 1h' -c LastEventAt
      runglass executions 'Age > 1h ORDER BY Age DESC' --waiting-on
      runglass executions 'HAS STEP (Name = charge_card AND Attempt >= 5)' -c ErrorType
      runglass executions 'Region = eu' -a Customer -a OrderTotal --all --csv > eu.csv
      runglass executions 'Status = timed_out' --follow
    """
    variables = {"query": query, "keys": keys, "hasKeys": bool(keys), "hasSteps": waiting_on}
    view = execution_view([_CHOICES[name] for name in fields], keys, client.merges_namespaces, waiting_on)
    nodes = _checked(client, client.nodes(_LIST, variables, output.limit, [query]))
    if follow:
        live = changes(client, _CHANGES, variables, changes_cursor(client), [query])
        view = view._replace(table=[*view.table, _MATCHES], export=[*view.export, _MATCHES])
        later = (change["node"] | {"matches": json.dumps(change["matches"])} for change in live)
        output.follow(view, (node | {"matches": "true"} for node in nodes), _checked(client, later))
    else:
        output.show(view, nodes)


def execution_view(chosen: Sequence[Column], keys: Sequence[str], is_merged: bool, waiting_on: bool) -> View:
    defaults = [FIELD_COLUMNS[field] for field in (*[Field.NAMESPACE] * is_merged, *_DEFAULT_FIELDS)]
    optional = {FIELD_COLUMNS[field] for field in (Field.WORKFLOW_TYPE, Field.STARTED_AT, Field.DURATION_MS)}
    added = [attribute_column(key) for key in dict.fromkeys(keys)]
    table = [
        column._replace(is_optional=column in optional and column not in chosen)
        for column in dict.fromkeys([*defaults, *chosen])
    ]
    if waiting_on:
        if not {_CHOICES["Age"], _CHOICES["Duration"]} & set(chosen):  # an open run has no duration
            table = [
                _CHOICES["Age"] if column.name == Field.DURATION_MS.label else column for column in table
            ]
        table.append(Column("waitingOn", "Waiting on", _open_steps_summary))
    table += added
    if FIELD_COLUMNS[Field.ID] not in chosen:
        table.append(FIELD_COLUMNS[Field.ID]._replace(is_optional=True))
    built_in = [*EXECUTION_COLUMNS, *[Column("waitingOn", "Waiting on", _open_steps)] * waiting_on]
    # An attribute keeps a name that a newer field has too.
    taken = {column.name for column in added}
    export = [c._replace(name=f"execution.{c.name}") if c.name in taken else c for c in built_in]
    return View("executions", table, export + added)


def _checked(client: Client, nodes: Iterable[Json]) -> Iterator[Json]:
    for node in nodes:
        if steps := node.get("steps"):
            client.warnings.about(steps)
            if next_cursor(steps):
                client.warnings.add(
                    "Some executions have more open steps. `runglass steps IsOpen` lists them all."
                )
        yield node


def _open_steps(node: Json) -> Cell:
    steps = [record(STEP_COLUMNS, step) for step in node["steps"]["nodes"]]
    return Cell(json.dumps(steps, ensure_ascii=False), Kind.OBJECT)


def _open_steps_summary(node: Json) -> Cell | None:
    steps = node["steps"]["nodes"]
    parts = list(map(step_summary, steps[:_SHOWN_OPEN_STEPS]))
    if others := len(steps) - len(parts):
        parts.append(f"{others}{'+' * bool(next_cursor(node['steps']))} more")
    if not parts and node["closedAt"] is None:
        parts.append(
            "no open step" + (f"; last event {node['lastEventType']}" if node["lastEventType"] else "")
        )
    return Cell("; ".join(parts)) if parts else None
