"""Turns a table's row into the JSON of an event record."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from ...core.errors import InvalidRecord, quoted
from ..event_records import MEMBERS
from .cells import attribute_value
from .entries import MAX_RECORD_BYTES, SAVE_AS_UTF8, UnreadableFile

_MEMBERS_BY_LETTERS = {name.replace("_", ""): name for name in MEMBERS}
_SEPARATORS_IN_NAME = re.compile(r"[\s_\ufeff-]")
_ATTRIBUTE_HEADING = re.compile(r"attributes\s*\.\s*(.+)", re.IGNORECASE | re.DOTALL)
_NULLS = frozenset(("", "NULL", "\\N"))  # as MySQL and PostgreSQL export them
_ROUNDED_BY_SPREADSHEET = re.compile(r"-?[1-9](?:[.,][0-9]+)?E\+[1-9][0-9]")
_objects = msgspec.json.Decoder(dict[str, msgspec.Raw])


class TableOptions(NamedTuple):
    attributes: Collection[str] = ()  # columns to store as attributes, beside those whose heading says so
    decimal_mark: str | None = None


def member_name(heading: str) -> str | None:
    """`Workflow ID`, `workflowId` and `workflow-id` all name workflow_id."""
    return _MEMBERS_BY_LETTERS.get(_SEPARATORS_IN_NAME.sub("", heading).lower())


class Columns:
    """A column that is neither a member nor marked as an attribute may hold a payload, and is not stored."""

    def __init__(self, headings: Sequence[str], separator: str, options: TableOptions, line: int) -> None:
        attributes, self._decimal_mark = options
        self.separator = separator
        self.count = len(headings)
        headings = [heading.strip() for heading in headings]
        self._members: dict[str, int] = {}
        self._attributes: dict[str, int] = {}
        self._ignored: dict[str, object] = {}
        for index, heading in enumerate(headings):
            if marked := _ATTRIBUTE_HEADING.fullmatch(heading):
                columns, name = self._attributes, marked[1]
            elif heading in attributes:
                columns, name = self._attributes, heading
            elif member := member_name(heading):
                columns, name = self._members, member
            else:
                self._ignored |= {heading: None} if heading else {}
                continue
            if columns.setdefault(name, index) != index:
                raise UnreadableFile(f"The header has two columns for {quoted(name)}.", line)
        if absent := [name for name in attributes if name not in self._attributes]:
            raise UnreadableFile(f"The header has no column named {quoted(absent[0])}.", line)
        self._width = max(index + 1 for index, heading in enumerate(headings) if heading)

    def has_sequence(self, row: Sequence[str]) -> bool:
        index = self._members["sequence"]
        return index < len(row) and row[index].strip().isdigit()

    def looks_like_header(self, row: Sequence[str]) -> bool:
        """Whether a row that fits has only names, as a header with none of our own column names would."""
        cells = [cell.strip().lstrip("\ufeff") for cell in row[: self._width]]
        return (
            len(cells) == self._width
            and all(cell[:1].isalpha() or cell[:1] == "_" for cell in cells)
            and not any(
                cell in _NULLS or any(map(str.isdigit, cell))
                for cell in (cells[self._members[name]] for name in ("workflow_id", "sequence"))
            )
        )

    def record_of(self, row: Sequence[str]) -> bytes:
        """Gives b"" for a blank row."""
        cells = [cell.strip() for cell in row]
        if not any(cells):
            return b""
        if sum(map(len, row)) > MAX_RECORD_BYTES:
            raise InvalidRecord(f"The row is longer than {MAX_RECORD_BYTES:,} bytes.")
        if len(cells) < self._width or any(cells[self._width :]):
            advice = f" Put quotes around a value that holds {quoted(self.separator)}."
            raise InvalidRecord(
                f"The header has {self._width} columns, but this row has {len(cells)}."
                + advice * (len(cells) > self._width)
            )
        try:
            return msgspec.json.encode(self._ignored | self._read(cells))
        except UnicodeError:
            raise InvalidRecord(f"The row is not UTF-8 text. {SAVE_AS_UTF8}") from None

    def _read(self, cells: Sequence[str]) -> dict[str, object]:
        members = {name: cells[index] for name, index in self._members.items() if cells[index] not in _NULLS}
        for name, index in (*self._members.items(), *self._attributes.items()):
            if _ROUNDED_BY_SPREADSHEET.fullmatch(cell := cells[index]):
                raise InvalidRecord(
                    f"{quoted(name)} is {quoted(cell)}: a spreadsheet has rounded it to scientific notation. "
                    "Export the column as text."
                )
        attributes: dict[str, object] = {}
        if "attributes" in members:
            try:
                attributes |= _objects.decode(members["attributes"])
            except (msgspec.DecodeError, RecursionError):
                raise InvalidRecord("attributes is not a JSON object.") from None
        for key, index in self._attributes.items():
            if cells[index] not in _NULLS:
                if key in attributes:
                    raise InvalidRecord(f"The attribute {quoted(key)} is given in two columns.")
                attributes[key] = attribute_value(key, cells[index], self.separator, self._decimal_mark)
        return {**members, "attributes": attributes}
