"""`runglass ingest`."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import click

from ...core.access import Grant
from ...core.errors import inert, quoted
from .local import with_store
from .terminal import progress

if TYPE_CHECKING:
    from ...backends.store import Store
    from ...sources.ingest import Problem, Report

_CHUNK_BYTES = 256 * 1024


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option(
    "--namespace", metavar="NS", help="The namespace of the records. One that names another is refused."
)
def ingest(files: tuple[str, ...], namespace: str | None) -> None:
    """Store the event records in FILES, one JSON object a line. A dash is standard input.

    Good lines are stored even when others are bad, and storing a line again changes nothing: mend the
    file and run it again. The exit status is 1 if any line was not stored.

    \b
    Examples:
      runglass ingest events.jsonl
      zcat orders.jsonl.gz | runglass ingest - --namespace orders
    """

    async def work(store: "Store", grant: Grant) -> bool:
        return all([await _ingest_file(store, grant, namespace, path) for path in files])

    if not with_store(work):
        raise SystemExit(1)


async def _ingest_file(store: "Store", grant: Grant, namespace: str | None, path: str) -> bool:
    from ...sources.ingest import FILE_BATCH_LINES, Ingest

    name = "standard input" if path == "-" else inert(click.format_filename(path))

    def show(problem: "Problem") -> None:
        print(f"{name}, line {problem.line}: {problem.message}", file=sys.stderr)

    stream = Ingest(store, grant, namespace, show, FILE_BATCH_LINES)
    try:
        with (
            click.open_file(path, "rb") as file,
            progress(name, os.fstat(file.fileno()).st_size or None) as update,
        ):
            await stream.run(
                _chunks(file.fileno(), lambda done: update(done, f"{stream.report.stored:,} stored"))
            )
    except BaseException as error:
        click.echo(
            f"{name}: stopped after line {stream.report.through_line}. It is safe to run again.", err=True
        )
        if isinstance(error, OSError):
            raise click.ClickException(f"Cannot read {name}: {error.strerror}.") from None
        raise
    finally:
        click.echo(f"{name}: {_summary(stream.report)}")
    return stream.report.is_clean


async def _chunks(descriptor: int, on_progress: Callable[[int], None]) -> AsyncIterator[bytes]:
    from anyio import to_thread

    done = 0
    while chunk := await to_thread.run_sync(os.read, descriptor, _CHUNK_BYTES, abandon_on_cancel=True):
        yield chunk
        on_progress(done := done + len(chunk))


def _summary(report: "Report") -> str:
    summary = (
        f"{report.stored} stored, {report.repeated} already stored, "
        f"{report.conflicting} conflicting, {report.rejected} rejected."
    )
    if report.purged:
        summary += f" {report.purged} left out, as their executions were purged."
    if report.ignored_members:
        summary += f"\nMembers that are not stored: {', '.join(map(quoted, report.ignored_members))}."
    return summary
