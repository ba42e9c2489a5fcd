"""Runs the parts on each database in turn, and keeps each part's figures as soon as it has them."""

import argparse
import gc
import platform
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from datetime import date
from importlib.metadata import version
from pathlib import Path

import psutil

from testkit.figures import Skipped, merge_result
from testkit.servers import HOW_TO_GET, KINDS, is_installed

from .databases import Bench, kept_server
from .dataset import Dataset
from .isolation import isolation
from .namespaces import namespaces
from .report import NAMES, RESULTS, table
from .scaling import scaling
from .scans import scans
from .small_namespace import small_namespace
from .subscriptions import subscriptions
from .temporal import temporal
from .tenfold import tenfold
from .throughput import throughput
from .writes import files, large_file, writes

# The parts that write much come last, so that the server is not still flushing while reads are timed.
PARTS = {
    "scans": (scans, KINDS),
    "tenfold": (tenfold, ("sqlite",)),
    "namespaces": (namespaces, ("sqlite",)),
    "small_namespace": (small_namespace, ("sqlite", "postgresql")),
    "scaling": (scaling, KINDS),
    "throughput": (throughput, ("postgresql",)),
    "temporal": (temporal, ("sqlite",)),
    "isolation": (isolation, ("sqlite", "postgresql")),
    "subscriptions": (subscriptions, KINDS),
    "writes": (writes, KINDS),
    "files": (files, KINDS),
    "large_file": (large_file, KINDS),
}
_LIBRARIES = ("runglass", "strawberry-graphql", "graphql-core", "SQLAlchemy", "uvicorn", "asyncpg")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description="Measures Runglass on servers of its own. Then run `python -m benchmarks.report`.",
        epilog="wrk, node and temporal are found on PATH, or in BENCHMARK_WRK, BENCHMARK_NODE and "
        "BENCHMARK_TEMPORAL. MySQL's mysqld may be named in RUNGLASS_TEST_MYSQLD.",
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=[*PARTS], metavar="PART", help=", ".join(PARTS))
    add("--databases", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help=", ".join(KINDS))
    add("--scale", type=float, default=1.0, help="1, the default, is 1,000,000 runs; the least is 0.001")
    add("--workspace", type=Path, metavar="DIR", help="keep the loaded data here, for later runs")
    add("--results", type=Path, default=RESULTS, metavar="FILE", help="default: benchmarks/results.json")
    add(
        "--large-files",
        action="store_true",
        help="run `large_file`, which loads a file of the large set's size",
    )
    arguments = parser.parse_args()
    if arguments.scale < 0.001:
        parser.error("--scale is at least 0.001")
    return arguments


def _run(part: str, bench: Bench, results: Path) -> bool:
    print(f"\n{part} on {bench.kind}", flush=True)
    began = time.monotonic()
    try:
        measured = PARTS[part][0](bench)
    except Skipped as reason:
        print(f"Skipped: {reason}.")
        return True
    except Exception:  # the other parts are still worth having
        traceback.print_exc()
        return False
    measured.versions |= {NAMES[bench.kind]: bench.server.version, "Python": platform.python_version()}
    measured.versions |= {name: version(name) for name in _LIBRARIES}
    measured.scale, measured.date = bench.dataset.scale, date.today().isoformat()
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    measured.machine = f"{platform.system()} on {platform.machine()}, {psutil.cpu_count()} cores, {memory}"
    merge_result(results, part, bench.kind, measured)
    print(f"{table({bench.kind: measured})}\nTook {time.monotonic() - began:.0f} s.", flush=True)
    return True


def main() -> None:
    arguments = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    gc.disable()  # as timeit does: the client's pauses are not the server's
    dataset, succeeded = Dataset(arguments.scale), []
    with ExitStack() as stack:
        root = arguments.workspace
        if root is None:
            root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            root.chmod(0o711)  # PostgreSQL runs as another user when we are root
        workspace = root.resolve() / f"scale-{dataset.scale:g}"
        workspace.mkdir(parents=True, exist_ok=True)
        for kind in arguments.databases:
            parts = [part for part, (_, kinds) in PARTS.items() if part in arguments.only and kind in kinds]
            if kind != "sqlite" and not is_installed(kind):
                print(f"\nSkipped {kind}: {HOW_TO_GET[kind].partition(' or set')[0].rstrip(',')}.")
            elif parts:
                with kept_server(kind, workspace) as server:
                    bench = Bench(kind, server, workspace, dataset, arguments.large_files)
                    succeeded += [_run(part, bench, arguments.results) for part in parts]
    sys.exit(0 if all(succeeded) else 1)


if __name__ == "__main__":
    main()
