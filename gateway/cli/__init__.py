"""The `runglass` command. Each command imports what it needs when it runs, so that start-up stays quick."""

from typing import Any

import click

from ...core.errors import RunglassError
from .attributes import attributes
from .ingest import ingest
from .serve import demo, migrate, serve
from .token import token


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RunglassError as error:
            raise click.ClickException(error.message) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="runglass")
def main() -> None:
    """Query workflow runs. Start with `runglass demo`."""


for command in (attributes, demo, ingest, migrate, serve, token):
    main.add_command(command)
