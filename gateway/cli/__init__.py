"""The `runglass` command. A command's module is imported when it is needed, so that start-up stays quick.

To add a command, define it under its own name in the module of that name.
"""

import io
import os
import pkgutil
import sys
from importlib import import_module
from typing import Any, cast

import click

from ...core.errors import RunglassError
from .failures import Exit

# The commands that share another's module.
_MODULE_OF = {"demo": "serve", "migrate": "serve"}


def _modules() -> dict[str, str]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    # No command has an underscore, and `--help` need not import such helpers.
    return {name: name for name in names if "_" not in name} | _MODULE_OF


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _modules().get(cmd_name)
        command = module and getattr(import_module(f".{module}", __name__), cmd_name, None)
        return command if isinstance(command, click.Command) else None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in sorted(_modules()) if self.get_command(ctx, name)]

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:  # click suggests only among commands that are already loaded
            raise click.NoSuchCommand(args[0], possibilities=self.list_commands(ctx), ctx=ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        # The locale may have no way to write a user's text.
        cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except RunglassError as error:
            raise click.ClickException(error.message) from None
        except BrokenPipeError:
            # Python flushes standard output once more on its way out, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(Exit.PIPE_CLOSED) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="runglass")
def main() -> None:
    """Query workflow runs. Start with `runglass demo`.

    \b
    For completion in bash (or, with its own name, zsh):
      eval "$(_RUNGLASS_COMPLETE=bash_source runglass)"
    """
