"""A namespace with stores of its own, whose runs expire as fast as they come."""

import itertools
import time

from runglass.core.slices import in_slices
from testkit.gateways import Tenant, event

from ..answers import TOTAL
from ..ledger import TYPES, Record

EXPIRING, RETENTION = "expiring", "1h"
RETENTION_SECONDS, KEPT_SECONDS = 3_600, 90
_STEPS = 8
_STATUSES = ("scheduled", "started", "completed")


def expiring_in(seconds: float) -> int:
    """The shortest retention is an hour, so a run is dated nearly that long ago, in milliseconds."""
    return int((time.time() - RETENTION_SECONDS + seconds) * 1_000)


class Expiring:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._numbers = itertools.count()
        self._endings: list[Record] = []
        tenant.register(**TYPES)

    def write(self, runs: int = 5) -> str:
        """Begins some runs, and ends those that the last call began."""
        halves = [self._halves(number) for number in itertools.islice(self._numbers, runs)]
        self._tenant.ingest(*self._endings, *(record for first, _ in halves for record in first))
        self._endings = [record for _, second in halves for record in second]
        return "Writes of runs that expire"

    def kept(self) -> int:
        return int(self._tenant.query(TOTAL)["executions"]["totalCount"])

    def _halves(self, number: int) -> list[list[Record]]:
        id, at = f"run-{number}", expiring_in(KEPT_SECONDS)
        attributes = {"Region": "eu", "Total": number, "Tags": ["gift", f"tag-{number % 7}"]}
        records = [event(id, 0, at=at, attributes=attributes)]
        for step, status in itertools.product(range(_STEPS), _STATUSES):
            records.append(
                event(id, len(records), "step", at=at, node_name=f"step-{step}", node_status=status)
            )
        records.append(event(id, len(records), "ended", at=at, status="completed"))
        return [list(half) for half in in_slices(records, len(records) // 2)]
