"""Shows an execution's attributes as columns."""

from ...core.display import Kind
from ...core.fields import Field
from .cells import Cell
from .client import Json
from .output import Column

ATTRIBUTE_FIELDS = "key raw value { type text }"


def attribute_cell(attribute: Json) -> Cell:
    value = attribute["value"]
    return Cell(value["text"], Kind[value["type"]]) if value else Cell(attribute["raw"])


def attribute_column(key: str) -> Column:
    # This brings in the parser, which would slow `runglass --help`.
    from ...core.language.names import RESERVED_NAMES

    def read(node: Json) -> Cell | None:
        return next((attribute_cell(each) for each in node["attributes"] if each["key"] == key), None)

    is_reserved = any(isinstance(field, Field) and field.label == key for field in RESERVED_NAMES.values())
    return Column(f"`{key}`" if is_reserved else key, key, read)
