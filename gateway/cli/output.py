"""Prints rows as a table, JSON, JSON Lines or CSV, and defines the options that choose the format."""

import csv
import functools
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, islice
from typing import Any, NamedTuple, assert_never
from zoneinfo import ZoneInfo

import click

from ...core.display import Kind
from ...core.errors import inert
from .arguments import zone_option
from .cells import Cell
from .client import Json
from .terminal import print_table

_STATUS_STYLES = {
    **dict.fromkeys(("PENDING", "SCHEDULED", "RUNNING", "WAITING"), "cyan"),
    **dict.fromkeys(("COMPLETED", "CONTINUED"), "green"),
    **dict.fromkeys(("FAILED", "TIMED_OUT"), "red"),
    **dict.fromkeys(("CANCELLED", "TERMINATED", "ABANDONED"), "yellow"),
}
_BEYOND_ASCII = re.compile(r"[^\n -~]")


class Column(NamedTuple):
    name: str  # in JSON and CSV
    heading: str
    read: Callable[[Json], Cell | None]
    is_optional: bool = False  # left out when the terminal is too narrow


def member_column(name: str, heading: str, kind: Kind = Kind.TEXT) -> Column:
    def read(node: Json) -> Cell | None:
        return None if node[name] is None else Cell(str(node[name]), kind)

    return Column(name, heading, read)


def json_column(name: str, kind: Kind) -> Column:
    """For a member that is a boolean, a list or an object."""

    def read(node: Json) -> Cell:
        return Cell(json.dumps(node[name]), kind)

    return Column(name, name, read)


class View(NamedTuple):
    """A table shows the main columns. JSON and CSV hold everything."""

    noun: str
    table: Sequence[Column]
    export: Sequence[Column]


class Format(Enum):
    TABLE = auto()
    JSON = auto()
    JSON_LINES = auto()
    CSV = auto()


@dataclass(frozen=True)
class Output:
    format: Format
    limit: int | None
    zone: ZoneInfo | None  # of the times in a table

    def show(self, view: View, nodes: Iterable[Json]) -> None:
        """JSON Lines and CSV are written as the nodes come."""
        remaining = iter(nodes)
        # Nothing is printed, not even a heading, unless the first page is answered.
        first = list(islice(remaining, 1))
        shown = chain(first, islice(remaining, self.limit and self.limit - 1))
        match self.format:
            case Format.TABLE if first:
                print_rows(view.table, list(shown), self.zone)
            case Format.TABLE:
                click.echo(f"No {view.noun} match.", err=True)
            case Format.JSON:
                print_json([record(view.export, node) for node in shown], indent=2)
            case Format.JSON_LINES:
                self._print_lines(view, shown)
            case Format.CSV:
                _print_csv(Cell(column.name) for column in view.export)
                self._print_lines(view, shown)
            case _:
                assert_never(self.format)
        if next(remaining, None) is not None:
            click.echo(
                f"More {view.noun} follow these {self.limit:,}. Raise --limit, or use --all.", err=True
            )

    def follow(self, view: View, nodes: Iterable[Json], later: Iterable[Json]) -> None:
        """Prints the first rows, and then a line for each later one until Ctrl+C, so JSON is JSON Lines."""
        with suppress(KeyboardInterrupt):
            output = replace(self, format=Format.JSON_LINES) if self.format is Format.JSON else self
            output.show(view, nodes)
            output._print_lines(view, later)

    def _print_lines(self, view: View, nodes: Iterable[Json]) -> None:
        for node in nodes:
            match self.format:
                case Format.TABLE:
                    cells = (column.read(node) for column in view.table)
                    _write(
                        "  ".join(inert(c.for_table(self.zone)) if c else "-" for c in cells).rstrip() + "\n"
                    )
                case Format.CSV:
                    _print_csv(column.read(node) for column in view.export)
                case Format.JSON | Format.JSON_LINES:
                    print_json(record(view.export, node))
                case _:
                    assert_never(self.format)


def record(columns: Sequence[Column], node: Json) -> Json:
    return {column.name: (cell := column.read(node)) and cell.for_json() for column in columns}


def print_json(value: object, indent: int | None = None) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    _write(_BEYOND_ASCII.sub(lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], text) + "\n")


def print_rows(columns: Sequence[Column], nodes: Sequence[Json], zone: ZoneInfo | None) -> None:
    from rich.cells import cell_len
    from rich.console import Console

    cells = {column: [column.read(node) for node in nodes] for column in columns}

    def width(column: Column) -> int:
        texts = [
            heading(column.heading, cells[column], zone),
            *(cell.for_table(zone) for cell in cells[column] if cell),
        ]
        return max(cell_len(inert(text)) for text in texts) + 2

    console, left_out = Console(), list[str]()
    for column in reversed(columns):
        if column.is_optional and console.is_terminal and sum(map(width, cells)) - 2 > console.width:
            left_out.append(column.heading)
            del cells[column]
    print_table(
        [heading(column.heading, its_cells, zone) for column, its_cells in cells.items()],
        ([styled(cell, zone) for cell in row] for row in zip(*cells.values(), strict=True)),
        right_aligned=[n for n, each in enumerate(cells.values()) if any(c and c.is_number for c in each)],
    )
    if left_out:
        click.secho(f"Left out to fit: {', '.join(left_out)}. A pipe gets every column.", dim=True, err=True)


def styled(cell: Cell | None, zone: ZoneInfo | None) -> object:
    from rich.text import Text

    if cell is None:
        return Text("-", "dim")
    return Text(
        inert(cell.for_table(zone)), _STATUS_STYLES.get(cell.text, "") if cell.kind is Kind.STATUS else ""
    )


def heading(name: str, cells: Sequence[Cell | None], zone: ZoneInfo | None) -> str:
    """A time in a chosen zone names that zone itself."""
    return name + " (UTC)" * (not zone and any(cell and cell.kind is Kind.DATETIME for cell in cells))


def _print_csv(cells: Iterator[Cell | None]) -> None:
    texts = (cell.for_csv() if cell else "" for cell in cells)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(inert, texts) if sys.stdout.isatty() else texts)
    _write(line.getvalue())


def _write(text: str) -> None:
    """Writes bytes, so that the text is UTF-8 in any locale and click strips nothing."""
    click.echo(text.encode(), nl=False)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def listing(default_limit: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the options that choose a format, a length and a zone, and passes an `output`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option(
            "--limit",
            metavar="N",
            type=click.IntRange(1, 1_000_000),
            help=f"The most rows to print. By default {default_limit:,}.",
        )
        @click.option("--all", "everything", is_flag=True, help="Stream every row, as JSON Lines or --csv.")
        @json_option
        @click.option(
            "--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet."
        )
        @zone_option
        @functools.wraps(command)
        def run(
            limit: int | None,
            everything: bool,
            as_json: bool,
            as_csv: bool,
            zone: ZoneInfo | None,
            **options: Any,
        ) -> None:
            if as_json and as_csv:
                raise click.UsageError("Give either --json or --csv.")
            if limit and everything:
                raise click.UsageError("Give either --limit or --all.")
            format = Format.JSON_LINES if everything else Format.JSON if as_json else Format.TABLE
            most = None if everything else limit or default_limit
            command(output=Output(Format.CSV if as_csv else format, most, zone), **options)

        return run

    return decorate
