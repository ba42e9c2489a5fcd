"""A saved view is a named query that a namespace's users share."""

import msgspec

from . import instants
from .attributes import Registry
from .check import check_list
from .errors import blaming
from .query import ListQuery, QueryText
from .saved import Subject, check_name, check_text

MAX_VIEWS = 500
MAX_VIEW_TEXT_BYTES = 16_384


class ViewDefinition(msgspec.Struct, frozen=True):
    name: str
    subject: Subject = Subject.EXECUTIONS
    query: str | None = None
    fragment: str | None = None  # the console's address after the #, which only the console reads

    def check(self, registry: Registry) -> None:
        check_name(self.name)
        check_text(self.query, MAX_VIEW_TEXT_BYTES, "query")
        check_text(self.fragment, MAX_VIEW_TEXT_BYTES, "fragment")
        with blaming("query"):
            check_list(
                registry, ListQuery(self.subject.entity, text=QueryText(self.query or "")), instants.now()
            )


class View(ViewDefinition, frozen=True, kw_only=True):
    """Its JSON is part of the stored format."""

    saved_by: str
    saved_at: int
