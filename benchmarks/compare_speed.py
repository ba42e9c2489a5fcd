"""Times `compare` over HTTP, on the replica of 1,000,000 seeded runs with 10 attributes in SQLite."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import orjson

from testkit import planted
from testkit.figures import Spread, check_equal, milliseconds

from .dataset import NAMESPACE
from .gateways import Client, Release, gateway

_COMPARE = """query ($selection: String!, $query: String) {
  compare(selection: $selection, query: $query) { selectedCount skipped differences { query } }
}"""
_COUNT_STEPS = "{ aggregateSteps(measures: [{op: COUNT}]) { __typename } }"  # steps are copied last
_CAUSE = planted.CAUSES["One region of 5 fails 3 times as often"]
_SELECTIONS = ("Status = failed", "Duration > 5s", "HAS STEP (Status = failed)")
_PARTS, _SEEDS_IN_A_PART, _RUNS_OF_A_SEED, _ROUNDS = 10, 100, 1_000, 9


def _lines(part: int) -> Iterator[bytes]:
    """The runs have 20,000 customers, one step each, and an order id that never repeats."""
    for seed in range(part * _SEEDS_IN_A_PART, (part + 1) * _SEEDS_IN_A_PART):
        for number, run in enumerate(planted.runs(seed, _CAUSE)[:_RUNS_OF_A_SEED]):
            run["attributes"]["Customer"] += f"-{seed % _SEEDS_IN_A_PART}"
            run["attributes"]["OrderId"] += f"-{seed}"
            shift = (seed * _RUNS_OF_A_SEED + number) * 2_500 - number * 60_000  # 29 days in all
            run |= {time: run[time] + shift for time in ("started_at", "at")}
            run |= {"workflow_id": f"run-{seed}-{number}", "node_name": "ship", "node_status": run["status"]}
            yield orjson.dumps(run, option=orjson.OPT_APPEND_NEWLINE)


def load(folder: Path, parts: int = _PARTS) -> str:
    """Carries on from where an earlier run stopped, and returns the store's URL."""
    url, file = f"sqlite:///{folder / 'compare.db'}", folder / "compare.jsonl"
    folder.mkdir(parents=True, exist_ok=True)
    register = (["attributes", "register", NAMESPACE, *each] for each in planted.TYPES.items())
    Release().run(url, ["migrate"], *register)
    for part in range(parts):
        if not (done := folder / f"compare.{part}.loaded").exists():
            file.write_bytes(b"".join(_lines(part)))
            Release().run(url, ["ingest", str(file), "--namespace", NAMESPACE])
            done.touch()
    return url


def wait_for_replica(client: Client) -> None:
    body = orjson.dumps({"query": _COUNT_STEPS, "extensions": {"budget": {"max_time_ms": 150}}})
    give_up_at = time.monotonic() + 1_200
    while client.post("/graphql", body, may_fail=True)["extensions"]["cost"]["answered_by"] != ["replica"]:
        check_equal("The replica became ready", time.monotonic() < give_up_at, True)
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare_speed", description=__doc__)
    parser.add_argument("workspace", type=Path, metavar="DIR", help="keeps the loaded data, for later runs")
    folder = parser.parse_args().workspace.resolve()
    variables = {"RUNGLASS_REPLICA": "true", "RUNGLASS_REPLICA_FOLDER": str(folder / "compare-replica")}
    with gateway(load(folder), variables=variables) as client:
        wait_for_replica(client)
        print("| Selection | Selected runs | Time |\n|---|---:|---:|")
        for selection in _SELECTIONS:
            ask, given = partial(client.query, _COMPARE), {"selection": selection}
            answer = ask(given)
            check_equal("What was skipped", answer["skipped"], [])
            if "failed" in selection:
                check_equal("The first difference", answer["differences"][0]["query"], _CAUSE.queries)
            times = Spread.of([milliseconds(ask, given) for _ in range(_ROUNDS)])
            spread = f"{times.median:,.0f} ms ({times.low:,.0f}–{times.high:,.0f})"
            print(f"| `{selection}` | {int(answer['selectedCount']):,} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
