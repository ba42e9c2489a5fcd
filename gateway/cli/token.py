"""`runglass token`."""

import re

import click

from ...core.access import Permission
from ..settings import load_auth_settings

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def _seconds(_context: click.Context, _option: click.Parameter, text: str) -> int:
    duration = re.fullmatch(r"([0-9]{1,10})([smhd]?)", text.strip())
    if duration is None or int(duration[1]) == 0:
        raise click.BadParameter("give a positive number of seconds, or a duration such as 15m, 12h or 30d.")
    return int(duration[1]) * _UNIT_SECONDS[duration[2]]


@click.command()
@click.option(
    "-n",
    "--namespace",
    "namespaces",
    metavar="NS",
    multiple=True,
    required=True,
    help="A namespace to grant, a prefix such as 'prod-*', or '*' for all. Repeat it for several.",
)
@click.option(
    "--scope",
    "scopes",
    type=click.Choice([permission.value for permission in Permission], case_sensitive=False),
    multiple=True,
    default=[Permission.READ.value],
    show_default=True,
    help="What the token may do. Repeat it for several.",
)
@click.option(
    "--ttl",
    "ttl_seconds",
    metavar="DURATION",
    default="12h",
    show_default=True,
    callback=_seconds,
    help="How long the token lasts: seconds, or 15m, 12h, 30d.",
)
@click.option(
    "--subject", metavar="NAME", default="cli", show_default=True, help="Who is recorded as making changes."
)
@click.option("--default-namespace", metavar="NS", help="The namespace of requests that name none.")
def token(
    namespaces: tuple[str, ...],
    scopes: tuple[str, ...],
    ttl_seconds: int,
    subject: str,
    default_namespace: str | None,
) -> None:
    """Print a bearer token.

    It is signed with RUNGLASS_JWT_SECRET or, when no key is configured, with the key that Runglass
    generates in its data folder. Run this with the same settings as the server.

    \b
    Examples:
      TOKEN=$(runglass token --namespace orders)
      runglass token --namespace orders --scope ingest --ttl 30d --subject loader
      runglass token --namespace 'prod-*' --scope read --scope edit
      runglass token --namespace '*' --scope admin --ttl 15m
    """
    # Importing the cryptography and HTTP libraries would slow every other command's start.
    from ..auth import mint_token

    click.echo(
        mint_token(
            load_auth_settings(),
            namespaces=namespaces,
            permissions=scopes,
            subject=subject,
            ttl_seconds=ttl_seconds,
            default_namespace=default_namespace,
        )
    )
