"""The types of monitors, and of trying one against the past."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import strawberry
from strawberry import Parent

from ..backends.saved import notices
from ..core import instants
from ..core.monitors import model
from ..core.monitors.definition import MonitorDefinition
from ..core.monitors.model import MonitorState, Unit
from .alerts import Alert, MonitorGroup
from .attributes import Value
from .context import Info
from .describe import member, option
from .enums import Subject
from .scalars import DateTime

strawberry.enum(
    MonitorState,
    description="NEW is not yet evaluated. PENDING has met the condition for less than `forSeconds`. "
    "UNKNOWN has a `problem`, and no alert that is firing.",
)

_NAME = "Up to 200 bytes on one line. It is unique in the namespace."
_DESCRIPTION = "A note for whoever is paged, such as what to do. Notices repeat it."
_SUBJECT = "What it measures."
_QUERY = "A filter in the text language, such as `ClosedAt > now - 15m`."
_GROUP_BY = "As the command line's `--by`. Each group alerts by itself."
_MEASURE = "As the command line's `--measure`, such as `ratio where Status = failed` or `p95:Duration`."
_CONDITION = "A test of the measure, such as `> 5%`, `>= 10`, `> 5m` or `= 0`."
_MIN_COUNT = "Smaller groups do not fire."
_EVERY = "The time between evaluations: 1 or more."
_FOR = "How long the condition must hold before it fires."
_CHANNELS = "Where notices go: names of `[channels.NAME]` tables in the settings."


@strawberry.input(description="An aggregate with a condition.")
class MonitorInput:
    name: str = strawberry.field(description=_NAME)
    description: str | None = option(_DESCRIPTION)
    subject: Subject | None = option(_SUBJECT, default=Subject.EXECUTIONS)
    query: str | None = option(_QUERY)
    group_by: list[str] | None = option(_GROUP_BY)
    measure: str | None = option(_MEASURE, default="count")
    condition: str = strawberry.field(description=_CONDITION)
    min_count: int | None = option(_MIN_COUNT, default=0)
    every_seconds: int | None = option(_EVERY, default=60)
    for_seconds: int | None = option(_FOR, default=0)
    channels: list[str] | None = option(_CHANNELS)

    def definition(self) -> MonitorDefinition:
        """An explicit null means the default too."""
        given: dict[str, Any] = {
            name: each for name, each in vars(self).items() if each not in (None, strawberry.UNSET)
        }
        lists: dict[str, Any] = {
            "group_by": tuple(self.group_by or ()),
            "channels": tuple(self.channels or ()),
        }
        return MonitorDefinition(**given | lists)


class Shown(NamedTuple):
    """A monitor's source object, which also has the members of the monitor and of its definition."""

    namespace: str
    monitor: model.Monitor

    def __getattr__(self, name: str) -> Any:
        return getattr(self.monitor if hasattr(self.monitor, name) else self.monitor.definition, name)

    @property
    def muted_until(self) -> int | None:
        return self.monitor.muted_until if self.monitor.is_muted(instants.now()) else None

    @property
    def evaluated_at(self) -> int | None:
        return self.monitor.status.evaluated_at

    @property
    def problem(self) -> str | None:
        return self.monitor.status.problem

    @property
    def firing_count(self) -> int:
        return self.monitor.status.firing_count


@strawberry.type(description="The notices of one monitor that one channel has yet to take.")
class Undelivered:
    channel: str = member("The channel's name.")
    notices: int = member("How many are waiting.", name="count")
    attempts: int = member("How often the oldest has been tried.")
    since: DateTime = member("When the oldest was made.")


@strawberry.type(description="An aggregate with a condition, which the server evaluates again and again.")
class Monitor:
    name: str = member(_NAME)
    description: str | None = member(f"{_DESCRIPTION} Null if it has none.")
    subject: Subject = member(_SUBJECT)
    query: str | None = member(f"{_QUERY} Null if it has none.")
    group_by: list[str] = member(_GROUP_BY)
    measure: str = member(_MEASURE)
    condition: str = member(_CONDITION)
    min_count: int = member(_MIN_COUNT)
    every_seconds: int = member(_EVERY)
    for_seconds: int = member(_FOR)
    channels: list[str] = member(_CHANNELS)
    saved_by: str = member("The subject of the token that last changed it.")
    saved_at: DateTime = member("When it was last changed.")
    unit: Unit = member("What its values are.")
    state: MonitorState = member("How it stood at its last evaluation.")
    muted_until: DateTime | None = member("It sends no notice before this time. Null if it is not muted.")
    evaluated_at: DateTime | None = member("Its last evaluation. Null if it has had none since it changed.")
    problem: str | None = member("Why that evaluation was not complete. Null if it was.")
    firing_count: int = member("How many of its groups are firing.")

    @strawberry.field(
        description="Up to 100 groups of the last evaluation: those firing, and then the nearest to it.",
        graphql_type=list[MonitorGroup] | None,
    )
    @staticmethod
    def groups(shown: Parent[Shown], info: Info) -> Sequence[model.MonitorGroup]:
        info.context.grant.scope(shown.namespace)  # a mutation's token may lack `read`
        return shown.monitor.status.groups

    @strawberry.field(description="The notices that are waiting.", graphql_type=list[Undelivered] | None)
    @staticmethod
    async def undelivered(shown: Parent[Shown], info: Info) -> list[notices.Undelivered]:
        waiting = await info.context.undelivered(shown.namespace)
        return [each for each in waiting if each.monitor == shown.monitor.definition.name]


@strawberry.type(description="One evaluation in the past.")
class TrialPoint:
    at: DateTime = member("Its time.")
    firing_count: int = member("How many groups would have been firing.")
    groups: list[MonitorGroup] = member("Up to 10: those firing, and then the nearest to it.")


@strawberry.type(description="What a monitor would have done.")
class MonitorTrial:
    unit: Unit = member("What its values are.")
    threshold: Value = member("The value in its condition.")
    step_seconds: int = member("The time between points. It exceeds `everySeconds` if points were too few.")
    points: list[TrialPoint] = member("The evaluations, earliest first.")
    alerts: list[Alert] = member("Up to 1,000 alerts that it would have fired, newest first.")
    has_more_alerts: bool = member("Whether there were more than those.")
