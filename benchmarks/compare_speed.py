"""Times `compare` over HTTP on the replica, with the runs that the part `scans` has left in a workspace."""

import argparse
import time
from functools import partial
from pathlib import Path

from testkit.figures import Spread, milliseconds

from .gateways import gateway, runglass
from .scans import _is_from_replica, _until

_COMPARE = """query ($selection: String!, $query: String) {
  compare(selection: $selection, query: $query) { selectedCount differences { query } }
}"""
_SELECTIONS = ("Status = failed", "Duration > 30s", "Region = eu", "HAS STEP (Status = failed)")
_ROUNDS = 9


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare_speed", description=__doc__)
    parser.add_argument(
        "--workspace", type=Path, required=True, metavar="DIR", help="as in scripts/benchmark"
    )
    parser.add_argument("selections", nargs="*", default=_SELECTIONS, metavar="SELECTION")
    arguments = parser.parse_args()
    folder = arguments.workspace.resolve() / "scale-1"
    if not (folder / "realistic.db").exists():
        parser.error("first run scripts/benchmark --only scans --databases sqlite, with this workspace")
    url = f"sqlite:///{folder / 'realistic.db'}"
    runglass(url, "migrate")
    variables = {"RUNGLASS_REPLICA": "true", "RUNGLASS_REPLICA_FOLDER": str(folder / "replica")}
    with gateway(url, variables=variables) as client:
        _until(partial(_is_from_replica, client), lambda: time.sleep(0.1))
        print("| Selection | Selected runs | Time |\n|---|---:|---:|")
        for selection in arguments.selections:
            ask, variables = partial(client.query, _COMPARE), {"selection": selection}
            selected = int(ask(variables)["selectedCount"])
            times = Spread.of([milliseconds(ask, variables) for _ in range(_ROUNDS)])
            spread = f"{times.median:,.0f} ms ({times.low:,.0f}–{times.high:,.0f})"
            print(f"| `{selection}` | {selected:,} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
