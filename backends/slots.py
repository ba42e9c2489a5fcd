"""Where an attribute's typed values live: in a column of the pool, or under a number in the side table."""

from collections.abc import Iterable

from ..core.attributes import Definition
from ..core.values import AttributeType
from .tables import POOL

_STORED_AS = {
    AttributeType.KEYWORD: "text",
    AttributeType.TEXT: "text",
    AttributeType.KEYWORD_LIST: "text",
    AttributeType.INT: "integer",
    AttributeType.BOOL: "integer",
    AttributeType.DATETIME: "integer",
    AttributeType.DOUBLE: "double",
}
PYTHON_CLASS = {
    type: {"text": str, "integer": int, "double": float}[stored_as] for type, stored_as in _STORED_AS.items()
}


def in_pool(definition: Definition) -> bool:
    return definition.slot < len(POOL)


def column_name(definition: Definition) -> str:
    return POOL[definition.slot] if in_pool(definition) else f"{_STORED_AS[definition.type]}_value"


def choose_slot(type: AttributeType, others: Iterable[Definition], epoch: int) -> int:
    """A pool column may still hold an old attribute's values; reads skip them until reprojection ends."""
    taken = {definition.slot for definition in others}
    if type is not AttributeType.KEYWORD_LIST:
        for slot, name in enumerate(POOL):
            if slot not in taken and name.startswith(_STORED_AS[type]):
                return slot
    return len(POOL) + epoch
