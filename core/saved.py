"""What saved views and monitors have in common."""

from enum import StrEnum

from .entities import EXECUTIONS, STEPS, Entity
from .errors import InvalidQuery
from .values import text_fault

MAX_SAVED_NAME_BYTES = 200


class Subject(StrEnum):
    EXECUTIONS = "executions"
    STEPS = "steps"

    @property
    def entity(self) -> Entity[object]:
        return STEPS if self is Subject.STEPS else EXECUTIONS


def check_text(text: str | None, most_bytes: int, field: str) -> None:
    if fault := text_fault(text or "", most_bytes):
        raise InvalidQuery(f"{field} {fault}.", field=field)


def check_name(name: str) -> str:
    check_text(name, MAX_SAVED_NAME_BYTES, "name")
    if not name or name != name.strip() or not name.isprintable():
        raise InvalidQuery("A name is one line of printable text, with no space at either end.", field="name")
    return name
