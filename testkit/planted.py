"""Seeded runs whose failures have one planted cause, or none, for testing comparisons."""

import random
from collections.abc import Callable
from typing import NamedTuple

TYPES = {
    "Customer": "keyword",
    "Region": "keyword",
    "Channel": "keyword",
    "Plan": "keyword",
    "OrderId": "keyword",
    "Labels": "keyword_list",
    "Amount": "double",
    "Priority": "int",
    "Gift": "bool",
    "Coupon": "keyword",
}
CUSTOMERS, RUNS_EACH, USUAL_FAILURE_RATE = 200, 6, 0.05
_START_MS = 1_790_000_000_000


class Cause(NamedTuple):
    queries: str | tuple[str, ...]  # how the right difference starts
    applies: Callable[[dict], bool]
    failure_rate: float


CAUSES = {
    "One customer of 200, whose 6 runs all fail": Cause(
        'Customer = "c7"', lambda run: run["Customer"] == "c7", 1
    ),
    "One region of 5 fails 3 times as often": Cause(
        'Region = "apac"', lambda run: run["Region"] == "apac", 0.15
    ),
    "One build, with 5% of the runs, fails 40% of them": Cause(
        'BuildId = "b2"', lambda run: run["build"] == "b2", 0.4
    ),
    "Amounts above 200 fail 30% of the time": Cause(
        ("Amount >= 150.0", "Amount >= 200.0", "Amount >= 250.0", "Amount >= 300.0"),
        lambda run: run["Amount"] > 200,
        0.3,
    ),
    "One label of 20 fails 25% of the time": Cause('Labels = "l3"', lambda run: "l3" in run["Labels"], 0.25),
    "Runs with no coupon fail 25% of the time": Cause(
        "Coupon IS NULL", lambda run: "Coupon" not in run, 0.25
    ),
}


def runs(seed, cause=None):
    """Returns one event for each of 1,200 runs. A failed run also ends sooner, as a symptom."""
    rng = random.Random(seed)
    customers = [f"c{number}" for number in range(CUSTOMERS)] * RUNS_EACH
    rng.shuffle(customers)
    events = []
    for number, customer in enumerate(customers):
        run = {
            "Customer": customer,
            "Region": rng.choice(["eu", "us", "apac", "latam", "africa"]),
            "Channel": rng.choices(["web", "mobile", "phone"], [60, 35, 5])[0],
            "Plan": rng.choice(["free", "paid"]),
            "OrderId": f"o{number}",
            "Labels": [f"l{each}" for each in rng.sample(range(20), 2)],
            "Amount": round(rng.lognormvariate(4, 1), 2),
            "Priority": rng.randrange(1, 11),
            "Gift": rng.random() < 0.2,
            "build": "b2" if rng.random() < 0.05 else "b1",
        } | ({"Coupon": rng.choice("ABC")} if rng.random() < 0.9 else {})
        has_failed = rng.random() < (
            cause.failure_rate if cause and cause.applies(run) else USUAL_FAILURE_RATE
        )
        started = _START_MS + number * 60_000
        length = rng.randrange(1_000, 3_000 if has_failed and cause else 9_000)
        facts = {"workflow_type": rng.choice(["order", "refund"]), "build_id": run.pop("build")}
        ending = {"status": "failed", "error_type": "Timeout"} if has_failed else {"status": "completed"}
        identity = {"workflow_id": f"run-{number}", "sequence": 1, "event_type": ending["status"]}
        times = {"started_at": started, "at": started + length}
        events.append(identity | facts | ending | times | {"attributes": run})
    return events
