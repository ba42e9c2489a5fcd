"""`runglass purge`."""

import re
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import click

from ...core.access import Grant, check_namespace_name
from ...core.errors import quoted
from ...core.instants import format_instant
from ...core.limits import MAX_NAME_BYTES
from ...core.values import text_fault
from ..settings import RETENTION_WINDOW
from .arguments import NamespaceFirst, zone_option
from .cells import time_in
from .local import with_store
from .terminal import progress

if TYPE_CHECKING:
    from ...backends.store import Store


@click.command(cls=NamespaceFirst)
@click.argument("namespace", metavar="NS")
@click.option(
    "-w",
    "--workflow",
    "--workflow-id",
    "workflow",
    metavar="ID",
    help="Every execution of this workflow, open or closed.",
)
@click.option("--older-than", metavar="WINDOW", help="Executions that closed longer ago, such as 30d or 12h.")
@click.option("--yes", is_flag=True, help="Remove them. Without this, only say what would go.")
@zone_option
def purge(
    namespace: str, workflow: str | None, older_than: str | None, yes: bool, zone: ZoneInfo | None
) -> None:
    """Remove executions for good, with their events and attributes.

    A replay or a follower does not bring them back.

    \b
    Examples:
      runglass purge orders --older-than 90d
      runglass purge orders --workflow order-1001 --yes
    """
    from ...backends.maintenance.purging import Purge, cutoff_of

    if (workflow is None) == (older_than is None):
        raise click.UsageError("Give either --workflow or --older-than.")
    older_than = older_than and older_than.lower()
    if older_than is not None and not re.fullmatch(RETENTION_WINDOW, older_than):
        raise click.BadParameter("give hours or days, such as 12h or 30d.", param_hint="--older-than")
    if workflow is not None and (fault := text_fault(workflow, MAX_NAME_BYTES)):
        raise click.BadParameter(f"it {fault}.", param_hint="--workflow")
    check_namespace_name(namespace)

    async def work(store: "Store", _: Grant) -> None:
        cluster = store.cluster
        if workflow is not None:
            job, which = Purge.of_workflow(cluster, namespace, workflow), f"Workflow {quoted(workflow)}"
        else:
            cutoff = cutoff_of(older_than or "")
            job = Purge.of_closed_before(cluster, cluster.shards(namespace), cutoff)
            which = f"Closed before {time_in(zone, format_instant(cutoff))}"
        extent = await job.extent()
        shards = await cluster.stored_shards(namespace, cluster.internal_budget())
        if not any(shard.id for shard in shards.values()):  # or a mistyped name would look like success
            raise click.ClickException(f"There is no namespace {quoted(namespace)}.")
        click.echo(
            f"{which} in {namespace}: {extent.executions:,} executions ({extent.open_executions:,} open) "
            f"and {extent.events:,} events."
        )
        if not yes:
            if extent.executions:
                raise click.ClickException("Nothing was removed. Add --yes to remove them for good.")
            return
        removed = 0
        with progress(f"Purging {namespace}", total=extent.executions) as update:
            async for count in job.batches():
                removed += count
                update(removed, "")
        click.echo(f"Removed {removed:,} executions.")

    with_store(work)
