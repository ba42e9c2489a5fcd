"""The model's closed sets, under their GraphQL names."""

from enum import Enum
from typing import Any, cast

import strawberry

from ..core.attributes import AttributeState
from ..core.fields import Field, StepField
from ..core.model import Status, StepStatus
from ..core.saved import Subject
from ..core.values import AttributeType

__all__ = [
    "AttributeState",
    "AttributeType",
    "Direction",
    "Field",
    "Status",
    "StepField",
    "StepStatus",
    "Subject",
]

strawberry.enum(Status, description="PENDING, RUNNING and WAITING are open. The rest are terminal.")
strawberry.enum(AttributeType, description="How an attribute's raw values are read.")
strawberry.enum(
    AttributeState,
    description="VALID values take part in typed filters and sorts. UNPARSEABLE ones do not suit the "
    "registered type, and STALE ones have not yet been read under it.",
)
strawberry.enum(Field, name="ExecutionField", description="A built-in field of an execution.")
for _value in cast(Any, Field).__strawberry_definition__.values:
    _value.name = Field[_value.name].enum_name
strawberry.enum(Subject, description="The kind of row that a view or a monitor is about.")
strawberry.enum(StepField, description="A field of a step.")
strawberry.enum(
    StepStatus,
    description="SCHEDULED and RUNNING are open. An ABANDONED step was still open when its execution closed.",
)


@strawberry.enum(description="Missing values come first ascending and last descending.")
class Direction(Enum):
    ASC = "asc"
    DESC = "desc"
