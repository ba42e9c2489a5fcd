"""The options by which a command finds a gateway and chooses its namespaces."""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import click

from ...core.access import is_namespace_pattern
from ..settings import TOKEN_VARIABLE, URL_VARIABLE
from .client import LOCAL_URL, Client
from .failures import Exit


def namespace_option(*, several: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def at_most_one(_context: click.Context, _option: click.Parameter, names: Sequence[str]) -> Sequence[str]:
        if not several and (len(names) > 1 or any(map(is_namespace_pattern, names))):
            raise click.BadParameter("this command takes one.")
        return names

    return click.option(
        "-n",
        "--namespace",
        "namespaces",
        metavar="NS",
        multiple=True,
        callback=at_most_one,
        help="By default the token's, or the only one there is."
        + " To merge several, repeat it or give a prefix such as 'prod-*'." * several,
    )


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that find a gateway, and passes a `client`."""

    @click.option(
        "--url", metavar="URL", envvar=URL_VARIABLE, show_envvar=True, help=f"By default {LOCAL_URL}."
    )
    @click.option(
        "--token",
        metavar="TOKEN",
        envvar=TOKEN_VARIABLE,
        show_envvar=True,
        help="By default one is minted from the local settings, for a gateway on this machine only.",
    )
    @functools.wraps(command)
    def run(url: str | None, token: str | None, namespaces: Sequence[str] = (), **options: Any) -> None:
        with closing(Client(url, token, namespaces)) as client:
            client.warnings.zone = click.get_current_context().params.get("zone")
            command(client=client, **options)
        if client.warnings.is_incomplete:
            raise SystemExit(Exit.INCOMPLETE)

    return run
