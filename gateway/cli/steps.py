"""`runglass steps`."""

from collections.abc import Sequence

import click

from ...core.display import kind_of
from ...core.fields import StepField, capitalised
from .arguments import column_option
from .attribute_columns import ATTRIBUTE_FIELDS, attribute_column
from .client import PAGE_FIELDS, WARNING_FIELDS, Client, Json
from .connecting import connected, namespace_option
from .output import Column, Output, View, listing, member_column

_HEADINGS = {StepField.NAME: "Step", StepField.SCHEDULED_AT: "Scheduled", StepField.STARTED_AT: "Started"}
_NAMES = {field: capitalised(field.label).removesuffix("Ms") for field in StepField}
_CHOICES = {
    "StepId": member_column("stepId", "StepId"),
    **{name: member_column(f.label, _HEADINGS.get(f, name), kind_of(f)) for f, name in _NAMES.items()},
}
STEP_COLUMNS = tuple(_CHOICES.values())
STEP_FIELDS = " ".join(column.name for column in STEP_COLUMNS)

_USUAL = ("Name", "Kind", "Status", "Attempt", "StartedAt", "Wait", "Duration", "Age", "ErrorType")
_OPTIONAL = ("Kind", "StartedAt", "Wait")
_NAMESPACE, _WORKFLOW, _, _EXECUTION = _OWNER_COLUMNS = (
    member_column("namespace", "Namespace"),
    member_column("workflowId", "Workflow"),
    member_column("workflowType", "Type"),
    member_column("executionId", "Execution"),
)
_LIST = f"""query (
  $namespace: String, $namespaces: [String!], $query: String, $first: Int, $after: String,
  $keys: [String!], $hasKeys: Boolean!
) {{
  page: steps(namespace: $namespace, namespaces: $namespaces, query: $query, first: $first, after: $after) {{
    nodes {{
      {STEP_FIELDS}
      execution {{
        namespace workflowId workflowType executionId
        attributes(keys: $keys) @include(if: $hasKeys) {{ {ATTRIBUTE_FIELDS} }}
      }}
    }}
    {PAGE_FIELDS} {WARNING_FIELDS}
  }}
}}"""


def _table(chosen: Sequence[str] = ()) -> list[Column]:
    return [
        _CHOICES[name]._replace(is_optional=name in _OPTIONAL and name not in chosen)
        for name in dict.fromkeys((*_USUAL, *chosen))
    ]


STEP_TABLE = _table()


@click.command()
@click.argument("query", default="")
@column_option(_CHOICES, example="ScheduledAt")
@click.option(
    "-a",
    "--attribute",
    "keys",
    metavar="KEY",
    multiple=True,
    help="Add the execution's attribute as a column.",
)
@namespace_option(several=True)
@listing(default_limit=50)
@connected
def steps(client: Client, output: Output, query: str, fields: Sequence[str], keys: Sequence[str]) -> None:
    """List the steps that match QUERY, newest first.

    \b
    Examples:
      runglass steps 'IsOpen AND Attempt > 1 ORDER BY Attempt DESC'
      runglass steps 'Name = charge_card AND Duration > 5s AND Execution.Region = eu' -a Customer
      runglass steps 'Execution.WorkflowId = order-1001' --all --csv
    """
    attributes = [attribute_column(key)._replace(name=f"Execution.{key}") for key in dict.fromkeys(keys)]
    table = [*[_NAMESPACE] * client.merges_namespaces, _WORKFLOW, *_table(fields), *attributes]
    table.append(_EXECUTION._replace(is_optional=True))
    nodes = client.nodes(_LIST, {"query": query, "keys": keys, "hasKeys": bool(keys)}, output.limit, [query])
    # A step has no execution if a purge removed that during the request.
    rows = (step | step["execution"] for step in nodes if step["execution"])
    output.show(View("steps", table, [*_OWNER_COLUMNS, *STEP_COLUMNS, *attributes]), rows)


def step_summary(step: Json) -> str:
    """Describes an open step, as in `charge (running, 5m10s, attempt 3, Timeout)`."""
    age = _CHOICES["Age"].read(step)
    attempt = int(step["attempt"] or 1)
    facts = (
        step["kind"] != "activity" and step["kind"],
        step["status"].lower(),
        age and age.for_table(),
        attempt > 1 and f"attempt {attempt}",
        step["errorType"],
    )
    return f"{step['name']} ({', '.join(fact for fact in facts if fact)})"
