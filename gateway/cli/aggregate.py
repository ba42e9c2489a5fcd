"""`runglass aggregate`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import click

from ...core.display import Kind
from ...core.errors import quoted
from .cells import Cell, time_in
from .client import PAGE_FIELDS, WARNING_FIELDS, Client, Json
from .connecting import connected, namespace_option
from .output import Column, Output, View, listing

if TYPE_CHECKING:
    from .aggregate_terms import Term


def _document(of_steps: bool) -> str:
    field, prefix = ("aggregateSteps", "Step") if of_steps else ("aggregate", "")
    return f"""query (
  $namespace: String, $namespaces: [String!], $query: String, $groupBy: [{prefix}Dimension!],
  $measures: [{prefix}Measure!]!, $having: [Having!], $orderBy: [GroupOrder!], $first: Int, $after: String
) {{
  page: {field}(
    namespace: $namespace, namespaces: $namespaces, query: $query, groupBy: $groupBy, measures: $measures,
    having: $having, orderBy: $orderBy, first: $first, after: $after
  ) {{ nodes {{ keys {{ text }} values {{ text }} estimated }} {PAGE_FIELDS} {WARNING_FIELDS} }}
}}"""


@click.command()
@click.argument("query", default="")
@click.option("--steps", is_flag=True, help="Group steps. Their execution's names start with 'Execution.'.")
@click.option(
    "-b",
    "--by",
    metavar="NAME[:BUCKET]",
    multiple=True,
    help="Group by a field or an attribute. The buckets of a time are minute, 5m, 10m, 15m, 30m, hour, "
    "day, week and month, in --zone. One alone means StartedAt's.",
)
@click.option("--fill", is_flag=True, help="Show empty buckets too.")
@click.option(
    "-m",
    "--measure",
    "calculations",
    metavar="MEASURE",
    multiple=True,
    default=["count"],
    help="count (the default), ratio, or min, max, sum, avg, distinct or a percentile such as p95, with "
    ":NAME. Add ' where QUERY' to measure only some, and put 'LABEL=' first to name the column.",
)
@click.option("--having", metavar="TEST", multiple=True, help="Keep the groups that pass, as in 'count > 9'.")
@click.option("-o", "--order", metavar="COLUMN", multiple=True, help="Sort by a column, as in 'count desc'.")
@click.option(
    "--top", metavar="N", type=click.IntRange(1, 1_000_000), help="The N groups highest in the first measure."
)
@namespace_option(several=True)
@listing(default_limit=1_000)
@connected
def aggregate(
    *,
    client: Client,
    output: Output,
    query: str,
    by: Sequence[str],
    steps: bool,
    fill: bool,
    calculations: Sequence[str],
    having: Sequence[str],
    order: Sequence[str],
    top: int | None,
) -> None:
    """Group the executions, or the steps, that match QUERY, and measure each group.

    \b
    Examples:
      runglass aggregate IsTerminal -b WorkflowType -b hour -m 'ratio where Status = failed'
      runglass aggregate -b WorkflowType -m p50:Duration -m p95:Duration --having 'p95:Duration > 5m'
      runglass aggregate 'Status = failed' -b Customer --top 10
      runglass aggregate 'StartTime > now - 1d GROUP BY ExecutionStatus'
      runglass aggregate -b day --zone Europe/Paris --fill -m sum:OrderTotal -m buyers=distinct:Customer
      runglass aggregate --steps 'StartedAt > now - 1d' -b Name -b Execution.Region -m p95:Duration
      runglass aggregate --steps 'Name = charge_card AND StartedAt > now - 6h' -b 15m -m p95:Wait
    """
    # This brings in the parser, which would slow `runglass --help`.
    from . import aggregate_terms

    if top and order:
        raise click.UsageError("Give either --top or --order.")
    client.queried = "steps" if steps else "executions"
    terms, zone = aggregate_terms.Terms(client, steps), output.zone
    query, grouped = aggregate_terms.split_grouping(query)
    dimensions, measures = list(map(terms.dimension, (*grouped, *by))), list(map(terms.measure, calculations))
    names = [term.name for term in (*dimensions, *measures)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise click.UsageError(f"Two columns are named {quoted(repeated[0])}.")
    bucketed = [term.input for term in dimensions if "bucket" in term.input]
    if fill and not bucketed:
        raise click.UsageError("--fill needs a time bucket, such as --by hour.")
    for dimension in bucketed:
        dimension |= {"timeZone": zone and zone.key, "fillGaps": fill and dimension is bucketed[0]}
    orders = [aggregate_terms.order(text, dimensions, measures) for text in order]
    variables = {
        "query": query,
        "groupBy": [term.input for term in dimensions],
        "measures": [term.input for term in measures],
        "having": [aggregate_terms.having(text, measures) for text in having],
        "orderBy": [{"measure": 0, "direction": "DESC"}] if top else orders,
    }
    texts = [text for text in (query, *(term.input["query"] for term in measures)) if text]
    output = replace(output, limit=top or output.limit)
    groups = client.nodes(_document(steps), variables, output.limit, texts)
    output.show(_view(dimensions, measures, zone), islice(groups, top))


def _view(dimensions: Sequence["Term"], measures: Sequence["Term"], zone: ZoneInfo | None) -> View:
    keys = [_column(term, "keys", index) for index, term in enumerate(dimensions)]
    values = [_column(term, "values", index) for index, term in enumerate(measures)]
    local_keys = [
        _in_zone(column, zone) if zone and "bucket" in term.input else column
        for column, term in zip(keys, dimensions, strict=True)
    ]
    return View("groups", local_keys + values, keys + values)


def _column(term: "Term", side: str, index: int) -> Column:
    # A list is grouped by its members.
    kind = Kind.KEYWORD if term.kind is Kind.KEYWORD_LIST else term.kind

    def read(group: Json) -> Cell | None:
        value = group[side][index]
        return value and Cell(value["text"], kind, side == "values" and index in group["estimated"])

    return Column(term.name, term.name, read)


def _in_zone(column: Column, zone: ZoneInfo) -> Column:
    def read(group: Json) -> Cell | None:
        start = column.read(group)
        return start and Cell(time_in(zone, start.text, "minutes"))

    return column._replace(read=read)
