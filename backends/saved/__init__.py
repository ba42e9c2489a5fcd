"""Stores a namespace's views, monitors, alerts and undelivered notices, and the ended sessions."""

from collections.abc import Mapping, Sequence

from ...core.access import Scope, matches
from ..connections.request_budget import RequestBudget
from ..sharding.cluster import Cluster
from .first_shard import FirstShard
from .monitors import Monitors
from .signed_out import SignedOutSessions
from .views import Views


class Saved:
    def __init__(self, cluster: Cluster, channels: Mapping[str, Sequence[str]]) -> None:
        """Each channel comes with the names and patterns of the namespaces that may use it."""
        self._cluster = cluster
        self._channels = channels
        self.signed_out = SignedOutSessions(cluster)

    def channels(self, scope: Scope) -> list[str]:
        allowed = self._channels.items()
        return sorted(
            name for name, users in allowed if any(matches(each, scope.namespace) for each in users)
        )

    def views(self, scope: Scope, request_budget: RequestBudget | None = None) -> Views:
        return Views(FirstShard(self._cluster, scope, request_budget))

    def monitors(self, scope: Scope, request_budget: RequestBudget | None = None) -> Monitors:
        return Monitors(FirstShard(self._cluster, scope, request_budget), self.channels(scope))
