"""Generates seeded event records, and tracks which of those sent were acknowledged."""

import itertools
import threading
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

import httpx2

from testkit.deployments import post
from testkit.gateways import Tenant, event

Record = dict[str, Any]

TYPES = {"Region": "keyword", "Total": "int", "Tags": "keyword_list"}
# Only a run that has `OLD_MS` for its time closed more than `PURGE_WINDOW` ago.
OLD_MS, PURGE_WINDOW = 1_000_000_000_000, "365d"
_FUTURE_MS = 4_000_000_000_000
NO_ANSWER = 0


class Ledger:
    """A store must hold every acknowledged record, may hold those in doubt, and must hold no other."""

    def __init__(self, rng: Random) -> None:
        self.types = dict(TYPES)
        self.acknowledged: dict[int, Record] = {}  # by event id, as is the next
        self.in_doubt: dict[int, Record] = {}
        self._rng = Random(rng.random())
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def draw(self, executions: int, at_ms: int = _FUTURE_MS) -> list[Record]:
        """Returns two events for each execution, shuffled so that executions span batches."""
        with self._lock:
            records = [record for _ in range(executions) for record in self._execution(at_ms)]
            self._rng.shuffle(records)
        return records

    def expect(self, records: Iterable[Record]) -> None:
        """Marks records that are about to be sent as in doubt, unless they were acknowledged before."""
        with self._lock:
            for record in records:
                if record["event_id"] not in self.acknowledged:
                    self.in_doubt[record["event_id"]] = record

    def acknowledge(self, records: Iterable[Record]) -> None:
        with self._lock:
            for record in records:
                self.acknowledged[record["event_id"]] = record
                self.in_doubt.pop(record["event_id"], None)

    def last_id(self) -> int:
        """No record drawn so far has a higher id, and all later ones do."""
        with self._lock:
            return next(self._ids)

    def doubt(self, after: int, through: int) -> list[int]:
        """The store went back in time, so it may have lost these, though it acknowledged them."""
        doubted = [id for id in self.acknowledged if after < id <= through]
        self.in_doubt |= {id: self.acknowledged.pop(id) for id in doubted}
        return doubted

    def send(self, tenant: Tenant, records: Sequence[Record]) -> int:
        """Returns the HTTP status, or NO_ANSWER."""
        self.expect(records)
        try:
            status = post(tenant, *records).status_code
        except httpx2.TransportError:
            return NO_ANSWER
        if status == 200:
            self.acknowledge(records)
        return status

    def send_again(self, tenant: Tenant) -> None:
        records = list(self.in_doubt.values())
        tenant.ingest(*records)
        self.acknowledge(records)

    def _execution(self, at_ms: int) -> list[Record]:
        rng, first, second = self._rng, next(self._ids), next(self._ids)
        started = {
            "event_id": first,
            "at": at_ms + rng.randrange(3_600_000),
            "node_name": "charge",
            "node_status": rng.choice(("scheduled", "started")),
            "workflow_type": rng.choice(("order", "refund", "report")),
            "attributes": {
                "Region": rng.choice(("eu", "us", "ap")),
                "Total": rng.choice((rng.randrange(1_000), "unknown")),
                "Tags": rng.sample(("gift", "rush", "bulk"), rng.randrange(3)),
                "Note": "unregistered",
            },
        }
        ended = {
            "event_id": second,
            "at": started["at"] + rng.randrange(60_000),
            "node_name": rng.choice(("charge", "charge", "refund")),
            "node_status": rng.choice(("started", "completed", "failed")),
            "status": rng.choice(("completed", "completed", "failed")),
            "attributes": rng.choice(({}, {"Total": rng.randrange(1_000)}, {"Region": None, "Note": None})),
        }
        return [event(f"run-{first}", **started), event(f"run-{first}", 2, "ended", **ended)]
