"""`runglass monitors`."""

from typing import BinaryIO

import click

from ...core import instants
from ...core.access import Permission, check_namespace_name
from ...core.display import Kind, for_people
from ...core.errors import InvalidQuery, quoted
from ...core.monitors.definition import MAX_MONITORS
from .alerts import ALERT_FIELDS, ALERT_VIEW
from .client import Client, Json
from .connecting import connected, namespace_option
from .failures import Failure, Mistake
from .monitor_files import MEMBERS, as_toml, read_monitors
from .output import Output, View, json_column, listing, member_column

_DEFINITION = " ".join(MEMBERS.values())
_LIST = f"""query ($namespace: String) {{
  monitors(namespace: $namespace) {{ {_DEFINITION} state firingCount evaluatedAt mutedUntil problem }}
}}"""
_SAVE = """mutation ($namespace: String, $monitor: MonitorInput!, $dryRun: Boolean) {
  saveMonitor(namespace: $namespace, monitor: $monitor, dryRun: $dryRun) { name }
}"""
_DELETE = (
    "mutation ($namespace: String, $name: String!) { deleteMonitor(namespace: $namespace, name: $name) }"
)
_MUTE = """mutation ($namespace: String, $name: String!, $until: DateTime) {
  muteMonitor(namespace: $namespace, name: $name, until: $until) { mutedUntil }
}"""
_TRY = f"""query ($namespace: String, $monitor: MonitorInput!, $from: DateTime, $points: Int) {{
  tryMonitor(namespace: $namespace, monitor: $monitor, from: $from, points: $points) {{
    stepSeconds hasMoreAlerts alerts {{ {ALERT_FIELDS} }}
  }}
}}"""
_STATUS = [
    member_column("name", "Monitor"),
    member_column("state", "State"),
    member_column("firingCount", "Firing", Kind.INT),
    member_column("measure", "Measure")._replace(is_optional=True),
    member_column("condition", "Condition"),
    member_column("evaluatedAt", "Evaluated", Kind.DATETIME)._replace(is_optional=True),
    member_column("mutedUntil", "Muted until", Kind.DATETIME),
    member_column("problem", "Problem"),
]
_VIEW = View(
    "monitors",
    _STATUS,
    [
        *_STATUS,
        *(member_column(name, name) for name in ("description", "subject", "query")),
        *(member_column(name, name, Kind.INT) for name in ("minCount", "everySeconds", "forSeconds")),
        *(json_column(name, Kind.KEYWORD_LIST) for name in ("groupBy", "channels")),
    ],
)
_file = click.argument("file", type=click.File("rb"))


@click.group()
def monitors() -> None:
    """Manage a namespace's monitors.

    \b
    Examples:
      runglass monitors try monitors.toml --since 7d
      runglass monitors apply monitors.toml
      runglass monitors mute 'Failure rate' 2h
    """


@monitors.command("list")
@namespace_option()
@listing(default_limit=1_000)
@connected
def list_(client: Client, output: Output) -> None:
    """Show the monitors, and how each stands."""
    output.show(_VIEW, client.data(_LIST, {})["monitors"])


@monitors.command()
@namespace_option()
@connected
def export(client: Client) -> None:
    """Print the monitors as a file for `apply`."""
    click.echo(as_toml(client.data(_LIST, {})["monitors"]).encode(), nl=False)


@monitors.command()
@_file
@click.option("--prune", is_flag=True, help="Also delete the monitors that FILE does not have.")
@click.option("--dry-run", is_flag=True, help="Check FILE and say what would change, but change nothing.")
@namespace_option()
@connected
def apply(client: Client, file: BinaryIO, prune: bool, dry_run: bool) -> None:
    """Save the monitors in FILE, which is TOML, YAML or JSON.

    All of them are checked before any is saved.
    """
    wanted = _read(client, file)
    client.minted_permission = Permission.EDIT
    listed = client.data(_LIST, {})["monitors"]
    held = {each["name"]: {member: each[member] for member in MEMBERS.values()} for each in listed}
    if (total := len({each["name"] for each in wanted}.union(() if prune else held))) > MAX_MONITORS:
        raise Mistake(f"The namespace would have {total} monitors, and the limit is {MAX_MONITORS}.")
    for monitor in wanted:
        _send(client, _SAVE, monitor, dryRun=True)

    def report(done: str, name: str) -> None:
        click.echo(f"{done} {quoted(name, 200)}." + " (dry run)" * dry_run)

    # Deleting comes first, to make room under the namespace's limit.
    for name in sorted(held.keys() - {each["name"] for each in wanted}):
        if prune and not dry_run:
            client.data(_DELETE, {"name": name})
        report("Deleted" if prune else "Kept, though the file lacks it:", name)
    for monitor in wanted:
        before = held.get(monitor["name"])
        if before != monitor and not dry_run:
            _send(client, _SAVE, monitor)
        report(
            "Created" if before is None else "Unchanged" if before == monitor else "Updated", monitor["name"]
        )


@monitors.command("try")
@_file
@click.option(
    "--since", metavar="TIME", default="1d", show_default=True, help="How long ago, or when, to start."
)
@click.option(
    "--points", type=click.IntRange(1, 500), default=100, show_default=True, help="The most evaluations."
)
@namespace_option()
@listing(default_limit=1_000)
@connected
def try_(client: Client, output: Output, file: BinaryIO, since: str, points: int) -> None:
    """List the alerts that the monitors in FILE would have fired. Nothing is saved or sent."""
    span = {"from": _instant(since, "-"), "points": points}
    alerts: list[Json] = []
    for monitor in _read(client, file):
        trial, name = _send(client, _TRY, monitor, **span)["tryMonitor"], quoted(monitor["name"])
        if trial["stepSeconds"] > monitor["everySeconds"]:
            step = for_people(str(trial["stepSeconds"] * 1_000), Kind.MILLISECONDS)
            client.warnings.add(f"{name} was evaluated once in {step}, so shorter trouble may be missed.")
        if trial["hasMoreAlerts"]:
            client.warnings.add(f"{name} would have fired more than these {len(trial['alerts']):,} alerts.")
        alerts += trial["alerts"]
    output.show(ALERT_VIEW, alerts)


@monitors.command()
@click.argument("name")
@click.argument("until")
@namespace_option()
@connected
def mute(client: Client, name: str, until: str) -> None:
    """Hold back NAME's notices for a while, such as 2h, or until a time."""
    client.minted_permission = Permission.EDIT
    end = client.data(_MUTE, {"name": name, "until": _instant(until, "+")})["muteMonitor"]["mutedUntil"]
    if end is None:
        raise Mistake(f"{quoted(until)} has passed, so {quoted(name)} is not muted.")
    click.echo(f"Muted {quoted(name)} until {for_people(end, Kind.DATETIME)} UTC.")


@monitors.command()
@click.argument("name")
@namespace_option()
@connected
def unmute(client: Client, name: str) -> None:
    """End NAME's mute. What is still firing is then announced."""
    client.minted_permission = Permission.EDIT
    client.data(_MUTE, {"name": name})
    click.echo(f"Unmuted {quoted(name)}.")


@monitors.command()
@click.argument("name")
@namespace_option()
@connected
def delete(client: Client, name: str) -> None:
    """Delete NAME, and resolve its alerts."""
    client.minted_permission = Permission.EDIT
    if not client.data(_DELETE, {"name": name})["deleteMonitor"]:
        raise Failure(f"There is no monitor {quoted(name)}.")
    click.echo(f"Deleted {quoted(name)}.")


def _read(client: Client, file: BinaryIO) -> list[Json]:
    namespace, found = read_monitors(file)
    if namespace and not client.namespaces:
        client.namespaces = [check_namespace_name(namespace)]
    return found


def _send(client: Client, document: str, monitor: Json, **variables: object) -> Json:
    """A refusal names the monitor, and its key at fault."""
    answer = client.answer(document, {"monitor": monitor, **variables})
    for error in answer.get("errors", ()):
        failure, field = client.failure(error), error.get("extensions", {}).get("field")
        key = next((f", {key}" for key, member in MEMBERS.items() if member == field), "")
        raise type(failure)(f"Monitor {quoted(monitor['name'])}{key}: {failure.message}")
    return answer["data"]


def _instant(text: str, sign: str) -> str:
    """A length of time is counted from now, in the direction of the sign."""
    from lark import Token

    from ...core.language import literals

    for spelling in (f"now {sign} {text}", text):
        try:
            return instants.format_instant(
                literals.instant(Token("WORD", spelling), instants.now()).microseconds
            )
        except InvalidQuery:
            continue
    raise Mistake(f"Cannot read the time {quoted(text)}. Write it like 2h, 7d or 2026-11-14T12:00:00Z.")
