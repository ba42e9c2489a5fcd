"""Simulates three days of realistic events, and then more as time passes.

There is an incident to find: for the last five hours, `charge_card` has been slow in one region, and has
failed there with one type of error.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple
from uuid import UUID

from .workflows import BOOK_CARRIER, CHARGE_CARD, FULFILLMENT, WORKLOAD, Attributes, Step, Workflow

_SPAN = timedelta(days=3)
_BETWEEN_LATER_RUNS = timedelta(seconds=10)
_FIRST_LATER_NUMBER = 2001
_NEVER = datetime.max.replace(tzinfo=UTC)
_MOST_ATTEMPTS = 3
_MOST_STEP_ATTEMPTS = 8
_FIRST_STEP_BACKOFF = timedelta(seconds=20)
_PASSING_ERROR_RATE = 0.03
_BUSIEST_HOUR = 14
_STALL_RATE = 0.01
_INTERRUPTIONS = ("failed", "timed_out", "cancelled", "terminated")

_INCIDENT_SPAN = timedelta(hours=5)
_INCIDENT_REGION = "eu"
_INCIDENT_ERROR = "GatewayTimeout"
_INCIDENT_SLOWDOWN = 12
_INCIDENT_ORDERS = 60

_Event = dict[str, object]


def sample_events(now: datetime, seed: int = 0) -> Iterator[dict[str, object]]:
    """Event records up to `now`, by namespace and then by time. The same arguments give the same records."""
    random = Random(seed)
    for namespace, workload in WORKLOAD.items():
        simulation = _Simulation(namespace, now.astimezone(UTC), random, until=now)
        for workflow, count in workload:
            simulation.start_many(workflow, count)
        yield from (event for _, event in simulation.events())


def later_events(now: datetime, seed: int = 0) -> Iterator[tuple[datetime, dict[str, object]]]:
    """The records of runs that start from `now` on, each with its time, in order and without end."""
    random = Random(f"later {seed}")
    kinds = [(namespace, workflow) for namespace, workload in WORKLOAD.items() for workflow, _ in workload]
    weights = [count for workload in WORKLOAD.values() for _, count in workload]
    due: list[tuple[datetime, int, _Event]] = []
    tie_breaks = itertools.count()
    start = now.astimezone(UTC)
    for number in itertools.count(_FIRST_LATER_NUMBER):
        namespace, workflow = random.choices(kinds, weights)[0]
        simulation = _Simulation(namespace, start, random, until=_NEVER)
        simulation.start_one(workflow, number)
        for time, event in simulation.events():
            heapq.heappush(due, (time, next(tie_breaks), event))
        start += _BETWEEN_LATER_RUNS * random.uniform(0.2, 1.8)
        while due and due[0][0] < start:
            time, _, event = heapq.heappop(due)
            yield time, event


class _Outcome(NamedTuple):
    status: str | None  # None for work that went silent
    error_type: str | None = None
    may_retry: bool = False

    def members(self) -> _Event:
        return {"error_type": self.error_type} if self.error_type else {}


@dataclass
class _Run:
    workflow: Workflow
    number: int
    clock: datetime
    attributes: Attributes
    parent: "_Run | None" = None
    # The step at which each attempt fails. The attempts after those succeed. None leaves it to chance.
    script: tuple[Step, ...] | None = None
    attempt: int = 1
    first_id: str | None = None
    id: str = field(init=False)
    sequence: int = field(init=False, default=0)

    @property
    def workflow_id(self) -> str:
        return f"{self.workflow.id_prefix}-{self.number}"


class _Simulation:
    """Plays each run to its end, and keeps the events up to `until`. That leaves the newest runs open."""

    def __init__(self, namespace: str, now: datetime, random: Random, until: datetime) -> None:
        self._namespace = namespace
        self._until = until
        self._now = now
        self._random = random
        self._events: list[tuple[datetime, _Event]] = []
        self._run_counts: dict[str, int] = {}
        # The payment provider was down for two hours at yesterday's peak.
        self._outage = (now - timedelta(days=1)).replace(hour=_BUSIEST_HOUR, minute=0, second=0)

    def events(self) -> list[tuple[datetime, _Event]]:
        return sorted(self._events, key=lambda timed: timed[0])

    def start_one(self, workflow: Workflow, number: int) -> None:
        self._play(self._new_run(workflow, number, self._now))

    def start_many(self, workflow: Workflow, count: int) -> None:
        starts = sorted(self._arrival() for _ in range(count))
        runs = [self._new_run(workflow, number, start) for number, start in enumerate(starts, 1001)]
        if workflow is FULFILLMENT:
            runs[0].script = (BOOK_CARRIER,)  # the manual shows this order's retry and children
            runs += self._incident_orders(runs[-1].number + 1)
        for run in runs:
            while run and run.clock <= self._now:
                run = self._successor(run, self._play(run).status)

    def _new_run(self, workflow: Workflow, number: int, start: datetime) -> _Run:
        return _Run(workflow, number, start, workflow.attributes(self._random, start))

    def _incident_orders(self, first_number: int) -> Iterator[_Run]:
        """These come steadily, so that at any hour some are retrying. Every other one is from elsewhere."""
        for index in range(_INCIDENT_ORDERS):
            start = self._now - _INCIDENT_SPAN * (1 - index / _INCIDENT_ORDERS)
            run = self._new_run(FULFILLMENT, first_number + index, start)
            while (run.attributes["Region"] == _INCIDENT_REGION) != (index % 2 == 0):
                run = self._new_run(FULFILLMENT, run.number, start)
            run.script = ((CHARGE_CARD,) * _MOST_ATTEMPTS, (), None, ())[index % 4]
            yield run

    def _arrival(self) -> datetime:
        while True:
            time = self._now - _SPAN * self._random.random()
            hours_from_peak = time.hour + time.minute / 60 - _BUSIEST_HOUR
            if self._random.random() < 0.6 + 0.4 * math.cos(hours_from_peak / 24 * math.tau):
                return time

    def _successor(self, run: _Run, status: str | None) -> _Run | None:
        if status == "continued":
            return replace(run, clock=run.clock + timedelta(seconds=1), attempt=1)
        if status in ("failed", "timed_out") and run.attempt < _MOST_ATTEMPTS:
            backoff = timedelta(minutes=4**run.attempt)
            return replace(run, clock=run.clock + backoff, attempt=run.attempt + 1)
        return None

    def _play(self, run: _Run) -> _Outcome:
        self._schedule(run)
        if run.script is None and self._random.random() < _STALL_RATE:
            return _Outcome(None)
        self._advance(run, 0.2)
        for step in run.workflow.steps:
            outcome = self._play_step(run, step)
            if outcome.status != "completed":
                return self._close(run, outcome) if outcome.status else outcome
        if run.workflow.continues_after:
            timer = {"node_id": "pause", "node_name": "pause", "node_kind": "timer"}
            self._emit(run, "timer_started", status="waiting", node_status="started", **timer)
            run.clock += run.workflow.continues_after
            self._emit(run, "timer_fired", node_status="fired", **timer)
            return self._close(run, _Outcome("continued"))
        return self._close(run, _Outcome("completed"), attributes={"Stage": "done"})

    def _schedule(self, run: _Run) -> None:
        run.id = str(UUID(int=self._random.getrandbits(128), version=4))
        run.first_id = run.first_id or run.id
        run_number = self._run_counts[run.workflow_id] = self._run_counts.get(run.workflow_id, 0) + 1
        lineage: _Event = {}
        if parent := run.parent:
            lineage = {"parent_workflow_id": parent.workflow_id, "parent_execution_id": parent.id}
            lineage |= {"root_workflow_id": parent.workflow_id, "root_execution_id": parent.id}
        releases_ago = max(0, (self._now - run.clock) // timedelta(hours=30))
        self._emit(
            run,
            "scheduled",
            status="pending",
            workflow_type=run.workflow.type,
            task_queue=run.workflow.task_queue,
            business_key=f"{(parent or run).workflow.id_prefix[:3].upper()}-{run.number:06}",
            build_id=f"v2.{14 - releases_ago}.0",
            run_number=run_number,
            run_attempt=run.attempt,
            first_execution_id=run.first_id,
            attributes=run.attributes | {"Stage": "queued"},
            **lineage,
        )

    def _play_step(self, run: _Run, step: Step) -> _Outcome:
        node: _Event = {"node_id": step.name, "node_name": step.name, "node_kind": step.kind}
        opening: _Event = {
            "status": "waiting" if step.is_approval else "running",
            "attributes": {"Stage": step.stage},
        }
        if step.kind == "activity":
            return self._play_activity(run, step, node, opening)
        self._emit(run, "step_started", node_status="started", **node, **opening)
        self._advance(run, step.seconds)
        outcome = self._play_child(run, step.child) if step.child else self._outcome(run, step)
        if step.is_approval and outcome.status == "completed":
            approved = self._random.random() < 0.8
            self._end_step(run, outcome, node | {"attributes": {"Approved": approved}})
            return outcome if approved else _Outcome("cancelled")
        self._end_step(run, outcome, node)
        return outcome

    def _play_activity(self, run: _Run, step: Step, node: _Event, opening: _Event) -> _Outcome:
        attempt = 1
        while True:
            self._emit(run, "step_scheduled", node_status="scheduled", attempt=attempt, **node, **opening)
            self._advance(run, step.queue_seconds)
            self._emit(run, "step_started", node_status="started", attempt=attempt, **node)
            outcome = self._outcome(run, step)
            self._advance(run, step.seconds * (_INCIDENT_SLOWDOWN if self._in_incident(run, step) else 1))
            self._end_step(run, outcome, node | {"attempt": attempt})
            if not outcome.may_retry or attempt == _MOST_STEP_ATTEMPTS:
                return outcome
            # The step is open during its backoff, but is queued only after it.
            self._emit(run, "retry_planned", node_status="pending", attempt=attempt + 1, **node)
            run.clock += _FIRST_STEP_BACKOFF * 2 ** (attempt - 1)
            attempt, opening = attempt + 1, {}

    def _end_step(self, run: _Run, outcome: _Outcome, members: _Event) -> None:
        if outcome.status not in (None, "terminated"):  # a terminated run leaves its step open
            self._emit(
                run, f"step_{outcome.status}", node_status=outcome.status, **members, **outcome.members()
            )

    def _play_child(self, parent: _Run, workflow: Workflow) -> _Outcome:
        attributes = {key: parent.attributes[key] for key in workflow.inherits}
        script = parent.script and parent.script[parent.attempt - 1 :]
        child = _Run(workflow, parent.number, parent.clock, attributes, parent, script)
        outcome = self._play(child)
        parent.clock = child.clock
        return outcome

    def _in_incident(self, run: _Run, step: Step) -> bool:
        is_affected = step is CHARGE_CARD and run.attributes["Region"] == _INCIDENT_REGION
        return is_affected and run.clock >= self._now - _INCIDENT_SPAN

    def _outcome(self, run: _Run, step: Step) -> _Outcome:
        chance = self._random.random
        is_to_fail = step in (run.script or ())[run.attempt - 1 : run.attempt]
        if self._in_incident(run, step) and (is_to_fail or chance() < 0.5):
            return _Outcome("failed", _INCIDENT_ERROR, may_retry=True)
        if run.script is not None:
            return _Outcome("failed", step.lasting_error) if is_to_fail else _Outcome("completed")
        in_outage = self._outage <= run.clock < self._outage + timedelta(hours=2)
        if step.calls_payment_provider and in_outage and chance() < 0.8:
            return _Outcome("failed", "ProviderUnavailable")
        # Approvals get forgotten far more often than workers die.
        if chance() < (0.15 if step.is_approval else _STALL_RATE / 2):
            return _Outcome(None)
        if chance() < step.interruption_rate:
            status = self._random.choices(_INTERRUPTIONS, weights=(5, 2, 2, 1))[0]
            return _Outcome(status, {"failed": step.lasting_error, "timed_out": "TimeoutError"}.get(status))
        if not step.is_approval and chance() < _PASSING_ERROR_RATE:
            return _Outcome("failed", step.passing_error, may_retry=True)
        return _Outcome("completed")

    def _close(self, run: _Run, outcome: _Outcome, **members: object) -> _Outcome:
        self._advance(run, 0.05)
        self._emit(run, str(outcome.status), status=outcome.status, **members, **outcome.members())
        return outcome

    def _advance(self, run: _Run, typical_seconds: float) -> None:
        run.clock += timedelta(seconds=typical_seconds * self._random.lognormvariate(0, 0.6))

    def _emit(self, run: _Run, event_type: str, **members: object) -> None:
        run.sequence += 1
        if run.clock > self._until:
            return
        event: _Event = {
            "namespace": self._namespace,
            "workflow_id": run.workflow_id,
            "execution_id": run.id,
            "sequence": run.sequence,
            "event_type": event_type,
            "at": run.clock.isoformat(timespec="milliseconds"),
        }
        self._events.append((run.clock, event | members))
