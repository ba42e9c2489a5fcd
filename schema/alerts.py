"""Alerts, and the groups that a monitor measures."""

import strawberry

from ..core.monitors.model import AlertState, Unit
from .attributes import Value
from .describe import member
from .enums import Subject
from .paging import CURSOR, EDGES, NODES, PageInfo
from .scalars import DateTime, Long

strawberry.enum(AlertState, description="An alert fires once, and then resolves once.")
strawberry.enum(Unit, name="MeasureUnit", description="What a monitor's values are. A RATIO is from 0 to 1.")

_KEYS = "One for each entry of `groupBy`. Null for those that have no value."


@strawberry.type(description="One group of a monitor, at one evaluation.")
class MonitorGroup:
    keys: list[Value | None] = member(_KEYS)
    value: Value | None = member("The measure. Null where there was nothing to calculate with.")
    count: Long = member("How many executions or steps the group has.")
    meets_condition: bool = member("Whether it meets the condition, and has at least `minCount`.")
    is_firing: bool = member("Whether it has an alert that is firing.")


@strawberry.type(description="A time when one group of a monitor met the condition.")
class Alert:
    monitor: str = member("The monitor's name. That monitor may since have been changed or deleted.")
    keys: list[Value | None] = member(_KEYS)
    value: Value | None = member("The measure when it fired.")
    state: AlertState = member("Whether it is still firing.")
    fired_at: DateTime = member("When it fired.")
    resolved_at: DateTime | None = member("When it resolved. Null while it is firing.")
    resolved_value: Value | None = member("The measure then. Null while firing, or if the group vanished.")
    subject: Subject = member("The monitor's subject when it fired.")
    group_by: list[str] = member("The monitor's `groupBy` when it fired.")
    measure: str = member("The monitor's measure when it fired.")
    condition: str = member("The last condition of the monitor's that it met.")
    unit: Unit = member("What the values are.")
    query: str = member("Text that finds the group's rows, with `now` replaced by the time that it fired.")
    selection: str | None = member("The measure's own `where`, likewise. Null if it has none.")


@strawberry.type(description="An alert and its place in the list.")
class AlertEdge:
    cursor: str = member(CURSOR)
    node: Alert = member("The alert.")


@strawberry.type(description="A page of alerts, newest first.")
class AlertConnection:
    nodes: list[Alert] = member(NODES)
    edges: list[AlertEdge] = member(EDGES)
    page_info: PageInfo = member("Whether there is a next page, and its cursor.")
