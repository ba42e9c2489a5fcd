"""What an engine provides so that one source can follow many of its namespaces."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic

from .follower import Follower, Settings
from .store import FollowerStore


class Group(ABC, Generic[Settings]):
    """An engine's module names its subclass `GROUP`. Its settings have the key `source_namespace`."""

    pattern: str
    discover_seconds: float

    @abstractmethod
    def __init__(self, settings: Settings, share: Callable[[], float]) -> None:
        """`share` gives the part of the source's rate limits that this process may use now."""

    @abstractmethod
    async def names(self, settings: Settings) -> list[str]:
        """Returns all of the engine's namespaces."""

    @abstractmethod
    def follower(self, settings: Settings, checkpoint: Any, store: FollowerStore) -> Follower[Settings, Any]:
        """Makes the follower of one namespace, within the limits that they all share."""
