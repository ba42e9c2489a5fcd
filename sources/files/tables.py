"""Reads CSV and TSV: finds the header and the separator, and cuts the text into rows."""

import csv
import io
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from ...core.errors import InvalidRecord
from ..event_records import REQUIRED_MEMBERS, parse_line
from .columns import Columns, TableOptions, member_name
from .entries import MAX_RECORD_BYTES, Entry, UnreadableFile
from .text import TextWindow, encoding_advice

_SEPARATORS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 50

csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_RECORD_BYTES))  # we limit the row instead


async def read_table(chunks: AsyncIterator[bytes], options: TableOptions) -> AsyncIterator[list[Entry]]:
    window, table = TextWindow(chunks), _Table(options)
    while not window.is_at_end:
        await window.extend()
        entries: list[Entry] = []
        try:
            entries.extend(table.read(window))
        except UnreadableFile:
            yield entries
            raise
        yield entries
        if window.unread > MAX_RECORD_BYTES:
            message = f"The row is longer than {MAX_RECORD_BYTES:,} bytes, or a quote in it is never closed."
            raise UnreadableFile(message, window.line)
    table.check_header_was_found()


class _Lines:
    """The window's whole lines, for the csv module to take as it needs them."""

    def __init__(self, window: TextWindow) -> None:
        self.position = window.position
        self.ran_out = False
        self._lines = io.StringIO(window.text[window.position :], newline="")
        self._is_at_end = window.is_at_end

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            if self._is_at_end or line.endswith("\n"):
                self.position += len(line)
                yield line
        self.ran_out = True


class _Table:
    def __init__(self, options: TableOptions) -> None:
        self._options = options
        self._columns: Columns | None = None
        self._fault: UnreadableFile | None = None
        self._fewest_missing = len(REQUIRED_MEMBERS) + 1
        self._above_header: dict[int, str] = {}

    def read(self, window: TextWindow) -> Iterator[Entry]:
        """Leaves an unfinished row unread."""
        lines = _Lines(window)
        remaining = iter(lines)
        while self._columns is None:
            if (line := next(remaining, None)) is None:
                return
            self._try_as_header(line, window.line)
            window.advance(lines.position)
            yield from self._records_above_header()
        rows = _rows(remaining, self._columns.separator)
        while True:
            try:
                if (cells := next(rows, None)) is None:
                    return
                has_sequence = self._columns.has_sequence(cells)
                is_usual = has_sequence and len(cells) == self._columns.count
                if not is_usual and self._adopt_header(window, lines.position, has_sequence):
                    rows = _rows(remaining, self._columns.separator)
                elif not has_sequence and self._columns.looks_like_header(cells):
                    raise _unusable_header(window.line)
                else:
                    yield window.line, 0, self._columns.record_of(cells)
            except UnreadableFile:
                raise
            except InvalidRecord as error:
                yield window.line, 0, error
            except csv.Error:
                if lines.ran_out and window.is_at_end:
                    raise UnreadableFile("A quote in this row is never closed.", window.line) from None
                if lines.ran_out:
                    return
                if self._adopt_header(window, lines.position, has_sequence=False):
                    rows = _rows(remaining, self._columns.separator)
                else:
                    last = window.line_at(lines.position - 1)
                    message = f"The row, which ends on line {last}, has text after a closing quote."
                    yield window.line, 0, InvalidRecord(f'{message} Inside quotes, write a quote as "".')
            window.advance(lines.position)

    def _adopt_header(self, window: TextWindow, end: int, has_sequence: bool) -> bool:
        """Each of several joined files has its own header. Under another, a payload could be stored."""
        line = window.text[window.position : end].partition("\n")[0].lstrip("\ufeff")
        for separator in _SEPARATORS:
            headings = _cells(line, separator)
            names = set(map(member_name, headings)) - {None}
            if names.issuperset(REQUIRED_MEMBERS) and not has_sequence:
                self._columns = Columns(headings, separator, self._options, window.line)
                return True
            if len(names) > 1 or ("workflow_id" in names and not has_sequence):
                raise _unusable_header(window.line)
        return False

    def _records_above_header(self) -> Iterator[Entry]:
        """Sorting a sheet with its header moves rows above it. They must not be skipped as a title."""
        if (columns := self._columns) is None:
            return
        for number, line in self._above_header.items():
            with suppress(InvalidRecord):
                record = columns.record_of(_cells(line, columns.separator))
                parse_line(record)
                yield number, 0, record
        self._above_header.clear()

    def _try_as_header(self, line: str, number: int) -> None:
        """Reports often have a title and notes above the header."""
        if not line.strip():
            return
        for separator in _SEPARATORS:
            headings = _cells(line, separator)
            names = set(map(member_name, headings))
            if not (missing := [name for name in REQUIRED_MEMBERS if name not in names]):
                self._columns = Columns(headings, separator, self._options, number)
                return
            if len(missing) < self._fewest_missing:
                self._fewest_missing = len(missing)
                message = f"The file needs a header row that names the columns {', '.join(REQUIRED_MEMBERS)}."
                if len(missing) < len(REQUIRED_MEMBERS):
                    message = f"The header has no column named {' or '.join(missing)}."
                self._fault = UnreadableFile(encoding_advice(line) or message, number)
        self._above_header[number] = line
        if len(self._above_header) > _MOST_LINES_ABOVE_HEADER:
            self.check_header_was_found()

    def check_header_was_found(self) -> None:
        if self._columns is None and self._fault:
            raise self._fault


def _unusable_header(line: int) -> UnreadableFile:
    return UnreadableFile(
        "This looks like another file's header. It needs a line of its own, "
        f"and the columns {', '.join(REQUIRED_MEMBERS)}.",
        line,
    )


def _rows(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
