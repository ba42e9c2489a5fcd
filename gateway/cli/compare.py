"""`runglass compare`."""

import click

from ...core.display import Kind
from .cells import Cell
from .client import Client, Json
from .connecting import connected, namespace_option
from .output import Column, Output, View, json_column, listing, member_column

_COMPARE = """query (
  $namespace: String, $namespaces: [String!], $query: String, $selection: String!, $first: Int
) {
  compare(
    namespace: $namespace, namespaces: $namespaces, query: $query, selection: $selection, first: $first
  ) {
    selectedCount baselineCount skipped
    differences { query field attribute selectedCount baselineCount isOutcome }
    freshness { complete missingShards sources { name phase lagMs currentAsOf } }
  }
}"""
_MOST = 1_000


@click.command()
@click.argument("selection")
@click.argument("query", default="")
@namespace_option(several=True)
@listing(default_limit=20)
@connected
def compare(client: Client, output: Output, selection: str, query: str) -> None:
    """Rank what sets the executions that match SELECTION apart from the rest.

    QUERY narrows both sides. Outcomes, such as a duration, may be symptoms, so they come last.

    \b
    Examples:
      runglass compare 'Status = failed' 'IsTerminal AND StartedAt > now - 1d'
      runglass compare 'Duration > 5m' 'WorkflowType = orders.fulfil'
      runglass compare 'StartedAt > now - 7d' 'Status = failed'
    """
    variables = {"selection": selection, "query": query, "first": min((output.limit or _MOST) + 1, _MOST)}
    comparison = client.data(_COMPARE, variables, list(filter(None, (selection, query))))["compare"]
    client.warnings.about(comparison)
    selected, baseline = int(comparison["selectedCount"]), int(comparison["baselineCount"])
    click.echo(f"{selected:,} selected executions, against {baseline:,} others.", err=True)
    if comparison["skipped"]:
        client.warnings.add(
            f"These have too many values, or too many types, to compare: {', '.join(comparison['skipped'])}."
        )
    if selected and baseline and not comparison["differences"]:
        click.echo(
            "Nothing sets them apart by more than chance would. Only registered attributes are compared.",
            err=True,
        )
    output.show(_view(selected, baseline), comparison["differences"])


def _view(selected: int, baseline: int) -> View:
    def share(side: str, heading: str, total: int) -> Column:
        def read(row: Json) -> Cell:
            return Cell(repr(int(row[f"{side}Count"]) / total), Kind.RATIO)

        return Column(f"{side}Share", heading, read)

    def note(row: Json) -> Cell:
        return Cell("outcome" if row["isOutcome"] else "")

    counts = [
        member_column("query", "Difference"),
        member_column("selectedCount", "Selected", Kind.INT),
        share("selected", "Of those", selected),
        member_column("baselineCount", "Others", Kind.INT),
        share("baseline", "Of those", baseline),
    ]
    others = [
        member_column("field", "Field"),
        member_column("attribute", "Attribute"),
        json_column("isOutcome", Kind.BOOL),
    ]
    return View("differences", [*counts, Column("note", "Note", note)], [*counts, *others])
