"""`runglass views`."""

import sys

import click

from ...core.access import Permission
from ...core.display import Kind
from ...core.errors import did_you_mean, inert, quoted
from .client import Client
from .connecting import connected, namespace_option
from .failures import Failure
from .output import Output, View, listing, member_column

_LIST = """query ($namespace: String) {
  views(namespace: $namespace) { name subject query fragment savedBy savedAt }
}"""
_SAVE = """mutation ($namespace: String, $view: ViewInput!) {
  saveView(namespace: $namespace, view: $view) { name }
}"""
_DELETE = "mutation ($namespace: String, $name: String!) { deleteView(namespace: $namespace, name: $name) }"
_TABLE = [
    member_column("name", "View"),
    member_column("subject", "Of"),
    member_column("query", "Query"),
    member_column("savedBy", "By")._replace(is_optional=True),
    member_column("savedAt", "Saved", Kind.DATETIME)._replace(is_optional=True),
]


@click.group()
def views() -> None:
    """Manage the named queries that a namespace's users share.

    \b
    Examples:
      runglass views save stuck 'Age > 1h ORDER BY Age DESC'
      runglass executions "$(runglass views query stuck)"
    """


@views.command("list")
@namespace_option()
@listing(default_limit=1_000)
@connected
def list_(client: Client, output: Output) -> None:
    """Show the saved views."""
    view = View("views", _TABLE, [*_TABLE, member_column("fragment", "Fragment")])
    output.show(view, client.data(_LIST, {})["views"])


@views.command("query")
@click.argument("name")
@namespace_option()
@connected
def query_(client: Client, name: str) -> None:
    """Print NAME's query, for another command to use."""
    queries = {each["name"]: each["query"] or "" for each in client.data(_LIST, {})["views"]}
    if name not in queries:
        raise Failure(f"There is no view {quoted(name)}.{did_you_mean(name, queries)}")
    click.echo(inert(queries[name]) if sys.stdout.isatty() else queries[name].encode())


@views.command()
@click.argument("name")
@click.argument("query")
@click.option("--steps", is_flag=True, help="QUERY is about steps.")
@namespace_option()
@connected
def save(client: Client, name: str, query: str, steps: bool) -> None:
    """Save QUERY as NAME, in place of any view of that name."""
    client.minted_permission = Permission.EDIT
    view = {"name": name, "query": query, "subject": "STEPS" if steps else "EXECUTIONS"}
    client.data(_SAVE, {"view": view}, [query])
    click.echo(f"Saved {quoted(name)}.")


@views.command()
@click.argument("name")
@namespace_option()
@connected
def delete(client: Client, name: str) -> None:
    """Delete NAME."""
    client.minted_permission = Permission.EDIT
    if not client.data(_DELETE, {"name": name})["deleteView"]:
        raise Failure(f"There is no view {quoted(name)}.")
    click.echo(f"Deleted {quoted(name)}.")
