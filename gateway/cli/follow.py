"""`runglass follow`."""

import asyncio
import signal
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from ...core import instants
from ...core.access import Grant
from ...core.errors import Misconfigured, RunglassError
from ..settings import CONFIG_VARIABLE, Settings, load_settings
from .local import with_store

if TYPE_CHECKING:
    from ...backends.source_states import SourceReport
    from ...backends.store import Store
    from ...sources.following.registry import Source

_SECONDS_BETWEEN_LINES = 10


@click.command()
@click.option("--once", is_flag=True, help="Stop when every source has caught up and been reconciled.")
@click.option(
    "--forget", metavar="NS", help="Drop the record of a source that no longer fills this namespace."
)
def follow(once: bool, forget: str | None) -> None:
    """Copy runs from the engines in the settings, and keep them current.

    It is safe to stop at any time, and to run beside a server or another follower. With --once, the exit
    status is 1 if a source could not be read.

    \b
    Examples:
      runglass follow
      runglass follow --once
      runglass follow --forget orders
    """
    from ...sources.following.registry import configured_sources

    settings = load_settings()
    sources = configured_sources(settings.sources)
    if forget is not None:
        if once:
            raise click.UsageError("Give either --once or --forget.")
        _forget(forget, settings, sources)
        return
    if not sources:
        raise Misconfigured(
            f"Nothing to follow. Set {CONFIG_VARIABLE} to the path of a file with a [sources.NAME] table."
        )

    async def work(store: "Store", _: Grant) -> bool:
        following = asyncio.create_task(follow_all(store, sources, once))

        def stop(*_: object) -> None:  # cancelling releases the leases at once
            following.get_loop().call_soon_threadsafe(following.cancel)

        usual = signal.signal(signal.SIGTERM, stop)
        try:
            return await following
        except asyncio.CancelledError:
            return not once
        finally:
            signal.signal(signal.SIGTERM, usual)

    if not with_store(work, settings):
        raise SystemExit(1)


async def follow_all(store: "Store", sources: "list[Source]", once: bool = False) -> bool:
    """Shows their progress. Returns whether they all caught up."""
    from ...sources.following.runner import runner_for

    async def run(source: "Source") -> bool:
        try:
            await runner_for(store, source, show).run(once)
        except RunglassError as error:
            click.echo(f"{source.name}: not caught up. {error.message}", err=True)
            return False
        return True

    with _display(in_lines=not once) as show:
        async with asyncio.TaskGroup() as tasks:
            runs = [tasks.create_task(run(source)) for source in sources]
    return all(each.result() for each in runs)


def _forget(namespace: str, settings: Settings, sources: "list[Source]") -> None:
    """This is never automatic, because another process may still have the source in its settings."""
    from ...backends.source_states import forget_source

    for source in sources:
        if source.settings.namespace == namespace:
            raise Misconfigured(f"Remove [sources.{source.name}] from the settings first.")
    names = with_store(lambda store, grant: forget_source(store.cluster, grant.scope(namespace)), settings)
    click.echo(f"Forgot {', '.join(names)}. Its runs stay." if names else f"{namespace} has no source.")


@contextmanager
def _display(in_lines: bool) -> "Generator[Callable[[SourceReport], None]]":
    """Shows a bar for each source on a terminal, and always prints a line when one first catches up.

    With `in_lines`, a pipe gets a line now and then until that.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    bars: dict[str, TaskID] = {}
    caught_up: set[str] = set()
    next_line_at: dict[tuple[str, str], int] = {}

    def show(report: "SourceReport") -> None:
        doing = "failing" if report.is_failing else report.phase.lower().replace("_", " ")
        if doing != "caught up":
            if report.name not in bars:
                bars[report.name] = display.add_task("", total=None)
            label = f"{report.name}: {doing}"
            if not any(task.description == label for task in display.tasks):
                display.reset(bars[report.name])  # the count was of the last phase
            display.update(bars[report.name], description=label, completed=report.done, total=report.total)
            is_due = report.total and instants.now() >= next_line_at.get((report.name, doing), 0)
            if in_lines and is_due and not console.is_terminal and report.name not in caught_up:
                next_line_at[report.name, doing] = instants.now() + _SECONDS_BETWEEN_LINES * 10**6
                click.echo(f"{label}, {report.done or 0:,} of {report.total:,}.", err=True)
            return
        if report.name in bars:
            display.remove_task(bars.pop(report.name))
        if report.name not in caught_up and (report.current_as_of or 0) >= began:
            caught_up.add(report.name)
            print(f"{report.name}: caught up.", flush=True)

    began = instants.now()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        yield show
