"""A monitor as its user wrote it, and the limits on that."""

import msgspec

from ..errors import InvalidQuery
from ..limits import MAX_DIMENSIONS
from ..saved import Subject, check_name, check_text

MAX_MONITORS = 100  # in a namespace
MAX_ACTIVE_GROUPS = 1_000  # of one monitor, firing or pending
MAX_SHOWN_GROUPS = 100  # whose values are kept from the last evaluation
MAX_CHANNELS = 16
MAX_SECONDS = 7 * 86_400
_MAX_QUERY_BYTES = 4_096
_MAX_TERM_BYTES = 1_000


class MonitorDefinition(msgspec.Struct, frozen=True):
    """Its JSON is part of the stored format."""

    name: str
    condition: str
    description: str | None = None
    subject: Subject = Subject.EXECUTIONS
    query: str | None = None
    group_by: tuple[str, ...] = ()
    measure: str = "count"
    min_count: int = 0
    every_seconds: int = 60
    for_seconds: int = 0
    channels: tuple[str, ...] = ()

    def check_limits(self) -> None:
        check_name(self.name)
        check_text(self.query, _MAX_QUERY_BYTES, "query")
        check_text(self.measure, _MAX_QUERY_BYTES, "measure")
        check_text(self.description, _MAX_TERM_BYTES, "description")
        check_text(self.condition, _MAX_TERM_BYTES, "condition")
        for field, entries, most in (
            ("groupBy", self.group_by, MAX_DIMENSIONS),
            ("channels", self.channels, MAX_CHANNELS),
        ):
            if len(entries) > most or len(set(entries)) < len(entries):
                raise InvalidQuery(f"{field} takes up to {most} entries, each of them once.", field=field)
            for entry in entries:
                check_text(entry, _MAX_TERM_BYTES, field)
        for field, seconds, least in (
            ("everySeconds", self.every_seconds, 1),
            ("forSeconds", self.for_seconds, 0),
        ):
            if not least <= seconds <= MAX_SECONDS:
                raise InvalidQuery(f"{field} is {seconds}; give {least} to {MAX_SECONDS:,}.", field=field)
        if self.min_count < 0:
            raise InvalidQuery(f"minCount is {self.min_count}; give 0 or more.", field="minCount")
