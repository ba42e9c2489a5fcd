"""Lists a server's namespaces, and gives their followers one set of rate limits."""

from collections.abc import Callable

from ...following.group import Group
from ...following.store import FollowerStore
from .follower import Checkpoint, TemporalFollower
from .limits import Limits
from .service import Service
from .settings import TemporalSettings

_INTERNAL = "temporal-system"


class TemporalGroup(Group[TemporalSettings]):
    def __init__(self, settings: TemporalSettings, share: Callable[[], float]) -> None:
        self.pattern, self.discover_seconds = settings.source_namespace, settings.discover_seconds
        self._limits = Limits(settings, share)

    async def names(self, settings: TemporalSettings) -> list[str]:
        service = await Service.connect(settings, self._limits)
        return [name for name in await service.namespaces() if name != _INTERNAL]

    def follower(
        self, settings: TemporalSettings, checkpoint: Checkpoint, store: FollowerStore
    ) -> TemporalFollower:
        return TemporalFollower(settings, checkpoint, store, self._limits)
