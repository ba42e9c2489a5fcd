"""Seeded runs as an engine would report them: skewed, with about 13 events and four steps each."""

import random
import uuid
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import orjson

SEED = 7
DAYS = 30
END_MS = 1_772_323_200_000  # 1 March 2026
TYPES = [f"orders.flow{number}" for number in range(12)]
REGIONS = {"eu": 45, "us": 35, "apac": 12, "latam": 6, "africa": 2}
CHANNELS = {"web": 60, "mobile": 30, "partner": 9, "phone": 1}
LABELS = [f"label{number}" for number in range(20)]
STEP_NAMES = [f"activity_{number}" for number in range(24)]
ERRORS = {"Timeout": 50, "CardDeclined": 25, "ConnectionReset": 15, "OutOfStock": 9, "KeyError": 1}
NOTES = ["leave at the door", "call before delivery", "gift wrap please", "fragile glass inside"]
# The unused keys take the pool's remaining text columns, so that Channel is outside the pool.
ATTRIBUTE_TYPES = {
    "Customer": "keyword",
    "Region": "keyword",
    "Note": "text",
    "Priority": "int",
    "Amount": "double",
    "Labels": "keyword_list",
    **{f"Unused{number}": "keyword" for number in range(4)},
    "Channel": "keyword",
}
CUSTOMERS = [f"customer-{number}" for number in range(20_000)]


def _zipf(count: int) -> list[float]:
    return list(accumulate(1 / rank for rank in range(1, count + 1)))


_BY_CUSTOMER, _BY_TYPE, _BY_LABEL = _zipf(len(CUSTOMERS)), _zipf(len(TYPES)), _zipf(len(LABELS))


class Step(NamedTuple):
    name: str
    status: str
    scheduled_at: int
    started_at: int
    closed_at: int | None
    error_type: str | None


class Run(NamedTuple):
    """Times are epoch milliseconds."""

    workflow_id: str
    id: str
    type: str
    status: str
    started_at: int
    closed_at: int | None
    attributes: dict[str, Any]
    steps: list[Step]

    def lines(self) -> Iterator[bytes]:
        ids = {"workflow_id": self.workflow_id, "execution_id": self.id}
        for sequence, event in enumerate(self._events()):
            yield orjson.dumps(ids | event | {"sequence": sequence}, option=orjson.OPT_APPEND_NEWLINE)

    def summary(self) -> bytes:
        """One event that gives the whole run but its steps."""
        first, *_, last = self._events()
        ending = last if self.closed_at else {}
        ids = {"workflow_id": self.workflow_id, "execution_id": self.id, "sequence": 0}
        return orjson.dumps(
            ids | first | ending | {"started_at": self.started_at}, option=orjson.OPT_APPEND_NEWLINE
        )

    def _events(self) -> Iterator[dict[str, Any]]:
        first = {"workflow_type": self.type, "task_queue": "shop", "attributes": self.attributes}
        yield {"event_type": "started", "at": self.started_at, **first}
        for number, step in enumerate(self.steps):
            node = {"event_type": "step", "node_id": str(number), "node_name": step.name}
            yield node | {"node_status": "scheduled", "at": step.scheduled_at, "node_kind": "activity"}
            yield node | {"node_status": "started", "at": step.started_at, "attempt": 1}
            if step.closed_at:
                yield node | {"node_status": step.status, "at": step.closed_at, "error_type": step.error_type}
        if self.closed_at:
            ending = {"status": self.status, "error_type": self.steps[-1].error_type}
            yield {"event_type": "closed", "at": self.closed_at, **ending}


def runs(count: int, end_ms: int = END_MS, days: float = DAYS) -> Iterator[Run]:
    rng, gap = random.Random(f"{SEED} {end_ms}"), days * 86_400_000 / count
    for number in range(count):
        yield _run(rng, end_ms - round((count - number) * gap))


def in_order_of_time(some: Iterable[Run]) -> list[bytes]:
    return sorted((line for run in some for line in run.lines()), key=lambda line: orjson.loads(line)["at"])


def _pick(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices([*weights], [*weights.values()])[0]


def _run(rng: random.Random, start: int) -> Run:
    (type,) = rng.choices(range(len(TYPES)), cum_weights=_BY_TYPE)
    luck, failure_rate = rng.random(), 0.03 + type / 100
    status = "failed" if luck < failure_rate else "running" if luck > 0.99 else "completed"
    steps, clock, length = list[Step](), start, rng.choice((2, 3, 3, 4, 4, 6))
    for number in range(length):
        ending = status if number == length - 1 else "completed"
        started = clock + round(rng.lognormvariate(4, 1.5))
        closed = started + round(rng.lognormvariate(7 + number / 3, 1.2))
        name, error = (
            STEP_NAMES[(2 * type + number) % len(STEP_NAMES)],
            _pick(rng, ERRORS) if ending == "failed" else None,
        )
        steps.append(Step(name, ending, clock, started, None if ending == "running" else closed, error))
        clock = closed
    attributes = {
        "Customer": rng.choices(CUSTOMERS, cum_weights=_BY_CUSTOMER)[0],
        "Region": _pick(rng, REGIONS),
        "Priority": rng.randrange(1, 11),
        "Amount": round(rng.lognormvariate(4, 1), 2),
        "Labels": sorted(set(rng.choices(LABELS, cum_weights=_BY_LABEL, k=2))),
        "Channel": _pick(rng, CHANNELS),
    } | ({"Note": rng.choice(NOTES)} if rng.random() < 0.1 else {})
    id = str(uuid.UUID(int=rng.getrandbits(128), version=4))
    return Run(
        f"order-{id[-12:]}",
        id,
        TYPES[type],
        status,
        start,
        None if status == "running" else clock,
        attributes,
        steps,
    )
