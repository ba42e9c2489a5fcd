"""Formats one value for a table, JSON or CSV."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ...core.display import Kind, for_people

_INTEGERS = (Kind.INT, Kind.MILLISECONDS)
_DOUBLES = (Kind.DOUBLE, Kind.MEAN_MILLISECONDS, Kind.RATIO)
_SPREADSHEET_DIGITS = 15
# What a spreadsheet would run as a formula, or turn into a number or a date: the id 007, say.
_ACTIVE_IN_SPREADSHEET = re.compile(r"[\s\0]*[=+\-@＝＋－＠]|['\t\r\n]|[\s.($]*\d[\d\s.,:/%)eE+-]*\Z")


class Cell(NamedTuple):
    """`text` is exact, as the API spells it."""

    text: str
    kind: Kind = Kind.TEXT
    is_estimate: bool = False

    @property
    def is_number(self) -> bool:
        return self.kind in _INTEGERS or self.kind in _DOUBLES

    def for_json(self) -> object:
        """Integers stay strings, as in the API, since many JSON readers round those past 2^53."""
        is_json = self.kind in (*_DOUBLES, Kind.BOOL, Kind.KEYWORD_LIST, Kind.OBJECT)
        return json.loads(self.text) if is_json else self.text

    def for_csv(self) -> str:
        if self.kind in _INTEGERS:
            needs_guard = len(self.text.lstrip("-")) > _SPREADSHEET_DIGITS
        else:
            needs_guard = not self.is_number and bool(_ACTIVE_IN_SPREADSHEET.match(self.text))
        return "'" * needs_guard + self.text

    def for_table(self, zone: ZoneInfo | None = None) -> str:
        is_local_time = zone and self.kind is Kind.DATETIME
        shown = time_in(zone, self.text) if is_local_time else for_people(self.text, self.kind)
        return "~" * self.is_estimate + shown


def time_in(zone: ZoneInfo | None, instant: str, timespec: str = "seconds") -> str:
    """Without a zone, it stays as the API spells it."""
    if zone is None:
        return instant
    time = datetime.fromisoformat(instant)
    with suppress(OverflowError):  # an offset can carry it out of the years 1 to 9999
        time = time.astimezone(zone)
    # The abbreviation tells apart the hour that comes twice when the clocks go back.
    return f"{time.replace(tzinfo=None).isoformat(' ', timespec)} {time.tzname()}"
