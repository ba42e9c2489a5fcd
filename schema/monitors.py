"""The root fields of monitors and alerts."""

from typing import Annotated

import strawberry

from ..backends.saved.trial import Trial, try_monitor
from ..core.access import Permission
from ..core.monitors.model import Alert, AlertState
from ..core.paging import Paging
from .alerts import AlertConnection
from .context import Info
from .describe import NEEDS_EDIT, After, Before, First, Last, NamespaceName, argument, given
from .monitor_types import Monitor, MonitorInput, MonitorTrial, Shown
from .paging import Listed
from .scalars import DateTime

_Given = Annotated[MonitorInput, argument("The monitor.")]
_Name = Annotated[str, argument("The monitor's name.")]


@strawberry.type
class MonitorQueries:
    @strawberry.field(description="The monitors, in order of name.", graphql_type=list[Monitor] | None)
    async def monitors(self, info: Info, namespace: NamespaceName = None) -> list[Shown]:
        name = info.context.grant.scope(namespace).namespace
        return [Shown(name, monitor) for monitor in await info.context.monitors(name).all()]

    @strawberry.field(description="Alerts, newest first.", graphql_type=AlertConnection | None)
    async def alerts(
        self,
        info: Info,
        namespace: NamespaceName = None,
        state: Annotated[AlertState | None, argument("Only those in this state.")] = None,
        monitor: Annotated[str | None, argument("Only those of the monitor with this name.")] = None,
        first: First = 50,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Listed[Alert]:
        paging = Paging.of(given(first, 50), after, last, before)
        return Listed(await info.context.monitors(namespace).alerts(state, monitor, paging))

    @strawberry.field(description="The names of the channels that the namespace's monitors may use.")
    async def channels(self, info: Info, namespace: NamespaceName = None) -> list[str] | None:
        return info.context.store.saved.channels(info.context.grant.scope(namespace))

    @strawberry.field(
        description="Evaluates a monitor at times in the past. It saves nothing and sends nothing.",
        graphql_type=MonitorTrial | None,
    )
    async def try_monitor(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        monitor: _Given,
        start: Annotated[
            DateTime | None, strawberry.argument(name="from", description="By default a day before `to`.")
        ] = None,
        to: Annotated[
            DateTime | None, argument("The last evaluation. By default, and at the latest, now.")
        ] = None,
        points: Annotated[int | None, argument("The most evaluations: 1 to 500.")] = 100,
    ) -> Trial:
        definition = monitor.definition()
        info.context.monitors(namespace).check_channels(definition)
        return await try_monitor(info.context.reader(namespace), definition, start, to, given(points, 100))


@strawberry.type
class MonitorMutations:
    @strawberry.mutation(
        metadata=NEEDS_EDIT,
        description="Saves a monitor, in place of any of that name, whose mute and alerts it keeps.",
        graphql_type=Monitor | None,
    )
    async def save_monitor(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        monitor: _Given,
        dry_run: Annotated[bool | None, argument("Check it, and save nothing.")] = False,
    ) -> Shown:
        within = info.context.grant.scope(namespace, Permission.EDIT).namespace
        stored, definition = info.context.monitors(within, Permission.EDIT), monitor.definition()
        return Shown(within, await (stored.checked if dry_run else stored.save)(definition))

    @strawberry.mutation(
        metadata=NEEDS_EDIT,
        description="Holds back a monitor's notices. Its alerts still fire and resolve.",
        graphql_type=Monitor | None,
    )
    async def mute_monitor(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        name: _Name,
        until: Annotated[DateTime | None, argument("When the mute ends. Null ends it now.")] = None,
    ) -> Shown:
        within = info.context.grant.scope(namespace, Permission.EDIT).namespace
        return Shown(within, await info.context.monitors(within, Permission.EDIT).mute(name, until))

    @strawberry.mutation(
        metadata=NEEDS_EDIT,
        description="Deletes a monitor, and resolves its alerts. False if there was none.",
    )
    async def delete_monitor(
        self, info: Info, *, namespace: NamespaceName = None, name: _Name
    ) -> bool | None:
        return await info.context.monitors(namespace, Permission.EDIT).delete(name)
