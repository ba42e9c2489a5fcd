"""The Prometheus metrics. Every label's values come from the code or the settings, never from a caller."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ...backends.replica import Replica
from ...backends.replica.folder import STATES
from ...backends.sharding.backend import Backend
from ...backends.source_states import SourceReport
from ...sources.files.report import Report

# prometheus_client reads this as it is imported, and then keeps its values in files of that folder.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_INGEST_OUTCOMES = ("stored", "repeated", "conflicting", "rejected", "purged")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

_OWN = CollectorRegistry()


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, registry=_OWN)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(name, meaning, labels, registry=_OWN, multiprocess_mode="livesum")


REQUESTS = _counter("runglass_requests_total", "HTTP requests that have ended.", "route", "method", "status")
REFUSALS = _counter("runglass_refusals_total", "Requests whose answer held an error.", "route", "code")
TIER_RELAYS = _counter("runglass_tier_relays_total", "Reads of NoETL's raw tiers.", "tier", "outcome")
LATENCY = Histogram(
    "runglass_request_duration_seconds", "Time to answer.", ["route"], registry=_OWN, buckets=_SECONDS
)
_INGESTED = _counter("runglass_ingest_lines_total", "Lines sent to /ingest.", "outcome")
_CONNECTIONS = _gauge("runglass_pool_connections", "Open database connections.", "backend", "state")
_POOL_SIZE = _gauge("runglass_pool_size", "The most connections that may be open.", "backend")
_PERMITS = _gauge("runglass_permits_held", "Requests admitted under the quotas, and still running.")
_REPLICA_READS = _counter(
    "runglass_replica_scans_total", "Scans of shards that have a replica.", "answered_by"
)
_REPLICA_SHARDS = _gauge("runglass_replica_shards", "Shards that should have a replica.", "state")
_REPLICA_BEHIND = _gauge("runglass_replica_records_behind", "Records that the replica has yet to copy.")


def sample_replica(replica: Replica) -> None:
    statuses = replica.statuses()
    for state in STATES:
        _REPLICA_SHARDS.labels(state).set(sum(each.state == state for each in statuses))
    _REPLICA_BEHIND.set(sum(each.records_left for each in statuses))
    for answered_by, count in replica.take_scan_counts().items():
        _REPLICA_READS.labels(answered_by).inc(count)


def count_ingest(report: Report) -> None:
    for outcome, counter in _ingested().items():
        if count := getattr(report, outcome):
            counter.inc(count)


@cache
def _ingested() -> dict[str, Counter]:
    return {outcome: _INGESTED.labels(outcome) for outcome in _INGEST_OUTCOMES}


def sample(backends: Iterable[Backend], permits_held: int) -> None:
    _PERMITS.set(permits_held)
    for backend in backends:
        pool = backend.runner.pool
        _POOL_SIZE.labels(backend.name).set(pool.size)
        _CONNECTIONS.labels(backend.name, "in_use").set(pool.in_use)
        _CONNECTIONS.labels(backend.name, "idle").set(pool.idle)


@dataclass(frozen=True)
class Scrape(Collector):
    """Combines the counters of all workers with the state of the backends and sources."""

    backends_up: Mapping[str, bool]
    sources: Sequence[SourceReport]

    def collect(self) -> Iterator[Metric]:
        counts = MultiProcessCollector(None) if SHARED_FOLDER_VARIABLE in os.environ else _OWN
        yield from counts.collect()
        yield _family("backend", "up", "Whether the database answers.", self.backends_up)
        for name, meaning, values in (
            ("lag_seconds", "The age of the copy.", {s.name: s.lag_ms / 1_000 for s in self.sources}),
            ("failing", "Whether the last try failed.", {s.name: s.is_failing for s in self.sources}),
            ("followed", "Whether a follower holds it.", {s.name: s.is_followed for s in self.sources}),
        ):
            yield _family("source", name, meaning, values)


def _family(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"runglass_{label}_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family
