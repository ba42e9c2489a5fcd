"""`--follow` subscribes over server-sent events, and resumes from its cursor after a disconnect."""

import time
from collections.abc import Iterator, Sequence

import click

from ...core.errors import Unauthenticated, Unavailable, inert
from .client import Client, Json
from .failures import Failure, Interrupted

_CURSOR = "query ($namespace: String) { executions(namespace: $namespace, first: 0) { changesCursor } }"
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 2

follow_option = click.option(
    "-f", "--follow", is_flag=True, help="Then print each change as it comes, until Ctrl+C."
)


def changes_cursor(client: Client) -> str:
    """Take it before the first rows are read, so that nothing falls between them and the changes."""
    if client.merges_namespaces:
        raise click.UsageError("--follow takes one namespace.")
    if cursor := client.data(_CURSOR, {})["executions"]["changesCursor"]:
        return cursor
    raise Failure("A shard did not answer, so changes cannot be followed. Try again shortly.")


def changes(
    client: Client, document: str, variables: Json, cursor: str, texts: Sequence[str] = ()
) -> Iterator[Json]:
    """Yields the values of the subscription field aliased `change`."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            for answer in client.stream(document, variables | {"after": cursor}):
                if not answer.get("errors"):
                    yield answer["data"]["change"]
                    cursor, pause = answer["data"]["change"]["cursor"], _FIRST_PAUSE_SECONDS
                    continue
                error = answer["errors"][0]
                match error.get("extensions"):
                    case {"code": Unauthenticated.code, "cursor": str(cursor)}:
                        pause = 0  # a minted token is renewed, and any other is refused next
                    case {"code": Unavailable.code}:
                        raise Interrupted(error["message"])
                    case _:
                        raise client.failure(error, texts)
        except Interrupted as interruption:
            click.echo(f"{inert(interruption.message)} Reconnecting.", err=True)
        time.sleep(pause)
        pause = min(max(2 * pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
