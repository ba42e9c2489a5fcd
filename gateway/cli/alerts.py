"""`runglass alerts`."""

import json
from collections.abc import Iterator

import click

from ...core.display import Kind
from .cells import Cell
from .client import Client, Json, next_cursor
from .connecting import connected, namespace_option
from .output import Column, Output, View, listing, member_column

ALERT_FIELDS = """monitor state unit groupBy keys { text } value { type text } firedAt resolvedAt query"""
_LIST = f"""query ($namespace: String, $state: AlertState, $monitor: String, $first: Int, $after: String) {{
  alerts(namespace: $namespace, state: $state, monitor: $monitor, first: $first, after: $after) {{
    nodes {{ {ALERT_FIELDS} }} pageInfo {{ hasNextPage endCursor }}
  }}
}}"""


def _value(alert: Json) -> Cell | None:
    value, unit = alert["value"], alert["unit"]
    if unit == "MILLISECONDS":
        return value and Cell(
            value["text"], Kind.MILLISECONDS if value["type"] == "INT" else Kind.MEAN_MILLISECONDS
        )
    return value and Cell(value["text"], Kind.RATIO if unit == "RATIO" else Kind[value["type"]])


def _keys(alert: Json) -> dict[str, str | None]:
    return {name: key and key["text"] for name, key in zip(alert["groupBy"], alert["keys"], strict=True)}


def _named_keys(alert: Json) -> Cell:
    return Cell(json.dumps(_keys(alert)), Kind.OBJECT)


def _group(alert: Json) -> Cell | None:
    return (
        Cell(", ".join("-" if key is None else key for key in _keys(alert).values()))
        if alert["keys"]
        else None
    )


_STATE = (member_column("monitor", "Monitor"), member_column("state", "State"))
_FACTS = (
    Column("value", "Value", _value),
    member_column("firedAt", "Fired", Kind.DATETIME),
    member_column("resolvedAt", "Resolved", Kind.DATETIME),
)
ALERT_VIEW = View(
    "alerts",
    [*_STATE, Column("group", "Group", _group), *_FACTS],
    [
        *_STATE,
        Column("group", "Group", _named_keys),
        *_FACTS,
        member_column("query", "Query"),
    ],
)


@click.command()
@click.argument("monitor", required=False)
@click.option("--firing", is_flag=True, help="Only those that have not resolved.")
@namespace_option()
@listing(default_limit=50)
@connected
def alerts(client: Client, output: Output, monitor: str | None, firing: bool) -> None:
    """List the alerts of every monitor, or of MONITOR, newest first.

    \b
    Examples:
      runglass alerts --firing
      runglass alerts 'Failure rate' --json
    """

    def nodes() -> Iterator[Json]:
        variables: Json = {"monitor": monitor, "state": "FIRING" if firing else None}
        variables["first"] = min((output.limit or 1_000) + 1, 1_000)
        while True:
            page = client.data(_LIST, variables)["alerts"]
            yield from page["nodes"]
            if not (cursor := next_cursor(page)):
                return
            variables["after"] = cursor

    output.show(ALERT_VIEW, nodes())
