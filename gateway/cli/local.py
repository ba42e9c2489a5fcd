"""Opens the store for the operator's commands, which need no gateway and no token."""

import asyncio
import getpass
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from ...core.access import Grant
from ..operations.gc_tuning import tune_gc_for_command, tune_gc_for_imports
from ..settings import URL_VARIABLE, Settings, load_settings
from ..settings.folders import default_database_file, default_database_url

if TYPE_CHECKING:
    from ...backends.store import Store

Result = TypeVar("Result")


def with_store(
    work: "Callable[[Store, Grant], Awaitable[Result]]", settings: Settings | None = None
) -> Result:
    tune_gc_for_imports()
    from ...backends.store import open_store
    from ..settings.deployment import cluster_of

    settings = settings or load_settings()
    urls = [backend.url for backend in settings.backends.values()]
    if os.environ.get(URL_VARIABLE) and urls == [default_database_url()]:  # as beside `runglass demo`
        click.echo(f"This command ignores {URL_VARIABLE}, and uses {default_database_file()}.", err=True)

    async def run() -> Result:
        async with open_store(cluster_of(settings)) as store:
            return await work(store, Grant.for_operator(f"local:{_user()}"))

    tune_gc_for_command()
    return asyncio.run(run())


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as a user with no name
        return str(os.getuid())
