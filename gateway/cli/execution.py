"""`runglass execution`."""

from itertools import islice
from zoneinfo import ZoneInfo

import click

from .arguments import zone_option
from .attribute_columns import ATTRIBUTE_FIELDS, attribute_cell
from .client import PAGE_FIELDS, Client, Json, next_cursor
from .connecting import connected
from .events import EVENT_VIEW, HISTORY_FIELDS, execution_arguments, find_execution, history
from .executions import EXECUTION_COLUMNS, EXECUTION_FIELDS
from .output import heading, json_option, print_json, print_rows, record, styled
from .steps import STEP_COLUMNS, STEP_FIELDS, STEP_TABLE
from .terminal import print_table

_MOST_EVENTS = 1_000
_MOST_STEPS = 1_000
_FIELDS = f"""{EXECUTION_FIELDS} {HISTORY_FIELDS} attributes {{ {ATTRIBUTE_FIELDS} state }}
  steps(first: {_MOST_STEPS}) {{ nodes {{ {STEP_FIELDS} }} {PAGE_FIELDS} }}"""


@click.command()
@execution_arguments
@json_option
@zone_option
@connected
def execution(
    client: Client, id: str | None, workflow_id: str | None, as_json: bool, zone: ZoneInfo | None
) -> None:
    """Show the state, attributes, steps and timeline of the execution ID.

    \b
    Examples:
      runglass execution 6f1c1a52-8d0e-4b7a-9c55-0e2f6a3b7d14
      runglass execution --workflow-id order-1001 --json
    """
    found = find_execution(client, id, workflow_id, _FIELDS)
    steps = client.read(found["steps"])
    remaining = history(client, found)
    timeline = list(islice(remaining, _MOST_EVENTS))
    if as_json:
        details = {
            "attributes": {each["key"]: attribute_cell(each).for_json() for each in found["attributes"]},
            "steps": [record(STEP_COLUMNS, step) for step in steps],
            "events": [record(EVENT_VIEW.export, event) for event in timeline],
        }
        print_json(record(EXECUTION_COLUMNS, found) | details, indent=2)
    else:
        _print_details(found, steps, timeline, zone)
    if next_cursor(found["steps"]):
        client.warnings.add(
            f"More steps follow these {_MOST_STEPS:,}. Use `runglass steps 'Execution.Id = ID' --all`."
        )
    if next(remaining, None):
        client.warnings.add(f"More events follow these {_MOST_EVENTS:,}. Use `runglass events --all`.")


def _type_of(attribute: Json) -> str:
    return (attribute["value"]["type"] if attribute["value"] else attribute["state"]).lower()


def _value_of(attribute: Json, zone: ZoneInfo | None) -> str:
    is_time = zone and _type_of(attribute) == "datetime"
    return attribute_cell(attribute).for_table(zone) if is_time else attribute["raw"]


def _print_details(found: Json, steps: list[Json], timeline: list[Json], zone: ZoneInfo | None) -> None:
    state = ((column.heading, column.read(found)) for column in EXECUTION_COLUMNS)
    print_table(
        ("Field", "Value"),
        ((heading(name, [cell], zone), styled(cell, zone)) for name, cell in state if cell),
    )
    if found["attributes"]:
        click.echo()
        rows = ((each["key"], _value_of(each, zone), _type_of(each)) for each in found["attributes"])
        print_table(("Attribute", "Value", "Type"), rows)
    for columns, rows_of_table in ((STEP_TABLE, steps), (EVENT_VIEW.table, timeline)):
        if rows_of_table:
            click.echo()
            print_rows(columns, rows_of_table, zone)
