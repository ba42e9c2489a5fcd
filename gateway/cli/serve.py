"""`runglass serve`, `runglass migrate` and `runglass demo`."""

import asyncio
from contextlib import nullcontext
from typing import TYPE_CHECKING

import click

from ..operations.gc_tuning import tune_gc_for_imports
from ..settings import DEFAULT_PORT, load_settings
from .terminal import progress

if TYPE_CHECKING:
    from ...backends.sharding.backend import Backend

_host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
_port = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 picks a free one.",
)


@click.command()
@_host
@_port
@click.option("--workers", type=click.IntRange(min=1), default=1, show_default=True, help="Server processes.")
@click.option("--rpc-port", type=click.IntRange(0, 65535), help="Also serve native gRPC, on this port.")
@click.option(
    "--follow",
    "addresses",
    metavar="ADDRESS",
    multiple=True,
    help="Also follow this engine, and print a signed-in link to the console. Repeat it for several.",
)
def serve(host: str, port: int, workers: int, rpc_port: int | None, addresses: tuple[str, ...]) -> None:
    """Serve the console at /, the API at /graphql, and the explorer at /graphiql.

    \b
    Examples:
      runglass serve
      runglass serve --follow temporal://localhost:7233/default
      runglass serve --follow prefect://localhost:4200 --follow dbos+postgresql://USER@HOST/NAME
    """
    tune_gc_for_imports()
    from .. import rpc, server
    from .serve_follow import check_namespaces, following_beside, sources_at

    settings = load_settings()
    sources = sources_at(addresses, settings)
    if rpc_port is not None:
        rpc.require_extra()
    server.check_before_start(settings)
    check_namespaces(settings, sources)
    with (
        server.listen(host, port) as listener,
        nullcontext() if rpc_port is None else server.listen(host, rpc_port) as rpc_listener,
    ):
        url = server.url_of(listener)
        click.echo(f"Runglass is serving its console at {url}/ and its API at {url}/graphql", err=True)
        if rpc_listener:
            click.echo(f"Native gRPC is at {server.url_of(rpc_listener)}", err=True)
        with following_beside(url, settings, sources) if sources else nullcontext():
            server.run(listener, settings, workers, rpc_listener)


@click.command()
def migrate() -> None:
    """Bring every backend's database up to date. Run it again to resume."""
    from ..operations.logs import without_warnings
    from ..settings.deployment import cluster_of

    async def run() -> None:
        cluster = cluster_of(load_settings())
        try:
            for name, backend in cluster.backends.items():
                revision = await backend.migrate()
                click.echo(f"{name}: " + (f"migrated to revision {revision}." if revision else "up to date."))
            for backend in cluster.backends.values():
                await _backfill(backend)
        finally:
            await cluster.close()

    with without_warnings():  # the error repeats the warning, and names the backend
        asyncio.run(run())


async def _backfill(backend: "Backend") -> None:
    from ...backends.connections.pacing import PAUSE_BETWEEN_BATCHES
    from ...backends.maintenance.backfill import backfill_batch, backlogs

    for namespace, total in (await backlogs(backend)).items():
        click.echo(f"{backend.name}: working out the steps of {total:,} executions in {namespace}.")
        with progress(namespace, total) as update:
            while left := await backend.write(namespace, backfill_batch):
                update(total - left, f"{left:,} left")
                await asyncio.sleep(PAUSE_BETWEEN_BATCHES)  # a server may be writing too


@click.command()
@_host
@_port
@click.option("--still", is_flag=True, help="Keep the data as it is, with no new runs arriving.")
def demo(host: str, port: int, still: bool) -> None:
    """Serve sample data from a scratch SQLite file, which is removed afterwards."""
    from ..demo import run_demo

    run_demo(host, port, still)
