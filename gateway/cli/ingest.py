"""`runglass ingest`."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, NamedTuple

import click

from ...core.access import Grant
from ...core.errors import inert, quoted
from ...sources.files.cells import DECIMAL_MARKS
from ...sources.files.columns import TableOptions
from ...sources.files.formats import Format, read_entries
from ...sources.files.report import Problem, Report
from .local import with_store
from .terminal import progress

if TYPE_CHECKING:
    from ...backends.store import Store

_CHUNK_BYTES = 256 * 1024
_FIRST_PROBLEMS = 10


class _File(NamedTuple):
    path: str
    format: Format
    table_options: TableOptions


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option(
    "-n", "--namespace", metavar="NS", help="The namespace of the records. One that names another is refused."
)
@click.option(
    "--format",
    type=click.Choice([format.value for format in Format], case_sensitive=False),
    help="By default the file's extension, or else jsonl. Any may be gzipped.",
)
@click.option(
    "-a",
    "--attribute",
    "columns",
    metavar="COLUMN",
    multiple=True,
    help="Store a CSV column as an attribute.",
)
@click.option(
    "--decimal-mark", type=click.Choice(DECIMAL_MARKS), help="Tells what 1.234 and 1,234 mean in CSV."
)
@click.option(
    "--all-problems", is_flag=True, help=f"Print more than a file's first {_FIRST_PROBLEMS} problems."
)
def ingest(
    files: tuple[str, ...],
    namespace: str | None,
    format: str | None,
    columns: tuple[str, ...],
    decimal_mark: str | None,
    all_problems: bool,
) -> None:
    """Store the event records or Temporal exports in FILES. A dash is standard input.

    Good records are stored even when others are bad, and storing one again changes nothing: fix the
    file and run it again. The exit status is 1 if any record was rejected or conflicting.

    \b
    Examples:
      runglass ingest events.jsonl
      runglass ingest -n orders report.csv.gz --attribute Region
      temporal workflow list -o json | runglass ingest -n orders --format json -
    """
    options = TableOptions(columns, decimal_mark)
    sources = [_File(path, Format(format) if format else Format.of_path(path), options) for path in files]
    if any(options) and not any(each.format in (Format.CSV, Format.TSV) for each in sources):
        raise click.UsageError("--attribute and --decimal-mark need a CSV or TSV file.")

    async def work(store: "Store", grant: Grant) -> bool:
        return all([await _ingest_file(store, grant, namespace, each, all_problems) for each in sources])

    if not with_store(work):
        raise SystemExit(1)


async def _ingest_file(
    store: "Store", grant: Grant, namespace: str | None, source: _File, all_problems: bool
) -> bool:
    from ...sources.ingest import FILE_BATCH, Ingest

    path, problems = source.path, 0
    name = "standard input" if path == "-" else inert(click.format_filename(path))

    def show(problem: Problem) -> None:
        nonlocal problems
        problems += 1
        if all_problems or problems <= _FIRST_PROBLEMS:
            print(f"{name}, line {problem.line}: {problem.message}", file=sys.stderr)

    stream = Ingest(store, grant, namespace, show, FILE_BATCH)
    try:
        with (
            click.open_file(path, "rb") as file,
            progress(name, os.fstat(file.fileno()).st_size or None) as update,
        ):
            chunks = _chunks(file.fileno(), lambda done: update(done, f"{stream.report.stored:,} stored"))
            await stream.run(read_entries(chunks, source.format, source.table_options))
    except BaseException as error:
        click.echo(
            f"{name}: stopped after line {stream.report.through_line}. It is safe to run again.", err=True
        )
        if isinstance(error, OSError):
            raise click.ClickException(f"Cannot read {name}: {error.strerror}.") from None
        raise
    finally:
        if problems > _FIRST_PROBLEMS and not all_problems:
            hidden = problems - _FIRST_PROBLEMS
            click.echo(f"{name}: {hidden:,} more problems. --all-problems prints them.", err=True)
        click.echo(f"{name}: {_summary(stream.report)}")
    return stream.report.is_clean


async def _chunks(descriptor: int, on_progress: Callable[[int], None]) -> AsyncIterator[bytes]:
    from anyio import to_thread

    done = 0
    while chunk := await to_thread.run_sync(os.read, descriptor, _CHUNK_BYTES, abandon_on_cancel=True):
        yield chunk
        on_progress(done := done + len(chunk))


def _summary(report: Report) -> str:
    summary = (
        f"{report.stored} stored, {report.repeated} already stored, "
        f"{report.conflicting} conflicting, {report.rejected} rejected."
    )
    if report.purged:
        summary += f" {report.purged} skipped, as their executions were purged."
    if report.ignored_members:
        summary += f"\nMembers that are not stored: {', '.join(map(quoted, report.ignored_members))}."
    return summary
