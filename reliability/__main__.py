"""Runs the parts, and keeps each one's figures as soon as it has them."""

import argparse
import gc
import logging
import math
import platform
import signal
import sys
import tempfile
import time
import traceback
from datetime import date
from pathlib import Path
from random import Random

import psutil
import pytest

from testkit.figures import Measured, Skipped, merge_result, read_results
from testkit.servers import KINDS, is_installed

from .caps import caps
from .context import Context, added
from .fuzzing import fuzzing
from .jobs import JOBS
from .kills import kills
from .large_upgrade import large_upgrade
from .outages import crash, freeze, full_disk
from .queries import queries
from .report import RESULTS, TOGETHER, table
from .rollbacks import failover, restore
from .soak import soak

PARTS = {
    "kills": kills,
    "queries": queries,
    "caps": caps,
    "fuzzing": fuzzing,
    "upgrade": large_upgrade,
    "crash": crash,
    "freeze": freeze,
    "disk": full_disk,
    "restore": restore,
    "failover": failover,
    "soak": soak,
}
_COUNTED = ("kills", "queries")  # these work out their own scale, and their figures can be summed


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/reliability",
        description="Puts Runglass through faults and load, on servers of its own. "
        "Then run `python -m reliability.report`.",
        epilog="The part `disk` mounts a tmpfs, which needs root. "
        "The soak needs Node.js and the packages of testkit/package.json. "
        "MySQL's mysqld may be named in RUNGLASS_TEST_MYSQLD.",
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=[*PARTS], metavar="PART", help=", ".join(PARTS))
    add("--databases", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help=", ".join(KINDS))
    add("--jobs", nargs="+", choices=JOBS, default=[*JOBS], metavar="JOB", help=f"to kill: {', '.join(JOBS)}")
    add(
        "--scale",
        type=float,
        default=1.0,
        help="1, the default, is 1,000 kills on SQLite and on PostgreSQL, 200 on the others, "
        "1,000,000 queries in all, and a soak of 20 minutes",
    )
    add("--seconds", type=float, default=math.inf, help="ends kills and queries early, after about this long")
    add("--add", action="store_true", help="adds kills and queries to those counted so far; give a new seed")
    add("--seed", type=int, default=1, help="decides the data, and the moments of the faults")
    add("--results", type=Path, default=RESULTS, metavar="FILE", help="default: reliability/results.json")
    arguments = parser.parse_args()
    if not 0 < arguments.scale <= 2:  # a token lasts an hour
        parser.error("--scale is above 0, and at most 2")
    return arguments


def _run(part: str, column: str, kinds: tuple[str, ...], arguments: argparse.Namespace) -> bool:
    print(f"\n{part} on {', '.join(kinds)}", flush=True)
    began, rng = time.monotonic(), Random(f"{arguments.seed} {part} {column}")
    try:
        with tempfile.TemporaryDirectory(prefix="runglass-") as folder:
            measured = PARTS[part](
                Context(kinds, Path(folder), rng, arguments.scale, tuple(arguments.jobs), arguments.seconds)
            )
    except (Skipped, pytest.skip.Exception) as reason:
        print(f"Skipped: {reason}.")
        return True
    except Exception:  # the other parts are still worth having
        traceback.print_exc()
        measured = Measured([])
    measured.versions["Python"] = platform.python_version()
    measured.date = date.today().isoformat()
    if part not in _COUNTED:
        measured.scale = arguments.scale
    elif arguments.add and arguments.results.exists():
        measured = added(read_results(arguments.results).get(part, {}).get(column), measured)
    measured.machine = f"{platform.system()} on {platform.machine()}, {psutil.cpu_count()} cores"
    merge_result(arguments.results, part, column, measured)
    print(f"{table({column: measured})}\nTook {time.monotonic() - began:.0f} s.", flush=True)
    return bool(measured.figures)


def main() -> None:
    arguments = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    gc.freeze()
    gc.set_threshold(50_000)
    logging.basicConfig(level=logging.ERROR)
    kinds = tuple(kind for kind in arguments.databases if kind == "sqlite" or is_installed(kind))
    for kind in set(arguments.databases) - set(kinds):
        print(f"Skipped {kind}: its server is not installed.")
    runs = [(part, kind, (kind,)) for kind in kinds for part in arguments.only if part != "soak"]
    if kinds and "soak" in arguments.only:
        runs.append(("soak", TOGETHER, kinds))
    succeeded = [_run(*each, arguments) for each in runs]
    sys.exit(0 if succeeded and all(succeeded) else 1)


if __name__ == "__main__":
    main()
