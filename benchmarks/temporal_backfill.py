"""A backfill from a real Temporal development server, beside the time that its rate limits allow.

`python -m benchmarks.temporal_backfill make FILE` runs workflows into a server's database, and `measure FILE`
copies them into a new SQLite store. `chart FILE` times `runglass serve --follow` until a browser has a chart.
"""

import asyncio
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import click
import psutil
from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from testkit.figures import check_equal
from testkit.servers import free_port

from .programs import clean_environment, find, serving

RUNGLASS = str(Path(sys.executable).with_name("runglass"))
_CALLS_FOR_A_RUN = 2
_AT_ONCE = 32


@activity.defn
async def charge() -> None:
    pass


@workflow.defn
class Order:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(charge, start_to_close_timeout=timedelta(minutes=1))


@contextmanager
def _temporal(file: Path) -> Iterator[str]:
    port = free_port()
    command = [find("temporal"), "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    command += [f"--db-filename={file}", "--log-level=never", "--sqlite-pragma=synchronous=off"]
    command += ["--dynamic-config-value=system.forceSearchAttributesCacheRefreshOnRead=false"]
    with serving(command, port, {}):
        yield f"127.0.0.1:{port}"


async def _runs_and_events(address: str) -> list[int]:
    lengths = [run.history_length async for run in (await Client.connect(address)).list_workflows()]
    return [len(lengths), sum(lengths)]


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("file", type=Path)
@click.option("--runs", default=10_000)
def make(file: Path, runs: int) -> None:
    async def run(address: str) -> None:
        client, numbers = await Client.connect(address), iter(range(runs))

        async def keep_running() -> None:
            for number in numbers:
                id = f"order-{number}"
                await client.execute_workflow(Order.run, id=id, task_queue="shop", request_eager_start=True)

        runner = UnsandboxedWorkflowRunner()
        async with Worker(
            client, task_queue="shop", workflows=[Order], activities=[charge], workflow_runner=runner
        ):
            await asyncio.gather(*(keep_running() for _ in range(_AT_ONCE)))
        while (await client.count_workflows("CloseTime IS NOT NULL")).count < runs:  # noqa: ASYNC110
            await asyncio.sleep(1)
        click.echo(f"{runs:,} closed runs")

    with _temporal(file) as address:
        asyncio.run(run(address))


@main.command()
@click.argument("file", type=Path)
@click.option("--reads-per-second", "rate", default=100)
def measure(file: Path, rate: int) -> None:
    with _temporal(file) as address, tempfile.TemporaryDirectory() as folder:
        count, events = asyncio.run(_runs_and_events(address))
        source = {"kind": "temporal", "address": address, "namespace": "orders", "reads_per_second": rate}
        settings = Path(folder, "runglass.toml")
        settings.write_text(
            "[sources.shop]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in source.items())
        )
        variables = {"RUNGLASS_CONFIG": str(settings), "RUNGLASS_DATA_DIR": folder}
        (server,) = psutil.Process().children()
        began, before = time.monotonic(), _processor_seconds(server)
        subprocess.run([RUNGLASS, "follow", "--once"], env=clean_environment() | variables, check=True)
        seconds, allowed = time.monotonic() - began, _CALLS_FOR_A_RUN * count / rate
        ours, theirs = (now - then for now, then in zip(_processor_seconds(server), before, strict=True))
        with closing(sqlite3.connect(Path(folder, "runglass.db"))) as store:
            stored = [
                store.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in ("executions", "events")
            ]
        check_equal("Runs and events", stored, [count, events])
    click.echo(
        f"{count:,} runs at {rate} reads a second: {seconds:.1f} s, where the limit allows {allowed:.1f} s"
    )
    click.echo(f"Processor time: the follower {ours:.1f} s, and Temporal {theirs:.1f} s")


def _processor_seconds(server: psutil.Process) -> tuple[float, float]:
    """Of our children that have ended, and of the server."""
    ours, theirs = psutil.Process().cpu_times(), server.cpu_times()
    return ours.children_user + ours.children_system, theirs.user + theirs.system


@main.command()
@click.argument("file", type=Path)
def bare(file: Path) -> None:
    """Makes the same calls with no limit and stores nothing, which shows how fast the server can go."""

    async def run(address: str) -> None:
        client = await Client.connect(address)
        runs = [each.raw_info.execution async for each in client.list_workflows()]
        waiting, began = iter(runs), time.monotonic()

        async def keep_reading() -> None:
            for each in waiting:
                await client.get_workflow_handle(each.workflow_id, run_id=each.run_id).describe()
                request = GetWorkflowExecutionHistoryRequest(namespace=client.namespace, execution=each)
                await client.workflow_service.get_workflow_execution_history(request, retry=True)

        await asyncio.gather(*(keep_reading() for _ in range(_AT_ONCE)))
        click.echo(f"{len(runs):,} runs: {time.monotonic() - began:.1f} s")

    with _temporal(file) as address:
        asyncio.run(run(address))


@main.command()
@click.argument("file", type=Path)
def chart(file: Path) -> None:
    from testkit.browser import running_browser

    with _temporal(file) as address, tempfile.TemporaryDirectory() as folder:
        count, _ = asyncio.run(_runs_and_events(address))
        command = [RUNGLASS, "serve", "--port=0", "--follow", f"temporal://{address}/default"]
        environment = clean_environment() | {"RUNGLASS_DATA_DIR": folder}
        with running_browser() as browser:
            page, began = browser.new_page(), time.monotonic()
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
                try:
                    link = next(
                        found[0] for line in server.stdout or () if (found := re.search(r"http\S+", line))
                    )
                    printed = time.monotonic() - began
                    page.goto(link)
                    page.locator("canvas").first.wait_for(timeout=60_000)
                    drawn = time.monotonic() - began
                finally:
                    server.terminate()
    click.echo(f"{count:,} runs: the link after {printed:.1f} s, and a chart after {drawn:.1f} s")


if __name__ == "__main__":
    main()
