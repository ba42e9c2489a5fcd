"""Times `compare` over HTTP on the replica, with the runs that the part `scans` has left in a workspace."""

import argparse
import time
from functools import partial
from pathlib import Path

import orjson

from testkit.figures import Spread, check_equal, milliseconds

from .gateways import Client, gateway

_COMPARE = """query ($selection: String!) {
  compare(selection: $selection) { selectedCount skipped differences { query } }
}"""
_COUNT_STEPS = "{ aggregateSteps(measures: [{op: COUNT}]) { __typename } }"  # steps are copied last
_SELECTIONS = ("Status = failed", "Duration > 30s", "HAS STEP (Status = failed)")
_ROUNDS = 9


def _wait_for_replica(client: Client) -> None:
    body = orjson.dumps({"query": _COUNT_STEPS, "extensions": {"budget": {"max_time_ms": 150}}})
    give_up_at = time.monotonic() + 1_200
    while client.post("/graphql", body, may_fail=True)["extensions"]["cost"]["answered_by"] != ["replica"]:
        check_equal("The replica became ready", time.monotonic() < give_up_at, True)
        time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare_speed", description=__doc__)
    parser.add_argument(
        "--workspace", type=Path, required=True, metavar="DIR", help="as in scripts/benchmark"
    )
    folder = parser.parse_args().workspace.resolve() / "scale-1"
    if not (folder / "large.db").exists():
        parser.error("first run scripts/benchmark --only scans --databases sqlite, with this workspace")
    variables = {"RUNGLASS_REPLICA": "true", "RUNGLASS_REPLICA_FOLDER": str(folder / "sqlite-replica")}
    with gateway(f"sqlite:///{folder / 'large.db'}", variables=variables) as client:
        _wait_for_replica(client)
        print("| Selection | Selected runs | Time |\n|---|---:|---:|")
        for selection in _SELECTIONS:
            ask, given = partial(client.query, _COMPARE), {"selection": selection}
            answer = ask(given)
            check_equal("What was skipped", answer["skipped"], [])
            times = Spread.of([milliseconds(ask, given) for _ in range(_ROUNDS)])
            spread = f"{times.median:,.0f} ms ({times.low:,.0f}–{times.high:,.0f})"
            print(f"| `{selection}` | {int(answer['selectedCount']):,} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
